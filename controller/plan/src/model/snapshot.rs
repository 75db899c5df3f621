//! What the planner sees, and lookups in it.

use std::collections::{BTreeMap, BTreeSet};

use kube::{Resource, ResourceExt};
use nodeboot_api::{
    Application, Availability, Key, Kind, NodeConfig, NodeHost, NodeInstance, NodeVolume, State,
    VolumeId,
};

use crate::{Heartbeats, KubernetesState, Objects, SiteSettings, WriteTracker};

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

    /// The NodeConfig that a volume was made for.
    pub(crate) fn config_of_volume(&self, volume: &NodeVolume) -> Key {
        let key = volume.id().instance;
        let instance = self.objects.instances.get(&key);
        instance.map_or_else(|| stem_of(&key), |instance| key.sibling(&instance.spec.config))
    }

    /// The Application that a NodeConfig was made from.
    pub(crate) fn application_of(&self, config: &NodeConfig) -> Option<&Application> {
        let key = Key::of(config);
        let owners = config.owner_references().iter();
        owners
            .filter_map(|owner| self.objects.applications.get(&key.sibling(&owner.name)))
            .find(|application| is_owned_by(config, *application))
    }

    pub(crate) fn is_on_a_drained_host(&self, instance: &NodeInstance) -> bool {
        let host = self.host(&instance.spec.host);
        host.is_some_and(|host| host.spec.availability == Availability::Drained)
    }

    /// Such a host's orphan is the instance's own VM, which has arrived.
    pub(crate) fn is_moving_to(&self, instance: &Key, host: &str) -> bool {
        let current =
            self.objects.instances.get(instance).and_then(|one| one.spec.current_move.as_ref());
        current.is_some_and(|one| one.to.host == host && !one.is_reverted)
    }

    /// Its host has a tombstone for it, which cannot be taken back.
    pub(crate) fn is_superseded(&self, instance: &NodeInstance) -> bool {
        let tombstones = self.host(&instance.spec.host).map(|host| &host.spec.tombstones);
        tombstones.into_iter().flatten().any(|one| Some(&one.uid) == instance.metadata.uid.as_ref())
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

pub(crate) fn is_owned_by(object: &impl Resource, owner: &impl Resource) -> bool {
    object.owner_references().iter().any(|one| Some(&one.uid) == owner.meta().uid.as_ref())
}

/// An instance's name without its ordinal. That is its NodeConfig's, unless it had to be shortened.
pub(crate) fn stem_of(instance: &Key) -> Key {
    instance
        .sibling(instance.name.rsplit_once('-').map_or(instance.name.as_str(), |(stem, _)| stem))
}

/// Its VM is being destroyed, and it is to come back on another host.
pub(crate) fn is_moving(instance: &NodeInstance) -> bool {
    instance.spec.state == State::Absent
        && instance.spec.moving_to.is_some()
        && instance.metadata.deletion_timestamp.is_none()
}

pub(crate) fn by_config<'a>(
    instances: impl IntoIterator<Item = (&'a Key, &'a NodeInstance)>,
) -> ByConfig<'a> {
    let mut groups = ByConfig::new();
    for (key, instance) in instances {
        groups.entry(key.sibling(&instance.spec.config)).or_default().push(instance);
    }
    groups.values_mut().for_each(|group| group.sort_by_key(|instance| instance.spec.ordinal));
    groups
}

pub(crate) fn in_namespace<'a, T>(
    table: &'a BTreeMap<Key, T>,
    namespace: &str,
) -> impl Iterator<Item = (&'a Key, &'a T)> {
    table.range(Key::new(namespace, "")..).take_while(move |(key, _)| key.namespace == namespace)
}
