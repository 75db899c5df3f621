//! Finds out how the VM, its files and its guest are.

mod containers;
pub mod guest;
mod networks;

use std::time::Duration;

use nodeboot_api::{Cause, Reason};
use nodeboot_machine::Power;

use crate::{
    Driver,
    record::{DesiredState, MoveState},
    state::{State, back_off},
};

/// A VM that stayed up this long has its back-off reset.
const STEADY: Duration = Duration::from_secs(600);

/// Fails if libvirt cannot be asked. The rest is observed all the same.
pub fn observe(state: &mut State, driver: &mut impl Driver) -> Result<(), Cause> {
    (state.observed.now, state.observed.has_files) = (driver.now(), driver.has_files());
    let result = domain(state, driver);
    downloads(state, driver);
    networks::observe(state, driver);
    jobs(state, driver);
    state.guest.probes = driver.probe_results();
    result
}

fn domain(state: &mut State, driver: &mut impl Driver) -> Result<(), Cause> {
    let is_wanted = matches!(state.desired(), DesiredState::Running | DesiredState::Stopped);
    let power = match driver.power() {
        Err(cause) if cause.reason == Reason::NameTaken && !is_wanted => None,
        power => power?,
    };
    state.observed.is_saved = power == Some(Power::Off) && driver.is_saved()?;
    let is_first = state.observed.power.replace(power).is_none();
    if is_first && state.saved.is_none() && state.record.built.is_none() {
        state.unrecorded = power.is_some() || driver.has_record() || state.observed.has_files;
    }
    let (now, is_up) = (state.observed.now, power.is_some_and(|power| power != Power::Off));
    if state.desired() == DesiredState::Receiving {
        // Until it is whole, libvirt keeps it paused.
        if power != Some(Power::On) {
            return Ok(());
        }
        state.record.set_move_state(MoveState::Resumed);
    }
    if let Some(built) = state.record.built.as_mut() {
        built.meant_to_run |= is_up && state.stopping_since.is_none();
        if !is_up && !state.observed.is_saved && built.meant_to_run && state.start_at.is_none() {
            if state.guest.up_since.is_some_and(|since| now - since > STEADY) {
                state.crashes = 0;
            }
            // After the host's own restart there is nothing to back off from.
            let delay = if is_first { Duration::ZERO } else { back_off(state.crashes) };
            (state.start_at, state.crashes) = (Some(now + delay), state.crashes + 1);
            built.waiting_since.take_if(|_| is_first);
        }
    }
    if power == Some(Power::On) {
        state.start_at.take_if(|due| *due <= now);
    }
    guest::observe(state, driver, is_up);
    Ok(())
}

fn downloads(state: &mut State, driver: &mut impl Driver) {
    let wanted = if state.unrecorded { [None, None] } else { state.record.to_fetch() };
    let sources = state.record.owner().and_then(|one| one.spec.sources.as_ref());
    driver.fetch(&Vec::from_iter(wanted.into_iter().flatten()), sources);
    [state.observed.download, state.observed.next_download] = wanted.map(|vm| driver.download(vm?));
}

fn jobs(state: &mut State, driver: &impl Driver) {
    let record = &state.record;
    let is_present = matches!(state.desired(), DesiredState::Running | DesiredState::Stopped);
    let wanted = record.owner().filter(|_| is_present).and_then(|one| one.spec.vm.as_ref());
    // One that a VM has had is lost if it is missing, and only the user may say to restore it.
    let has_had = |name: &str| {
        record.built.iter().flat_map(|built| &built.vm.shape.volumes).any(|one| one.name == name)
    };
    let new = wanted.into_iter().flat_map(|vm| &vm.shape.volumes).filter(|volume| {
        volume.restore.is_some()
            && !volume.exists
            && !has_had(&volume.name)
            && !driver.has_volume(volume)
    });
    state.observed.to_fill = new.cloned().collect();
    state.observed.has_volumes_to_swap = record.has_run_a_job && driver.has_volumes_to_swap();
    if let Some((_, status)) = &mut state.jobs.current {
        *status = driver.job_status();
    }
}

/// Reads it once, after the steps that are due, so that no start waits for it.
pub fn hardware(state: &mut State, driver: &impl Driver) {
    let is_defined = state.observed.power.flatten().is_some();
    if let Some(built) =
        state.record.built.as_mut().filter(|one| is_defined && one.hardware.is_none())
    {
        built.hardware = driver.hardware().ok();
    }
}
