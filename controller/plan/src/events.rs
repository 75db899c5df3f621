//! The Events that a write deserves: failures, and the steps of a roll-out.

use nodeboot_api::{
    Cause, ConditionType, Key, NodeConfig, NodeHost, NodeInstance, NodeNetwork, NodeOperation,
    NodeVolume, Object, OperationPhase, Reason,
};

use crate::{Snapshot, Write};

/// An Event about the object that was written.
#[derive(Clone, Debug, PartialEq)]
pub struct PlannedEvent {
    pub is_warning: bool,
    pub cause: Cause,
}

/// `before` is the snapshot that the write was planned from.
pub fn events_for(before: &Snapshot, write: &Write) -> Vec<PlannedEvent> {
    let key = write.object().key();
    let found = match write.object() {
        Object::NodeConfig(new) => before.objects.configs.get(&key).map(|old| of_config(old, new)),
        Object::NodeInstance(new) => {
            before.objects.instances.get(&key).map(|old| of_instance(old, new))
        }
        Object::NodeHost(new) => before.objects.hosts.get(&key).map(|old| of_host(old, new)),
        Object::NodeVolume(new) => before.objects.volumes.get(&key).map(|old| of_volume(old, new)),
        Object::NodeOperation(new) if matches!(write, Write::Status(_)) => Some(of_operation(new)),
        Object::NodeNetwork(new) => {
            before.objects.networks.get(&key).map(|old| of_network(old, new))
        }
        _ => None,
    };
    found.unwrap_or_default()
}

fn event(is_warning: bool, reason: Reason, message: String) -> PlannedEvent {
    PlannedEvent { is_warning, cause: Cause::new(reason, message) }
}

fn of_config(old: &NodeConfig, new: &NodeConfig) -> Vec<PlannedEvent> {
    let (old, new) =
        (old.status.clone().unwrap_or_default(), new.status.clone().unwrap_or_default());
    let newly = |kind| {
        let was = old.conditions.cause(kind).map(|cause| cause.reason);
        new.conditions.cause(kind).filter(|cause| Some(cause.reason) != was)
    };
    let mut events = Vec::new();
    if new.updated_replicas < old.updated_replicas
        && new.observed_generation != old.observed_generation
    {
        let outdated = new.replicas.saturating_sub(new.updated_replicas);
        events.push(event(
            false,
            Reason::RollingOut,
            format!("{outdated} instances are to change"),
        ));
    }
    match newly(ConditionType::Ready) {
        Some(Cause { reason: Reason::Ready, .. }) => {
            events.push(event(
                false,
                Reason::Ready,
                format!("{} instances are Ready", new.ready_replicas),
            ));
        }
        // Whoever makes the write tells of that, as the status may be refused too.
        Some(Cause { reason: Reason::WriteRefused, .. }) => {}
        Some(cause)
            if cause.reason == Reason::OriginUnreachable
                || !new.conditions.holds(ConditionType::Progressing) =>
        {
            events.push(PlannedEvent { is_warning: true, cause });
        }
        _ => {}
    }
    let warnings = [
        newly(ConditionType::Serving).filter(|cause| cause.reason == Reason::ProbeFailed),
        newly(ConditionType::VolumeDeletionPending),
        newly(ConditionType::Spread),
        newly(ConditionType::Baked).filter(|cause| cause.reason == Reason::BakedAgain),
        newly(ConditionType::BackedUp).filter(|cause| cause.reason != Reason::Ready),
    ];
    events.extend(
        warnings.into_iter().flatten().map(|cause| PlannedEvent { is_warning: true, cause }),
    );
    let moving = newly(ConditionType::Moving);
    events.extend(
        moving
            .map(|cause| PlannedEvent { is_warning: cause.reason == Reason::DrainBlocked, cause }),
    );
    events
}

fn of_instance(old: &NodeInstance, new: &NodeInstance) -> Vec<PlannedEvent> {
    let (old, new) = (&old.spec, &new.spec);
    let vm = new.vm.as_ref().filter(|_| new.incarnation > old.incarnation);
    let replacing =
        vm.map(|vm| format!("making its VM anew on {}, at revision {}", new.host, vm.revision));
    let moved = new.incoming_move().filter(|_| new.host != old.host);
    let moved = moved.map(|one| {
        event(false, Reason::Moving, format!("it is handed over from {} to {}", one.from, new.host))
    });
    replacing
        .map(|message| event(false, Reason::Replacing, message))
        .into_iter()
        .chain(moved)
        .collect()
}

fn of_volume(old: &NodeVolume, new: &NodeVolume) -> Vec<PlannedEvent> {
    let [old, new] = [old, new].map(|one| one.status.clone().unwrap_or_default().message);
    Vec::from_iter(
        (old.is_empty() && !new.is_empty()).then(|| event(true, Reason::VolumeDeleted, new)),
    )
}

fn of_host(old: &NodeHost, new: &NodeHost) -> Vec<PlannedEvent> {
    let silent =
        (new.is_silent() && !old.is_silent()).then(|| "its heartbeat has stopped".to_owned());
    let tombstones =
        new.spec.tombstones.iter().filter(|tombstone| !old.spec.tombstones.contains(tombstone));
    let given_up = |instance: &Key| format!("{instance} is given up here, and made anew elsewhere");
    let replaced =
        tombstones.map(|tombstone| event(true, Reason::Replacing, given_up(&tombstone.instance)));
    silent
        .map(|message| event(true, Reason::HostSilent, message))
        .into_iter()
        .chain(replaced)
        .collect()
}

fn of_operation(new: &NodeOperation) -> Vec<PlannedEvent> {
    let status = new.status.as_ref().filter(|status| status.phase.is_finished());
    let cause = status.and_then(|status| status.conditions.cause(ConditionType::Complete));
    Vec::from_iter(
        cause
            .map(|cause| PlannedEvent { is_warning: new.phase() == OperationPhase::Failed, cause }),
    )
}

fn of_network(old: &NodeNetwork, new: &NodeNetwork) -> Vec<PlannedEvent> {
    let [old, new] =
        [old, new].map(|one| one.status.as_ref()?.conditions.cause(ConditionType::Ready));
    let was = old.map(|cause| cause.reason);
    let trouble = new.filter(|cause| cause.reason != Reason::Ready && Some(cause.reason) != was);
    Vec::from_iter(trouble.map(|cause| PlannedEvent { is_warning: true, cause }))
}
