//! Work that takes many turns, as a list of stages.
//!
//! A stage only says what state the VM is wanted in or what job is to run, and when that has been
//! reached. So an operation can be cut short anywhere, and resumed from its record.

use nodeboot_api::{
    BackupRef, Cause, OperationAction, OperationPhase, OperationReport, OperationRequest, Reason,
};
use nodeboot_machine::Power;

use crate::{
    Job, JobStatus, Record, moves,
    record::{DesiredState, MoveState, Operation, Stage},
    state::State,
};

/// A step or a job that fails this often fails its operation.
const TRIES: u32 = 3;

fn stages(action: OperationAction) -> &'static [Stage] {
    match action {
        OperationAction::Restart => &[Stage::ShuttingDown, Stage::Starting],
        OperationAction::Stop => &[Stage::ShuttingDown],
        OperationAction::Start => &[Stage::Starting],
        OperationAction::Backup => &[Stage::BackingUp],
        OperationAction::Restore => &[Stage::Downloading, Stage::ShuttingDown, Stage::Swapping],
        OperationAction::Move => &[Stage::Sending],
        _ => &[],
    }
}

/// Why it cannot be done now, if it cannot.
pub fn refusal(state: &State, action: OperationAction) -> Option<Cause> {
    let needs_a_repository = matches!(action, OperationAction::Backup | OperationAction::Restore);
    let (reason, message) = match state.desired() {
        DesiredState::Orphaned | DesiredState::Superseded => {
            (Reason::OrphanConflict, "it is an orphan, and is left alone")
        }
        DesiredState::Sent | DesiredState::Receiving => {
            (Reason::Moving, "it is moving to another host")
        }
        DesiredState::Absent => (Reason::Terminating, "it is being removed"),
        _ if state.is_in_maintenance && stages(action).contains(&Stage::Starting) => {
            (Reason::Maintenance, "its host is in Maintenance")
        }
        _ if needs_a_repository && state.record.owner()?.spec.backup.is_none() => {
            (Reason::Invalid, "its NodeConfig names no repository\nhint: give it spec.backup")
        }
        _ => return None,
    };
    Some(Cause::new(reason, message))
}

pub fn begin(
    state: &mut State,
    uid: Option<String>,
    action: OperationAction,
    backup: BackupRef,
) -> Result<(), Cause> {
    let unknown = || Cause::new(Reason::Unsupported, "its host's daemon is too old for it");
    let stage = *stages(action).first().ok_or_else(unknown)?;
    refusal(state, action).map_or(Ok(()), Err)?;
    let was_stopped = state.record.stopped;
    if matches!(stage, Stage::ShuttingDown | Stage::Starting) {
        (state.record.stopped, state.start_at) = (action == OperationAction::Stop, None);
    }
    state.record.operation = Some(Operation { uid, action, stage, was_stopped, backup });
    (state.failure, state.jobs.failure, state.jobs.starts) = (None, None, 0);
    Ok(())
}

pub fn is_cancellable(state: &State) -> bool {
    state.record.stage() != Some(Stage::Swapping)
}

/// Ends the operation, if there is one, and undoes what it asked for.
pub fn fail(state: &mut State, cause: Cause) {
    let Some(operation) = state.record.operation.take() else { return };
    state.record.stopped = operation.was_stopped;
    state.operation_failure = Some(cause.clone());
    state.record.finished = report_of(state, &operation, OperationPhase::Failed, cause)
        .or(state.record.finished.take());
}

