//! What a host stores of an instance, and runs it from when no controller is in reach.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use nodeboot_api::{
    ArtifactStatus, BackupInfo, BackupRef, Cause, Digest, InitFormat, InitStatus, NextStatus,
    NodeInstance, OperationAction, OperationReport, State, Vm,
};
use nodeboot_machine::{Format, Hardware, Identity};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub identity: Identity,
    /// Absent when no object asks for this identity.
    pub instance: Option<Arc<NodeInstance>>,
    /// By `nodeboot stop`, or a NodeOperation.
    pub stopped: bool,
    pub built: Option<StoredVm>,
    /// The files of the revision before, which the cache keeps for a revert.
    pub previous: Vec<Digest>,
    /// The UID of an instance that was made anew elsewhere, and may run here no more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub superseded: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operation: Option<Operation>,
    /// The result of the last NodeOperation, which also keeps it from being run again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finished: Option<OperationReport>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_backup: Option<BackupInfo>,
    /// The last move that it had a part in.
    #[serde(default, rename = "move", skip_serializing_if = "Option::is_none")]
    pub last_move: Option<MoveRecord>,
    /// A job has been started, and what it leaves has not been cleaned up since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_run_a_job: bool,
}

/// An operation that is under way. A daemon that restarts carries on from its stage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Operation {
    /// The NodeOperation's. Absent for a command given on the host.
    pub uid: Option<String>,
    pub action: OperationAction,
    pub stage: Stage,
    /// What `stopped` goes back to if it fails or is cancelled.
    pub was_stopped: bool,
    /// The one to restore, and then the one that it has made or downloaded.
    #[serde(default)]
    pub backup: BackupRef,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    ShuttingDown,
    Starting,
    BackingUp,
    Downloading,
    /// Some volumes may be the backup's already, so there is no way back.
    Swapping,
    Sending,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MoveRecord {
    pub id: String,
    pub state: MoveState,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all_fields = "camelCase")]
pub enum MoveState {
    /// Its job may pass the point of no return at any moment, so the VM is not started or changed.
    Sending {
        is_cold: bool,
    },
    /// The VM here is out of date.
    Sent {
        is_cold: bool,
    },
    /// It was not sent, and never will be.
    Failed,
    Receiving,
    /// It is whole, and waits for its instance.
    Received,
    /// It runs, and is an orphan until its instance comes.
    Resumed,
    Arrived,
    /// This copy is being deleted, with its volumes.
    Dropping,
}

/// A VM whose files are whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredVm {
    /// The UID of the NodeInstance that it belongs to.
    pub owner: String,
    pub incarnation: u32,
    /// As it was made, but for the shape, which is the one that it has now.
    pub vm: Vm,
    pub base_format: Format,
    pub image: ArtifactStatus,
    pub init_file: Option<ArtifactStatus>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub containers: Vec<ArtifactStatus>,
    pub has_init: bool,
    pub ignition: bool,
    pub ssh_user: Option<String>,
    /// Since when its init's result has been waited for.
    pub waiting_since: Option<Timestamp>,
    pub result: Option<InitStatus>,
    /// We started it and have not stopped it, so if it is off it went down by itself.
    pub meant_to_run: bool,
    pub restarts: u32,
    /// DHCP leases that expire by then are those of an earlier VM with the same MAC.
    pub stale_leases: i64,
    /// As an orphan, it is libvirt's to start when the host boots.
    pub autostart: bool,
    /// A change of shape has begun, so its domain may not be as this says.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_reshaping: bool,
    /// Absent until its domain has been read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hardware: Option<Hardware>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bake: Option<BakeOutcome>,
}

/// How a bake has ended, beyond its script's result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum BakeOutcome {
    TimedOut(Cause),
    /// It is in the cache.
    Image(Digest),
}

impl StoredVm {
    /// As far as it is known before the VM's files are written.
    pub fn new(instance: &NodeInstance, vm: Vm, files: NextStatus, base_format: Format) -> Self {
        Self {
            owner: instance.uid().unwrap_or_default(),
            incarnation: instance.spec.incarnation,
            vm,
            base_format,
            image: files.image.unwrap_or_default(),
            init_file: files.init_file,
            containers: files.containers,
            has_init: false,
            ignition: false,
            ssh_user: None,
            waiting_since: None,
            result: None,
            meant_to_run: false,
            restarts: 0,
            stale_leases: 0,
            autostart: false,
            is_reshaping: false,
            hardware: None,
            bake: None,
        }
    }

    pub(crate) fn awaits_init(&self) -> bool {
        self.has_init && self.result.is_none() && self.bake.is_none()
    }

    pub(crate) fn is_a_bake(&self) -> bool {
        self.vm.init_format == InitFormat::Bake
    }

    /// It is never started again, whatever the result.
    pub(crate) fn has_ended_baking(&self) -> bool {
        self.is_a_bake() && !self.awaits_init()
    }

    pub(crate) fn baked(&self) -> Option<&Digest> {
        if let Some(BakeOutcome::Image(digest)) = &self.bake { Some(digest) } else { None }
    }

    /// It has exited 0, or there is none.
    pub(crate) fn init_is_done(&self) -> bool {
        !self.has_init || self.result.as_ref().is_some_and(|result| result.exit_code == Some(0))
    }

    pub(crate) fn digests(&self) -> impl Iterator<Item = Digest> {
        [&self.image]
            .into_iter()
            .chain(&self.init_file)
            .chain(&self.containers)
            .filter_map(|file| file.digest.clone())
            .chain(self.baked().cloned())
    }
}

impl Record {
    pub(crate) fn new(identity: Identity) -> Self {
        Self {
            identity,
            instance: None,
            stopped: false,
            built: None,
            previous: Vec::new(),
            superseded: None,
            operation: None,
            finished: None,
            last_backup: None,
            last_move: None,
            has_run_a_job: false,
        }
    }

