//! Carries out one step.

use std::time::Duration;

use nodeboot_api::{Cause, Reason, Shape, Vm};
use nodeboot_machine::Power;

use crate::{
    Driver, ProbeTargets, StoredVm,
    decide::{Inputs, Step},
    persist::{commit, save},
    record::{BakeOutcome, DesiredState, Drift, MoveState},
    state::{GuestState, State},
};

/// A guest that is still booting misses the first press of its power button.
const PRESS_AGAIN: Duration = Duration::from_secs(2);
/// For an orphan, which has no spec to say.
const STOP_TIMEOUT: Duration = Duration::from_secs(120);
const RESUME_EVERY: Duration = Duration::from_secs(5);

pub fn act(step: Step, state: &mut State, driver: &mut impl Driver) -> Result<(), Cause> {
    if step != Step::Stop || state.stopping_since.is_none() {
        state.log(&format_args!("{step:?}"));
    }
    match step {
        Step::Create => create(state, driver),
        Step::Define => define(built(state)?.clone(), state, driver),
        Step::Start => start(state, driver),
        Step::Restore => driver.start(built(state)?).map_err(|cause| {
            let domain = state.record.identity.domain();
            with_hint(cause, &format!("`virsh managedsave-remove {domain}` drops its saved memory"))
        }),
        Step::Resume => {
            state.start_at = Some(driver.now() + RESUME_EVERY);
            driver.resume()
        }
        Step::Stop => stop(state, driver),
        Step::Reshape => reshape(state, driver),
        Step::Remove => remove(state, driver),
        Step::Capture => {
            let bake = Some(BakeOutcome::Image(driver.capture(built(state)?)?));
            commit(state, driver, StoredVm { bake, ..built(state)?.clone() })
        }
        Step::SwapVolumes => {
            // Or a restart could take some volumes for restored, and the rest for not.
            save(state, driver)?;
            driver.swap_volumes()?;
            // It may have been waiting for a volume that was lost.
            driver.retry_failed();
            Ok(())
        }
    }
}

fn no_vm() -> Cause {
    Cause::new(Reason::HostError, "a step was due for a VM that is not there")
}

fn with_hint(Cause { reason, message }: Cause, hint: &str) -> Cause {
    Cause::new(reason, format!("{message}\nhint: {hint}"))
}

fn built(state: &State) -> Result<&StoredVm, Cause> {
    state.record.built.as_ref().ok_or_else(no_vm)
}

fn wanted(state: &State) -> Result<&Vm, Cause> {
    state.record.owner().and_then(|instance| instance.spec.vm.as_ref()).ok_or_else(no_vm)
}

fn create(state: &mut State, driver: &mut impl Driver) -> Result<(), Cause> {
    // A domain without a record would be taken for somebody's orphan.
    save(state, driver)?;
    let mut volumes = wanted(state)?.shape.volumes.clone();
    driver.provide_volumes(&mut volumes)?;
    let built = driver.create(state.record.owner().ok_or_else(no_vm)?, volumes)?;
    state.start_at = None;
    commit(state, driver, built)
}

fn start(state: &mut State, driver: &mut impl Driver) -> Result<(), Cause> {
    let built = state.record.built.as_mut().ok_or_else(no_vm)?;
    driver.prepare_volumes(built)?;
    driver.start(built).map_err(|cause| match cause.message.contains("Permission denied") {
        true => with_hint(cause, "run `nodeboot doctor`"),
        false => cause,
    })?;
    built.restarts = built.restarts.saturating_add(built.meant_to_run.into());
    if !built.meant_to_run || built.waiting_since.is_none() {
        built.waiting_since = Some(driver.timestamp());
    }
    (built.meant_to_run, state.start_at) = (true, None);
    Ok(())
}

