//! Makes the NodeOperations that `backup.every` asks for, and says how backups are going.

use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use nodeboot_api::{
    Cause, ConditionType, Key, NodeConfig, NodeInstance, NodeOperation, NodeOperationSpec,
    OperationPhase, Reason, Span,
};

use crate::{builder::PlanBuilder, operations};

/// After a failure, unless the next one is due sooner.
const RETRY_AFTER: Duration = Duration::from_secs(600);

/// Gives the cause of the condition `BackedUp`, which is absent while there is nothing to say.
pub(crate) fn plan(
    builder: &mut PlanBuilder,
    config: &NodeConfig,
    instances: &[&NodeInstance],
) -> Option<Cause> {
    let every = config.settings().backup.as_ref()?.every;
    let each = Vec::from_iter(instances.iter().map(|one| plan_instance(builder, one, every)));
    let has_all = !each.is_empty() && each.iter().all(|one| *one == Ok(true));
    each.into_iter().find_map(Result::err).or(has_all.then(|| Reason::Ready.into()))
}

/// Says whether it has a backup, or what is wrong.
fn plan_instance(
    builder: &mut PlanBuilder,
    instance: &NodeInstance,
    every: Option<Span>,
) -> Result<bool, Cause> {
    let key = Key::of(instance);
    let attempts =
        Vec::from_iter(builder.operations_of(&key).filter(|one| one.spec.backup.is_some()));
    let last_good = last_good(builder, instance, &attempts);
    let failed = attempts.iter().filter(|one| one.phase() == OperationPhase::Failed);
    let failure = failed.filter_map(|one| {
        let status = one.status.as_ref()?;
        Some((status.finished_at.as_ref()?.0, status.conditions.cause(ConditionType::Complete)?))
    });
    let failure = failure.max_by_key(|(time, _)| *time).filter(|(time, _)| Some(*time) > last_good);

    let mut overdue = None;
    if let Some((Span(every), since)) =
        every.zip(last_good.or_else(|| first_volume(builder, instance)))
    {
        let after = |time: Timestamp, wait| time.checked_add(wait).unwrap_or(Timestamp::MAX);
        let retry = failure.as_ref().map(|(time, _)| after(*time, every.min(RETRY_AFTER)));
        let due = after(since, every).max(retry.unwrap_or_default());
        let is_idle = attempts.iter().all(|one| one.phase().is_finished());
        if is_idle && instance.built().is_some() && builder.has_passed(due) {
            let mut spec = NodeOperationSpec::default();
            spec.backup = Some(<_>::default());
            operations::create(builder, instance, &format!("backup-{}", due.as_second()), spec);
        }
        if builder.has_passed(after(since, every.saturating_mul(2))) {
            let message = format!(
                "it has had no backup since {since:.0}\nhint: see its NodeOperations, and whether its host is up"
            );
            overdue = Some(Cause::new(Reason::BackupOverdue, message));
        }
    }
    let failure = failure.map(|(_, cause)| Cause::new(Reason::BackupFailed, cause));
    failure.or(overdue).map_or(Ok(last_good.is_some()), |cause| Err(cause.about(key)))
}

/// By our own clock while a NodeOperation tells of it, and by the host's once those are pruned.
fn last_good(
    builder: &mut PlanBuilder,
    instance: &NodeInstance,
    attempts: &[&NodeOperation],
) -> Option<Timestamp> {
    let succeeded = attempts.iter().filter(|one| one.phase() == OperationPhase::Succeeded);
    let ours = succeeded.filter_map(|one| Some(one.creation_timestamp()?.0)).max();
    ours.or_else(|| {
        let hosts = instance.status.as_ref()?.last_backup.as_ref()?.time.0;
        builder.has_passed(hosts).then_some(hosts)
    })
}

/// A new volume waits a whole period, so that one made empty by mistake is not `latest` at once.
fn first_volume(builder: &PlanBuilder, instance: &NodeInstance) -> Option<Timestamp> {
    let (key, volumes) = (Key::of(instance), &instance.spec.vm.as_ref()?.shape.volumes);
    let records = volumes.iter().filter_map(|one| builder.snapshot.volume(&key, &one.name));
    records.filter_map(|record| Some(record.creation_timestamp()?.0)).min()
}
