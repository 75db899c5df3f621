//! The host's state, which the parts of the daemon write and watch.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use nodeboot_api::{
    Allocatable, CachedImage, Cause, LeasedAddress, PrewarmReport, RouteStatus, StoredVolume,
};
use nodeboot_machine::{Identity, PciAddress};
use nodeboot_network::Port;
use nodeboot_worker::Report;
use tokio::sync::watch;

use crate::protocol::ClusterLink;

/// Who declares an instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Authority {
    Standalone,
    Cluster,
}

/// The places that have been made for VMs on NodeNetworks, or why one cannot be.
pub type Ports = BTreeMap<(Identity, LeasedAddress), Result<Port, Cause>>;

/// The named functions of one IOMMU group.
#[derive(PartialEq)]
pub struct DeviceGroup {
    pub name: String,
    pub addresses: Vec<PciAddress>,
    /// Why no VM can have it.
    pub fault: Option<String>,
    /// Those that have any of it.
    pub domains: BTreeSet<String>,
}

#[derive(Default)]
pub struct HostState {
    pub reports: BTreeMap<Identity, Report>,
    pub volumes: Vec<StoredVolume>,
    pub devices: Vec<DeviceGroup>,
    pub routes: BTreeMap<Authority, Vec<RouteStatus>>,
    pub floating_addresses: Vec<Ipv4Addr>,
    pub discarded: BTreeMap<Authority, Vec<String>>,
    pub ports: Ports,
    /// By site, the Held leases whose address no VM here has.
    pub released_leases: BTreeMap<String, Vec<String>>,
    /// Before any VM is counted. Like the next, it is kept only for a cluster.
    pub room: Option<Allocatable>,
    pub images: Vec<CachedImage>,
    pub prewarm: BTreeMap<Authority, Vec<PrewarmReport>>,
    /// What the daemon cannot reach, of libvirt and the cluster.
    pub out_of_reach: BTreeSet<&'static str>,
    pub cluster: ClusterLink,
}

#[derive(Default)]
pub struct StatusStore(watch::Sender<HostState>);

impl StatusStore {
    pub fn subscribe(&self) -> watch::Receiver<HostState> {
        self.0.subscribe()
    }

    pub fn read<T>(&self, read: impl FnOnce(&HostState) -> T) -> T {
        read(&self.0.borrow())
    }

    /// `change` says whether it changed anything.
    pub fn change(&self, change: impl FnOnce(&mut HostState) -> bool) -> bool {
        self.0.send_if_modified(change)
    }

    pub fn set_reach(&self, what: &'static str, is_in_reach: bool) {
        self.change(|now| {
            if is_in_reach { now.out_of_reach.remove(what) } else { now.out_of_reach.insert(what) }
        });
    }

    pub fn post(&self, identity: &Identity, report: Report) {
        self.change(|now| {
            let differs = now.reports.get(identity) != Some(&report);
            now.reports.insert(identity.clone(), report);
            differs
        });
    }

    pub fn withdraw(&self, identity: &Identity) {
        self.change(|now| now.reports.remove(identity).is_some());
    }
}
