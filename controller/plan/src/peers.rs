//! Where the names in `spec.peers` lead from one instance.

use std::net::IpAddr;

use nodeboot_api::{ConditionType, Key, NodeConfig, NodeInstance, PeerAddresses, Phase};

use crate::{World, Write, draft::Draft};

/// A client tries only a few, and each change is a write to every instance that lists it.
const MOST_ADDRESSES: usize = 8;
/// Keeps a plan's time from growing with the square of the replicas.
const MOST_LOOKED_AT: usize = 64;

/// For a NodeConfig that cannot be acted on, whose VMs run on.
pub(crate) fn refresh(draft: &mut Draft, config: &NodeConfig, instance: &NodeInstance) {
    let peers = of(draft.world, config, instance);
    if peers != instance.peers() {
        let mut changed = instance.clone();
        changed.set_peers(&peers);
        draft.push(Write::Update(changed.into()));
    }
}

pub(crate) fn of(
    world: &World,
    config: &NodeConfig,
    instance: &NodeInstance,
) -> Vec<PeerAddresses> {
    let found = config.settings().peers.iter().filter_map(|peer| {
        let other = world.configs.get(&Key::of(config).sibling(&peer.node_config))?;
        let count = other.settings().replicas.0;
        // Each starts at another replica, so that callers spread.
        let ordinals = (0..count).cycle().skip(instance.spec.ordinal.checked_rem(count)? as usize);
        let ordinals = ordinals.take(MOST_LOOKED_AT.min(count as usize));
        let replicas =
            ordinals.filter_map(|ordinal| world.instances.get(&other.instance_key(ordinal)));
        let in_reach: Vec<_> = replicas
            .filter_map(|replica| Some((address(instance, replica)?, is_serving(replica))))
            .collect();
        // Until one serves, any will do: some programs end when a name does not resolve.
        let any_serves = in_reach.iter().any(|(_, serves)| *serves);
        let best = in_reach.into_iter().filter(|(_, serves)| *serves == any_serves);
        let addresses: Vec<_> = best.map(|(address, _)| address).take(MOST_ADDRESSES).collect();
        (!addresses.is_empty()).then(|| PeerAddresses { name: peer.name.clone(), addresses })
    });
    found.collect()
}

fn is_serving(replica: &NodeInstance) -> bool {
    replica.status.as_ref().is_some_and(|status| status.conditions.holds(ConditionType::Serving))
}

/// On a link that both are on. The same libvirt network on another host is another network.
fn address(from: &NodeInstance, to: &NodeInstance) -> Option<IpAddr> {
    let (own, theirs) = (&from.spec.vm.as_ref()?.interfaces, &to.spec.vm.as_ref()?.interfaces);
    let status =
        to.status.as_ref().filter(|status| status.phase != Phase::Unknown && !to.is_leaving())?;
    // With one missing, there is no telling whose the others are.
    let addresses = Some(&status.addresses).filter(|addresses| addresses.len() == theirs.len())?;
    let shared = theirs.iter().position(|link| {
        own.iter().any(|one| (&one.link, one.bridged) == (&link.link, link.bridged))
            && (link.bridged || from.spec.host == to.spec.host)
    });
    Some(addresses[shared?])
}
