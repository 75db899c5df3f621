//! Placement groups: NodeConfigs whose VMs must be on one host.

use std::collections::BTreeMap;

use nodeboot_api::{Availability, Key, NodeConfig, OnHostLoss};

use crate::World;

#[derive(Clone, Copy, Default)]
pub(crate) struct Group<'a> {
    /// Absent until one of its VMs is on, or moving to, a host that it can stay on.
    pub host: Option<&'a str>,
    /// Of all its VMs together.
    pub memory: u64,
}

pub(crate) fn key(config: &NodeConfig) -> Option<Key> {
    let name = &config.settings().placement_group;
    (!name.is_empty()).then(|| Key::of(config).sibling(name))
}

pub(crate) fn all(world: &World) -> BTreeMap<Key, Group<'_>> {
    let mut groups = BTreeMap::<Key, Group>::new();
    for (key, config) in world.configs.values().filter_map(|config| Some((key(config)?, config))) {
        let (group, settings) = (groups.entry(key).or_default(), config.settings());
        group.memory = group
            .memory
            .saturating_add(settings.memory().0.saturating_mul(settings.replicas.0.into()));
        let can_keep = |name: &&str| {
            world.host(name).is_some_and(|host| {
                host.spec.availability != Availability::Drained
                    && !(host.is_silent() && settings.on_host_loss == OnHostLoss::Replace)
            })
        };
        let replicas = (0..settings.replicas.0)
            .filter_map(|ordinal| world.instances.get(&config.instance_key(ordinal)));
        let mut hosts = replicas.map(|one| one.spec.moving_to.as_deref().unwrap_or(&one.spec.host));
        group.host = group.host.or_else(|| hosts.find(can_keep));
    }
    groups
}
