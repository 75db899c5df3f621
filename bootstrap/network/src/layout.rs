//! Works out what a host should have, from its VMs and from their networks' status.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use ipnet::Ipv4Net;
use nodeboot_api::{
    AddressLease, Cause, Key, LeaseState, LeasedAddress, NetworkId, Reason, Segment,
};
use nodeboot_machine::Identity;
use serde::{Deserialize, Serialize};

use crate::tap_name;

pub fn network_of(identity: &Identity, lease: &LeasedAddress) -> NetworkId {
    NetworkId { site: identity.site.clone(), key: Key::new(&identity.namespace, &lease.network) }
}

/// A NodeNetwork's status, as a host last saw it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    /// What the leases call this host.
    pub host: String,
    pub segment: Segment,
    pub hosts: BTreeMap<String, Ipv4Addr>,
    pub leases: Vec<AddressLease>,
}

pub type Views = BTreeMap<NetworkId, View>;

/// The addresses of one identity's VMs on this host.
#[derive(Clone, Debug, PartialEq)]
pub struct VmLeases {
    pub identity: Identity,
    /// Of the VM that exists. Absent where its record cannot be read.
    pub built: Option<Vec<LeasedAddress>>,
    /// Of those that are to be made.
    pub asked: Vec<LeasedAddress>,
}

/// A place on a network that a VM can be started in.
#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    /// The UID of the instance that a new VM may be made for. Empty where none may.
    pub uid: String,
}

#[derive(Debug, Default)]
pub struct Layout<'a> {
    /// Those that a VM here is on, or is to be.
    pub networks: BTreeMap<&'a NetworkId, LocalNetwork<'a>>,
    /// A lease that is absent has yet to reach this host.
    pub ports: BTreeMap<(Identity, LeasedAddress), Result<Port, Cause>>,
    /// By site, the release ids of the Held leases that no VM here has.
    pub released: BTreeMap<String, Vec<String>>,
}

#[derive(Debug)]
pub struct LocalNetwork<'a> {
    pub view: &'a View,
    /// By tap, the addresses that it may send from. With none, it is cut off.
    pub taps: BTreeMap<String, BTreeSet<Ipv4Addr>>,
}

/// Takes in the networks that the host is told of now. Any other stays while a VM is on it.
pub fn update_views(views: &mut Views, current: Views, vms: &[VmLeases]) {
    let mut kept = BTreeSet::from_iter(current.keys().cloned());
    views.extend(current);
    kept.extend(Layout::of(views, vms).networks.into_keys().cloned());
    views.retain(|id, _| kept.contains(id));
}

impl View {
    fn lease(&self, address: Ipv4Addr) -> Option<&AddressLease> {
        let found = self.leases.binary_search_by_key(&address, |lease| lease.address);
        found.ok().map(|index| &self.leases[index])
    }

    fn own_leases(&self) -> impl Iterator<Item = &AddressLease> {
        self.leases.iter().filter(|lease| lease.host == self.host)
    }

    fn port(
        &self,
        instance: &str,
        lease: &LeasedAddress,
        is_built: bool,
    ) -> Option<Result<Port, Cause>> {
        let (Segment { prefix, bridge, vlan, .. }, address) = (&self.segment, lease.address.addr());
        let cut_off = |why: String| {
            let hint =
                "hint: delete its NodeInstance, and its VM is made anew with another address";
            let message =
                format!("it is cut off from NodeNetwork {}, as {why}\n{hint}", lease.network);
            is_built.then(|| Err(Cause::new(Reason::AddressTaken, message)))
        };
        if (prefix, bridge, vlan) != (&lease.address.trunc(), &lease.bridge, &lease.vlan) {
            return cut_off("that has another prefix, bridge or VLAN now".into());
        }
        match self.lease(address) {
            Some(own) if own.instance == instance && own.host == self.host => {
                let uid = if own.state == LeaseState::Held { "" } else { &own.uid };
                Some(Ok(Port { uid: uid.into() }))
            }
            Some(own) if own.instance == instance && own.moving_to == self.host => {
                Some(Ok(Port { uid: String::new() }))
            }
            Some(AddressLease { instance, host, .. }) if !host.is_empty() => {
                cut_off(format!("{address} is leased to {instance} on {host}"))
            }
            // A restored etcd has lost the lease, and the planner will put it back.
            _ => is_built.then(|| Ok(Port { uid: String::new() })),
        }
    }
}

impl VmLeases {
    /// A VM with no record is taken to have what was leased to its name here.
    fn built_or_leased(&self, views: &Views) -> Vec<LeasedAddress> {
        let Identity { site, namespace, name } = &self.identity;
        self.built.clone().unwrap_or_else(|| {
            let near =
                views.iter().filter(|(id, _)| id.site == *site && id.key.namespace == *namespace);
            let leased = near.flat_map(|(id, view)| {
                let Segment { prefix, bridge, vlan, .. } = &view.segment;
                view.own_leases().filter(|lease| lease.instance == *name).map(|lease| {
                    LeasedAddress {
                        network: id.key.name.clone(),
                        address: Ipv4Net::new_assert(lease.address, prefix.prefix_len()),
                        bridge: bridge.clone(),
                        vlan: *vlan,
                    }
                })
            });
            leased.collect()
        })
    }
}

impl<'a> Layout<'a> {
    pub fn of(views: &'a Views, vms: &[VmLeases]) -> Self {
        let (mut layout, mut in_use) = (Self::default(), BTreeSet::new());
        for vm @ VmLeases { identity, asked, .. } in vms {
            let built = vm.built_or_leased(views);
            for lease in built.iter().chain(asked) {
                let Some((id, view)) = views.get_key_value(&network_of(identity, lease)) else {
                    continue;
                };
                in_use.insert((id, identity.name.as_str(), lease.address.addr()));
                let network = || LocalNetwork { view, taps: BTreeMap::new() };
                let taps = &mut layout.networks.entry(id).or_insert_with(network).taps;
                let Some(port) = view.port(&identity.name, lease, built.contains(lease)) else {
                    continue;
                };
                let sources = taps.entry(tap_name(identity, &lease.network)).or_default();
                sources.extend(port.is_ok().then_some(lease.address.addr()));
                layout.ports.insert((identity.clone(), lease.clone()), port);
            }
        }
        for (id, view) in views {
            let free = view.own_leases().filter(|lease| {
                lease.state == LeaseState::Held
                    && !in_use.contains(&(id, &lease.instance, lease.address))
            });
            let ids = free.map(|lease| lease.release_id.clone());
            layout.released.entry(id.site.clone()).or_default().extend(ids);
        }
        layout
    }
}

impl LocalNetwork<'_> {
    /// The addresses of the other hosts on the overlay.
    pub(crate) fn peers(&self) -> BTreeSet<Ipv4Addr> {
        let others = self.view.hosts.iter().filter(|(name, _)| **name != self.view.host);
        others.map(|(_, address)| *address).collect()
    }

    /// Each address on another host, with that host's. Frames for one that is moving go to all hosts.
    pub(crate) fn remote_addresses(&self) -> impl Iterator<Item = (Ipv4Addr, Ipv4Addr)> {
        let remote = self
            .view
            .leases
            .iter()
            .filter(|lease| lease.host != self.view.host && lease.moving_to.is_empty());
        remote.filter_map(|lease| Some((lease.address, *self.view.hosts.get(&lease.host)?)))
    }
}
