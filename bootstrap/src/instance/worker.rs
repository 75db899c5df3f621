//! One turn of a worker: hear, look, take the steps that are due, and report.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use nodeboot_api::{Cause, Conditions, Digest, Key, PeerAddresses, Vm};
use nodeboot_machine::{Error, Identity, Power};
use tokio::sync::oneshot;

use super::{
    Command, Inbox, Message,
    guest::Guest,
    machine::cause_of,
    prepare::{Prepared, prepare},
    record::{InstanceDir, Record},
    step::{DesiredState, Drift, Inputs, Step, next_step},
};
use crate::{
    fetch::{Fetch, back_off},
    host::HostContext,
};

/// Events tell of every change. This is for one that was missed.
const LOOK_ANYWAY: Duration = Duration::from_secs(300);
/// A VM that stayed up this long has its back-off forgiven.
const STEADY: Duration = Duration::from_secs(600);

pub struct Worker {
    pub(super) host: Arc<HostContext>,
    pub(super) inbox: Inbox,
    pub(super) dir: InstanceDir,
    pub(super) record: Record,
    saved: Option<Record>,
    held: Option<Vec<Digest>>,
    /// A VM of ours is here, and its record is missing or unreadable.
    pub(super) unrecorded: bool,
    pub(super) purging: bool,
    is_in_maintenance: bool,
    /// Absent until libvirt has answered once.
    pub(super) power: Option<Option<Power>>,
    pub(super) is_saved: bool,
    pub(super) fetches: Vec<(Vm, Fetch<Prepared>)>,
    pub(super) guest: Guest,
    pub(super) told_peers: Option<Vec<PeerAddresses>>,
    pub(super) failure: Option<StepFailure>,
    pub(super) stopping_since: Option<Instant>,
    pub(super) start_at: Option<Instant>,
    crashes: u32,
    pub(super) conditions: Conditions,
    pub(super) wake_at: Instant,
    waiting: Vec<(Command, oneshot::Sender<Result<(), String>>)>,
}

/// A step that failed, or with no step, a look at libvirt that did.
pub(super) struct StepFailure {
    pub step: Option<Step>,
    pub cause: Cause,
    count: u32,
    retry_at: Instant,
}

impl Worker {
    pub fn new(
        host: Arc<HostContext>,
        identity: Identity,
        saved: Option<Record>,
        inbox: Inbox,
    ) -> Self {
        Self {
            is_in_maintenance: host.is_in_maintenance(&identity.site),
            dir: InstanceDir::of(&host.data_dir, &identity),
            record: saved.clone().unwrap_or_else(|| Record::new(identity)),
            saved,
            host,
            inbox,
            held: None,
            unrecorded: false,
            purging: false,
            power: None,
            is_saved: false,
            fetches: Vec::new(),
            guest: Guest::default(),
            told_peers: None,
            failure: None,
            stopping_since: None,
            start_at: None,
            crashes: 0,
            conditions: Conditions::default(),
            wake_at: Instant::now(),
            waiting: Vec::new(),
        }
    }

    /// Gives the time by which to take another.
    pub(super) fn turn(&mut self, messages: Vec<Message>) -> Instant {
        self.wake_at = Instant::now() + LOOK_ANYWAY;
        messages.into_iter().for_each(|message| self.hear(message));
        if let Err((step, cause)) = self.advance() {
            self.note_failure(step, cause);
        }
        let retries = self.fetches.iter().filter_map(|(_, fetch)| fetch.retry_at);
        let retries = retries.chain(self.failure.as_ref().map(|failure| failure.retry_at));
        self.wake_at = retries.fold(self.wake_at, Instant::min);
        let saved = self.save();
        self.publish();
        if let Err(cause) = saved.clone().and_then(|()| self.hold_files()).and(self.tell_peers()) {
            self.log(&cause);
            self.wake_in(Duration::from_secs(10));
        }
        self.answer_orders(saved.err());
        self.wake_at
    }

    pub(super) fn is_finished(&self) -> bool {
        self.record.instance.is_none() && self.is_erased()
    }

    /// Nothing is left on disk that could bring its VM back.
    pub(super) fn is_erased(&self) -> bool {
        self.is_empty() && self.saved.is_none()
    }

    /// Nothing of a VM is left.
    fn is_empty(&self) -> bool {
        self.record.built.is_none() && self.power == Some(None) && !self.dir.vm().0.exists()
    }

    pub(super) fn wake_in(&mut self, delay: Duration) {
        self.wake_at = self.wake_at.min(Instant::now() + delay.min(LOOK_ANYWAY));
    }

    pub(super) fn log(&self, what: &dyn std::fmt::Display) {
        tracing::info!("{}/{}: {what}", self.record.identity.namespace, self.record.identity.name);
    }

