//! Writes into each NodeHost's spec what the rest of the plan has for it.

pub(crate) mod duplicates;

use std::collections::BTreeMap;

use nodeboot_api::{Key, Kind, MoveCopy, NetworkId, NodeHost, NodeHostSpec, Prewarm, Tombstone};

use crate::{
    Snapshot, Write,
    builder::{PlanBuilder, selection::Subject},
    exposures, storage,
};

/// Of a NodeHost, which etcd lets be 1.5 MiB.
const ROOM_FOR_PREWARMING: usize = 512 << 10;

pub(crate) fn plan(builder: &mut PlanBuilder) {
    let (snapshot, selection) = (builder.snapshot, builder.selection);
    let mut discards = storage::discards(snapshot, selection);
    let membership = snapshot.settings.cluster.as_ref().map(|cluster| cluster.membership());
    for (key, host) in &snapshot.objects.hosts {
        let (new, discards) =
            (builder.host_specs.remove(&key.name), discards.remove(key.name.as_str()));
        let old = &host.spec;
        let is_idle = old.discards.is_empty()
            && old.left_behind.is_empty()
            && old.tombstones.is_empty()
            && old.move_tickets.is_empty()
            && old.stale_copies.is_empty();
        if new.is_none() && discards.is_none() && is_idle && !selection.has(Kind::NodeHost, key) {
            continue;
        }
        builder.focus_on(Kind::NodeHost, key);
        let new = new.unwrap_or_default();
        let spec = NodeHostSpec {
            availability: old.availability,
            membership: membership.clone(),
            discards: discards.unwrap_or_default(),
            left_behind: left_behind(snapshot, host, new.left_behind),
            tombstones: tombstones(snapshot, host, new.tombstones),
            // Every plan covers every move.
            move_tickets: new.move_tickets,
            stale_copies: stale_copies(host, new.stale_copies),
            routes: exposures::merge_routes(builder, host, new.routes),
            prewarm: merge_prewarm(builder, host, new.prewarm),
            networks: merge_networks(builder, host, new.networks),
        };
        if spec != *old && !snapshot.kubernetes.uninstalling {
            // Until the write has been made, the host's spec does not speak for them.
            builder.requeue.subjects.extend(changed_entries(old, &spec));
            builder.push(Write::Update(NodeHost { spec, ..host.clone() }.into()));
        }
    }
}

/// The keys whose entries are not the same in both lists.
pub(crate) fn differing<'a, T: PartialEq, K: Ord>(
    old: &'a [T],
    new: &'a [T],
    key: impl Fn(&'a T) -> K,
) -> impl Iterator<Item = K> {
    let mut entries = BTreeMap::<K, [Vec<&T>; 2]>::new();
    // Most lists have not changed, and need no map.
    if old != new {
        old.iter().for_each(|one| entries.entry(key(one)).or_default()[0].push(one));
        new.iter().for_each(|one| entries.entry(key(one)).or_default()[1].push(one));
    }
    entries.into_iter().filter(|(_, [old, new])| old != new).map(|(key, _)| key)
}

/// The Exposures, NodeConfigs and NodeNetworks whose entries differ between two specs.
pub(crate) fn changed_entries(old: &NodeHostSpec, new: &NodeHostSpec) -> Vec<Subject> {
    let routes = differing(&old.routes, &new.routes, |route| &route.exposure);
    let prewarm = differing(&old.prewarm, &new.prewarm, |one| &one.config);
    let networks = differing(&old.networks, &new.networks, |id| &id.key);
    routes
        .map(|exposure| Subject::Object(Kind::Exposure, Key::global(exposure)))
        .chain(prewarm.map(|config| Subject::Object(Kind::NodeConfig, config.clone())))
        .chain(networks.map(|network| Subject::Object(Kind::NodeNetwork, network.clone())))
        .collect()
}

/// Those that this plan has for a host, and those that it does not cover or cannot read.
fn merge_networks(
    builder: &PlanBuilder,
    host: &NodeHost,
    mut networks: Vec<NetworkId>,
) -> Vec<NetworkId> {
    let is_kept = |NetworkId { key, .. }: &&NetworkId| {
        !builder.selection.has(Kind::NodeNetwork, key)
            || builder.snapshot.objects.unreadable.contains(&(Kind::NodeNetwork, key.clone()))
    };
    networks.extend(host.spec.networks.iter().filter(is_kept).cloned());
    networks.sort();
    networks
}

/// The smallest that fit, so that no tenant can make a NodeHost too large to write.
fn merge_prewarm(
    builder: &mut PlanBuilder,
    host: &NodeHost,
    mut entries: Vec<Prewarm>,
) -> Vec<Prewarm> {
    let kept = host
        .spec
        .prewarm
        .iter()
        .filter(|one| !builder.selection.has(Kind::NodeConfig, &one.config));
    entries.extend(kept.cloned());
    let size = |entry: &Prewarm| serde_json::to_vec(entry).map_or(0, |json| json.len());
    entries.sort_by_cached_key(|entry| (size(entry), entry.config.clone()));
    let mut total = 0;
    entries.retain(|entry| {
        total += size(entry);
        total <= ROOM_FOR_PREWARMING
    });
    builder.requeue.everything |= total > ROOM_FOR_PREWARMING;
    entries.sort_by(|one, other| one.config.cmp(&other.config));
    entries
}

/// The instances that a host may have VMs of, and has not yet reported as orphans.
fn left_behind(snapshot: &Snapshot, host: &NodeHost, mut all: Vec<Key>) -> Vec<Key> {
    let reported = host.status.iter().flat_map(|status| &status.orphans);
    let is_open = |key: &&Key| {
        snapshot.objects.instances.get(key).is_none_or(|instance| instance.spec.host.is_empty())
            && !reported.clone().any(|orphan| orphan.instance == **key)
    };
    all.extend(host.spec.left_behind.iter().filter(is_open).cloned());
    all.sort();
    all.dedup();
    all
}

/// One stays until its instance is gone and its host has seen to it.
fn tombstones(snapshot: &Snapshot, host: &NodeHost, new: Vec<Tombstone>) -> Vec<Tombstone> {
    let is_open = |tombstone: &&Tombstone| {
        let instance = snapshot.objects.instances.get(&tombstone.instance);
        instance.is_some_and(|instance| instance.metadata.uid.as_ref() == Some(&tombstone.uid))
            || !host.status.iter().any(|status| status.heeded.contains(&tombstone.uid))
    };
    host.spec.tombstones.iter().filter(is_open).cloned().chain(new).collect()
}

/// One stays until its host has seen to it.
fn stale_copies(host: &NodeHost, mut new: Vec<MoveCopy>) -> Vec<MoveCopy> {
    let is_open =
        |copy: &&MoveCopy| !host.status.iter().any(|status| status.heeded.contains(&copy.id));
    new.extend(host.spec.stale_copies.iter().filter(is_open).cloned());
    new.sort_by(|one, other| one.id.cmp(&other.id));
    new.dedup();
    new
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_between_two_that_have_changed_does_not_differ() {
        let (old, new) = (["a1", "b1", "c1", "d1", "d2"], ["a2", "b1", "e1", "d1"]);
        assert_eq!(Vec::from_iter(differing(&old, &new, |one| &one[..1])), ["a", "c", "d", "e"]);
    }
}
