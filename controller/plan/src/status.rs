//! Rolls instances' status up into their NodeConfig's.

use nodeboot_api::{
    CONFIG_LABEL, Cause, ConditionType, Key, NodeConfig, NodeConfigStatus, NodeInstance, Phase,
    Pin, Reason,
};

use crate::{Write, draft::Draft, instances, rollout};

/// What planning one NodeConfig found.
pub(crate) struct Summary<'a> {
    existing: u32,
    staying: &'a [&'a NodeInstance],
    pub updated: u32,
    /// Out of date, and kept so by `strategy` or `partition`.
    pub held: u32,
    pub stale: u32,
    /// Ordinals whose replacement waits for another to resolve the digests.
    pub awaiting_pin: Vec<u32>,
    pub pins: Vec<Pin>,
    /// What keeps the declaration from being acted on.
    pub blocked: Option<Cause>,
}

impl<'a> Summary<'a> {
    pub fn new(
        config: &NodeConfig,
        all: &[&NodeInstance],
        staying: &'a [&'a NodeInstance],
    ) -> Self {
        let pins = config.status.as_ref().map(|status| status.pins.clone()).unwrap_or_default();
        Self {
            existing: all.len() as u32,
            staying,
            updated: 0,
            held: 0,
            stale: 0,
            awaiting_pin: Vec::new(),
            pins,
            blocked: None,
        }
    }

    /// The gravest thing between the NodeConfig and Ready, and whether it may pass by itself.
    fn obstacle(&self, wanted: u32) -> Option<(Cause, bool)> {
        if let Some(cause) = &self.blocked {
            return Some((cause.clone(), cause.reason == Reason::Terminating));
        }
        let obstacles = self.staying.iter().filter_map(|instance| {
            let (cause, is_final) = match rollout::next_failure(instance) {
                Some(failure) => failure,
                None if instance.holds(ConditionType::Ready) => return None,
                // A failed VM whose replacement is being fetched is on its way to being mended.
                None if instance.spec.next.is_some()
                    || self.awaiting_pin.contains(&instance.spec.ordinal) =>
                {
                    (Cause::new(Reason::RollingOut, "fetching its replacement"), false)
                }
                None => {
                    let failed =
                        instance.fresh_status().is_some_and(|status| status.phase == Phase::Failed);
                    (instance.cause(), failed)
                }
            };
            let stuck = matches!(cause.reason, Reason::Unschedulable | Reason::Stopped);
            let routine = matches!(
                cause.reason,
                Reason::Pending | Reason::Fetching | Reason::Starting | Reason::Initializing
            );
            Some(((is_final || stuck, !routine), instance, cause))
        });
        // `max_by_key` takes the last of equals, and the lowest ordinal should speak.
        if let Some(((halted, _), instance, cause)) =
            obstacles.rev().max_by_key(|(gravity, ..)| *gravity)
        {
            return Some((cause.about(Key::of(*instance)), !halted));
        }
        let staying = self.staying.len() as u32;
        let cause = if self.existing > staying {
            Cause::new(Reason::Terminating, "removing instances")
        } else if staying < wanted {
            Cause::new(Reason::Pending, "creating instances")
        } else if self.updated + self.held < wanted {
            Cause::new(
                Reason::RollingOut,
                format!("{} of {wanted} instances are up to date", self.updated),
            )
        } else {
            return None;
        };
        Some((cause, true))
    }
}

pub(crate) fn report(draft: &mut Draft, config: &NodeConfig, summary: Summary) {
    let (now, wanted) = (draft.now, config.settings().replicas.0);
    let mut conditions = config.status.as_ref().map(|s| s.conditions.clone()).unwrap_or_default();
    match summary.obstacle(wanted) {
        Some((cause, progressing)) => {
            conditions.set(ConditionType::Progressing, progressing, cause.reason, now);
            conditions.set(ConditionType::Ready, false, cause, now);
        }
        None => {
            conditions.set(ConditionType::Progressing, false, Reason::Complete, now);
            conditions.set(ConditionType::Ready, true, Reason::Ready, now);
        }
    }
    if summary.stale > 0 {
        let message = format!(
            "{} of {wanted} instances were made before a Secret or ConfigMap changed",
            summary.stale
        );
        conditions.set(ConditionType::Stale, true, Cause::new(Reason::ValuesChanged, message), now);
    } else {
        conditions.remove(ConditionType::Stale);
    }
    conditions.observe(config.metadata.generation);
    let status = NodeConfigStatus {
        observed_generation: config.metadata.generation,
        replicas: summary.existing,
        ready_replicas: summary.staying.iter().filter(|i| i.phase() == Phase::Ready).count() as u32,
        updated_replicas: summary.updated,
        selector: format!("{CONFIG_LABEL}={}", instances::labels(config)[CONFIG_LABEL]),
        pins: summary.pins,
        conditions,
    };
    if config.status.as_ref() != Some(&status) {
        draft.push(Write::Status(NodeConfig { status: Some(status), ..config.clone() }.into()));
    }
}
