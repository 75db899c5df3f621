//! A worker's driver on a real host: libvirt, files and the guest's network.

mod claimed_address;
mod disks;
mod domain;
mod fetcher;
mod guest;
mod jobs;

use std::{sync::Arc, time::Instant};

use jiff::Timestamp;
use nodeboot_api::{Cause, Digest, Key, LeasedAddress, PeerAddresses, Sources, Vm};
use nodeboot_machine::{Identity, Machine};
use nodeboot_worker::{Clock, Driver, Report, StoredVm};

use super::{Inbox, Mask, ReportWatcher, machine::describe, prepare::Prepared, probe::Prober};
use crate::{
    context::{HostContext, InstanceDir},
    fetch::{Fetch, open_payload},
    job::JobProcess,
};

pub struct HostDriver {
    host: Arc<HostContext>,
    identity: Identity,
    dir: InstanceDir,
    inbox: Inbox,
    reports: ReportWatcher,
    fetches: Vec<(Vm, Fetch<Prepared>)>,
    /// Those that the fetches were last given.
    sources: Option<Sources>,
    job: Option<JobProcess>,
    pub(super) prober: Prober,
    /// What the cache and the guest were last told, so that they are told only of changes.
    held: Option<Vec<Digest>>,
    peers: Option<Vec<PeerAddresses>>,
}

impl HostDriver {
    pub fn new(
        host: Arc<HostContext>,
        identity: Identity,
        inbox: Inbox,
        reports: ReportWatcher,
    ) -> Self {
        let dir = InstanceDir::of(&host.data_dir, &identity);
        Self {
            host,
            identity,
            dir,
            inbox,
            reports,
            fetches: Vec::new(),
            sources: None,
            job: None,
            prober: Prober::default(),
            held: None,
            peers: None,
        }
    }

    fn key(&self) -> Key {
        Key::new(&self.identity.namespace, &self.identity.name)
    }

    fn describe(&self, built: &StoredVm) -> Result<Machine, Cause> {
        describe(&self.host, &self.identity, built)
    }

    fn mask_of(&self, built: &StoredVm) -> Result<Mask, Cause> {
        Ok(Mask::of(&open_payload(&self.host, &self.identity.namespace, &built.vm.sealed)?))
    }
}

impl Driver for HostDriver {
    fn publish(&mut self, report: Report) {
        self.host.store.post(&self.identity, report);
    }

    fn port(&self, lease: &LeasedAddress) -> Option<Result<String, Cause>> {
        let key = (self.identity.clone(), lease.clone());
        Some(self.host.store.read(|now| now.ports.get(&key).cloned())?.map(|port| port.uid))
    }
}

impl Clock for HostDriver {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn timestamp(&self) -> Timestamp {
        Timestamp::now()
    }
}
