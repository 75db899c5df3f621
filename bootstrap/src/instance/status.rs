//! Says how an instance is, from what its worker knows.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use jiff::Timestamp;
use nodeboot_api::{
    Cause, ConditionType, Key, NodeInstance, NodeInstanceStatus, Orphan, Phase, Reason, Resources,
    Size, State, VmStatus,
};
use nodeboot_machine::Power;

use super::{
    record::StoredVm,
    step::{DesiredState, Drift, next_step},
    worker::Worker,
};

/// What a worker tells the rest of the daemon.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    /// The object that `status` answers.
    pub instance: Option<Arc<NodeInstance>>,
    pub status: NodeInstanceStatus,
    pub orphan: Option<Orphan>,
    /// What its VM takes of the host.
    pub resources: Resources,
    pub root_disk: Size,
    /// Its VM is up, or may be started at any moment.
    pub is_live: bool,
    /// The volumes that its VM has, or is about to be given.
    pub attached: Vec<String>,
    /// Whether callers may be sent to it.
    pub takes_callers: bool,
    pub answering: BTreeMap<u16, IpAddr>,
}

impl Report {
    /// Its status, if that is of this very object and not of an earlier one of the name.
    pub fn status_for(&self, instance: &NodeInstance) -> Option<&NodeInstanceStatus> {
        (self.instance.as_ref()?.metadata.uid == instance.metadata.uid).then_some(&self.status)
    }
}

impl Worker {
    pub(super) fn publish(&mut self) {
        let report = self.report(Timestamp::now());
        self.conditions = report.status.conditions.clone();
        self.host.store.post(&self.record.identity, report);
    }

    fn report(&self, now: Timestamp) -> Report {
        let (record, desired) = (&self.record, self.desired());
        let wanted = record
            .owner()
            .filter(|one| one.spec.state == State::Present)
            .and_then(|one| one.spec.vm.as_ref());
        let vms = || record.built.iter().map(|built| &built.vm).chain(wanted);
        let resources = vms()
            .next()
            .map(|vm| Resources { cpus: vm.shape.cpus, memory: vm.shape.memory })
            .unwrap_or_default();
        let is_orphan = self.unrecorded || record.built.is_some() && record.owner().is_none();
        let orphan = is_orphan.then(|| Orphan {
            site: record.identity.site.clone(),
            instance: Key::new(&record.identity.namespace, &record.identity.name),
            domain: record.identity.domain(),
            revision: record
                .built
                .as_ref()
                .map(|built| built.vm.revision.clone())
                .unwrap_or_default(),
            values: record
                .built
                .as_ref()
                .map(|built| built.vm.sealed.values.clone())
                .unwrap_or_default(),
            resources,
            superseded: desired == DesiredState::Superseded,
            owner: record.built.as_ref().map(|built| built.owner.clone()).unwrap_or_default(),
        });
        let built = record.built.as_ref().filter(|_| !is_orphan);
        let is_on = self.power == Some(Some(Power::On))
            && self.stopping_since.is_none()
            && desired == DesiredState::Running;
        Report {
            instance: record.instance.clone(),
            status: self.status(built, orphan.as_ref(), is_on, now),
            orphan,
            resources,
            root_disk: vms().next().and_then(|vm| vm.shape.disk).unwrap_or_default(),
            is_live: desired == DesiredState::Running
                || !matches!(self.power, Some(None | Some(Power::Off))),
            attached: vms()
                .flat_map(|vm| &vm.shape.volumes)
                .map(|volume| volume.name.clone())
                .collect(),
            takes_callers: is_on && built.is_some_and(StoredVm::init_is_done),
            answering: self.guest.prober.answering(),
        }
    }

    fn status(
        &self,
        built: Option<&StoredVm>,
        orphan: Option<&Orphan>,
        is_on: bool,
        now: Timestamp,
    ) -> NodeInstanceStatus {
        let Some(instance) = &self.record.instance else { return NodeInstanceStatus::default() };
        let is_absent = instance.spec.state == State::Absent;
        // An orphan was never this instance's, so it has nothing to destroy.
        let is_destroyed = is_absent && (orphan.is_some() || self.is_erased());
        let (phase, cause) = match orphan {
            _ if is_destroyed => (Phase::Terminating, Reason::Destroyed.into()),

            Some(orphan)
                if !orphan.superseded || instance.metadata.uid != self.record.superseded =>
            {
                (Phase::Failed, orphan.conflict())
            }
            _ => self.state(built),
        };

        let mut conditions = self.conditions.clone();
        let is_running = is_on && self.record.drift() == Some(Drift::InSync) && orphan.is_none();
        let faults = instance.spec.ports.iter().filter_map(|port| self.guest.prober.fault(*port));
        let not_serving = match phase {
            Phase::Ready => faults.min_by_key(|cause| cause.reason != Reason::ProbeFailed),
            _ => Some(cause.reason.into()),
        };
        conditions.set(
            ConditionType::Running,
            is_running,
            if is_running { Reason::Ready } else { cause.reason },
            now,
        );
        conditions.set(
            ConditionType::Serving,
            not_serving.is_none(),
            not_serving.unwrap_or(Reason::Ready.into()),
            now,
        );
        conditions.set(ConditionType::Ready, phase == Phase::Ready, cause, now);
        conditions.remove(ConditionType::Destroyed);
        if is_destroyed {
            let since = self.conditions.true_since(ConditionType::Destroyed).unwrap_or(now);
            conditions.set(ConditionType::Destroyed, true, Reason::Destroyed, since);
        }
        conditions.observe(instance.metadata.generation);

        let (image, init_file, containers) = match (built, self.fetch(false)) {
            (Some(built), _) => {
                (Some(built.image.clone()), built.init_file.clone(), built.containers.clone())
            }
            (None, fetch) => fetch
                .map(|fetch| fetch.status())
                .map(|files| (files.image, files.init_file, files.containers))
                .unwrap_or_default(),
        };
        let next = self.fetch(true).map(|fetch| Box::new(fetch.status()));
        NodeInstanceStatus {
            observed_generation: instance.metadata.generation,
            phase,
            vm: built.map(|built| VmStatus {
                domain: self.record.identity.domain(),
                incarnation: built.incarnation,
                revision: built.vm.revision.clone(),
                values: built.vm.sealed.values.clone(),
                shape: built.vm.shape.clone(),
                ssh_user: built.ssh_user.clone(),
                ssh_keys: Some(VmStatus::digest_of_keys(&built.vm.ssh_authorized_keys)),
            }),
            addresses: built.map(|_| self.guest.addresses.clone()).unwrap_or_default(),
            image,
            init_file,
            containers,
            init: built.and_then(|built| built.result.clone()),
            next,
            restart_count: built.map_or(0, |built| built.restarts),
            conditions,
        }
    }