    pub(crate) fn supersede(&mut self, uid: &str) {
        let owners = self.built.iter().map(|built| built.owner.clone());
        let mut uids = owners.chain(self.instance.iter().filter_map(|one| one.uid()));
        self.superseded = uids.find(|own| own == uid).or(self.superseded.take());
    }

    /// Takes the object as it now is. A new one with the VM's revision adopts the VM.
    pub(crate) fn assign(&mut self, instance: Option<Arc<NodeInstance>>) {
        let incoming = instance.as_deref().and_then(|instance| instance.spec.incoming_move());
        if let Some(MoveRecord { id, state }) = &mut self.last_move
            && incoming.is_some_and(|incoming| incoming.id == *id)
            && matches!(state, MoveState::Receiving | MoveState::Received | MoveState::Resumed)
        {
            *state = MoveState::Arrived;
        }
        let wanted = instance
            .as_deref()
            .filter(|instance| instance.spec.state == State::Present && !self.is_a_spare_copy());
        if let Some((instance, built)) = wanted.zip(self.built.as_mut()) {
            let same_revision =
                instance.spec.vm.as_ref().is_some_and(|vm| vm.revision == built.vm.revision);
            if let Some(uid) = instance.uid().filter(|uid| *uid != built.owner && same_revision) {
                (built.owner, built.incarnation) = (uid, instance.spec.incarnation);
            }
        }
        self.instance = instance;
    }

    pub fn move_state(&self) -> Option<MoveState> {
        self.last_move.as_ref().map(|one| one.state)
    }

    pub(crate) fn set_move_state(&mut self, state: MoveState) {
        self.last_move.iter_mut().for_each(|one| one.state = state);
    }

    pub(crate) fn is_sending(&self) -> bool {
        matches!(self.move_state(), Some(MoveState::Sending { .. }))
    }

    /// The VM may be another host's to run, so nothing may adopt this one or start it.
    pub(crate) fn is_a_spare_copy(&self) -> bool {
        use MoveState::*;
        matches!(
            self.move_state(),
            Some(Sending { .. } | Sent { .. } | Receiving | Received | Dropping)
        )
    }

    /// The instance, unless the VM that exists is not its to run.
    pub fn owner(&self) -> Option<&NodeInstance> {
        let owns = |instance: &&NodeInstance| {
            self.built
                .as_ref()
                .is_none_or(|built| instance.metadata.uid.as_ref() == Some(&built.owner))
        };
        self.instance
            .as_deref()
            .filter(owns)
            .filter(|one| self.superseded.is_none() || one.metadata.uid != self.superseded)
    }

    pub(crate) fn desired(&self) -> DesiredState {
        match self.owner().map(|instance| instance.spec.state) {
            _ if self.move_state() == Some(MoveState::Dropping) => DesiredState::Absent,
            _ if matches!(self.move_state(), Some(MoveState::Receiving | MoveState::Received)) => {
                DesiredState::Receiving
            }
            Some(State::Absent) => DesiredState::Absent,
            _ if matches!(self.move_state(), Some(MoveState::Sent { .. })) => DesiredState::Sent,
            None if self
                .built
                .iter()
                .any(|built| Some(&built.owner) == self.superseded.as_ref()) =>
            {
                DesiredState::Superseded
            }
            None => DesiredState::Orphaned,
            Some(State::Other(_)) => DesiredState::Orphaned,
            Some(State::Present) if self.stopped || self.is_shutting_down() => {
                DesiredState::Stopped
            }
            Some(State::Present) => DesiredState::Running,
        }
    }

    pub(crate) fn is_shutting_down(&self) -> bool {
        matches!(self.stage(), Some(Stage::ShuttingDown | Stage::Swapping))
            || self.move_state() == Some(MoveState::Sending { is_cold: true })
    }

    pub(crate) fn stage(&self) -> Option<Stage> {
        self.operation.as_ref().map(|one| one.stage)
    }

    pub(crate) fn drift(&self) -> Option<Drift> {
        let built = self.built.as_ref()?;
        let wanted =
            self.owner().and_then(|one| Some((one.spec.incarnation, one.spec.vm.as_ref()?)));
        Some(match wanted {
            Some((incarnation, _)) if incarnation > built.incarnation => Drift::NeedsReplacement,
            // A lower incarnation comes from a restored etcd, and is ignored.
            Some((incarnation, vm))
                if incarnation == built.incarnation
                    && (built.is_reshaping || built.vm.shape.must_restart_for(&vm.shape)) =>
            {
                Drift::NeedsRestart
            }
            _ => Drift::InSync,
        })
    }

    /// The VM that has yet to be made, and the one that will follow it.
    pub(crate) fn to_fetch(&self) -> [Option<&Vm>; 2] {
        // A VM that should have come in a move is not made anew.
        let Some(instance) = self
            .owner()
            .filter(|one| one.spec.state == State::Present && one.spec.incoming_move().is_none())
        else {
            return [None, None];
        };
        let to_make = self.drift().is_none_or(|drift| drift == Drift::NeedsReplacement);
        [instance.spec.vm.as_ref().filter(|_| to_make), instance.spec.next.as_deref()]
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DesiredState {
    Running,
    /// On request, or because the host is in Maintenance.
    Stopped,
    Absent,
    /// No object speaks for the VM.
    Orphaned,
    /// Its instance was made anew elsewhere. Its disk is kept.
    Superseded,
    /// It has been sent to another host. Its disks are kept until the controller says otherwise.
    Sent,
    /// Another host is sending it.
    Receiving,
}

/// How a VM that exists compares with the one that is asked for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Drift {
    InSync,
    NeedsRestart,
    NeedsReplacement,
}
