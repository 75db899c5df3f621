//! An instance's phase, and the cause of it.

use nodeboot_api::{Cause, InitStatus, Phase, Reason};
use nodeboot_machine::Power;

use crate::{
    JobStatus, StoredVm,
    decide::next_step,
    record::{BakeOutcome, DesiredState, Drift},
    state::State,
};

/// As guest/runner.sh ends its output, followed by the module's name.
const FAILED_MODULE: &str = "cloud-init failed in module ";

pub fn of(state: &State, built: Option<&StoredVm>) -> (Phase, Cause) {
    let mut inputs = state.inputs();
    if state.record.is_sending() && inputs.power == Some(Power::Paused) {
        // For a moment, as it changes hosts.
        inputs.power = Some(Power::On);
    }
    let is = |phase, reason, message: &str| (phase, Cause::new(reason, message));
    // VMs outlive libvirtd, so while it is away one that was running is taken to run still.
    let is_undisturbed = inputs.power == Some(Power::On) && next_step(inputs).is_none();
    match &state.failure {
        Some(failure) if inputs.desired == DesiredState::Absent => {
            return (Phase::Terminating, failure.cause.clone());
        }
        Some(failure) if failure.step.is_some() || failure.cause.reason == Reason::NameTaken => {
            return (Phase::Failed, failure.cause.clone());
        }
        Some(failure) if !is_undisturbed => return (Phase::Unknown, failure.cause.clone()),
        _ => {}
    }
    if let Some(cause) =
        state.observed.download.as_ref().and_then(|fetch| fetch.status.failure.as_ref())
    {
        let may_pass =
            matches!(cause.reason, Reason::OriginUnreachable | Reason::BakedImageMissing);
        return (if may_pass { Phase::Fetching } else { Phase::Failed }, cause.clone());
    }
    if !state.observed.to_fill.is_empty() {
        return match (&state.jobs.current, &state.jobs.failure) {
            (Some((_, JobStatus::Running { percent: percent @ 1.., .. })), _) => is(
                Phase::Fetching,
                Reason::Restoring,
                &format!("restoring its volumes, {percent}%"),
            ),
            (_, Some(failure)) => (Phase::Failed, failure.cause.clone()),
            _ => is(Phase::Fetching, Reason::Restoring, "restoring its volumes"),
        };
    }
    match (inputs.desired, built.zip(inputs.vm), inputs.power) {
        (DesiredState::Absent | DesiredState::Orphaned | DesiredState::Superseded, ..) => {
            is(Phase::Terminating, Reason::Terminating, "shutting down")
        }
        (DesiredState::Sent, ..)
            if state.record.owner().is_some_and(|one| one.spec.current_move.is_none()) =>
        {
            is(
                Phase::Failed,
                Reason::MoveFailed,
                "its VM has moved, and the cluster has lost the record of that\nhint: delete the NodeInstance, and the next adopts the VM where it runs",
            )
        }
        (DesiredState::Sent | DesiredState::Receiving, ..) => {
            is(Phase::Starting, Reason::Moving, "it is changing hosts")
        }
        (_, Some((built, Drift::InSync)), _) if built.has_ended_baking() => of_bake(built),
        (DesiredState::Stopped, ..) if !state.record.stopped && state.record.is_sending() => {
            is(Phase::Starting, Reason::Moving, "it is shut down for a move")
        }
        (DesiredState::Stopped, ..) if !state.record.stopped && state.record.is_shutting_down() => {
            is(Phase::Starting, Reason::Restarting, "restarting the VM")
        }
        (DesiredState::Stopped, ..) if !state.record.stopped => {
            is(Phase::Pending, Reason::Maintenance, "its host is in Maintenance")
        }
        (_, None, _) if inputs.prepared => is(Phase::Starting, Reason::Starting, "making the VM"),
        (_, None, _) if let Some(cause) = &state.observed.awaited_network => {
            (Phase::Starting, cause.clone())
        }
        (_, None, _) => is(Phase::Fetching, Reason::Fetching, "fetching its files"),
        (_, Some((_, Drift::NeedsReplacement)), _) => {
            is(Phase::Starting, Reason::Replacing, "replacing the VM")
        }
        (_, Some((_, Drift::NeedsRestart)), _) => {
            is(Phase::Starting, Reason::Restarting, "restarting the VM in its new shape")
        }
        (DesiredState::Stopped, ..) => is(
            Phase::Pending,
            Reason::Stopped,
            "stopped on request\nhint: run `nodeboot start`, or create a NodeOperation with `start: {}`",
        ),
        (_, _, Some(Power::Stalled)) => is(
            Phase::Failed,
            Reason::DiskFull,
            "paused because its disk cannot be written\nhint: make room, and it carries on",
        ),
        (_, _, Some(Power::Paused)) => {
            is(Phase::Pending, Reason::Paused, "paused in libvirt\nhint: run `virsh resume`")
        }
        (_, Some((built, _)), Some(Power::On)) => of_init(state, built),
        _ if let Some(cause) = &state.observed.disconnected => {
            let is_waiting = cause.reason == Reason::Starting;
            (if is_waiting { Phase::Starting } else { Phase::Failed }, cause.clone())
        }
        (_, Some((built, _)), _) => match of_init(state, built) {
            failed @ (Phase::Failed, _) => failed,
            _ if built.meant_to_run => is(
                Phase::Starting,
                Reason::Restarting,
                "the VM went down and will be started again",
            ),
            _ => is(Phase::Starting, Reason::Starting, "starting the VM"),
        },
    }
}

