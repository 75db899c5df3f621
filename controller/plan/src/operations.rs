//! Takes each instance's NodeOperations to its host, one at a time.
//!
//! ```text
//!  Pending ──> Running, bound to an instance's UID and host ──> in that instance's spec
//!                                     Succeeded or Failed <──── in that instance's status
//! ```
//!
//! Each arrow is a write that waits for the one before. So an operation reaches one VM at most.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use nodeboot_api::{
    Cause, ConditionType, Feature, Key, Kind, NodeHost, NodeInstance, NodeOperation,
    NodeOperationSpec, NodeOperationStatus, OperationAction, OperationPhase, OperationReport,
    OperationRequest, Reason,
};

use crate::{Write, builder::PlanBuilder};

/// For an instance that is declared together with its operation.
const INSTANCE_EXPECTED_WITHIN: Duration = Duration::from_secs(10);
const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);
/// Of each instance's finished operations.
const MOST_KEPT: usize = 10;

pub(crate) fn plan(builder: &mut PlanBuilder) {
    let objects = &builder.snapshot.objects;
    let busy = builder
        .selection
        .of(Kind::NodeInstance, &objects.instances)
        .into_iter()
        .filter(|(_, one)| one.spec.operation.is_some());
    let mut queues: BTreeMap<_, _> = busy.map(|(key, _)| (key.clone(), Vec::new())).collect();
    queues.append(&mut builder.operations);
    for (key, queue) in queues {
        if objects.unreadable.contains(&(Kind::NodeInstance, key.clone())) {
            continue;
        }
        builder.focus_on(Kind::NodeInstance, &key);
        let (finished, open): (Vec<_>, Vec<_>) =
            queue.into_iter().partition(|one| one.phase().is_finished());
        run(builder, objects.instances.get(&key), &open);
        prune(builder, finished);
    }
}

/// `suffix` makes its name, so that a plan from a stale view cannot make it twice.
pub(crate) fn create(
    builder: &mut PlanBuilder,
    instance: &NodeInstance,
    suffix: &str,
    mut spec: NodeOperationSpec,
) {
    let (kubernetes, Key { namespace, name }) = (&builder.snapshot.kubernetes, Key::of(instance));
    let key = Key::new(&namespace, format!("{name}-{suffix}"));
    if kubernetes.uninstalling
        || kubernetes.terminating.contains(&namespace)
        || builder.snapshot.objects.operations.contains_key(&key)
    {
        return;
    }
    spec.instance = name;
    let mut operation = NodeOperation::new(&key.name, spec);
    operation.metadata.namespace = Some(namespace);
    builder.push(Write::Create(operation.into()));
}

pub(crate) fn is_bound_to(operation: &NodeOperation, instance: &NodeInstance) -> bool {
    operation.status.as_ref().is_some_and(|status| {
        Some(&status.instance_uid) == instance.metadata.uid.as_ref()
            && status.host == instance.spec.host
    })
}

/// `open` is oldest first.
fn run(builder: &mut PlanBuilder, instance: Option<&NodeInstance>, open: &[&NodeOperation]) {
    let handed = instance.and_then(|one| one.spec.operation.as_ref());
    let is_handed =
        |one: &NodeOperation| handed.is_some_and(|it| Some(&it.uid) == one.metadata.uid.as_ref());
    let current = open
        .iter()
        .copied()
        .min_by_key(|one| (!is_handed(one), one.phase() != OperationPhase::Running));
    for operation in open {
        let is_current = current.is_some_and(|one| std::ptr::eq(one, *operation));
        let progress = progress(builder, operation, instance, is_current);
        report(builder, operation, instance, progress);
    }
    let Some(instance) = instance else { return };
    // A move is handed over together with its destination, and nothing else while it lasts.
    let may_begin = |one: &NodeOperation| {
        !instance.is_leaving()
            && one.spec.relocate.is_none()
            && instance.spec.current_move.is_none()
    };
    let request = current
        .filter(|one| is_bound_to(one, instance) && (is_handed(one) || may_begin(one)))
        .and_then(|one| {
            let backup =
                one.spec.restore.clone().and_then(|restore| restore.backup).unwrap_or_default();
            Some(OperationRequest { uid: one.uid()?, action: one.spec.action()?, backup })
        });
    if request != instance.spec.operation {
        let mut changed = instance.clone();
        changed.spec.operation = request;
        builder.push(Write::Update(changed.into()));
    }
}

fn hosts_report<'a>(
    operation: &NodeOperation,
    instance: Option<&'a NodeInstance>,
) -> Option<&'a OperationReport> {
    let reported = instance?.status.as_ref()?.operation.as_deref();
    reported.filter(|report| Some(&report.uid) == operation.metadata.uid.as_ref())
}