/// Moves on by what has just been observed. Says whether the record has changed.
pub fn advance(state: &mut State) -> bool {
    let lasting = |record: &Record| {
        (record.operation.clone(), record.finished.clone(), record.last_move.clone())
    };
    let before = lasting(&state.record);
    // First, so that an operation which is complete is not cancelled.
    pass_stages(state);
    let requested = state.record.instance.as_ref().and_then(|one| one.spec.operation.clone());
    let running = state.record.operation.as_ref().and_then(|one| one.uid.as_ref());
    if running.is_some()
        && running != requested.as_ref().map(|one| &one.uid)
        && is_cancellable(state)
    {
        fail(state, Cause::new(Reason::Interrupted, "it was cancelled"));
    }
    if let Some(OperationRequest { uid, action, backup }) = requested
        && state.record.operation.is_none()
        && state.record.finished.as_ref().is_none_or(|last| last.uid != uid)
        && state.record.last_move.as_ref().is_none_or(|last| last.id != uid)
    {
        if let Err(cause) = begin(state, Some(uid.clone()), action, backup) {
            let (phase, backup) = (OperationPhase::Failed, String::new());
            state.record.finished =
                Some(OperationReport { uid, phase, progress: 0, cause, backup });
        }
        pass_stages(state);
    }
    moves::note_failure(state);
    before != lasting(&state.record)
}

fn pass_stages(state: &mut State) {
    while let Some(mut operation) = state.record.operation.clone() {
        if let Some(cause) = refusal(state, operation.action).filter(|_| is_cancellable(state)) {
            return fail(state, cause);
        }
        let Some(done) = reached(state, &operation) else {
            return obstacle(state, &operation).into_iter().for_each(|cause| fail(state, cause));
        };
        if let Some(JobStatus::Done { backup: Some(backup), .. }) =
            job_status(state, &operation).cloned()
        {
            operation.backup = BackupRef::Id(backup.id.clone());
            if operation.stage == Stage::BackingUp {
                state.record.last_backup = Some(backup);
            }
        }
        let next =
            stages(operation.action).iter().skip_while(|one| **one != operation.stage).nth(1);
        if next.is_none() {
            let done = Cause::new(Reason::Complete, done);
            let report = report_of(state, &operation, OperationPhase::Succeeded, done);
            state.record.finished = report.or(state.record.finished.take());
            state.operation_failure = None;
        }
        state.record.operation = next.map(|stage| Operation { stage: *stage, ..operation });
    }
}

fn job_status<'a>(state: &'a State, of: &Operation) -> Option<&'a JobStatus> {
    let (job, status) = state.jobs.current.as_ref()?;
    let uid = match job {
        Job::Backup { operation, .. } | Job::Send { operation } => Some(operation),
        Job::Restore { operation, .. } => operation.as_ref(),
    };
    (uid.is_some() && uid == of.uid.as_ref()).then_some(status)
}

/// What has been achieved, once the stage is over.
fn reached(state: &State, operation: &Operation) -> Option<String> {
    match operation.stage {
        Stage::ShuttingDown => {
            (state.is_off() && !state.observed.is_saved).then(|| "the VM is off".into())
        }
        Stage::Starting => {
            (state.is_on() && state.stopping_since.is_none()).then(|| "the VM runs".into())
        }
        Stage::BackingUp | Stage::Downloading => match job_status(state, operation)? {
            JobStatus::Done { message, .. } => Some(message.clone()),
            _ => None,
        },
        // The end of its job decides it.
        Stage::Sending => None,
        Stage::Swapping => (!state.observed.has_volumes_to_swap)
            .then(|| format!("its volumes are those of backup {}", operation.backup)),
    }
}

