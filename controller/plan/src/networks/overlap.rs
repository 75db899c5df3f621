//! The addresses that a NodeNetwork must keep clear of.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr},
};

use ipnet::Ipv4Net;
use jiff::Timestamp;
use kube::ResourceExt;
use nodeboot_api::{AddressRange, Key, NodeNetwork, Segment};

use super::claims;
use crate::{Snapshot, builder::selection::Selection};

pub(super) struct UsedAddresses<'a> {
    snapshot: &'a Snapshot,
    networks: Vec<(Rank, &'a Key, &'a Segment)>,
    unowned_addresses: OnceCell<Vec<(Key, Ipv4Net)>>,
    /// The addresses that this plan has leased on bridges.
    pub planned: BTreeMap<Ipv4Addr, Key>,
    hosts: Vec<(&'a str, Ipv4Addr)>,
}

/// Of two that overlap, the lower wins.
#[derive(PartialEq, PartialOrd)]
struct Rank {
    is_unused: bool,
    is_unsettled: bool,
    created: Option<Timestamp>,
}

impl Rank {
    fn of(network: &NodeNetwork) -> Self {
        let is_changed = |old: &Segment| {
            network.spec.prefix.is_some_and(|new| new.trunc() != old.prefix)
                || network.spec.range.is_some_and(|new| new != old.range)
        };
        Self {
            is_unused: network.leases().is_empty(),
            is_unsettled: network.segment().is_none_or(is_changed),
            created: network.creation_timestamp().map(|time| time.0),
        }
    }
}

/// What the other networks on a bridge's LAN use. A lease may lie outside its network's range.
#[derive(Default)]
pub(super) struct LanUsage {
    pub addresses: BTreeSet<Ipv4Addr>,
    pub ranges: Vec<AddressRange>,
}

/// What one network has to give way to.
pub(super) struct HigherRanked<'a> {
    pub networks: Vec<(&'a Key, &'a Segment)>,
    own: Key,
    taken: &'a UsedAddresses<'a>,
}

impl<'a> UsedAddresses<'a> {
    pub fn of(snapshot: &'a Snapshot) -> Self {
        let objects = &snapshot.objects;
        let settled = |(key, one): (&'a Key, &'a NodeNetwork)| {
            one.segment().map(|segment| (Rank::of(one), key, segment))
        };
        let hosts =
            objects.hosts.iter().filter_map(|(key, host)| match host.status.as_ref()?.address? {
                IpAddr::V4(address) => Some((key.name.as_str(), address)),
                IpAddr::V6(_) => None,
            });
        Self {
            networks: objects.networks.iter().filter_map(settled).collect(),
            hosts: hosts.collect(),
            unowned_addresses: OnceCell::new(),
            planned: BTreeMap::new(),
            snapshot,
        }
    }

    /// The addresses of VMs whose network is gone, unreadable or made anew, other than `own`. It
    /// looks at every instance.
    fn unowned_addresses(&self, own: &Key) -> impl Iterator<Item = Ipv4Net> {
        let all = self.unowned_addresses.get_or_init(|| {
            let networks = &self.snapshot.objects.networks;
            let mut usage = claims::by_network(self.snapshot, &Selection::All);
            usage.retain(|key, _| networks.get(key).and_then(NodeNetwork::segment).is_none());
            let claims =
                usage.iter().flat_map(|(key, one)| std::iter::repeat(key).zip(&one.claims));
            claims.map(|(key, claim)| (key.clone(), claim.address)).collect()
        });
        all.iter().filter(move |(key, _)| key != own).map(|(_, address)| *address)
    }

    pub fn has_found_unowned_addresses(&self) -> bool {
        self.unowned_addresses.get().is_some_and(|all| !all.is_empty())
    }

    pub fn lan_usage(&self, own: &Key, segment: &Segment) -> LanUsage {
        let mut found = LanUsage::default();
        if segment.bridge.is_none() {
            return found;
        }
        for (_, key, other) in &self.networks {
            if *key != own && meet(segment.prefix, other.prefix) {
                let leases = self.snapshot.objects.networks[key].leases().iter();
                found.addresses.extend(leases.map(|lease| lease.address).chain(other.gateway));
                found.ranges.push(other.range);
            }
        }
        let planned = self.planned.iter().filter(|(_, key)| *key != own);
        found.addresses.extend(planned.map(|(address, _)| address));
        found.addresses.extend(self.unowned_addresses(own).map(|address| address.addr()));
        found
    }

    pub fn higher_ranked(&self, network: &NodeNetwork) -> HigherRanked<'_> {
        let own = (&Rank::of(network), &Key::of(network));
        let senior = self
            .networks
            .iter()
            .filter(|(rank, key, _)| *key != own.1 && (!rank.is_unused || (rank, *key) < own));
        let networks = senior.map(|(_, key, segment)| (*key, *segment)).collect();
        HigherRanked { networks, own: own.1.clone(), taken: self }
    }
}

impl HigherRanked<'_> {
    /// Networks on bridges may share a prefix, as they do a LAN, but not their ranges.
    pub fn overlap(&self, new: &Segment) -> Option<String> {
        let network = self.networks.iter().find_map(|(key, other)| {
            if new.bridge.is_some() && other.bridge.is_some() {
                let range = other.range;
                (new.range.first <= range.last && range.first <= new.range.last)
                    .then(|| format!("{range} of NodeNetwork {key}"))
            } else {
                meet(new.prefix, other.prefix)
                    .then(|| format!("{} of NodeNetwork {key}", other.prefix))
            }
        });
        let for_an_overlay = || {
            let host = self.taken.hosts.iter().find(|(_, address)| new.prefix.contains(address));
            host.map(|(name, address)| format!("the address {address} of host {name}")).or_else(
                || {
                    let mut prefixes =
                        self.taken.unowned_addresses(&self.own).map(|address| address.trunc());
                    let prefix = prefixes.find(|prefix| meet(new.prefix, *prefix))?;
                    Some(format!(
                        "{prefix}, which the VMs of a deleted or unreadable network still use"
                    ))
                },
            )
        };
        network.or_else(|| new.bridge.is_none().then(for_an_overlay)?)
    }
}

fn meet(one: Ipv4Net, other: Ipv4Net) -> bool {
    one.contains(&other) || other.contains(&one)
}
