//! Placement groups: NodeConfigs whose VMs must be on one host.

use std::collections::BTreeMap;

use nodeboot_api::{Availability, Key, Kind, NodeConfig, OnHostLoss};

use crate::{Snapshot, builder::selection::Selection};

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

pub(crate) fn all<'a>(snapshot: &'a Snapshot, selection: &Selection) -> BTreeMap<Key, Group<'a>> {
    let mut groups = BTreeMap::<Key, Group>::new();
    for (key, config) in selection
        .of(Kind::NodeConfig, &snapshot.objects.configs)
        .into_iter()
        .filter_map(|(_, config)| Some((key(config)?, config)))
    {
        let (group, settings) = (groups.entry(key).or_default(), config.settings());
        group.memory = group
            .memory
            .saturating_add(settings.memory().0.saturating_mul(settings.replicas.0.into()));
        let can_keep = |name: &&str| {
            snapshot.host(name).is_some_and(|host| {
                host.spec.availability != Availability::Drained
                    && !(host.is_silent() && settings.on_host_loss == OnHostLoss::Replace)
            })
        };
        let replicas = (0..settings.replicas.0)
            .filter_map(|ordinal| snapshot.objects.instances.get(&config.instance_key(ordinal)));
        let mut hosts = replicas.map(|one| {
            let elsewhere =
                one.spec.moving_to.as_deref().filter(|_| one.spec.incoming_move().is_none());
            elsewhere.unwrap_or(&one.spec.host)
        });
        group.host = group.host.or_else(|| hosts.find(can_keep));
    }
    groups
}

/// A VM of the same group and host that has volumes. Its move may fail, so the rest wait for it.
pub(crate) fn immovable_member(
    snapshot: &Snapshot,
    config: &NodeConfig,
    host: &str,
) -> Option<Key> {
    let group = key(config)?;
    let in_namespace = snapshot
        .objects
        .configs
        .range(group.sibling("")..)
        .take_while(|(key, _)| key.namespace == group.namespace);
    let members = in_namespace.map(|(_, one)| one).filter(|one| {
        one.settings().placement_group == group.name && !one.settings().volumes.is_empty()
    });
    members
        .flat_map(|one| (0..one.settings().replicas.0).map(|ordinal| one.instance_key(ordinal)))
        .find(|key| snapshot.objects.instances.get(key).is_some_and(|one| one.spec.host == host))
}