/// What will not pass by waiting.
fn obstacle(state: &State, operation: &Operation) -> Option<Cause> {
    let failed_step =
        state.failure.as_ref().filter(|one| one.step.is_some() && one.count + 1 >= TRIES);
    let failed_step = failed_step.map(|failure| failure.cause.clone());
    let unmade = || {
        let download =
            &state.observed.download.as_ref().filter(|_| state.record.built.is_none())?.status;
        download.failure.clone().filter(|_| !download.retrying)
    };
    let failed_job = || match job_status(state, operation) {
        Some(JobStatus::Failed(cause)) => Some(cause.clone()),
        _ if state.jobs.starts > 2 * TRIES => {
            Some(Cause::new(Reason::Interrupted, "it keeps being interrupted"))
        }
        Some(_) => None,
        None => Some(
            state.jobs.failure.as_ref().filter(|one| one.count + 1 >= 2 * TRIES)?.cause.clone(),
        ),
    };
    match (operation.stage, state.observed.power) {
        (Stage::Swapping, _) => None,
        (Stage::Sending, _)
            if state.record.built.is_none() || !state.observed.to_fill.is_empty() =>
        {
            Some(Cause::new(Reason::MoveFailed, "its VM is not whole yet"))
        }
        (Stage::Sending, _) => failed_step,
        // The step that fails may be one that the restore is to mend.
        (Stage::Downloading, _) => failed_job(),
        (Stage::ShuttingDown, _) => {
            failed_step.filter(|_| !state.is_off() || state.observed.is_saved)
        }
        (Stage::Starting, Some(Some(Power::Paused))) => {
            Some(Cause::new(Reason::Paused, "it is paused in libvirt\nhint: run `virsh resume`"))
        }
        (Stage::Starting, _) => failed_step.or_else(unmade),
        (Stage::BackingUp, Some(Some(Power::Stalled))) => {
            Some(Cause::new(Reason::DiskFull, "the host's disk is full\nhint: make room on it"))
        }
        (Stage::BackingUp, _)
            if state.record.built.is_none() && !state.observed.to_fill.is_empty() =>
        {
            Some(Cause::new(Reason::Restoring, "its volumes have yet to be restored"))
        }
        (Stage::BackingUp, _) => failed_step.or_else(unmade).or_else(failed_job),
    }
}

fn report_of(
    state: &State,
    operation: &Operation,
    phase: OperationPhase,
    cause: Cause,
) -> Option<OperationReport> {
    let all = stages(operation.action);
    let passed = all.iter().take_while(|stage| **stage != operation.stage).count();
    // A job takes nearly all of its operation's time.
    let progress = match (phase, job_status(state, operation), operation.action) {
        (OperationPhase::Succeeded, ..) => 100,
        (_, Some(JobStatus::Running { percent, .. }), _) => *percent.min(&99),
        (.., OperationAction::Restore) if passed > 0 => 99,
        _ => (100 * passed).checked_div(all.len()).unwrap_or(0) as u8,
    };
    let backup = if let BackupRef::Id(id) = &operation.backup { id.clone() } else { String::new() };
    Some(OperationReport { uid: operation.uid.clone()?, phase, progress, cause, backup })
}

/// Of the NodeOperation that the instance names.
pub fn report(state: &State) -> Option<OperationReport> {
    let requested = state.record.instance.as_ref()?.spec.operation.as_ref()?;
    let running = state.record.operation.as_ref().and_then(|operation| {
        let doing = match job_status(state, operation) {
            Some(JobStatus::Running { message, .. }) => message,
            Some(JobStatus::AwaitsShutdown) => "shutting the VM down",
            _ => "waiting for the VM to settle",
        };
        let cause = match operation.stage {
            Stage::ShuttingDown => Cause::new(Reason::Stopping, "shutting the VM down"),
            Stage::Starting => Cause::new(Reason::Starting, "starting the VM"),
            Stage::BackingUp => Cause::new(Reason::BackingUp, doing),
            Stage::Downloading => Cause::new(Reason::Restoring, doing),
            Stage::Sending => Cause::new(Reason::Moving, doing),
            Stage::Swapping => {
                Cause::new(Reason::Restoring, "putting the restored volumes in place")
            }
        };
        report_of(state, operation, OperationPhase::Running, cause)
    });
    // A success that is not on disk would be undone at the next boot.
    let is_saved =
        state.saved.as_ref().is_some_and(|saved| saved.finished == state.record.finished);
    let finished =
        state.record.finished.clone().filter(|one| is_saved || one.phase == OperationPhase::Failed);
    // A move that was called off may have got through all the same.
    let is_open = matches!(
        state.record.move_state(),
        Some(MoveState::Sending { .. } | MoveState::Sent { .. })
    );
    let finished = finished.filter(|_| !is_open || requested.action != OperationAction::Move);
    running.into_iter().chain(finished).find(|one| one.uid == requested.uid)
}
