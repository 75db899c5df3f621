//! Sees a move through, from what its two hosts have on disk.
//!
//! ```text
//!            ┌─> Failed ──────────────────────────────────> the target's copy is stale
//!  sending ──┤     ^ reverted, if the target is lost
//!            └─> Sent ──> handed over ──> Arrived ────────> the source's copy is stale
//! ```
//!
//! The source alone decides between Failed and Sent. After Sent it runs the VM again only if we
//! revert, and before Sent the target cannot run it. A copy is deleted only on our order.

use nodeboot_api::{
    Arrival, Cause, Key, Kind, Move, MoveCopy, MoveMode, MoveOutcome, MoveTicket, NodeHost,
    NodeInstance, OperationPhase, Reason,
};

use crate::{Write, builder::PlanBuilder, liveness, storage};

enum Next {
    Wait,
    HandOver,
    Revert,
    Succeed,
    Fail(Cause),
}

pub(crate) fn plan(builder: &mut PlanBuilder) {
    for (key, instance) in
        builder.selection.of(Kind::NodeInstance, &builder.snapshot.objects.instances)
    {
        let Some(current) = instance.spec.current_move.as_deref() else { continue };
        builder.focus_on(Kind::NodeInstance, key);
        // Its ticket is made anew by each plan.
        builder.plan_again();
        plan_move(builder, instance, current);
    }
}

/// For the end of a message.
pub(crate) fn mode_suffix(current: &Move) -> String {
    match (current.mode, current.why_cold.as_str()) {
        (MoveMode::Cold, "") => ", cold".into(),
        (MoveMode::Cold, why) => format!(", cold, because {why}"),
        _ => String::new(),
    }
}

fn outcome(instance: &NodeInstance, current: &Move) -> Option<MoveOutcome> {
    let report = instance.status.as_ref()?.current_move.as_ref();
    report.filter(|report| report.id == current.id).map(|report| report.outcome)
}

fn plan_move(builder: &mut PlanBuilder, instance: &NodeInstance, current: &Move) {
    let (Move { id, from, .. }, to) = (current, &current.to.host);
    let copy =
        MoveCopy { id: id.clone(), site: instance.spec.site.clone(), instance: Key::of(instance) };
    let is_handed_over = instance.spec.host == *to;
    let next = if is_handed_over {
        after_handover(builder, instance, current)
    } else {
        before_handover(builder, instance, current)
    };
    let sender = builder.snapshot.host(from).and_then(|host| host.status.as_ref()?.peer.as_ref());
    if let Some(sender) =
        sender.filter(|_| matches!(next, Next::Wait) && !is_handed_over && !current.is_reverted)
    {
        let (sender, may_be_live) = (sender.key.clone(), current.mode != MoveMode::Cold);
        builder.host_spec(to).move_tickets.push(MoveTicket {
            copy: copy.clone(),
            sender,
            may_be_live,
        });
    }

    let nearly = |doing: String| (OperationPhase::Running, 99, Cause::new(Reason::Moving, doing));
    let is_sent =
        matches!(outcome(instance, current), Some(MoveOutcome::SentCold | MoveOutcome::SentLive));
    let progress = match &next {
        Next::Succeed => Some((
            OperationPhase::Succeeded,
            100,
            Cause::new(
                Reason::Complete,
                format!("it has moved from {from} to {to}{}", mode_suffix(current)),
            ),
        )),
        Next::Fail(cause) => Some((OperationPhase::Failed, 0, cause.clone())),
        _ if current.is_reverted => {
            Some(nearly(format!("{to} cannot take it over, so it goes back to {from}")))
        }
        Next::Wait if !is_sent && !is_handed_over => None,
        _ => Some(nearly(format!("it has been sent, and waits for {to} to take it over"))),
    };
    builder.move_progress.extend(progress.map(|progress| (id.clone(), progress)));

    let mut changed = instance.clone();
    let spec = &mut changed.spec;
    match next {
        Next::Wait => return,
        Next::HandOver | Next::Revert => {
            let is_reverted = matches!(next, Next::Revert);
            spec.host.clone_from(if is_reverted { from } else { to });
            spec.current_move = Some(Move { is_reverted, ..current.clone() }.into());
            // What was sealed to the other host is sealed again when the move is over.
            (spec.operation, spec.backup, spec.next) = (None, None, None);
            // Its room stays reserved on the host that it may yet end up on.
            spec.moving_to = Some(if is_reverted { to } else { from }.clone());
        }
        Next::Succeed | Next::Fail(_) => {
            if !ensure_copy_deletion_ordered(builder, copy, if is_handed_over { from } else { to })
            {
                return;
            }
            (spec.current_move, spec.moving_to, spec.operation) = (None, None, None);
        }
    }
    builder.push(Write::Update(changed.into()));
}

