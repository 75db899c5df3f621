//! A worker's part in a move, on either of its hosts. The planner's `moves` has the whole picture.

use nodeboot_api::{Arrival, BackupInfo, MoveOutcome, MoveReport};
use serde::{Deserialize, Serialize};

use crate::{
    Driver, StoredVm,
    record::{MoveRecord, MoveState},
    state::State,
};

/// What of its record goes with a VM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Offer {
    pub built: StoredVm,
    pub stopped: bool,
    pub last_backup: Option<BackupInfo>,
}

/// Puts a VM that is about to be sent here on record.
pub fn receive(
    state: &mut State,
    driver: &impl Driver,
    id: &str,
    offer: &Offer,
) -> Result<(), String> {
    let has_volumes = offer.built.vm.shape.volumes.iter().any(|volume| driver.has_volume(volume));
    let has_a_vm = state.record.built.is_some()
        || driver.has_files()
        || driver.power().map_err(|cause| cause.message)?.is_some();
    if has_a_vm || has_volumes || state.record.instance.is_some() {
        return Err("it has a VM or a volume of that instance already".into());
    }
    let (record, Offer { built, stopped, last_backup }) = (&mut state.record, offer.clone());
    // What was true of the other host is found out anew.
    record.built = Some(StoredVm {
        meant_to_run: false,
        autostart: false,
        stale_leases: 0,
        hardware: None,
        ..built
    });
    (record.stopped, record.last_backup, record.superseded) = (stopped, last_backup, None);
    record.last_move = Some(MoveRecord { id: id.into(), state: MoveState::Receiving });
    Ok(())
}

fn state_of(state: &State, id: &str) -> Option<MoveState> {
    state.record.last_move.as_ref().filter(|one| one.id == id).map(|one| one.state)
}

pub fn mark_received(state: &mut State, id: &str) -> Result<(), String> {
    match state_of(state, id) {
        Some(MoveState::Receiving) => state.record.set_move_state(MoveState::Received),
        _ => return Err("the move has been called off".into()),
    }
    Ok(())
}

/// A copy that has run is kept, as an orphan.
pub fn drop_copy(state: &mut State, id: &str) -> Result<(), String> {
    let outgoing = state.record.instance.as_ref().and_then(|one| one.spec.outgoing_move());
    match state_of(state, id) {
        // Once the VM was gone, it would be made anew for the instance as it was last seen.
        Some(MoveState::Sending { .. } | MoveState::Sent { .. }) if outgoing.is_some() => {
            return Err("its instance is still here".into());
        }
        Some(MoveState::Sending { .. }) => return Err("its move is still ending".into()),
        Some(MoveState::Sent { .. } | MoveState::Receiving | MoveState::Received) => {
            state.record.set_move_state(MoveState::Dropping)
        }
        _ => {}
    }
    Ok(())
}

/// Puts on record that a move has failed which never began, or which has been reverted.
pub fn note_failure(state: &mut State) {
    let Some(current) = state.record.instance.as_ref().and_then(|one| one.spec.outgoing_move())
    else {
        return;
    };
    let is_under_way =
        state.record.operation.as_ref().is_some_and(|one| one.uid.as_ref() == Some(&current.id));
    let has_failed = match state_of(state, &current.id) {
        Some(MoveState::Sent { .. }) => current.is_reverted && state.is_off(),
        Some(MoveState::Sending { .. } | MoveState::Failed) => false,
        _ => !is_under_way && !state.record.is_a_spare_copy(),
    };
    if has_failed {
        state.record.last_move =
            Some(MoveRecord { id: current.id.clone(), state: MoveState::Failed });
    }
}

/// Only what is on disk, since the controller deletes copies on this word.
pub fn report(state: &State) -> Option<MoveReport> {
    let spec = &state.record.instance.as_ref()?.spec;
    let id = spec.current_move.as_ref()?.id.clone();
    state.saved.as_ref().filter(|saved| saved.last_move == state.record.last_move)?;
    let outcome = match (state_of(state, &id), spec.incoming_move().is_some()) {
        (Some(MoveState::Arrived), true) => MoveOutcome::Arrived,
        (_, true) => MoveOutcome::Missing,
        (Some(MoveState::Sent { is_cold: true }), _) => MoveOutcome::SentCold,
        (Some(MoveState::Sent { is_cold: false }), _) => MoveOutcome::SentLive,
        (Some(MoveState::Failed), _) => MoveOutcome::Failed,
        _ => return None,
    };
    Some(MoveReport { id, outcome })
}

pub fn arrival(state: &State) -> Option<Arrival> {
    let MoveRecord { id, state: now } = state.record.last_move.clone()?;
    matches!(now, MoveState::Received | MoveState::Resumed)
        .then(|| Arrival { id, has_run: now == MoveState::Resumed })
}
