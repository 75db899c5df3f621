//! One turn of a worker: handle its messages, take the steps that are due, and report.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use nodeboot_api::{Cause, Conditions, NodeInstance, OperationAction, Reason};
use nodeboot_machine::Identity;

use crate::{
    Driver, Record,
    act::{act, sync_autostart},
    decide::{Step, next_step},
    job,
    moves::{self, Offer},
    observe::{self, guest::forget_boot, observe},
    operation,
    persist::{hold_files, save},
    record::{DesiredState, MoveState},
    report::report,
    state::{RESYNC_EVERY, State, StepFailure, back_off},
};

const RETRY_SAVE: Duration = Duration::from_secs(10);
/// What fails on the host is mended on the host, where no event tells of it.
const LONGEST_RETRY: Duration = Duration::from_secs(30);

pub type Reply = Box<dyn FnOnce(Result<(), String>) + Send>;

pub enum Message {
    /// The object, or that there is none.
    Assign(Option<Arc<NodeInstance>>),
    /// In order with `Assign`, so that no VM is started for an object that has gone meanwhile.
    Maintenance(bool),
    /// The guest has rebooted, and its domain runs on.
    Rebooted,
    /// Is answered once the status shows its effect.
    Command(Command, Reply),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    Stop,
    Start,
    Restart,
    /// Tries again what has failed.
    Retry,
    /// Destroys an orphan.
    Purge,
    /// Stops the VM of the instance with this UID, and keeps it off.
    Supersede(String),
    /// Each of these has a move's id.
    Receive(String, Box<Offer>),
    MarkReceived(String),
    DropCopy(String),
}

pub struct Worker<D> {
    pub driver: D,
    state: State,
    conditions: Conditions,
    unanswered: Vec<(Command, Reply)>,
}

impl<D: Driver> Worker<D> {
    pub fn new(
        driver: D,
        identity: Identity,
        saved: Option<Record>,
        is_in_maintenance: bool,
    ) -> Self {
        let state = State::new(identity, saved, is_in_maintenance, driver.now());
        Self { driver, state, conditions: Conditions::default(), unanswered: Vec::new() }
    }

    /// Gives the time by which to take another.
    pub fn turn(&mut self, messages: Vec<Message>) -> Instant {
        self.state.wake_at = self.driver.now() + RESYNC_EVERY;
        messages.into_iter().for_each(|message| self.handle(message));
        if let Err((step, cause)) = self.converge() {
            self.note_failure(step, cause);
        }
        let saved = save(&mut self.state, &mut self.driver);
        self.publish();
        let held = saved.clone().and_then(|()| hold_files(&self.state, &mut self.driver));
        if let Err(cause) = held.and(self.tell_peers()) {
            self.state.log(&cause);
            self.state.wake_in(RETRY_SAVE);
        }
        self.answer(saved.err());

        let State { observed, failure, start_at, wake_at, jobs, .. } = &self.state;
        let downloads = observed.download.iter().chain(&observed.next_download);
        let retries = downloads
            .filter_map(|one| one.retry_at)
            .chain(failure.as_ref().map(|one| one.retry_at));
        let timers = start_at.iter().copied().chain(jobs.failure.as_ref().map(|one| one.retry_at));
        retries.chain(timers.filter(|due| *due > observed.now)).fold(*wake_at, Instant::min)
    }

    /// Nothing asks for its instance, and nothing is left of it.
    pub fn is_finished(&self) -> bool {
        self.state.record.instance.is_none() && self.state.is_erased()
    }

    fn converge(&mut self) -> Result<(), (Option<Step>, Cause)> {
        let mut taken = None;
        loop {
            let state = &mut self.state;
            observe(state, &mut self.driver).map_err(|cause| (None, cause))?;
            if operation::advance(state) {
                // Before the stage's first effect, so that no stage is run twice. A full disk does not hold it up.
                let _ = save(state, &mut self.driver);
                // The next stage may need the same step again.
                taken = None;
            }
            if job::supervise(state, &mut self.driver) {
                continue;
            }
            let step = next_step(state.inputs()).filter(|step| job::allows(state, *step));
            state.failure.take_if(|failure| failure.step.is_none() || failure.step != step);
            if step != Some(Step::Stop) {
                state.stopping_since = None;
            }
            let is_due =
                state.failure.as_ref().is_none_or(|one| one.retry_at <= state.observed.now);
            // A step that is due again at once is one that the guest has to finish.
            let Some(step) = step.filter(|step| is_due && taken != Some(*step)) else { break };
            if state.failure.is_none() && taken.is_none() {
                self.publish();
            }
            act(step, &mut self.state, &mut self.driver).map_err(|cause| (Some(step), cause))?;
            (self.state.failure, taken) = (None, Some(step));
        }
        observe::hardware(&mut self.state, &self.driver);
        sync_autostart(&mut self.state, &mut self.driver).map_err(|cause| (None, cause))
    }

