//! The objects that the planner sees.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::core::ObjectMeta;
use nodeboot_api::{
    Application, Artifact, Exposure, Key, Kind, NodeConfig, NodeHost, NodeInstance, NodeVolume,
    Object, VolumeId,
};

use nodeboot_trust::SigningKey;

use crate::{Cluster, ClusterNode, EndpointsKind, Heartbeats, WriteTracker, routing};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct World {
    /// The id of the cluster or standalone host.
    pub site: String,
    /// Namespaces that may use what hosts share. `None` is all of them, as on a standalone host.
    pub privileged: Option<BTreeSet<String>>,
    /// Namespaces that are being deleted.
    pub terminating: BTreeSet<String>,
    /// One of our CRDs is being deleted, so deleted objects must not destroy VMs or data.
    pub uninstalling: bool,
    /// Objects that exist but could not be decoded. What depends on them is left as it is.
    pub unreadable: BTreeSet<(Kind, Key)>,
    /// The `spec` of each of them that a user wrote.
    pub unreadable_specs: BTreeMap<(Kind, Key), serde_json::Value>,
    pub applications: BTreeMap<Key, Application>,
    pub configs: BTreeMap<Key, NodeConfig>,
    pub instances: BTreeMap<Key, NodeInstance>,
    pub volumes: BTreeMap<Key, NodeVolume>,
    pub exposures: BTreeMap<Key, Exposure>,
    pub hosts: BTreeMap<Key, NodeHost>,
    pub secrets: BTreeMap<Key, Secret>,
    pub config_maps: BTreeMap<Key, ConfigMap>,
    /// What the VMs of an Application boot, unless it says otherwise.
    pub application_image: Option<Artifact>,
    /// The addresses of the relays that `ingressRef` may name.
    pub relays: BTreeMap<String, String>,
    /// A standalone host's, in place of a cluster's key.
    pub own_key: Option<SigningKey>,
    /// A standalone host's, whose status does not list them.
    pub own_bridges: Vec<String>,
    /// Absent on a standalone host, as is all below.
    pub cluster: Option<Cluster>,
    pub heartbeats: Heartbeats,
    pub writes: WriteTracker,
    pub nodes: BTreeMap<String, ClusterNode>,
    /// The bootstrap tokens that we minted, by the name of their Secret, and when each expires.
    pub tokens: BTreeMap<String, Timestamp>,
    /// Every Service, and our EndpointSlices. Ours have a digest of their content.
    pub listings: BTreeMap<EndpointsKind, BTreeMap<Key, Option<String>>>,
}

/// Writes the methods that treat every kind's table alike.
macro_rules! tables {
    ($($kind:ident in $table:ident),*) => {
        impl World {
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

            pub fn objects(&self) -> impl Iterator<Item = Object> {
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
    Secret in secrets,
    ConfigMap in config_maps
);

/// Instances by their NodeConfig's key, in order of ordinal.
pub(crate) type ByConfig<'a> = BTreeMap<Key, Vec<&'a NodeInstance>>;

impl World {
    /// The Secrets and ConfigMaps that a plan will look for.
    pub fn references(&self) -> impl Iterator<Item = (Kind, Key)> {
        let of_exposures = routing::references(self).map(|key| (Kind::Secret, key));
        self.configs.values().flat_map(NodeConfig::references).chain(of_exposures)
    }

    pub(crate) fn instances_by_config(&self) -> ByConfig<'_> {
        let mut groups = ByConfig::new();
        for (key, instance) in &self.instances {
            groups.entry(key.sibling(&instance.spec.config)).or_default().push(instance);
        }
        groups.values_mut().for_each(|group| group.sort_by_key(|instance| instance.spec.ordinal));
        groups
    }

    pub(crate) fn host(&self, name: &str) -> Option<&NodeHost> {
        self.hosts.get(&Key::global(name))
    }

    pub(crate) fn volume(&self, instance: &Key, name: &str) -> Option<&NodeVolume> {
        let id =
            VolumeId { site: String::new(), instance: instance.clone(), name: name.to_owned() };
        self.volumes.get(&id.key())
    }

    /// The ordinals below `replicas` that may have an instance or a volume.
    pub(crate) fn ordinals_in_use(&self, config: &NodeConfig) -> BTreeSet<u32> {
        let mut stem = config.instance_key(0);
        stem.name.pop();
        let has_stem =
            |key: &&Key| key.namespace == stem.namespace && key.name.starts_with(&stem.name);
        let instances = self.instances.range(&stem..).map(|(key, _)| key).take_while(has_stem);
        let volumes = self.volumes.range(&stem..).map(|(key, _)| key).take_while(has_stem);
        let ordinal = |key: &Key| key.name[stem.name.len()..].split('.').next()?.parse().ok();
        let ordinals = instances.chain(volumes).filter_map(ordinal);
        ordinals.filter(|ordinal| *ordinal < config.settings().replicas.0).collect()
    }

    pub(crate) fn host_key(&self, name: &str) -> Option<&str> {
        Some(&self.host(name)?.status.as_ref()?.public_key)
    }

    /// Whether a host exists, readable or not.
    pub(crate) fn has_host(&self, name: &str) -> bool {
        self.host(name).is_some() || self.unreadable.contains(&(Kind::NodeHost, Key::global(name)))
    }

    pub(crate) fn has_config(&self, key: &Key) -> bool {
        self.configs.contains_key(key) || self.unreadable.contains(&(Kind::NodeConfig, key.clone()))
    }

    pub(crate) fn is_privileged(&self, namespace: &str) -> bool {
        self.privileged.as_ref().is_none_or(|namespaces| namespaces.contains(namespace))
    }
}
