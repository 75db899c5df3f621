//! What each of an Application's networks is, and which services must so share a host.

use std::collections::BTreeSet;

use kube::ResourceExt;
use nodeboot_api::{Application, Key, Kind, Network, NodeConfig, shortened};

use crate::{Snapshot, template::revision};

/// A name is a NodeNetwork's if the namespace has one, or else a bridge's if a host has one. Once a
/// VM is on it, it stays what it was.
pub(super) fn resolve(snapshot: &Snapshot, config: &mut NodeConfig) {
    let (own, existing) = (Key::of(config), super::with_a_vm(snapshot, config));
    let settled: Vec<_> =
        existing.iter().flat_map(|one| &one.settings().networks).flatten().collect();
    let rooms =
        || snapshot.objects.hosts.values().filter_map(|host| host.status.as_ref()?.room.as_ref());
    for network in config.spec.settings.networks.iter_mut().flatten() {
        let name = network.network.clone();
        let before = settled
            .iter()
            .find(|old| [&old.bridge, &old.network, &old.node_network].contains(&&name));
        let mut bridges =
            rooms().flat_map(|room| &room.bridges).chain(&snapshot.settings.own_bridges);
        let key = own.sibling(name.clone().unwrap_or_default());
        let is_declared = snapshot.objects.networks.contains_key(&key)
            || snapshot.objects.unreadable.contains(&(Kind::NodeNetwork, key));
        if before.map_or(is_declared, |old| old.node_network.is_some()) {
            *network = Network { node_network: name, ..Network::default() };
        } else if network.address_prefix.is_none()
            && before.map_or_else(
                || bridges.any(|one| Some(one) == name.as_ref()),
                |old| old.bridge.is_some(),
            )
        {
            network.bridge = network.network.take();
        }
    }
}

/// Gives one placement group to services that libvirt networks join, directly or through others.
pub(super) fn group(application: &Application, mut configs: Vec<&mut NodeConfig>) {
    let links = |config: &NodeConfig| -> BTreeSet<String> {
        let local = revision::interfaces(config.settings(), 0)
            .into_iter()
            .filter(|one| !one.bridged && !one.node_network);
        // Every host has `default`, and its users elsewhere in the namespace are strangers.
        let name = |link: String| match link.as_str() {
            "default" => shortened(&format!("of-application.{}", application.name_any()), 253),
            _ => format!("network.{link}"),
        };
        local.map(|one| name(one.link)).collect()
    };
    let mut groups = Vec::<BTreeSet<String>>::new();
    for config in &configs {
        let own = links(config);
        let touched: Vec<_> = groups.extract_if(.., |group| !group.is_disjoint(&own)).collect();
        groups.push(own.into_iter().chain(touched.into_iter().flatten()).collect());
    }
    for config in &mut configs {
        let own = links(config);
        let group = groups.iter().find(|group| !group.is_disjoint(&own));
        config.spec.settings.placement_group =
            group.and_then(BTreeSet::first).cloned().unwrap_or_default();
    }
}