fn before_handover(builder: &mut PlanBuilder, instance: &NodeInstance, current: &Move) -> Next {
    let (Move { id, from, .. }, to) = (current, &current.to.host);
    let target = builder.snapshot.host(to);
    let arrival =
        target.and_then(|host| host.status.as_ref()?.arrivals.iter().find(|one| one.id == *id));
    let is_heard = target.is_some_and(|host| !host.is_silent());
    let failed = |why: String| Next::Fail(Cause::new(Reason::MoveFailed, why));
    match outcome(instance, current) {
        Some(MoveOutcome::Failed) if current.is_reverted => {
            failed(format!("{to} could not take it over, and it stays on {from}"))
        }
        Some(MoveOutcome::Failed) => {
            let report = instance.status.as_ref().and_then(|status| status.operation.as_deref());
            let report = report.filter(|report| report.uid == *id && report.phase.is_finished());
            report.map_or_else(
                || failed("it was interrupted".into()),
                |report| Next::Fail(report.cause.clone()),
            )
        }
        _ if liveness::is_gone(builder, from) => match arrival {
            Some(_) => Next::HandOver,
            None if is_heard || liveness::is_gone(builder, to) => failed(format!("{from} is gone")),
            None => Next::Wait,
        },
        _ if current.is_reverted => Next::Wait,
        // It could not have run unless the source had Sent on disk.
        _ if matches!(arrival, Some(Arrival { has_run: true, .. })) => Next::HandOver,
        Some(MoveOutcome::SentCold | MoveOutcome::SentLive) if is_heard => Next::HandOver,
        // A VM that was sent cold starts only after the handover. One sent live may run already.
        Some(MoveOutcome::SentCold) if target.is_some_and(NodeHost::is_silent) => Next::Revert,
        Some(MoveOutcome::SentCold | MoveOutcome::SentLive) if liveness::is_gone(builder, to) => {
            Next::Revert
        }
        _ => Next::Wait,
    }
}

fn after_handover(builder: &mut PlanBuilder, instance: &NodeInstance, current: &Move) -> Next {
    let (outcome, to) = (outcome(instance, current), &current.to.host);
    if outcome == Some(MoveOutcome::Arrived)
        && storage::are_recorded_on_its_host(builder.snapshot, instance)
    {
        Next::Succeed
    } else if outcome != Some(MoveOutcome::Missing) && !liveness::is_gone(builder, to) {
        Next::Wait
    } else if liveness::is_gone(builder, &current.from) {
        Next::Fail(Cause::new(Reason::MoveFailed, "both of its hosts have lost it"))
    } else {
        Next::Revert
    }
}

/// Orders the copy on `host` deleted. True once that order, and the operation's result, are stored.
fn ensure_copy_deletion_ordered(builder: &mut PlanBuilder, copy: MoveCopy, host: &str) -> bool {
    let is_ordered =
        builder.snapshot.host(host).is_some_and(|host| host.spec.stale_copies.contains(&copy));
    let is_open = builder
        .operations_of(&copy.instance)
        .any(|one| one.metadata.uid.as_ref() == Some(&copy.id) && !one.phase().is_finished());
    builder.host_spec(host).stale_copies.push(copy);
    !is_open && (is_ordered || liveness::is_gone(builder, host))
}