fn stop(state: &mut State, driver: &mut impl Driver) -> Result<(), Cause> {
    let Inputs { desired, vm, prepared, .. } = state.inputs();
    if desired == DesiredState::Running && vm == Some(Drift::NeedsRestart) {
        // It is not stopped for a shape that it could not start in.
        driver.check_volumes(&wanted(state)?.shape.volumes)?;
        driver.check_devices(&wanted(state)?.shape.devices)?;
    }
    let now = driver.now();
    let waited = now - *state.stopping_since.get_or_insert(now);
    let timeout = state.record.owner().map_or(STOP_TIMEOUT, |one| one.spec.stop_timeout.0);
    // Init never started and there are no volumes, so skip the graceful shutdown.
    let is_disposable = (desired == DesiredState::Absent || prepared)
        && built(state).is_ok_and(|built| {
            built.awaits_init() && !state.guest.started && built.vm.shape.volumes.is_empty()
        });
    // Its disk is either clean and read-only, or of no use.
    let is_a_bake = built(state).is_ok_and(StoredVm::is_a_bake);
    if let Some(built) = &mut state.record.built {
        built.meant_to_run = false;
    }
    // On a full disk the stop goes ahead, since it may be what makes room.
    let _ = save(state, driver);
    let is_stale =
        matches!(state.record.move_state(), Some(MoveState::Sent { .. } | MoveState::Dropping));
    if waited >= timeout || is_disposable || is_a_bake || is_stale || !state.is_on() {
        return driver.cut_power();
    }
    driver.press_power_button()?;
    state.wake_in(PRESS_AGAIN.min(timeout - waited));
    Ok(())
}

fn reshape(state: &mut State, driver: &mut impl Driver) -> Result<(), Cause> {
    let mut built = StoredVm { is_reshaping: false, ..built(state)?.clone() };
    // If this is cut short and the user then undoes the change, it must be undone here too.
    commit(state, driver, StoredVm { is_reshaping: true, ..built.clone() })?;
    let had = std::mem::replace(&mut built.vm.shape, wanted(state)?.shape.clone());
    let Shape { disk, volumes, .. } = &mut built.vm.shape;
    for volume in volumes.iter_mut() {
        volume.exists |= had.volumes.iter().any(|had| had.name == volume.name);
    }
    driver.provide_volumes(volumes)?;
    *disk = had.disk.max(*disk);
    if let Some(larger) = disk.filter(|_| *disk > had.disk) {
        driver.grow_root(larger)?;
    }
    define(built, state, driver)
}

fn define(mut built: StoredVm, state: &mut State, driver: &mut impl Driver) -> Result<(), Cause> {
    driver.define(&built)?;
    built.hardware = Some(driver.hardware()?);
    commit(state, driver, built)
}

fn remove(state: &mut State, driver: &mut impl Driver) -> Result<(), Cause> {
    let is_dropped = state.record.move_state() == Some(MoveState::Dropping);
    if let Some(built) = state.record.built.as_ref().filter(|_| is_dropped) {
        driver.erase_volumes(&built.vm.shape.volumes)?;
    }
    let next = state.record.to_fetch()[0].into_iter().flat_map(|vm| &vm.interfaces);
    driver.undefine(&Vec::from_iter(next.map(|interface| interface.link.as_str())))?;
    if state.desired() != DesiredState::Absent
        && let Some(built) = &state.record.built
        && let Err(error) = driver.keep_logs(built)
    {
        state.log(&format_args!("its logs cannot be kept: {error}"));
    }
    driver.remove_files()?;
    if let Some(built) = state.record.built.take() {
        let next = state.record.to_fetch()[0].map(|vm| &vm.revision);
        if next != Some(&built.vm.revision) {
            state.record.previous = built.digests().collect();
        }
    }
    if state.record.is_a_spare_copy() {
        (state.record.last_move, state.record.stopped, state.record.last_backup) =
            (None, false, None);
    }
    (state.unrecorded, state.observed.power, state.observed.has_files) = (false, Some(None), false);
    state.guest = GuestState::default();
    driver.probe(ProbeTargets::default());
    save(state, driver)
        .or_else(|cause| if cause.reason == Reason::DiskFull { Ok(()) } else { Err(cause) })
}

/// No worker restarts an orphan, so libvirt is asked to bring it back when the host boots.
/// One that is off stays off: its instance may run on another host by now.
pub fn sync_autostart(state: &mut State, driver: &mut impl Driver) -> Result<(), Cause> {
    if state.unrecorded && state.desired() == DesiredState::Superseded {
        return state.observed.power.flatten().map_or(Ok(()), |_| driver.disable_autostart());
    }
    let is_orphan = state.desired() == DesiredState::Orphaned && !state.record.is_sending();
    let Some((built, power)) = state.record.built.as_mut().zip(state.observed.power.flatten())
    else {
        return Ok(());
    };
    let autostart = is_orphan && (power != Power::Off || state.observed.is_saved);
    if built.autostart != autostart {
        if autostart { driver.enable_autostart(built) } else { driver.disable_autostart() }?;
        built.autostart = autostart;
    }
    Ok(())
}
