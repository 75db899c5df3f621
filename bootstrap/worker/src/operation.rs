//! Work that takes many turns, as a list of stages.
//!
//! A stage only says what state the VM is wanted in, and when that has been reached. The steps there
//! are the usual ones. So an operation can be cut short anywhere, and resumed from its record.

use nodeboot_api::{
    Cause, OperationAction, OperationPhase, OperationReport, OperationRequest, Reason,
};
use nodeboot_machine::Power;

use crate::{
    record::{DesiredState, Operation, Stage},
    state::State,
};

/// A step that fails this often fails its operation.
const TRIES: u32 = 3;

fn stages(action: OperationAction) -> &'static [Stage] {
    match action {
        OperationAction::Restart => &[Stage::ShuttingDown, Stage::Starting],
        OperationAction::Stop => &[Stage::ShuttingDown],
        OperationAction::Start => &[Stage::Starting],
        _ => &[],
    }
}

/// Why the VM cannot be stopped or started now, if it cannot.
pub fn refusal(state: &State, action: OperationAction) -> Option<Cause> {
    let (reason, message) = match state.desired() {
        DesiredState::Orphaned | DesiredState::Superseded => {
            (Reason::OrphanConflict, "it is an orphan, and is left alone")
        }
        DesiredState::Absent => (Reason::Terminating, "it is being removed"),
        _ if state.is_in_maintenance && stages(action).contains(&Stage::Starting) => {
            (Reason::Maintenance, "its host is in Maintenance")
        }
        _ => return None,
    };
    Some(Cause::new(reason, message))
}

pub fn begin(state: &mut State, uid: Option<String>, action: OperationAction) -> Result<(), Cause> {
    let unknown = || Cause::new(Reason::Unsupported, "its host's daemon is too old for it");
    let stage = *stages(action).first().ok_or_else(unknown)?;
    refusal(state, action).map_or(Ok(()), Err)?;
    let was_stopped = std::mem::replace(&mut state.record.stopped, action == OperationAction::Stop);
    state.record.operation = Some(Operation { uid, action, stage, was_stopped });
    (state.start_at, state.failure) = (None, None);
    Ok(())
}

/// Ends the operation, if there is one, and undoes what it asked for.
pub fn fail(state: &mut State, cause: Cause) {
    let Some(operation) = state.record.operation.take() else { return };
    state.record.stopped = operation.was_stopped;
    state.operation_failure = Some(cause.clone());
    state.record.finished =
        report_of(&operation, OperationPhase::Failed, cause).or(state.record.finished.take());
}

/// Moves on by what has just been observed. Says whether the record has changed.
pub fn advance(state: &mut State) -> bool {
    let before = (state.record.operation.clone(), state.record.finished.clone());
    // First, so that an operation which is complete is not cancelled.
    pass_stages(state);
    let requested = state.record.instance.as_ref().and_then(|one| one.spec.operation.clone());
    let running = state.record.operation.as_ref().and_then(|one| one.uid.as_ref());
    if running.is_some() && running != requested.as_ref().map(|one| &one.uid) {
        fail(state, Cause::new(Reason::Interrupted, "it was cancelled"));
    }
    if let Some(OperationRequest { uid, action }) = requested
        && state.record.operation.is_none()
        && state.record.finished.as_ref().is_none_or(|last| last.uid != uid)
    {
        if let Err(cause) = begin(state, Some(uid.clone()), action) {
            state.record.finished =
                Some(OperationReport { uid, phase: OperationPhase::Failed, progress: 0, cause });
        }
        pass_stages(state);
    }
    (&before.0, &before.1) != (&state.record.operation, &state.record.finished)
}

fn pass_stages(state: &mut State) {
    while let Some(operation) = state.record.operation.clone() {
        if let Some(cause) = refusal(state, operation.action) {
            return fail(state, cause);
        }
        if !is_reached(state, operation.stage) {
            return obstacle(state, operation.stage)
                .into_iter()
                .for_each(|cause| fail(state, cause));
        }
        let next =
            stages(operation.action).iter().skip_while(|one| **one != operation.stage).nth(1);
        if next.is_none() {
            let done =
                if operation.stage == Stage::Starting { "the VM runs" } else { "the VM is off" };
            let report = report_of(
                &operation,
                OperationPhase::Succeeded,
                Cause::new(Reason::Complete, done),
            );
            state.record.finished = report.or(state.record.finished.take());
            state.operation_failure = None;
        }
        state.record.operation = next.map(|stage| Operation { stage: *stage, ..operation });
    }
}

fn is_reached(state: &State, stage: Stage) -> bool {
    match stage {
        Stage::ShuttingDown => {
            matches!(state.observed.power, Some(None | Some(Power::Off)))
                && !state.observed.is_saved
        }
        Stage::Starting => state.is_on() && state.stopping_since.is_none(),
    }
}

/// What will not pass by waiting.
fn obstacle(state: &State, stage: Stage) -> Option<Cause> {
    if let Some(failure) =
        state.failure.as_ref().filter(|one| one.step.is_some() && one.count + 1 >= TRIES)
    {
        return Some(failure.cause.clone());
    }
    let download = state.observed.download.as_ref().map(|one| &one.status);
    match (stage, state.observed.power) {
        (Stage::ShuttingDown, _) => None,
        (Stage::Starting, Some(Some(Power::Paused))) => {
            Some(Cause::new(Reason::Paused, "it is paused in libvirt\nhint: run `virsh resume`"))
        }
        (Stage::Starting, _) => {
            download.filter(|one| state.record.built.is_none() && !one.retrying)?.failure.clone()
        }
    }
}

fn report_of(
    operation: &Operation,
    phase: OperationPhase,
    cause: Cause,
) -> Option<OperationReport> {
    let all = stages(operation.action);
    let passed = match phase {
        OperationPhase::Succeeded => all.len(),
        _ => all.iter().take_while(|stage| **stage != operation.stage).count(),
    };
    let progress = (100 * passed).checked_div(all.len()).unwrap_or(0) as u8;
    Some(OperationReport { uid: operation.uid.clone()?, phase, progress, cause })
}

/// Of the NodeOperation that the instance names.
pub fn report(state: &State) -> Option<OperationReport> {
    let requested = state.record.instance.as_ref()?.spec.operation.as_ref()?;
    let running = state.record.operation.as_ref().and_then(|operation| {
        let cause = match operation.stage {
            Stage::ShuttingDown => Cause::new(Reason::Stopping, "shutting the VM down"),
            Stage::Starting => Cause::new(Reason::Starting, "starting the VM"),
        };
        report_of(operation, OperationPhase::Running, cause)
    });
    // A success that is not on disk would be undone at the next boot.
    let is_saved =
        state.saved.as_ref().is_some_and(|saved| saved.finished == state.record.finished);
    let finished =
        state.record.finished.clone().filter(|one| is_saved || one.phase == OperationPhase::Failed);
    running.into_iter().chain(finished).find(|one| one.uid == requested.uid)
}
