//! Keeps the one job running that the record calls for, and cleans up after each.
//!
//! A job is never resumed. A backup or a restore that is interrupted, by a step or by a kill, begins
//! again. A move fails.

use std::time::Duration;

use nodeboot_api::{Cause, OperationAction, Phase, Reason};

use crate::{
    Driver, Job, JobStatus,
    decide::{Step, next_step},
    operation,
    persist::save,
    record::{DesiredState, MoveRecord, MoveState, Operation, Stage},
    state::{State, StepFailure, back_off},
};

/// A guest may be frozen or paused until the clean-up succeeds.
const LONGEST_CLEAN_UP_RETRY: Duration = Duration::from_secs(2);

/// Whether a step may be taken while a move's job may be running.
pub fn allows(state: &State, step: Step) -> bool {
    match state.record.move_state() {
        Some(MoveState::Sending { is_cold }) => is_cold && step == Step::Stop,
        _ => true,
    }
}

fn wanted(state: &State) -> Option<Job> {
    let is_present = matches!(state.desired(), DesiredState::Running | DesiredState::Stopped);
    let spec = &state.record.owner().filter(|_| is_present)?.spec;
    let (target, step) = (|| spec.backup.as_deref().cloned(), next_step(state.inputs()));
    match &state.record.operation {
        // Any step may take the VM down or change its disks, so the step goes first.
        Some(one) if one.stage == Stage::BackingUp => Some(Job::Backup {
            operation: one.uid.clone().filter(|_| step.is_none())?,
            target: target()?,
            volumes: state.record.built.as_ref()?.vm.shape.volumes.clone(),
            is_live: !state.is_off(),
        }),
        Some(one) if one.stage == Stage::Sending => {
            let is_due = match state.record.is_sending() {
                true => state.jobs.current.is_some() && step.is_none_or(|step| allows(state, step)),
                false => step.is_none() && !may_yet_report(state),
            };
            is_due.then_some(Job::Send { operation: one.uid.clone()? })
        }
        Some(one) if one.action == OperationAction::Restore => {
            let volumes =
                spec.vm.as_ref().filter(|_| one.stage == Stage::Downloading)?.shape.volumes.iter();
            let volumes = volumes.map(|volume| (volume.clone(), one.backup.clone())).collect();
            Some(Job::Restore { operation: one.uid.clone(), target: target()?, volumes })
        }
        _ if state.observed.to_fill.is_empty() => None,
        _ => {
            let each = state
                .observed
                .to_fill
                .iter()
                .filter_map(|one| Some((one.clone(), one.restore.clone()?)));
            Some(Job::Restore { operation: None, target: target()?, volumes: each.collect() })
        }
    }
}

/// What a guest reports during a live move stays behind.
fn may_yet_report(state: &State) -> bool {
    let awaits_init = state.record.built.iter().any(|built| built.awaits_init())
        && state.guest.timed_out.is_none();
    state.is_on() && (awaits_init || matches!(state.guest.booting, Some((Phase::Starting, _))))
}

/// Says whether something has changed that must be observed.
pub fn supervise(state: &mut State, driver: &mut impl Driver) -> bool {
    let job = wanted(state);
    if end(state, driver, job.as_ref()) {
        return true;
    }
    if state.jobs.current.is_some() {
        return false;
    }
    match clean_up(state, driver) {
        Ok(true) => return true,
        Ok(false) => start(state, driver, job),
        Err(cause) => note_failure(state, cause, LONGEST_CLEAN_UP_RETRY),
    }
    false
}

/// Ends the current job if it is over, or no longer wanted. An operation takes its own job's result.
fn end(state: &mut State, driver: &mut impl Driver, wanted: Option<&Job>) -> bool {
    let Some((job, status)) = state.jobs.current.clone() else { return false };
    let failure = match (&job, status) {
        _ if Some(&job) != wanted => None,
        (_, JobStatus::Running { .. }) => return false,
        (_, JobStatus::AwaitsShutdown) => {
            let cold = MoveState::Sending { is_cold: true };
            let is_news = state.record.move_state() != Some(cold);
            state.record.set_move_state(cold);
            return is_news;
        }
        (_, JobStatus::Killed) => {
            Some(Cause::new(Reason::Interrupted, "its job's process was killed"))
        }
        (Job::Backup { .. } | Job::Restore { operation: Some(_), .. }, _) => return false,
        (_, JobStatus::Failed(cause)) => Some(cause),
        (Job::Restore { .. }, JobStatus::Done { .. }) => driver.swap_volumes().err(),
        (Job::Send { .. }, JobStatus::Done { .. }) => None,
    };
    driver.stop_job();
    state.jobs.current = None;
    match failure {
        Some(cause) if state.record.is_sending() => operation::fail(state, cause),
        Some(cause) => note_failure(state, cause, Duration::MAX),
        None => state.jobs.failure = None,
    }
    true
}

/// Says whether that has decided a move.
fn clean_up(state: &mut State, driver: &mut impl Driver) -> Result<bool, Cause> {
    let has_downloaded =
        |one: &Operation| one.action == OperationAction::Restore && one.stage != Stage::Downloading;
    if !state.record.has_run_a_job || state.record.operation.as_ref().is_some_and(has_downloaded) {
        return Ok(false);
    }
    driver.clean_up_jobs()?;
    let Some(MoveRecord { id, state: MoveState::Sending { is_cold } }) =
        state.record.last_move.clone()
    else {
        state.record.has_run_a_job = false;
        return Ok(false);
    };
    let is_its = state.record.operation.as_ref().is_some_and(|one| one.uid.as_ref() == Some(&id));
    if driver.settle_move(&id)? {
        state.record.set_move_state(MoveState::Sent { is_cold });
        state.record.operation.take_if(|_| is_its);
    } else {
        state.record.set_move_state(MoveState::Failed);
        if is_its {
            operation::fail(
                state,
                Cause::new(
                    Reason::Interrupted,
                    "its VM, or its host's daemon, was stopped meanwhile",
                ),
            );
        }
    }
    (state.record.has_run_a_job, state.jobs.failure) = (false, None);
    Ok(true)
}

fn start(state: &mut State, driver: &mut impl Driver, job: Option<Job>) {
    let Some(job) = job else { return state.jobs.failure = None };
    if state.jobs.failure.as_ref().is_some_and(|failure| failure.retry_at > state.observed.now) {
        return;
    }
    if let Job::Send { operation } = &job {
        let sending = MoveState::Sending { is_cold: state.is_off() };
        state.record.last_move = Some(MoveRecord { id: operation.clone(), state: sending });
    }
    (state.record.has_run_a_job, state.jobs.starts) = (true, state.jobs.starts + 1);
    match save(state, driver).and_then(|()| driver.start_job(&job, &state.record)) {
        Ok(()) => state.jobs.current = Some((job, driver.job_status())),
        Err(cause) => note_failure(state, cause, Duration::MAX),
    }
}

fn note_failure(state: &mut State, cause: Cause, longest_wait: Duration) {
    let earlier = state.jobs.failure.take();
    if earlier.as_ref().is_none_or(|failure| failure.cause != cause) {
        state.log(&cause);
    }
    let count = earlier.map_or(0, |failure| failure.count + 1);
    let retry_at = state.observed.now + back_off(count).min(longest_wait);
    state.jobs.failure = Some(StepFailure { step: None, cause, count, retry_at });
}
