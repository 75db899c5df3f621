//! What a worker knows and remembers between turns.

use std::{
    collections::BTreeMap,
    fmt::Display,
    net::IpAddr,
    time::{Duration, Instant},
};

use nodeboot_api::{Attachment, Cause, Phase, Reason};
use nodeboot_machine::{Identity, Power};

use crate::{
    Download, Job, JobStatus, Record, StoredVm,
    decide::{Inputs, Step},
    record::{DesiredState, Drift, Stage},
};

/// Events tell of every change. This is for one that was missed.
pub const RESYNC_EVERY: Duration = Duration::from_secs(300);

pub struct State {
    pub record: Record,
    /// The record as it is on disk.
    pub saved: Option<Record>,
    /// A VM of ours is here, and its record is missing or unreadable.
    pub unrecorded: bool,
    pub purging: bool,
    pub is_in_maintenance: bool,
    pub observed: Observed,
    pub guest: GuestState,
    pub failure: Option<StepFailure>,
    pub stopping_since: Option<Instant>,
    /// The end of its back-off after a crash.
    pub start_at: Option<Instant>,
    pub crashes: u32,
    /// Why the last operation failed, if it did.
    pub operation_failure: Option<Cause>,
    pub jobs: JobState,
    pub wake_at: Instant,
}

#[derive(Default)]
pub struct JobState {
    pub current: Option<(Job, JobStatus)>,
    /// For the operation that is under way.
    pub starts: u32,
    /// Why none can be started, or why new volumes could not be filled.
    pub failure: Option<StepFailure>,
}

pub struct Observed {
    pub now: Instant,
    /// Absent until libvirt has answered once.
    pub power: Option<Option<Power>>,
    pub is_saved: bool,
    pub has_files: bool,
    /// For the VM that is to be made, and for the one after it.
    pub download: Option<Download>,
    pub next_download: Option<Download>,
    /// Why the VM that exists has no place on one of its NodeNetworks.
    pub disconnected: Option<Cause>,
    /// The same for the one that is to be made, once its files are there.
    pub awaited_network: Option<Cause>,
    /// New volumes that have yet to come from a backup.
    pub to_fill: Vec<Attachment>,
    pub has_volumes_to_swap: bool,
}

#[derive(Default)]
pub struct GuestState {
    pub up_since: Option<Instant>,
    /// It has said that its init began.
    pub started: bool,
    pub timed_out: Option<Cause>,
    /// Its init is done, and it has not reported on this boot.
    pub booting: Option<(Phase, Cause)>,
    /// What keeps its containers from being up.
    pub containers: Option<(Phase, Cause)>,
    pub addresses: Vec<IpAddr>,
    pub probes: BTreeMap<u16, Result<IpAddr, Cause>>,
}

pub struct StepFailure {
    /// Absent when it was libvirt that could not be asked.
    pub step: Option<Step>,
    pub cause: Cause,
    pub count: u32,
    pub retry_at: Instant,
}

/// One second, doubling to five minutes.
pub fn back_off(failures: u32) -> Duration {
    Duration::from_secs(2_u64.saturating_pow(failures).min(300))
}

impl GuestState {
    /// Why a port is not up, if it is not.
    pub fn fault(&self, port: u16) -> Option<Cause> {
        let unprobed =
            || Cause::new(Reason::ServiceNotAnswering, format!("nothing answers on port {port}"));
        self.probes.get(&port).map_or_else(|| Some(unprobed()), |result| result.clone().err())
    }
}

impl State {
    pub fn new(
        identity: Identity,
        saved: Option<Record>,
        is_in_maintenance: bool,
        now: Instant,
    ) -> Self {
        Self {
            record: saved.clone().unwrap_or_else(|| Record::new(identity)),
            saved,
            unrecorded: false,
            purging: false,
            is_in_maintenance,
            observed: Observed {
                now,
                power: None,
                is_saved: false,
                has_files: false,
                download: None,
                next_download: None,
                disconnected: None,
                awaited_network: None,
                to_fill: Vec::new(),
                has_volumes_to_swap: false,
            },
            guest: GuestState::default(),
            failure: None,
            stopping_since: None,
            start_at: None,
            crashes: 0,
            operation_failure: None,
            jobs: JobState::default(),
            wake_at: now,
        }
    }

    pub fn desired(&self) -> DesiredState {
        let built = self.record.built.as_ref();
        match self.record.desired() {
            _ if self.purging => DesiredState::Absent,
            _ if self.unrecorded && self.record.superseded.is_some() => DesiredState::Superseded,
            _ if self.unrecorded => DesiredState::Orphaned,
            DesiredState::Running if self.is_in_maintenance => DesiredState::Stopped,
            DesiredState::Running if built.is_some_and(StoredVm::has_ended_baking) => {
                DesiredState::Stopped
            }
            // Another host has taken the bake over, and nobody wants this one's disk.
            DesiredState::Superseded if built.is_some_and(StoredVm::is_a_bake) => {
                DesiredState::Absent
            }
            desired => desired,
        }
    }

    pub fn inputs(&self) -> Inputs {
        let (built, drift) = (self.record.built.as_ref(), self.record.drift());
        let Observed { now, power, is_saved, has_files, ref download, .. } = self.observed;
        let was_stopped_to_go = drift == Some(Drift::NeedsReplacement)
            && built.is_some_and(|built| !built.meant_to_run)
            && download.as_ref().is_some_and(|download| !download.has_failed);
        // The VM stays as it is until the volumes for its next shape are there.
        let is_filling = !self.observed.to_fill.is_empty();
        let drift = drift.map(|drift| if is_filling { Drift::InSync } else { drift });
        let has_volumes = built.is_some_and(|built| !built.vm.shape.volumes.is_empty());
        Inputs {
            desired: self.desired(),
            vm: drift.or(self.unrecorded.then_some(Drift::InSync)),
            power: power.flatten(),
            // The memory of a VM that is to go is worth nothing, but for writes to its volumes.
            is_saved: is_saved && (self.desired() != DesiredState::Absent || has_volumes),
            has_files,
            prepared: download.as_ref().is_some_and(|download| download.status.ready)
                && !is_filling,
            must_swap: self.record.stage() == Some(Stage::Swapping),
            must_capture: built.is_some_and(|built| {
                built.is_a_bake() && built.init_is_done() && built.bake.is_none()
            }),
            may_start: self.start_at.is_none_or(|due| due <= now)
                && !was_stopped_to_go
                && self.observed.disconnected.is_none(),
        }
    }

    pub fn is_on(&self) -> bool {
        self.observed.power == Some(Some(Power::On))
    }

    pub fn is_off(&self) -> bool {
        matches!(self.observed.power, Some(None | Some(Power::Off)))
    }

    /// Nothing of a VM is left.
    pub fn is_empty(&self) -> bool {
        self.record.built.is_none() && self.observed.power == Some(None) && !self.observed.has_files
    }

    /// Nothing is left on disk that could bring its VM back.
    pub fn is_erased(&self) -> bool {
        self.is_empty() && self.saved.is_none()
    }

    pub fn wake_in(&mut self, delay: Duration) {
        self.wake_at = self.wake_at.min(self.observed.now + delay.min(RESYNC_EVERY));
    }

    pub fn log(&self, what: &dyn Display) {
        tracing::info!("{}/{}: {what}", self.record.identity.namespace, self.record.identity.name);
    }
}