/// Its phase, its percent and the cause.
fn progress(
    builder: &mut PlanBuilder,
    operation: &NodeOperation,
    instance: Option<&NodeInstance>,
    is_current: bool,
) -> (OperationPhase, u8, Cause) {
    use OperationPhase::{Failed, Pending, Running};
    let so_far = operation.status.as_ref().map_or(0, |status| status.progress);
    let is = |phase, reason, message: &str| (phase, so_far, Cause::new(reason, message));
    let host = instance.and_then(|one| builder.snapshot.host(&one.spec.host));
    let reported = hosts_report(operation, instance);
    let has_begun = operation.phase() == Running;
    let feature = match operation.spec.action() {
        Some(OperationAction::Backup | OperationAction::Restore) => Feature::Backups,
        Some(OperationAction::Move) => Feature::Moves,
        _ => Feature::Operations,
    };
    let of_a_move = operation.uid().and_then(|uid| builder.move_progress.remove(&uid));
    match (instance, reported) {
        _ if let Some(progress) = of_a_move => progress,
        (_, Some(report)) if report.phase.is_finished() => {
            (report.phase, report.progress, report.cause.clone())
        }
        _ if operation.spec.action().is_none() => {
            is(Failed, Reason::Invalid, "it gives nothing that this controller knows how to do")
        }
        _ if has_begun && !instance.is_some_and(|one| is_bound_to(operation, one)) => {
            is(Failed, Reason::Interrupted, "its instance was removed meanwhile")
        }
        (None, _) => {
            let created = operation.creation_timestamp().map_or(builder.now, |time| time.0);
            let message = format!("there is no NodeInstance {}", operation.instance_key());
            let may_come = !builder.has_passed(created + INSTANCE_EXPECTED_WITHIN);
            is(if may_come { Pending } else { Failed }, Reason::ReferenceMissing, &message)
        }
        (Some(one), _) if one.is_leaving() => {
            is(Failed, Reason::Terminating, "its instance is being removed")
        }
        (Some(one), _) if !has_begun && (!is_current || one.spec.current_move.is_some()) => {
            is(Pending, Reason::Pending, "waiting for an earlier operation")
        }
        _ if !has_begun && host.is_none() => {
            is(Pending, Reason::Pending, "waiting for its instance to have a host")
        }
        _ if !has_begun && !host.is_some_and(|host| host.has(feature)) => {
            is(Failed, Reason::Unsupported, "its host's daemon is too old for it")
        }
        (Some(one), _)
            if !has_begun && feature == Feature::Backups && one.spec.backup.is_none() =>
        {
            let config =
                builder.snapshot.objects.configs.get(&Key::of(one).sibling(&one.spec.config));
            match config.is_some_and(|config| config.settings().backup.is_some()) {
                true => is(
                    Pending,
                    Reason::Pending,
                    "waiting for its NodeConfig's spec.backup to take effect",
                ),
                false => is(
                    Failed,
                    Reason::Invalid,
                    "its NodeConfig names no repository\nhint: give it spec.backup",
                ),
            }
        }
        _ if host.is_some_and(NodeHost::is_silent) => {
            is(Running, Reason::HostSilent, "its host is silent")
        }
        (_, Some(report)) => (Running, report.progress, report.cause.clone()),
        (_, None) => is(Running, Reason::Pending, "waiting for its host"),
    }
}

fn report(
    builder: &mut PlanBuilder,
    operation: &NodeOperation,
    instance: Option<&NodeInstance>,
    (phase, progress, cause): (OperationPhase, u8, Cause),
) {
    let old = operation.status.clone().unwrap_or_default();
    let mut status = NodeOperationStatus { phase, progress, message: cause.message.clone(), ..old };
    if let Some(instance) =
        instance.filter(|_| phase == OperationPhase::Running && status.host.is_empty())
    {
        (status.instance_uid, status.host) =
            (instance.uid().unwrap_or_default(), instance.spec.host.clone());
    }
    if let Some(report) = hosts_report(operation, instance) {
        status.backup.clone_from(&report.backup);
    }
    status.finished_at = phase.is_finished().then_some(Time(builder.now));
    status.conditions.set(
        ConditionType::Complete,
        phase == OperationPhase::Succeeded,
        cause,
        builder.now,
    );
    status.conditions.observe(operation.metadata.generation);
    if operation.status.as_ref() != Some(&status) {
        builder.push(Write::Status(
            NodeOperation { status: Some(status), ..operation.clone() }.into(),
        ));
    }
}

fn prune(builder: &mut PlanBuilder, mut finished: Vec<&NodeOperation>) {
    let finished_at = |one: &NodeOperation| Some(one.status.as_ref()?.finished_at.as_ref()?.0);
    finished.sort_by_key(|one| finished_at(one));
    for (newer, operation) in finished.into_iter().rev().enumerate() {
        let expiry = finished_at(operation).and_then(|time| time.checked_add(KEPT_FOR).ok());
        if newer >= MOST_KEPT || expiry.is_none_or(|time| builder.has_passed(time)) {
            builder.delete(operation);
        }
    }
}