    fn state(&self, built: Option<&StoredVm>) -> (Phase, Cause) {
        let inputs = self.inputs();
        let is = |phase, reason, message: &str| (phase, Cause::new(reason, message));
        // VMs outlive libvirtd, so while it is away one that was running is taken to run still.
        let is_undisturbed = inputs.power == Some(Power::On) && next_step(inputs).is_none();
        match &self.failure {
            Some(failure) if inputs.desired == DesiredState::Absent => {
                return (Phase::Terminating, failure.cause.clone());
            }
            Some(failure)
                if failure.step.is_some() || failure.cause.reason == Reason::NameTaken =>
            {
                return (Phase::Failed, failure.cause.clone());
            }
            Some(failure) if !is_undisturbed => return (Phase::Unknown, failure.cause.clone()),
            _ => {}
        }
        if let Some(cause) = self.fetch(false).and_then(|fetch| fetch.obstacle()) {
            let phase = if cause.reason == Reason::OriginUnreachable {
                Phase::Fetching
            } else {
                Phase::Failed
            };
            return (phase, cause.clone());
        }
        match (inputs.desired, built.zip(inputs.vm), inputs.power) {
            (DesiredState::Absent | DesiredState::Orphaned | DesiredState::Superseded, ..) => {
                is(Phase::Terminating, Reason::Terminating, "shutting down")
            }
            (DesiredState::Stopped, ..) if !self.record.stopped => {
                is(Phase::Pending, Reason::Maintenance, "its host is in Maintenance")
            }
            (_, None, _) if inputs.prepared => {
                is(Phase::Starting, Reason::Starting, "making the VM")
            }
            (_, None, _) => is(Phase::Fetching, Reason::Fetching, "fetching its files"),
            (_, Some((_, Drift::NeedsReplacement)), _) => {
                is(Phase::Starting, Reason::Replacing, "replacing the VM")
            }
            (_, Some((_, Drift::NeedsRestart)), _) => {
                is(Phase::Starting, Reason::Restarting, "restarting the VM in its new shape")
            }
            (DesiredState::Stopped, ..) => is(
                Phase::Pending,
                Reason::Stopped,
                "stopped by `nodeboot stop`\nhint: run `nodeboot start`",
            ),
            (_, _, Some(Power::Stalled)) => is(
                Phase::Failed,
                Reason::DiskFull,
                "paused because its disk cannot be written\nhint: make room, and it carries on",
            ),
            (_, _, Some(Power::Paused)) => {
                is(Phase::Pending, Reason::Paused, "paused in libvirt\nhint: run `virsh resume`")
            }
            (_, Some((built, _)), Some(Power::On)) => self.init_state(built),
            (_, Some((built, _)), _) => match self.init_state(built) {
                failed @ (Phase::Failed, _) => failed,
                _ if built.meant_to_run => is(
                    Phase::Starting,
                    Reason::Restarting,
                    "the VM went down and will be started again",
                ),
                _ => is(Phase::Starting, Reason::Starting, "starting the VM"),
            },
        }
    }

    fn init_state(&self, built: &StoredVm) -> (Phase, Cause) {
        let failed = |reason, message: String| (Phase::Failed, Cause::new(reason, message));
        match (built.result.as_ref().map(|result| result.exit_code), &self.guest.timed_out) {
            _ if built.init_is_done() => self
                .guest
                .booting
                .clone()
                .or(self.guest.containers.clone())
                .unwrap_or((Phase::Ready, Reason::Ready.into())),
            (Some(Some(code)), _) => failed(
                Reason::InitFailed,
                super::init::failure_message(code, built.result.as_ref()),
            ),
            (Some(None), _) => {
                failed(Reason::InitInterrupted, "the VM went down before its init finished".into())
            }
            (None, Some(timed_out)) => (Phase::Failed, timed_out.clone()),
            (None, None) if self.guest.started => {
                (Phase::Initializing, Cause::new(Reason::Initializing, "running its init"))
            }
            (None, None) => (Phase::Initializing, Cause::new(Reason::Initializing, "booting")),
        }
    }
}
