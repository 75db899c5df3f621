//! Where the names in `spec.peers` lead from one instance, and whether they are in its reach.

use std::net::IpAddr;

use nodeboot_api::{
    Cause, ConditionType, Interface, Key, NodeConfig, NodeInstance, PeerAddresses, Phase, Reason,
};

use crate::{Snapshot, Write, builder::PlanBuilder, model::is_moving};

/// A client tries only a few, and each change is a write to every instance that lists it.
const MOST_ADDRESSES: usize = 8;
/// Keeps a plan's time from growing with the square of the replicas.
const MOST_LOOKED_AT: usize = 64;

/// For a NodeConfig that cannot be acted on, whose VMs run on.
pub(crate) fn refresh(builder: &mut PlanBuilder, config: &NodeConfig, instance: &NodeInstance) {
    let peers = of(builder.snapshot, config, instance);
    if peers != instance.peers() {
        let mut changed = instance.clone();
        changed.set_peers(&peers);
        builder.push(Write::Update(changed.into()));
    }
}

pub(crate) fn of(
    snapshot: &Snapshot,
    config: &NodeConfig,
    instance: &NodeInstance,
) -> Vec<PeerAddresses> {
    let found = config.settings().peers.iter().filter_map(|peer| {
        let key = Key::of(config).sibling(&peer.node_config);
        let Some(other) = snapshot.objects.configs.get(&key) else {
            // An unreadable NodeConfig's VMs run on.
            let before = instance.peers().into_iter().find(|old| old.name == peer.name);
            return before.filter(|_| snapshot.has_config(&key));
        };
        // Over a bridge, a name could lead to a replica that its own peers have left.
        let takes_traffic = |replica: &NodeInstance| {
            is_serving(replica)
                && (replica.spec.host == instance.spec.host
                    || unreachable(snapshot, other, replica).is_none())
        };
        let in_reach: Vec<_> = replicas(snapshot, other, instance)
            .filter_map(|replica| Some((address(instance, replica)?, takes_traffic(replica))))
            .collect();
        // Until one serves, any will do: some programs end when a name does not resolve.
        let any_serves = in_reach.iter().any(|(_, serves)| *serves);
        let best = in_reach.into_iter().filter(|(_, serves)| *serves == any_serves);
        let addresses: Vec<_> = best.map(|(address, _)| address).take(MOST_ADDRESSES).collect();
        (!addresses.is_empty()).then(|| PeerAddresses { name: peer.name.clone(), addresses })
    });
    found.collect()
}

/// The replicas of `peer` that `from` considers. Each starts at another, so that callers spread.
fn replicas<'a>(
    snapshot: &'a Snapshot,
    peer: &'a NodeConfig,
    from: &NodeInstance,
) -> impl Iterator<Item = &'a NodeInstance> + use<'a> {
    let count = peer.settings().replicas.0;
    let first = from.spec.ordinal.checked_rem(count).unwrap_or(0);
    let ordinals = (first..count).chain(0..first).take(MOST_LOOKED_AT);
    ordinals.filter_map(|ordinal| snapshot.objects.instances.get(&peer.instance_key(ordinal)))
}

/// Why an instance is cut off from a peer that it can reach only on its own host, as in a drain.
pub(crate) fn unreachable(
    snapshot: &Snapshot,
    config: &NodeConfig,
    instance: &NodeInstance,
) -> Option<Cause> {
    peers_in_group(snapshot, config).find_map(|(name, peer)| {
        let mut elsewhere = None;
        for replica in replicas(snapshot, peer, instance) {
            match link_between(instance, replica) {
                Some(Link::SiteWide) => return None,
                Some(Link::HostLocal) if is_beside(instance, replica) => return None,
                Some(Link::HostLocal) => elsewhere = Some(replica),
                None => {}
            }
        }
        let spec = &elsewhere?.spec;
        let place = match &spec.moving_to {
            Some(host) => format!("moving from {} to {host}", spec.host),
            None => format!("on {}", spec.host),
        };
        let key = Key::of(instance);
        let message = format!(
            "{key} cannot reach `{name}`, which is {place}: their network ends at the host"
        );
        Some(Cause::new(Reason::PeerUnreachable, message))
    })
}

/// Why an instance cannot use a peer yet, whose VMs on its host were made anew and do not serve.
pub(crate) fn still_arriving(
    snapshot: &Snapshot,
    config: &NodeConfig,
    instance: &NodeInstance,
) -> Option<Cause> {
    peers_in_group(snapshot, config).find_map(|(name, peer)| {
        let mut beside = replicas(snapshot, peer, instance)
            .filter(|one| {
                is_beside(instance, one) && link_between(instance, one) == Some(Link::HostLocal)
            })
            .peekable();
        let is_starting = |one: &NodeInstance| {
            let has_failed = one.fresh_status().is_some_and(|now| now.phase == Phase::Failed);
            one.spec.incarnation > 1 && !is_serving(one) && !has_failed
        };
        (beside.peek().is_some() && beside.all(is_starting)).then(|| {
            let message = format!("{} waits for `{name}` to serve", Key::of(instance));
            Cause::new(Reason::PeerUnreachable, message)
        })
    })
}

/// The other peers that are meant to share a host with it, by name.
fn peers_in_group<'a>(
    snapshot: &'a Snapshot,
    config: &'a NodeConfig,
) -> impl Iterator<Item = (&'a str, &'a NodeConfig)> {
    let group = &config.settings().placement_group;
    config.settings().peers.iter().filter(|_| !group.is_empty()).filter_map(move |peer| {
        let other = snapshot.objects.configs.get(&Key::of(config).sibling(&peer.node_config))?;
        let is_member = other.settings().placement_group == *group;
        (is_member && other.metadata.name != config.metadata.name)
            .then_some((peer.name.as_str(), other))
    })
}

fn is_beside(instance: &NodeInstance, replica: &NodeInstance) -> bool {
    replica.spec.host == instance.spec.host && !is_moving(replica)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Link {
    HostLocal,
    SiteWide,
}

impl Link {
    /// Absent unless one of `own` is on the same link.
    fn to(theirs: &Interface, own: &[Interface]) -> Option<Self> {
        let is_same = |one: &Interface| {
            (&one.link, one.bridged, one.node_network)
                == (&theirs.link, theirs.bridged, theirs.node_network)
        };
        let reach =
            if theirs.bridged || theirs.node_network { Self::SiteWide } else { Self::HostLocal };
        own.iter().any(is_same).then_some(reach)
    }
}

/// The farthest-reaching link that both are on.
fn link_between(from: &NodeInstance, to: &NodeInstance) -> Option<Link> {
    let (own, theirs) = (&from.spec.vm.as_ref()?.interfaces, &to.spec.vm.as_ref()?.interfaces);
    theirs.iter().filter_map(|link| Link::to(link, own)).max()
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
        Link::to(link, own)
            .is_some_and(|reach| reach == Link::SiteWide || from.spec.host == to.spec.host)
    });
    Some(addresses[shared?])
}