    fn hear(&mut self, message: Message) {
        match message {
            Message::Assign(instance) => {
                self.record.assign(instance);
                self.failure = None;
            }
            Message::Maintenance(is_on) => self.is_in_maintenance = is_on,
            Message::Look | Message::Reported => {}
            Message::Rebooted => self.forget_this_boot(true),
            Message::Refused(port) => self.guest.prober.note_refusal(port),
            Message::Command(order, answer) => match self.obey(&order) {
                Ok(()) => self.waiting.push((order, answer)),
                Err(why) => drop(answer.send(Err(why.into()))),
            },
        }
    }

    fn obey(&mut self, order: &Command) -> Result<(), &'static str> {
        match (order, self.desired()) {
            (Command::Supersede(uid), _) => self.record.supersede(uid),
            (Command::Purge, DesiredState::Orphaned | DesiredState::Superseded) => {
                self.purging = true
            }
            (Command::Purge, _) => {
                return Err("it is no orphan\nhint: remove its NodeConfig with `nodeboot down`");
            }
            (Command::Retry, _) => self.fetches.retain(|(_, fetch)| fetch.failure.is_none()),
            (_, DesiredState::Orphaned | DesiredState::Superseded) => {
                return Err("it is an orphan, and is left alone");
            }
            (_, DesiredState::Absent) => return Err("it is being removed"),
            (Command::Start, _) if self.is_in_maintenance => {
                return Err("its host is in Maintenance");
            }
            (Command::Stop | Command::Start, _) => {
                (self.record.stopped, self.start_at) = (*order == Command::Stop, None);
            }
        }
        self.failure = None;
        Ok(())
    }

    /// An order that is not on disk would be forgotten at the next boot, so it counts as failed.
    fn answer_orders(&mut self, unsaved: Option<Cause>) {
        for (order, answer) in std::mem::take(&mut self.waiting) {
            let result = match (&order, &self.failure) {
                (Command::Retry, _) => Ok(()),
                _ if let Some(cause) = &unsaved => Err(cause.to_string()),
                (Command::Supersede(_), _) => Ok(()),
                (_, Some(failure)) => Err(failure.cause.to_string()),
                _ if self.stopping_since.is_some() => {
                    self.waiting.push((order, answer));
                    continue;
                }
                _ => Ok(()),
            };
            let _ = answer.send(result);
        }
    }

    pub(super) fn desired(&self) -> DesiredState {
        match self.record.desired() {
            _ if self.purging => DesiredState::Absent,
            _ if self.unrecorded => DesiredState::Orphaned,
            DesiredState::Running if self.is_in_maintenance => DesiredState::Stopped,
            desired => desired,
        }
    }

    /// The fetch for the VM that is to be made, or for the one after it.
    pub(super) fn fetch(&self, next: bool) -> Option<&Fetch<Prepared>> {
        let vm = self.record.to_fetch()[usize::from(next)]?;
        self.fetches.iter().find(|(of, _)| of == vm).map(|(_, fetch)| fetch)
    }

    pub(super) fn inputs(&self) -> Inputs {
        let (drift, fetch) = (self.record.drift(), self.fetch(false));
        let was_stopped_to_go = drift == Some(Drift::NeedsReplacement)
            && self.record.built.as_ref().is_some_and(|built| !built.meant_to_run)
            && fetch.is_some_and(|fetch| fetch.failure.is_none());
        let has_volumes = self.record.built.iter().any(|built| !built.vm.shape.volumes.is_empty());
        Inputs {
            desired: self.desired(),
            vm: drift.or(self.unrecorded.then_some(Drift::InSync)),
            power: self.power.flatten(),
            // The memory of a VM that is to go is worth nothing, but for writes to its volumes.
            is_saved: self.is_saved && (self.desired() != DesiredState::Absent || has_volumes),
            has_files: self.dir.vm().0.exists(),
            prepared: fetch.is_some_and(|fetch| fetch.result.is_some()),
            may_start: self.start_at.is_none_or(|due| due <= Instant::now()) && !was_stopped_to_go,
        }
    }

    fn advance(&mut self) -> Result<(), (Option<Step>, Cause)> {
        let mut taken = None;
        loop {
            let looked = self.look();
            self.tend_fetches();
            looked.map_err(|cause| (None, cause))?;
            let step = next_step(self.inputs());
            self.failure.take_if(|failure| failure.step.is_none() || failure.step != step);
            if step != Some(Step::Stop) {
                self.stopping_since = None;
            }
            let is_due =
                self.failure.as_ref().is_none_or(|failure| failure.retry_at <= Instant::now());
            // A step that is due again at once is one that the guest has to finish.
            let Some(step) = step.filter(|step| is_due && taken != Some(*step)) else { break };
            if self.failure.is_none() && taken.is_none() {
                self.publish();
            }
            self.take(step).map_err(|cause| (Some(step), cause))?;
            (self.failure, taken) = (None, Some(step));
        }
        if let Some(due) = self.start_at.filter(|due| *due > Instant::now()) {
            self.wake_at = self.wake_at.min(due);
        }
        self.follow_orphanhood().map_err(|cause| (None, cause))
    }

    fn look(&mut self) -> Result<(), Cause> {
        let power = match self.host.hypervisor.power(&self.record.identity) {
            Err(Error::NameTaken(_))
                if !matches!(self.desired(), DesiredState::Running | DesiredState::Stopped) =>
            {
                None
            }
            power => power.map_err(cause_of)?,
        };
        self.is_saved = power == Some(Power::Off)
            && self.host.hypervisor.is_saved(&self.record.identity).map_err(cause_of)?;
        let before = self.power.replace(power);
        if before.is_none() && self.saved.is_none() {
            self.unrecorded =
                power.is_some() || self.dir.record().exists() || self.dir.vm().0.exists();
        }
        let is_down = |power| matches!(power, None | Some(Power::Off));
        if let Some(built) = self.record.built.as_mut() {
            built.meant_to_run |= !is_down(power) && self.stopping_since.is_none();
            if is_down(power) && !self.is_saved && built.meant_to_run && self.start_at.is_none() {
                let steady = self.guest.up_since.is_some_and(|since| since.elapsed() > STEADY);
                self.crashes = if steady { 0 } else { self.crashes };
                // After the host's own restart there is nothing to back off from.
                let delay = before.map_or(Duration::ZERO, |_| back_off(self.crashes));
                (self.start_at, self.crashes) = (Some(Instant::now() + delay), self.crashes + 1);
                built.waiting_since.take_if(|_| before.is_none());
            }
        }
        if power == Some(Power::On) {
            self.start_at.take_if(|due| *due <= Instant::now());
        }
        self.look_at_guest(!is_down(power));
        Ok(())
    }

    fn tend_fetches(&mut self) {
        let wanted = if self.unrecorded { [None, None] } else { self.record.to_fetch() };
        self.fetches.retain(|(vm, _)| wanted.contains(&Some(vm)));
        for vm in wanted.into_iter().flatten() {
            if self.fetches.iter().all(|(of, _)| of != vm) {
                self.fetches.push((vm.clone(), Fetch::new()));
            }
        }
        let identity = &self.record.identity;
        for (vm, fetch) in &mut self.fetches {
            if fetch.is_due(&Key::new(&identity.namespace, &identity.name)) {
                let (host, own, vm) = (self.host.clone(), identity.clone(), vm.clone());
                let sources = self.record.owner().and_then(|one| one.spec.sources.clone());
                let inbox = self.inbox.clone();
                fetch.start(
                    self.host.authority(&identity.site),
                    move |progress| prepare(&host, &own, &vm, sources.as_ref(), progress),
                    move || inbox.send(Message::Look),
                );
            }
        }
    }

    fn note_failure(&mut self, step: Option<Step>, cause: Cause) {
        let earlier = self.failure.take().filter(|failure| failure.step == step);
        if earlier.as_ref().is_none_or(|failure| failure.cause != cause) {
            self.log(&cause);
        }
        let count = earlier.map_or(0, |failure| failure.count + 1);
        // What fails on the host is mended on the host, where nothing tells us of it.
        let retry_at = Instant::now() + back_off(count).min(Duration::from_secs(30));
        self.failure = Some(StepFailure { step, cause, count, retry_at });
    }

    /// Writes the record if it has changed, and removes the folder once nothing is left to record.
    pub(super) fn save(&mut self) -> Result<(), Cause> {
        if self.unrecorded || self.power.is_none() && self.saved.is_none() {
            return Ok(());
        }
        let written = if self.is_empty()
            && matches!(self.desired(), DesiredState::Absent | DesiredState::Orphaned)
        {
            (self.record.previous, self.record.stopped, self.purging) = (Vec::new(), false, false);
            self.hold_files()?;
            self.dir.remove().map(|()| None)
        } else if self.saved.as_ref() != Some(&self.record) {
            let written = self.dir.write(&self.record);
            written.map(|()| Some(self.record.clone()))
        } else {
            return Ok(());
        };
        self.saved = written?;
        Ok(())
    }

    fn hold_files(&mut self) -> Result<(), Cause> {
        let current = self.record.built.iter().flat_map(|built| built.digests());
        let digests: Vec<Digest> = current.chain(self.record.previous.iter().cloned()).collect();
        if self.held.as_ref() != Some(&digests) && !self.unrecorded {
            self.host.cache.hold(&self.record.identity.domain(), &digests)?;
            self.held = Some(digests);
        }
        Ok(())
    }
}