fn of_bake(built: &StoredVm) -> (Phase, Cause) {
    let failed = |reason, message: String| (Phase::Failed, Cause::new(reason, message));
    match (&built.bake, built.result.as_ref().and_then(|result| result.exit_code)) {
        (Some(BakeOutcome::Image(_)), _) => (Phase::Ready, Reason::Ready.into()),
        (Some(BakeOutcome::TimedOut(cause)), _) => (Phase::Failed, cause.clone()),
        (None, Some(0)) => {
            (Phase::Initializing, Cause::new(Reason::Initializing, "making an image of its disk"))
        }
        (None, Some(code)) => {
            failed(Reason::InitFailed, format!("its script ended with exit code {code}"))
        }
        (None, None) => {
            failed(Reason::InitInterrupted, "the VM went down before its script finished".into())
        }
    }
}

fn of_init(state: &State, built: &StoredVm) -> (Phase, Cause) {
    let failed = |reason, message: String| (Phase::Failed, Cause::new(reason, message));
    match (built.result.as_ref().map(|result| result.exit_code), &state.guest.timed_out) {
        _ if built.init_is_done() => state
            .guest
            .booting
            .clone()
            .or(state.guest.containers.clone())
            .unwrap_or((Phase::Ready, Reason::Ready.into())),
        (Some(Some(code)), _) => {
            failed(Reason::InitFailed, failure_message(code, built.result.as_ref()))
        }
        (Some(None), _) => {
            failed(Reason::InitInterrupted, "the VM went down before its init finished".into())
        }
        (None, Some(timed_out)) => (Phase::Failed, timed_out.clone()),
        (None, None) if state.guest.started => {
            let doing =
                if built.is_a_bake() { "running its bake script" } else { "running its init" };
            (Phase::Initializing, Cause::new(Reason::Initializing, doing))
        }
        (None, None) => (Phase::Initializing, Cause::new(Reason::Initializing, "booting")),
    }
}

/// The message for an init that ended with `code`. It names cloud-init's module, if one failed.
fn failure_message(code: i32, result: Option<&InitStatus>) -> String {
    let last_line = result.and_then(|result| result.log_tail.lines().next_back());
    match last_line.filter(|line| line.starts_with(FAILED_MODULE)) {
        Some(line) => format!("its init ended with exit code {code}: {line}"),
        None => format!("its init ended with exit code {code}"),
    }
}
