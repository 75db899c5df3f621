//! What a worker needs of its host, for one instance. Every call blocks.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Instant};

use jiff::Timestamp;
use nodeboot_api::{
    Arrival, Attachment, BackupInfo, BackupRef, BackupTarget, Cause, Digest, LeasedAddress,
    NextStatus, NodeInstance, NodeInstanceSpec, NodeInstanceStatus, Orphan, PeerAddresses, Probe,
    Resources, Size, Sources, Vm,
};
use nodeboot_machine::{GuestReport, Hardware, Log, Power};
use serde::{Deserialize, Serialize};

use crate::{Record, StoredVm};

/// The daemon's is made of libvirt and files, and the simulator's of a model of them.
pub trait Driver: Clock + Domain + Disks + Fetcher + Guest + Jobs {
    fn publish(&mut self, report: Report);
    /// Absent until the host has made a place for this address, of those in the last report. Then
    /// the UID of the instance that a new VM may be made for with it. A change wakes the worker.
    fn port(&self, lease: &LeasedAddress) -> Option<Result<String, Cause>>;
}

pub trait Clock {
    fn now(&self) -> Instant;
    fn timestamp(&self) -> Timestamp;
}

/// The instance's libvirt domain.
pub trait Domain {
    /// Absent when it is not defined. Fails with `NameTaken` if somebody else's has its name.
    fn power(&self) -> Result<Option<Power>, Cause>;
    /// Whether it is off with its memory saved.
    fn is_saved(&self) -> Result<bool, Cause>;
    fn hardware(&self) -> Result<Hardware, Cause>;
    /// Fails if other domains have too many of these PCI devices.
    fn check_devices(&self, names: &[String]) -> Result<(), Cause>;
    /// Keeps the machine type that is on record.
    fn define(&mut self, built: &StoredVm) -> Result<(), Cause>;
    /// Also removes the networks that we made and nothing uses, but for `keep`.
    fn undefine(&mut self, keep: &[&str]) -> Result<(), Cause>;
    fn start(&mut self, built: &StoredVm) -> Result<(), Cause>;
    fn resume(&mut self) -> Result<(), Cause>;
    fn press_power_button(&mut self) -> Result<(), Cause>;
    fn cut_power(&mut self) -> Result<(), Cause>;
    fn enable_autostart(&mut self, built: &StoredVm) -> Result<(), Cause>;
    fn disable_autostart(&mut self) -> Result<(), Cause>;
}

/// The instance's record, its VM's files and its volumes.
pub trait Disks {
    fn has_record(&self) -> bool;
    /// `None` removes it, with all else that is left of the instance but its volumes.
    fn write_record(&mut self, record: Option<&Record>) -> Result<(), Cause>;

    fn has_files(&self) -> bool;
    /// Writes the files of `spec.vm` from its download and defines its domain, side by side.
    fn create(
        &mut self,
        instance: &NodeInstance,
        volumes: Vec<Attachment>,
    ) -> Result<StoredVm, Cause>;
    fn grow_root(&mut self, size: Size) -> Result<(), Cause>;
    /// Makes an image of the disk of a VM that is off, and has the cache keep it.
    fn capture(&mut self, built: &StoredVm) -> Result<Digest, Cause>;
    /// Copies the logs of a VM that is being replaced.
    fn keep_logs(&mut self, built: &StoredVm) -> Result<(), Cause>;
    fn remove_files(&mut self) -> Result<(), Cause>;

    fn has_volume(&self, volume: &Attachment) -> bool;
    /// Puts the volumes that a job has restored in place. Cut short, it can be called again.
    fn swap_volumes(&mut self) -> Result<(), Cause>;
    fn has_volumes_to_swap(&self) -> bool;
    /// For a move's stale copy.
    fn erase_volumes(&mut self, volumes: &[Attachment]) -> Result<(), Cause>;
    /// Fails if one could not be provided, or if an empty one would stand in for data.
    fn check_volumes(&self, volumes: &[Attachment]) -> Result<(), Cause>;
    /// Makes or grows each, and notes that it exists.
    fn provide_volumes(&mut self, volumes: &mut [Attachment]) -> Result<(), Cause>;
    /// Checks them before a start, and formats those that are empty and that a container mounts.
    fn prepare_volumes(&mut self, built: &StoredVm) -> Result<(), Cause>;
}

/// Gets and verifies VMs' files in the background, and wakes the worker when there is news.
pub trait Fetcher {
    /// Fetches for these VMs, and stops for any other.
    fn fetch(&mut self, vms: &[&Vm], sources: Option<&Sources>);
    fn download(&self, vm: &Vm) -> Option<Download>;
    fn retry_failed(&mut self);
    /// Keeps these files, and no others, in the cache for this instance.
    fn hold(&mut self, digests: Vec<Digest>) -> Result<(), Cause>;
}

pub struct Download {
    pub status: NextStatus,
    /// Its last try failed, though another may be under way.
    pub has_failed: bool,
    pub retry_at: Option<Instant>,
}

