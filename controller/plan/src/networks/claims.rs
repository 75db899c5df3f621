//! Who has an address on each network, and who asks for one.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr},
};

use ipnet::Ipv4Net;
use nodeboot_api::{
    AddressLease, ConditionType, Key, Kind, LeaseState, LeasedAddress, MoveMode, NodeConfig,
    NodeInstance, Orphan,
};

use crate::{Snapshot, builder::selection::Selection};

#[derive(Default)]
pub(super) struct Usage<'a> {
    pub claims: Vec<Claim<'a>>,
    /// The valid NodeConfigs that name it.
    pub configs: Vec<&'a NodeConfig>,
}

/// A VM has this address, or its host has been told to make one that has.
pub(super) struct Claim<'a> {
    pub address: Ipv4Net,
    pub instance: &'a str,
    pub host: &'a str,
    pub claimant: Claimant<'a>,
    pub has_vm: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Claimant<'a> {
    /// `is_next` where only its next VM is to have the address.
    Instance {
        instance: &'a NodeInstance,
        is_next: bool,
    },
    Orphan(&'a Orphan),
}

/// One replica's request for an address.
pub(super) struct Request<'a> {
    pub instance: Key,
    pub config: &'a NodeConfig,
    pub fixed: Option<Ipv4Addr>,
}

/// Complete for the selected networks. Orphans' claims are there for every network.
pub(super) fn by_network<'a>(
    snapshot: &'a Snapshot,
    selection: &Selection,
) -> BTreeMap<Key, Usage<'a>> {
    let (objects, mut all) = (&snapshot.objects, BTreeMap::<Key, Usage>::new());
    for (key, config) in selection.of(Kind::NodeConfig, &objects.configs) {
        let mut names = config.settings().node_networks().peekable();
        let is_live = config.metadata.deletion_timestamp.is_none();
        if names.peek().is_some() && is_live && config.problems().is_empty() {
            names.for_each(|(name, _)| {
                all.entry(key.sibling(name)).or_default().configs.push(config)
            });
        }
    }
    for (key, instance) in selection.of(Kind::NodeInstance, &objects.instances) {
        let spec = &instance.spec;
        let built = instance.built().into_iter().flat_map(|built| &built.leases);
        let current = spec.vm.iter().flat_map(|vm| vm.leases());
        let next = spec.next.iter().flat_map(|vm| vm.leases());
        let each = (built.map(|lease| (lease, true, false)))
            .chain(current.map(|lease| (lease, false, false)))
            .chain(next.map(|lease| (lease, false, true)));
        for (LeasedAddress { network, address, .. }, has_vm, is_next) in each {
            let claimant = Claimant::Instance { instance, is_next };
            let (address, instance, host) = (*address, key.name.as_str(), spec.host.as_str());
            let claim = Claim { address, instance, host, claimant, has_vm };
            all.entry(key.sibling(network)).or_default().claims.push(claim);
        }
    }
    for (host, status) in
        objects.hosts.iter().flat_map(|(key, host)| Some(key).zip(host.status.as_ref()))
    {
        let orphans = status.orphans.iter().filter(|one| one.site == snapshot.settings.site);
        for orphan in orphans.filter(|one| !snapshot.is_moving_to(&one.instance, &host.name)) {
            for lease in status.orphan_leases.get(&orphan.domain).into_iter().flatten() {
                let claim = Claim {
                    address: lease.address,
                    instance: &orphan.instance.name,
                    host: &host.name,
                    claimant: Claimant::Orphan(orphan),
                    has_vm: true,
                };
                all.entry(orphan.instance.sibling(&lease.network)).or_default().claims.push(claim);
            }
        }
    }
    all
}

impl<'a> Usage<'a> {
    pub fn orphans(&self) -> impl Iterator<Item = &Claim<'a>> {
        self.claims.iter().filter(|claim| matches!(claim.claimant, Claimant::Orphan(_)))
    }

    pub fn is_an_orphans(&self, lease: &AddressLease) -> bool {
        lease.state == LeaseState::Held && self.orphans().any(|claim| claim.is_for(lease))
    }

    /// Those for a fixed address come first, so that no other is given it.
    pub fn requests(&self, network: &str) -> Vec<Request<'a>> {
        let mut requests = Vec::new();
        for config in self.configs.iter().copied() {
            let named = config.settings().node_networks().filter(|(name, _)| *name == network);
            for (_, entry) in named {
                requests.extend((0..config.settings().replicas.0).map(|ordinal| {
                    let fixed = match entry.addresses.get(ordinal as usize).map(|one| one.addr()) {
                        Some(IpAddr::V4(address)) => Some(address),
                        _ => None,
                    };
                    Request { instance: config.instance_key(ordinal), config, fixed }
                }));
            }
        }
        requests.sort_by_key(|request| request.fixed.is_none());
        requests
    }
}

impl Claim<'_> {
    pub fn is_for(&self, lease: &AddressLease) -> bool {
        (self.address.addr(), self.instance, self.host)
            == (lease.address, &lease.instance, &lease.host)
    }

    /// With no `releaseId` yet.
    pub fn lease(&self) -> AddressLease {
        let (state, config, uid) = match self.claimant {
            Claimant::Orphan(_) => (LeaseState::Held, String::new(), None),
            Claimant::Instance { instance, is_next } => {
                let serves = self.has_vm
                    && !instance.is_leaving()
                    && instance
                        .status
                        .iter()
                        .any(|now| now.conditions.holds(ConditionType::Serving));
                let state = match (is_next, serves) {
                    (true, _) => LeaseState::Reserved,
                    (_, true) => LeaseState::Serving,
                    (_, false) => LeaseState::Bound,
                };
                (state, instance.spec.config.clone(), instance.metadata.uid.clone())
            }
        };
        let moving_to = match self.claimant {
            Claimant::Instance { instance, .. } => instance.spec.outgoing_move(),
            Claimant::Orphan(_) => None,
        };
        AddressLease {
            moving_to: moving_to
                .filter(|one| one.mode != MoveMode::Cold)
                .map(|one| one.to.host.clone())
                .unwrap_or_default(),
            address: self.address.addr(),
            instance: self.instance.into(),
            config,
            state,
            host: self.host.into(),
            uid: uid.unwrap_or_default(),
            release_id: String::new(),
        }
    }
}
