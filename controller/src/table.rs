//! Keeps a small value for each object of one watch.

use std::collections::BTreeMap;

use kube::{Resource, core::ObjectMeta, runtime::watcher::Event};

pub struct Table<N, V> {
    listing: Option<BTreeMap<N, V>>,
    /// Keeps a late event from undoing what our own write was answered with.
    versions: BTreeMap<N, Option<u128>>,
}

pub enum Change<N> {
    One(N),
    All,
}

impl<N, V> Default for Table<N, V> {
    fn default() -> Self {
        Self { listing: Some(BTreeMap::new()), versions: BTreeMap::new() }
    }
}

impl<N: Clone + Ord, V: PartialEq> Table<N, V> {
    pub fn is_listed(&self) -> bool {
        self.listing.is_none()
    }

    /// Says what of `values` changed.
    pub fn handle<K: Resource>(
        &mut self,
        event: Event<K>,
        values: &mut BTreeMap<N, V>,
        entry_of: impl Fn(&K) -> (N, V),
    ) -> Option<Change<N>> {
        match event {
            Event::Init => *self = Self::default(),
            Event::InitApply(object) => {
                let (name, value) = entry_of(&object);
                self.versions.insert(name.clone(), version(object.meta()));
                self.listing.get_or_insert_default().insert(name, value);
            }
            Event::InitDone => {
                *values = self.listing.take().unwrap_or_default();
                return Some(Change::All);
            }
            Event::Apply(object) => {
                let (name, value) = entry_of(&object);
                let known = self.versions.entry(name.clone()).or_default();
                if *known < version(object.meta()) {
                    *known = version(object.meta());
                    let differs = values.get(&name) != Some(&value);
                    values.insert(name.clone(), value);
                    return differs.then_some(Change::One(name));
                }
            }
            Event::Delete(object) => {
                let (name, _) = entry_of(&object);
                // Our own delete has no version, and leaves the old one until the watch catches up.
                if version(object.meta()).is_some() {
                    self.versions.remove(&name);
                }
                return values.remove(&name).map(|_| Change::One(name));
            }
        }
        None
    }
}

pub fn version(metadata: &ObjectMeta) -> Option<u128> {
    metadata.resource_version.as_ref()?.parse().ok()
}