    fn publish(&mut self) {
        let report = report(&self.state, &self.conditions, self.driver.timestamp());
        self.conditions = report.status.conditions.clone();
        self.driver.publish(report);
    }

    fn tell_peers(&mut self) -> Result<(), Cause> {
        let record = &self.state.record;
        let has_containers = record.built.iter().any(|built| !built.vm.containers.is_empty());
        let instance = record.owner().filter(|_| has_containers);
        instance.map_or(Ok(()), |instance| self.driver.tell_peers(instance.peers()))
    }

    fn note_failure(&mut self, step: Option<Step>, cause: Cause) {
        let earlier = self.state.failure.take().filter(|failure| failure.step == step);
        if earlier.as_ref().is_none_or(|failure| failure.cause != cause) {
            self.state.log(&cause);
        }
        let count = earlier.map_or(0, |failure| failure.count + 1);
        let retry_at = self.driver.now() + back_off(count).min(LONGEST_RETRY);
        self.state.failure = Some(StepFailure { step, cause, count, retry_at });
    }

    fn handle(&mut self, message: Message) {
        match message {
            Message::Assign(instance) => {
                self.state.record.assign(instance);
                (self.state.failure, self.state.jobs.failure) = (None, None);
            }
            Message::Maintenance(is_on) => self.state.is_in_maintenance = is_on,
            Message::Rebooted => forget_boot(&mut self.state, &mut self.driver, true),
            Message::Command(command, reply) => match self.accept(&command) {
                Ok(()) => self.unanswered.push((command, reply)),
                Err(why) => reply(Err(why)),
            },
        }
    }

    fn accept(&mut self, command: &Command) -> Result<(), String> {
        let state = &mut self.state;
        let is_orphan = !matches!(
            state.desired(),
            DesiredState::Running | DesiredState::Stopped | DesiredState::Absent
        );
        match command {
            // Without a record its owner is unknown, so any tombstone for its identity counts.
            Command::Supersede(uid) if state.unrecorded => {
                state.record.superseded = Some(uid.clone())
            }
            Command::Supersede(uid) => state.record.supersede(uid),
            Command::Receive(id, offer) => moves::receive(state, &self.driver, id, offer)?,
            Command::MarkReceived(id) => moves::mark_received(state, id)?,
            Command::DropCopy(id) => moves::drop_copy(state, id)?,
            // Its volumes are not whole.
            Command::Purge if state.record.move_state() == Some(MoveState::Receiving) => {
                state.record.set_move_state(MoveState::Dropping)
            }
            Command::Purge if is_orphan => state.purging = true,
            Command::Purge => {
                return Err(
                    "it is no orphan\nhint: remove its NodeConfig with `nodeboot down`".into()
                );
            }
            Command::Retry => {
                self.driver.retry_failed();
                state.jobs.failure = None;
            }
            Command::Restart if state.record.operation.is_some() => {
                return Err("another operation on it is under way".into());
            }
            Command::Stop | Command::Start if !operation::is_cancellable(state) => {
                return Err("an operation on it is under way, and past cancelling".into());
            }
            Command::Restart => {
                operation::begin(state, None, OperationAction::Restart, <_>::default())
                    .map_err(|cause| cause.message)?
            }
            Command::Stop | Command::Start => {
                let is_stop = *command == Command::Stop;
                let action = if is_stop { OperationAction::Stop } else { OperationAction::Start };
                operation::refusal(state, action).map_or(Ok(()), |cause| Err(cause.message))?;
                operation::fail(
                    state,
                    Cause::new(
                        Reason::Interrupted,
                        "`nodeboot stop` or `start` was run on its host",
                    ),
                );
                (state.record.stopped, state.start_at) = (is_stop, None);
            }
        }
        state.failure = None;
        Ok(())
    }

    /// A command that is not on disk would be forgotten at the next boot, so it counts as failed.
    fn answer(&mut self, unsaved: Option<Cause>) {
        for (command, reply) in std::mem::take(&mut self.unanswered) {
            match (&command, &self.state.failure) {
                (Command::Retry, _) => reply(Ok(())),
                _ if let Some(cause) = &unsaved => reply(Err(cause.to_string())),
                (Command::Supersede(_) | Command::MarkReceived(_), _) => reply(Ok(())),
                (_, Some(failure)) => reply(Err(failure.cause.to_string())),
                (Command::Restart, _)
                    if self
                        .state
                        .record
                        .operation
                        .as_ref()
                        .is_some_and(|one| one.uid.is_none()) =>
                {
                    self.unanswered.push((command, reply))
                }
                (Command::Restart, _) => reply(
                    self.state.operation_failure.take().map_or(Ok(()), |cause| Err(cause.message)),
                ),
                _ if self.state.stopping_since.is_some() => self.unanswered.push((command, reply)),
                _ => reply(Ok(())),
            }
        }
    }
}