/// Runs one job at a time in the background, and wakes the worker when there is news.
pub trait Jobs {
    fn start_job(&mut self, job: &Job, record: &Record) -> Result<(), Cause>;
    fn job_status(&self) -> JobStatus;
    /// Returns once it has ended.
    fn stop_job(&mut self);
    /// Undoes all that any job may have left: a frozen guest, an export, restored volumes.
    fn clean_up_jobs(&mut self) -> Result<(), Cause>;
    /// After that, whether this move's job passed the point of no return. If not, a VM that it
    /// paused runs again.
    fn settle_move(&mut self, id: &str) -> Result<bool, Cause>;
}

/// Work that takes minutes. `operation` is the UID of the NodeOperation that it is for.
#[derive(Clone, Debug, PartialEq)]
pub enum Job {
    Backup {
        operation: String,
        target: BackupTarget,
        volumes: Vec<Attachment>,
        is_live: bool,
    },
    /// To the host that the instance's move names.
    Send {
        operation: String,
    },
    /// Into files beside the volumes. With no operation, it fills new volumes.
    Restore {
        operation: Option<String>,
        target: BackupTarget,
        volumes: Vec<(Attachment, BackupRef)>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum JobStatus {
    Running {
        percent: u8,
        message: String,
    },
    /// A move has all else ready, and waits for the VM to be off.
    AwaitsShutdown,
    Done {
        message: String,
        backup: Option<BackupInfo>,
    },
    Failed(Cause),
    /// It has ended without saying how.
    Killed,
}

/// What can be seen of a guest from outside, and told to it.
pub trait Guest {
    /// With `watch`, the worker is woken when the guest next reports.
    fn read_report(&mut self, watch: bool) -> GuestReport;
    /// Marks the report so far as an earlier boot's, or this boot as done.
    fn set_booting(&mut self, is_booting: bool);
    /// Hides the VM's secrets.
    fn mask(&self, built: &StoredVm, output: &[u8]) -> String;
    /// The last lines of a log, masked, as a message quotes them.
    fn log_ending(&self, built: &StoredVm, log: Log) -> String;
    /// One for each interface that has one.
    fn addresses(&self, built: &StoredVm, report: &GuestReport) -> Vec<IpAddr>;
    /// Probes in the background, and wakes the worker when a result changes.
    fn probe(&mut self, targets: ProbeTargets);
    /// By port: where it answers, or why it does not.
    fn probe_results(&self) -> BTreeMap<u16, Result<IpAddr, Cause>>;
    fn tell_peers(&mut self, peers: Vec<PeerAddresses>) -> Result<(), Cause>;
}

/// What to probe. When it changes, probing starts anew.
#[derive(Default, PartialEq)]
pub struct ProbeTargets {
    pub addresses: Vec<IpAddr>,
    pub probes: BTreeMap<u16, Probe>,
    /// A service that the init has stopped again is not one that has failed.
    pub init_is_done: bool,
}

impl ProbeTargets {
    pub(crate) fn of(spec: &NodeInstanceSpec, addresses: &[IpAddr], init_is_done: bool) -> Self {
        let defaults = spec.ports.iter().map(|port| (*port, Probe::default()));
        let given = spec.probes.iter().map(|one| (one.port, one.probe.clone()));
        let probes = defaults.chain(given).filter(|_| !addresses.is_empty()).collect();
        Self { addresses: addresses.to_vec(), probes, init_is_done }
    }
}

/// What a worker tells the rest of the daemon.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    /// The object that `status` answers.
    pub instance: Option<Arc<NodeInstance>>,
    pub status: NodeInstanceStatus,
    pub orphan: Option<Orphan>,
    /// The UID of the NodeInstance that its VM belongs to, or its domain where that is unknown.
    pub owner: Option<String>,
    /// What its VM takes of the host.
    pub resources: Resources,
    pub root_disk: Size,
    /// Its VM's image, if that is a baked one.
    pub baked_image: Option<Digest>,
    /// Its VM is up, or may be started at any moment.
    pub is_live: bool,
    /// The volumes that its VM has, or is about to be given.
    pub attached: Vec<String>,
    /// Its VM's addresses on NodeNetworks. Absent where its record cannot be read.
    pub leases: Option<Vec<LeasedAddress>>,
    /// Those of the VMs that are to be made.
    pub asked_leases: Vec<LeasedAddress>,
    pub arrival: Option<Arrival>,
    /// Whether callers may be sent to it.
    pub takes_callers: bool,
    pub answering: BTreeMap<u16, IpAddr>,
}

impl Report {
    /// Its entry in a NodeHost's `orphanOwners`.
    pub fn orphan_owner(&self) -> Option<(String, String)> {
        Some((self.orphan.as_ref()?.domain.clone(), self.owner.clone()?))
    }

    /// Its entry in a NodeHost's `orphanImages`.
    pub fn orphan_image(&self) -> Option<(String, Digest)> {
        Some((self.orphan.as_ref()?.domain.clone(), self.baked_image.clone()?))
    }

    /// Its entry in a NodeHost's `orphanLeases`.
    pub fn orphan_leases(&self) -> Option<(String, Vec<LeasedAddress>)> {
        let leases = self.leases.clone().filter(|leases| !leases.is_empty())?;
        Some((self.orphan.as_ref()?.domain.clone(), leases))
    }

    /// Its status, if that is of this very object and not of an earlier one of the name.
    pub fn status_for(&self, instance: &NodeInstance) -> Option<&NodeInstanceStatus> {
        (self.instance.as_ref()?.metadata.uid == instance.metadata.uid).then_some(&self.status)
    }
}
