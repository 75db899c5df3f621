//! Secrets and ConfigMaps are read only while an object refers to them.

use std::collections::BTreeSet;

use kube::api::DynamicObject;
use nodeboot_api::{Key, Kind, is_dns_subdomain};

use super::View;

impl View {
    fn references(&mut self) -> impl Iterator<Item = (Kind, Key)> {
        // A name that no object can have fails its request, which would stop all planning.
        let is_name = |key: &Key| is_dns_subdomain(&key.namespace) && is_dns_subdomain(&key.name);
        self.planner.references(&self.snapshot).filter(move |(_, key)| is_name(key))
    }

    /// What to read before planning. Secrets and ConfigMaps that are no longer used are dropped.
    pub fn begin_reads(&mut self) -> Vec<(Kind, Key)> {
        let used: BTreeSet<_> = self.references().collect();
        self.current.retain(|reference| used.contains(reference));
        self.read.retain(|reference| used.contains(reference));
        self.snapshot.objects.secrets.retain(|key, _| used.contains(&(Kind::Secret, key.clone())));
        self.snapshot
            .objects
            .config_maps
            .retain(|key, _| used.contains(&(Kind::ConfigMap, key.clone())));
        self.reading = used.difference(&self.current).cloned().collect();
        self.reading.iter().cloned().collect()
    }

    pub fn set_read(&mut self, kind: Kind, key: Key, found: Option<DynamicObject>) {
        match found {
            Some(object) => self.store(kind, object),
            None => self.remove(kind, &key),
        }
        let reference = (kind, key);
        self.current.extend(self.reading.take(&reference));
        self.read.insert(reference);
    }

    /// A plan would take a Secret or ConfigMap that has not been read for a missing one.
    pub fn lacks_a_reference(&mut self) -> bool {
        Vec::from_iter(self.references())
            .into_iter()
            .any(|reference| !self.read.contains(&reference))
    }
}
