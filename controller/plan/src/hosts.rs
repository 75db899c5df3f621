//! Writes into each NodeHost's spec what the rest of the plan has for it.

use nodeboot_api::{Key, NodeHost, NodeHostSpec, Tombstone};

use crate::{World, Write, draft::Draft, volumes};

pub(crate) fn plan(draft: &mut Draft) {
    let world = draft.world;
    let mut discards = volumes::discards(world);
    let membership = world.cluster.as_ref().map(|cluster| cluster.membership());
    for (Key { name, .. }, host) in &world.hosts {
        let mut new = draft.orders.remove(name).unwrap_or_default();
        new.prewarm.sort_by(|one, other| one.config.cmp(&other.config));
        let spec = NodeHostSpec {
            availability: host.spec.availability,
            membership: membership.clone(),
            discards: discards.remove(name.as_str()).unwrap_or_default(),
            left_behind: left_behind(world, host, new.left_behind),
            tombstones: tombstones(world, host, new.tombstones),
            routes: new.routes,
            prewarm: new.prewarm,
        };
        if spec != host.spec && !world.uninstalling {
            draft.push(Write::Update(NodeHost { spec, ..host.clone() }.into()));
        }
    }
}

/// The instances that a host may have VMs of, and has not yet reported as orphans.
fn left_behind(world: &World, host: &NodeHost, mut all: Vec<Key>) -> Vec<Key> {
    let reported = host.status.iter().flat_map(|status| &status.orphans);
    let is_open = |key: &&Key| {
        world.instances.get(key).is_none_or(|instance| instance.spec.host.is_empty())
            && !reported.clone().any(|orphan| orphan.instance == **key)
    };
    all.extend(host.spec.left_behind.iter().filter(is_open).cloned());
    all.sort();
    all.dedup();
    all
}

/// One stays until its instance is gone and its host has seen to it.
fn tombstones(world: &World, host: &NodeHost, new: Vec<Tombstone>) -> Vec<Tombstone> {
    let is_open = |stone: &&Tombstone| {
        let instance = world.instances.get(&stone.instance);
        instance.is_some_and(|instance| instance.metadata.uid.as_ref() == Some(&stone.uid))
            || !host.status.iter().any(|status| status.heeded.contains(&stone.uid))
    };
    host.spec.tombstones.iter().filter(is_open).cloned().chain(new).collect()
}
