//! What the planner sees, and lookups in it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::core::ObjectMeta;
use nodeboot_api::{
    Application, Artifact, Exposure, Key, Kind, NodeConfig, NodeHost, NodeInstance, NodeVolume,
    Object, VolumeId,
};
use nodeboot_trust::SigningKey;

use crate::{
    Cluster, ClusterNode, EndpointsKind, Heartbeats, KubernetesState, Objects, SiteSettings,
    WriteTracker, routing,
};

/// All that a plan is made from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    pub settings: SiteSettings,
    pub objects: Objects,
    /// Empty on a standalone host, as are the next two.
    pub kubernetes: KubernetesState,
    pub heartbeats: Heartbeats,
    pub writes: WriteTracker,
}

/// Instances by their NodeConfig's key, in order of ordinal.
pub(crate) type ByConfig<'a> = BTreeMap<Key, Vec<&'a NodeInstance>>;

impl Snapshot {
    pub fn new(settings: SiteSettings) -> Self {
        Self { settings, ..Self::default() }
    }

    /// The Secrets and ConfigMaps that a plan will look for.
    pub fn references(&self) -> impl Iterator<Item = (Kind, Key)> {
        let of_exposures = routing::references(self).map(|key| (Kind::Secret, key));
        self.objects.configs.values().flat_map(NodeConfig::references).chain(of_exposures)
    }

    pub(crate) fn instances_by_config(&self) -> ByConfig<'_> {
        let mut groups = ByConfig::new();
        for (key, instance) in &self.objects.instances {
            groups.entry(key.sibling(&instance.spec.config)).or_default().push(instance);
        }
        groups.values_mut().for_each(|group| group.sort_by_key(|instance| instance.spec.ordinal));
        groups
    }

    pub(crate) fn host(&self, name: &str) -> Option<&NodeHost> {
        self.objects.hosts.get(&Key::global(name))
    }

    pub(crate) fn volume(&self, instance: &Key, name: &str) -> Option<&NodeVolume> {
        let id =
            VolumeId { site: String::new(), instance: instance.clone(), name: name.to_owned() };
        self.objects.volumes.get(&id.key())
    }

    /// The ordinals below `replicas` that may have an instance or a volume.
    pub(crate) fn ordinals_in_use(&self, config: &NodeConfig) -> BTreeSet<u32> {
        let mut stem = config.instance_key(0);
        stem.name.pop();
        let has_stem =
            |key: &&Key| key.namespace == stem.namespace && key.name.starts_with(&stem.name);
        let instances =
            self.objects.instances.range(&stem..).map(|(key, _)| key).take_while(has_stem);
        let volumes = self.objects.volumes.range(&stem..).map(|(key, _)| key).take_while(has_stem);
        let ordinal = |key: &Key| key.name[stem.name.len()..].split('.').next()?.parse().ok();
        let ordinals = instances.chain(volumes).filter_map(ordinal);
        ordinals.filter(|ordinal| *ordinal < config.settings().replicas.0).collect()
    }

    pub(crate) fn host_key(&self, name: &str) -> Option<&str> {
        Some(&self.host(name)?.status.as_ref()?.public_key)
    }

    /// Whether a host exists, readable or not.
    pub(crate) fn has_host(&self, name: &str) -> bool {
        self.host(name).is_some()
            || self.objects.unreadable.contains(&(Kind::NodeHost, Key::global(name)))
    }

    pub(crate) fn has_config(&self, key: &Key) -> bool {
        self.objects.configs.contains_key(key)
            || self.objects.unreadable.contains(&(Kind::NodeConfig, key.clone()))
    }

    pub(crate) fn is_privileged(&self, namespace: &str) -> bool {
        self.kubernetes.privileged.as_ref().is_none_or(|namespaces| namespaces.contains(namespace))
    }
}
