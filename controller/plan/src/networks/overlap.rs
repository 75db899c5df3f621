//! The addresses that a NodeNetwork must keep clear of.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr},
};

use ipnet::Ipv4Net;
use jiff::Timestamp;
use kube::ResourceExt;
use nodeboot_api::{Key, NodeNetwork, Segment};

use super::claims::Usage;
use crate::Snapshot;

pub(super) struct Taken<'a> {
    networks: Vec<(Rank, &'a Key, &'a Segment)>,
    /// The prefixes of VMs whose own network is gone.
    orphans: BTreeSet<Ipv4Net>,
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

/// What one network has to give way to.
pub(super) struct Rivals<'a> {
    pub networks: Vec<(&'a Key, &'a Segment)>,
    taken: &'a Taken<'a>,
}

impl<'a> Taken<'a> {
    pub fn of(snapshot: &'a Snapshot, usage: &BTreeMap<Key, Usage>) -> Self {
        let objects = &snapshot.objects;
        let settled = |(key, one): (&'a Key, &'a NodeNetwork)| {
            one.segment().map(|segment| (Rank::of(one), key, segment))
        };
        let gone = usage.iter().filter(|(key, _)| !objects.networks.contains_key(key));
        let hosts =
            objects.hosts.iter().filter_map(|(key, host)| match host.status.as_ref()?.address? {
                IpAddr::V4(address) => Some((key.name.as_str(), address)),
                IpAddr::V6(_) => None,
            });
        Self {
            networks: objects.networks.iter().filter_map(settled).collect(),
            orphans: gone
                .flat_map(|(_, one)| one.orphans())
                .map(|one| one.address.trunc())
                .collect(),
            hosts: hosts.collect(),
        }
    }

    pub fn rivals_of(&self, network: &NodeNetwork) -> Rivals<'_> {
        let own = (&Rank::of(network), &Key::of(network));
        let senior = self
            .networks
            .iter()
            .filter(|(rank, key, _)| *key != own.1 && (!rank.is_unused || (rank, *key) < own));
        Rivals { networks: senior.map(|(_, key, segment)| (*key, *segment)).collect(), taken: self }
    }
}

impl Rivals<'_> {
    /// Networks on bridges may share a prefix, as they do a LAN, but not their ranges.
    pub fn overlap(&self, new: &Segment) -> Option<String> {
        let meets = |other: &Ipv4Net| new.prefix.contains(other) || other.contains(&new.prefix);
        let network = self.networks.iter().find_map(|(key, other)| {
            if new.bridge.is_some() && other.bridge.is_some() {
                let range = other.range;
                (new.range.first <= range.last && range.first <= new.range.last)
                    .then(|| format!("{range} of NodeNetwork {key}"))
            } else {
                meets(&other.prefix).then(|| format!("{} of NodeNetwork {key}", other.prefix))
            }
        });
        let for_an_overlay = || {
            let host = self.taken.hosts.iter().find(|(_, address)| new.prefix.contains(address));
            let orphans = self.taken.orphans.iter().find(|prefix| meets(prefix));
            (host.map(|(name, address)| format!("the address {address} of host {name}")))
                .or(orphans.map(|prefix| format!("{prefix}, which orphaned VMs still use")))
        };
        network.or_else(|| new.bridge.is_none().then(for_an_overlay)?)
    }
}
