//! Follows a guest through its boots: its init's result, its addresses and its services.

use std::time::Duration;

use nodeboot_api::{Cause, InitStatus, Phase, Reason};
use nodeboot_machine::Log;

use super::containers;
use crate::{
    Driver, ProbeTargets,
    record::{BakeOutcome, DesiredState},
    state::{GuestState, State},
};

/// A guest whose cloud-init has been turned off reports no more. After this long, its services
/// speak for it.
const REPORT_EXPECTED_WITHIN: Duration = Duration::from_secs(60);

pub fn observe(state: &mut State, driver: &mut impl Driver, is_up: bool) {
    let is_orphan = state.desired() == DesiredState::Orphaned;
    let Some(built) = state.record.built.as_mut().filter(|_| !is_orphan) else { return };
    let report = driver.read_report(is_up);
    state.guest.started |= report.started;
    if let Some(result) = report.result.as_ref().filter(|_| built.awaits_init()) {
        let log_tail = driver.mask(built, &result.output);
        built.result = Some(InitStatus { exit_code: result.exit_code, log_tail });
    }
    // Booted again, a guest that had just cleaned its disk would run the script a second time.
    let went_down = built.meant_to_run && !is_up && !state.observed.is_saved;
    if built.is_a_bake() && built.awaits_init() && went_down {
        built.result = Some(InitStatus::default());
    }
    check_init_timeout(state, driver);
    let Some(built) = state.record.built.as_ref().filter(|_| is_up) else {
        // A saved guest carries on where it was, and does not report again.
        return forget_boot(state, driver, !report.is_booting && !state.observed.is_saved);
    };
    let up_for = state.observed.now - *state.guest.up_since.get_or_insert(state.observed.now);
    state.guest.addresses = driver.addresses(built, &report);
    state.guest.containers = containers::obstacle(&built.vm, &report).map(|(phase, mut cause)| {
        if phase == Phase::Failed {
            cause.message += &format!("; {}", driver.log_ending(built, Log::Init));
        }
        (phase, cause)
    });
    let instance = state.record.owner().filter(|_| state.stopping_since.is_none());
    let targets = instance
        .map(|one| ProbeTargets::of(&one.spec, &state.guest.addresses, built.init_is_done()));
    driver.probe(targets.unwrap_or_default());
    // Libvirt has no event for a new lease.
    if state.guest.addresses.len() < built.vm.interfaces.len() {
        state.wake_in((up_for / 8).max(Duration::from_secs(1)));
    }
    state.guest.booting =
        if report.is_booting { wait_for_boot(state, driver, up_for) } else { None };
}

/// With `expect_a_report`, the guest is not Ready again until it has reported.
pub fn forget_boot(state: &mut State, driver: &mut impl Driver, expect_a_report: bool) {
    let GuestState { started, timed_out, .. } = std::mem::take(&mut state.guest);
    state.guest = GuestState { started, timed_out, ..GuestState::default() };
    driver.probe(ProbeTargets::default());
    let has_reported = started || state.record.built.iter().any(|built| built.result.is_some());
    if expect_a_report && has_reported {
        driver.set_booting(true);
    }
}

fn wait_for_boot(
    state: &mut State,
    driver: &mut impl Driver,
    up_for: Duration,
) -> Option<(Phase, Cause)> {
    let (spec, probes) = (&state.record.owner()?.spec, driver.probe_results());
    let is_up = |port| probes.get(port).is_some_and(Result::is_ok);
    let (serves, timeout) =
        (!spec.ports.is_empty() && spec.ports.iter().all(is_up), spec.init_timeout);
    if serves && up_for >= REPORT_EXPECTED_WITHIN {
        driver.set_booting(false);
        return None;
    }
    for deadline in [REPORT_EXPECTED_WITHIN, timeout.0] {
        deadline.checked_sub(up_for).inspect(|left| state.wake_in(*left));
    }
    if up_for < timeout.0 {
        return Some((Phase::Starting, Cause::new(Reason::Starting, "booting")));
    }
    // The console goes on, and each change of the message would be a write.
    let earlier = state.guest.booting.take().filter(|(phase, _)| *phase == Phase::Failed);
    earlier.or_else(|| {
        let end = driver.log_ending(state.record.built.as_ref()?, Log::Console);
        let message =
            format!("the guest has not reported within {timeout} of booting again; {end}");
        Some((Phase::Failed, Cause::new(Reason::InitTimeout, message)))
    })
}

fn check_init_timeout(state: &mut State, driver: &mut impl Driver) {
    let timeout = state.record.owner().map(|instance| instance.spec.init_timeout);
    let built =
        state.record.built.as_mut().filter(|built| built.meant_to_run && built.awaits_init());
    let Some((timeout, built)) = timeout.zip(built) else { return state.guest.timed_out = None };
    let now = driver.timestamp();
    let waited = now.duration_since(*built.waiting_since.get_or_insert(now));
    if let Some(left) = timeout.0.checked_sub(waited.try_into().unwrap_or_default()) {
        state.guest.timed_out = None;
        return state.wake_in(left);
    }
    if state.guest.timed_out.is_some() {
        return;
    }
    let (what, log, hint) = match state.guest.started {
        true if built.is_a_bake() => {
            ("its script has not finished", Log::Init, "raise spec.bake.timeout if it needs longer")
        }
        true => {
            ("its init has not finished", Log::Init, "raise spec.initTimeout if it needs longer")
        }
        false => (
            "the guest has not reported",
            Log::Console,
            "the image must boot with this firmware, and have cloud-init with NoCloud, or Ignition",
        ),
    };
    let message =
        format!("{what} within {timeout}; {}\nhint: {hint}", driver.log_ending(built, log));
    let cause = Cause::new(Reason::InitTimeout, message);
    built.bake = built.is_a_bake().then(|| BakeOutcome::TimedOut(cause.clone()));
    state.guest.timed_out = Some(cause);
}
