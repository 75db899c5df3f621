//! Settles a NodeNetwork's prefix and identifier.

use std::{collections::BTreeSet, net::Ipv4Addr};

use ipnet::Ipv4Net;
use nodeboot_api::{
    AddressRange, Cause, Key, NodeNetwork, NodeNetworkSpec, PRIVILEGED_LABEL, Reason, Segment,
    digest_of,
};

use super::{claims::Usage, overlap::UsedAddresses};
use crate::Snapshot;

const PREFIX_LENGTH: u8 = 22;
/// An eighth of the default pool, so that no tenant takes all of it.
const MOST_IN_A_NAMESPACE: usize = 32;
/// Other users of VXLAN on a host, such as pod networks, count up from 0.
const VNIS: std::ops::Range<u32> = 1 << 16..1 << 24;

pub(super) fn number_of(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> u32 {
    u32::from_str_radix(&digest_of(parts)[..8], 16).unwrap_or_default()
}

/// The segment to use, and why it is not the one that the spec asks for, if it is not.
pub(super) fn choose(
    snapshot: &Snapshot,
    network: &NodeNetwork,
    usage: &Usage,
    taken: &UsedAddresses,
) -> (Option<Segment>, Option<Cause>) {
    let in_use = network.segment().filter(|_| !network.leases().is_empty());
    match refusal(snapshot, network).map_or_else(|| wanted(snapshot, network, usage, taken), Err) {
        Ok(new) if in_use.is_none_or(|old| place(old) == place(&new)) => (Some(new), None),
        Ok(_) => {
            let hint = "hint: undo the change, or move the NodeConfigs to a new NodeNetwork";
            let message = format!("prefix, bridge and vlan cannot change while it is used\n{hint}");
            (in_use.cloned(), Some(Cause::new(Reason::NetworkInUse, message)))
        }
        Err(cause) => (in_use.cloned(), Some(cause)),
    }
}

fn place(segment: &Segment) -> impl PartialEq {
    (segment.prefix, &segment.bridge, segment.vlan)
}

fn refusal(snapshot: &Snapshot, network: &NodeNetwork) -> Option<Cause> {
    let problems: Vec<String> = network.problems().iter().map(ToString::to_string).collect();
    if !problems.is_empty() {
        return Some(Cause::new(Reason::Invalid, problems.join("; ")));
    }
    let namespace = Key::of(network).namespace;
    // A bridge has a prefix too.
    let what = if network.spec.bridge.is_some() { "a bridge" } else { "a prefix" };
    (network.spec.prefix.is_some() && !snapshot.is_privileged(&namespace)).then(|| {
        let message =
            format!("{what} needs the label {PRIVILEGED_LABEL}=true on namespace {namespace}");
        Cause::new(Reason::NotPrivileged, message)
    })
}

fn wanted(
    snapshot: &Snapshot,
    network: &NodeNetwork,
    usage: &Usage,
    taken: &UsedAddresses,
) -> Result<Segment, Cause> {
    let (key, spec, recorded) = (Key::of(network), &network.spec, network.segment());
    let with_prefix = |prefix| segment(spec, prefix, recorded.and_then(|old| old.vni));
    let is_in_use = !network.leases().is_empty();
    // A network with leases always keeps its segment, so skip the overlap check against all others.
    let kept = recorded.filter(|old| {
        is_in_use && **old == with_prefix(spec.prefix.map_or(old.prefix, |given| given.trunc()))
    });
    if let Some(kept) = kept {
        return Ok(kept.clone());
    }

    let rivals = taken.higher_ranked(network);
    let neighbours = rivals.networks.iter().filter(|(other, _)| other.namespace == key.namespace);
    if !is_in_use && neighbours.count() >= MOST_IN_A_NAMESPACE {
        let message = format!(
            "its namespace has {MOST_IN_A_NAMESPACE} NodeNetworks, the limit\nhint: remove one"
        );
        return Err(Cause::new(Reason::PoolExhausted, message));
    }
    let mut new = match spec.prefix {
        Some(prefix) => {
            let new = with_prefix(prefix.trunc());
            rivals.overlap(&new).map_or(Ok(new), |what| {
                let message = format!("it overlaps {what}\nhint: give it another prefix or range");
                Err(Cause::new(Reason::PrefixOverlap, message))
            })?
        }
        None => {
            let earlier = recorded.filter(|old| old.bridge.is_none()).map(|old| old.prefix);
            let claimed = usage.claims.iter().map(|claim| claim.address.trunc());
            let earlier = earlier.into_iter().chain(claimed);
            let mut candidates = earlier.chain(from_the_pool(snapshot, &key)).map(with_prefix);
            candidates.find(|new| rivals.overlap(new).is_none()).ok_or_else(|| {
                let hint = "hint: remove a NodeNetwork, or widen --overlay-pool";
                let message = format!("the pool has no /{PREFIX_LENGTH} left for it\n{hint}");
                Cause::new(Reason::PoolExhausted, message)
            })?
        }
    };
    if new.bridge.is_none() && snapshot.settings.cluster.is_some() {
        let used: BTreeSet<_> = rivals.networks.iter().filter_map(|(_, one)| one.vni).collect();
        let hash = number_of([&snapshot.settings.site, &key.namespace, &key.name]);
        let start = VNIS.start + hash % (VNIS.end - VNIS.start);
        let mut candidates = new.vni.into_iter().chain(start..VNIS.end).chain(VNIS.start..start);
        new.vni = candidates.find(|vni| !used.contains(vni));
    }
    Ok(new)
}

fn segment(spec: &NodeNetworkSpec, prefix: Ipv4Net, vni: Option<u32>) -> Segment {
    let nth = |offset: u32| Ipv4Addr::from(u32::from(prefix.network()).saturating_add(offset));
    let last = u32::from(prefix.broadcast()).saturating_sub(1).into();
    let is_overlay = spec.bridge.is_none();
    Segment {
        prefix,
        range: spec.range.unwrap_or(AddressRange { first: nth(2), last }),
        bridge: spec.bridge.clone(),
        vlan: spec.vlan,
        vni: vni.filter(|_| is_overlay),
        gateway: if is_overlay { Some(nth(1)) } else { spec.gateway },
        nameservers: spec.nameservers.clone(),
        mtu: spec.mtu,
        allow_spoofing: spec.allow_spoofing,
    }
}

/// Starting from a hash gives the same prefix again after a delete and an apply.
fn from_the_pool(snapshot: &Snapshot, key: &Key) -> impl Iterator<Item = Ipv4Net> + use<> {
    let pool = snapshot.settings.overlay_pool.and_then(|pool| pool.subnets(PREFIX_LENGTH).ok());
    let mut all = Vec::from_iter(pool.into_iter().flatten());
    let hash = number_of([&snapshot.settings.site, &key.namespace, &key.name]) as usize;
    let start = hash.checked_rem(all.len()).unwrap_or_default();
    all.rotate_left(start);
    all.into_iter()
}
