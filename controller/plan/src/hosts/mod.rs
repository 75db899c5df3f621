//! Writes into each NodeHost's spec what the rest of the plan has for it.

pub(crate) mod duplicates;

use nodeboot_api::{Key, NodeHost, NodeHostSpec, Prewarm, Tombstone};

use crate::{Snapshot, Write, builder::PlanBuilder, storage};

/// Of a NodeHost, which etcd lets be 1.5 MiB.
const ROOM_FOR_PREWARMING: usize = 512 << 10;

pub(crate) fn plan(builder: &mut PlanBuilder) {
    let snapshot = builder.snapshot;
    let mut discards = storage::discards(snapshot);
    let membership = snapshot.settings.cluster.as_ref().map(|cluster| cluster.membership());
    for (Key { name, .. }, host) in &snapshot.objects.hosts {
        let new = builder.host_specs.remove(name).unwrap_or_default();

        let spec = NodeHostSpec {
            availability: host.spec.availability,
            membership: membership.clone(),
            discards: discards.remove(name.as_str()).unwrap_or_default(),
            left_behind: left_behind(snapshot, host, new.left_behind),
            tombstones: tombstones(snapshot, host, new.tombstones),
            routes: new.routes,
            prewarm: within_bounds(new.prewarm),
        };
        if spec != host.spec && !snapshot.kubernetes.uninstalling {
            builder.push(Write::Update(NodeHost { spec, ..host.clone() }.into()));
        }
    }
}

/// The smallest that fit, so that no tenant can make a NodeHost too large to write.
fn within_bounds(mut entries: Vec<Prewarm>) -> Vec<Prewarm> {
    let size = |entry: &Prewarm| serde_json::to_vec(entry).map_or(0, |json| json.len());
    entries.sort_by_cached_key(|entry| (size(entry), entry.config.clone()));
    let mut total = 0;
    entries.retain(|entry| {
        total += size(entry);
        total <= ROOM_FOR_PREWARMING
    });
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
