//! The objects of our own kinds, and the Secrets and ConfigMaps that they name.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::core::ObjectMeta;
use nodeboot_api::{
    Application, Exposure, Key, Kind, NodeConfig, NodeHost, NodeInstance, NodeNetwork,
    NodeOperation, NodeVolume, Object,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Objects {
    pub applications: BTreeMap<Key, Application>,
    pub configs: BTreeMap<Key, NodeConfig>,
    pub instances: BTreeMap<Key, NodeInstance>,
    pub volumes: BTreeMap<Key, NodeVolume>,
    pub exposures: BTreeMap<Key, Exposure>,
    pub hosts: BTreeMap<Key, NodeHost>,
    pub operations: BTreeMap<Key, NodeOperation>,
    pub networks: BTreeMap<Key, NodeNetwork>,
    pub secrets: BTreeMap<Key, Secret>,
    pub config_maps: BTreeMap<Key, ConfigMap>,
    /// Objects that exist but could not be decoded. What depends on them is left as it is.
    pub unreadable: BTreeSet<(Kind, Key)>,
    /// The `spec` of each of them that a user wrote.
    pub unreadable_specs: BTreeMap<(Kind, Key), serde_json::Value>,
}

/// Writes the methods that treat every kind's table alike.
macro_rules! tables {
    ($($kind:ident in $table:ident),*) => {
        impl Objects {
            pub fn insert(&mut self, object: Object) {
                let key = object.key();
                self.unreadable.remove(&(object.kind(), key.clone()));
                self.unreadable_specs.remove(&(object.kind(), key.clone()));
                match object {
                    $(Object::$kind(object) => drop(self.$table.insert(key, *object))),*
                }
            }

            pub fn remove(&mut self, kind: Kind, key: &Key) -> Option<Object> {
                self.unreadable.remove(&(kind, key.clone()));
                self.unreadable_specs.remove(&(kind, key.clone()));
                match kind {
                    $(Kind::$kind => self.$table.remove(key).map(Object::from)),*
                }
            }

            pub fn metadata(&self, kind: Kind, key: &Key) -> Option<&ObjectMeta> {
                match kind {
                    $(Kind::$kind => self.$table.get(key).map(|object| &object.metadata)),*
                }
            }

            pub fn keys(&self, kind: Kind) -> Vec<Key> {
                match kind {
                    $(Kind::$kind => self.$table.keys().cloned().collect()),*
                }
            }

            pub(crate) fn ids(&self) -> impl Iterator<Item = (Kind, Key)> {
                std::iter::empty()$(.chain(self.$table.keys().map(|key| (Kind::$kind, key.clone()))))*
            }

            pub fn all(&self) -> impl Iterator<Item = Object> {
                std::iter::empty()$(.chain(self.$table.values().cloned().map(Object::from)))*
            }
        }
    };
}

tables!(
    Application in applications,
    NodeConfig in configs,
    NodeInstance in instances,
    NodeVolume in volumes,
    Exposure in exposures,
    NodeHost in hosts,
    NodeOperation in operations,
    NodeNetwork in networks,
    Secret in secrets,
    ConfigMap in config_maps
);
