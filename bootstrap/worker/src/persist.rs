//! Keeps the record on disk, and the files that it names in the cache.

use nodeboot_api::Cause;

use crate::{Driver, StoredVm, record::DesiredState, state::State};

/// Writes the record if it has changed, and removes it once nothing is left to record.
pub fn save(state: &mut State, driver: &mut impl Driver) -> Result<(), Cause> {
    if state.unrecorded || state.observed.power.is_none() && state.saved.is_none() {
        return Ok(());
    }
    if state.is_empty()
        && !state.record.has_run_a_job
        && matches!(state.desired(), DesiredState::Absent | DesiredState::Orphaned)
    {
        (state.record.previous, state.record.stopped, state.purging) = (Vec::new(), false, false);
        state.record.last_backup = None;
        hold_files(state, driver)?;
        driver.write_record(None)?;
        state.saved = None;
    } else if state.saved.as_ref() != Some(&state.record) {
        driver.write_record(Some(&state.record))?;
        state.saved = Some(state.record.clone());
    }
    Ok(())
}

/// Puts `built` on record, or leaves the record as it was.
pub fn commit(state: &mut State, driver: &mut impl Driver, built: StoredVm) -> Result<(), Cause> {
    let before = state.record.built.replace(built);
    save(state, driver).inspect_err(|_| state.record.built = before)
}

pub fn hold_files(state: &State, driver: &mut impl Driver) -> Result<(), Cause> {
    let current = state.record.built.iter().flat_map(StoredVm::digests);
    let digests = current.chain(state.record.previous.iter().cloned());
    if state.unrecorded { Ok(()) } else { driver.hold(digests.collect()) }
}
