//! Keeps a small value for each object of one watch.

use std::collections::BTreeMap;

use kube::{Resource, ResourceExt, core::ObjectMeta, runtime::watcher::Event};

pub struct Table<V> {
    listing: Option<BTreeMap<String, V>>,
    /// Keeps a late event from undoing what our own write was answered with.
    versions: BTreeMap<String, Option<u128>>,
}

impl<V> Default for Table<V> {
    fn default() -> Self {
        Self { listing: Some(BTreeMap::new()), versions: BTreeMap::new() }
    }
}

impl<V: PartialEq> Table<V> {
    pub fn is_listed(&self) -> bool {
        self.listing.is_none()
    }

    /// Says whether `values` changed.
    pub fn hear<K: Resource>(
        &mut self,
        event: Event<K>,
        values: &mut BTreeMap<String, V>,
        value_of: impl Fn(&K) -> V,
    ) -> bool {
        match event {
            Event::Init => *self = Self::default(),
            Event::InitApply(object) => {
                self.versions.insert(object.name_any(), version(object.meta()));
                self.listing.get_or_insert_default().insert(object.name_any(), value_of(&object));
            }
            Event::InitDone => {
                *values = self.listing.take().unwrap_or_default();
                return true;
            }
            Event::Apply(object) => {
                let (name, value) = (object.name_any(), value_of(&object));
                let known = self.versions.entry(name.clone()).or_default();
                if *known < version(object.meta()) {
                    *known = version(object.meta());
                    let differs = values.get(&name) != Some(&value);
                    values.insert(name, value);
                    return differs;
                }
            }
            Event::Delete(object) => {
                // Our own delete has no version, and leaves the old one until the watch catches up.
                if version(object.meta()).is_some() {
                    self.versions.remove(&object.name_any());
                }
                return values.remove(&object.name_any()).is_some();
            }
        }
        false
    }
}

pub fn version(metadata: &ObjectMeta) -> Option<u128> {
    metadata.resource_version.as_ref()?.parse().ok()
}
