//! The conditions that NodeConfigs and Applications have in common.

use jiff::Timestamp;
use nodeboot_api::{Cause, ConditionType, Conditions, Key, Kind, Reason};

use crate::builder::PlanBuilder;

/// Sets a condition that is absent while there is nothing to say.
pub(crate) fn warn(
    conditions: &mut Conditions,
    kind: ConditionType,
    holds: bool,
    cause: Option<Cause>,
    now: Timestamp,
) {
    match cause {
        Some(cause) => conditions.set(kind, holds, cause, now),
        None => conditions.remove(kind),
    }
}

/// Sets WriteFailure. Such a failure is also why an object that seems under way gets nowhere.
pub(crate) fn with_write_failure(
    builder: &mut PlanBuilder,
    (kind, key): (Kind, &Key),
    conditions: &mut Conditions,
    obstacle: Option<(Cause, bool)>,
) -> Option<(Cause, bool)> {
    let (failure, until) = builder.snapshot.writes.failure(kind, key, builder.now).unzip();
    until.inspect(|time| builder.wake_at(*time));
    warn(conditions, ConditionType::WriteFailure, true, failure.clone(), builder.now);
    match (obstacle, failure) {
        (Some((_, true)), Some(failure)) => Some((failure, false)),
        (obstacle, _) => obstacle,
    }
}

/// Sets Ready and Progressing from the gravest obstacle, and whether that may pass by itself.
pub(crate) fn conclude(
    conditions: &mut Conditions,
    obstacle: Option<(Cause, bool)>,
    now: Timestamp,
) {
    let is_ready = obstacle.is_none();
    let (cause, is_progressing) = obstacle.unwrap_or((Reason::Ready.into(), false));
    conditions.set(
        ConditionType::Progressing,
        is_progressing,
        if is_ready { Reason::Complete } else { cause.reason },
        now,
    );
    conditions.set(ConditionType::Ready, is_ready, cause, now);
}
