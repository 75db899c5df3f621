//! Rolls instances' status up into their NodeConfig's.

use nodeboot_api::{
    CONFIG_LABEL, Cause, ConditionType, Key, Kind, NodeConfig, NodeConfigStatus, NodeInstance,
    NodeInstanceSpec, Phase, Pin, PrewarmStatus, Reason,
};

use super::{baking::BakeSummary, instances, update};
use crate::{
    Snapshot, Write, backups,
    builder::PlanBuilder,
    conditions::{conclude, warn, with_write_failure},
    exposures::generated,
    model::is_moving,
    nodes, peers, storage,
};

/// What planning one NodeConfig found.
pub(crate) struct Summary<'a> {
    snapshot: &'a Snapshot,
    all: &'a [&'a NodeInstance],
    staying: &'a [&'a NodeInstance],
    /// With the spec that it has now.
    was_ready: bool,
    pub updated: u32,
    /// Out of date, and kept so by `strategy` or `partition`.
    pub held: u32,
    pub stale: u32,
    /// For each instance that was made before a setting changed, that setting.
    pub stale_settings: Vec<&'static str>,
    /// Why an instance that is up to date and Ready does not serve.
    pub unserved: Option<Cause>,
    pub imbalance: Option<Cause>,
    /// Ordinals whose replacement waits for another to resolve the digests.
    pub awaiting_pin: Vec<u32>,
    /// Why a missing instance is not created yet.
    pub awaited_lease: Option<Cause>,
    pub pins: Vec<Pin>,
    /// Absent if it has no `bake`, or cannot be planned.
    pub bake: Option<BakeSummary>,
    /// What keeps the declaration from being acted on.
    pub blocked: Option<Cause>,
    /// Why an instance cannot leave its drained host.
    pub unmoved: Option<Cause>,
    pub prewarm: Option<PrewarmStatus>,
}

impl<'a> Summary<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        config: &NodeConfig,
        all: &'a [&'a NodeInstance],
        staying: &'a [&'a NodeInstance],
    ) -> Self {
        let pins = config.status.as_ref().map(|status| status.pins.clone()).unwrap_or_default();
        let was_ready = config.status.as_ref().is_some_and(|status| {
            status.observed_generation == config.metadata.generation
                && status.conditions.holds(ConditionType::Ready)
        });
        Self {
            was_ready,
            snapshot,
            all,
            unmoved: None,
            prewarm: None,
            staying,
            updated: 0,
            held: 0,
            stale: 0,
            stale_settings: Vec::new(),
            unserved: None,
            imbalance: None,
            awaiting_pin: Vec::new(),
            awaited_lease: None,
            pins,
            bake: None,
            blocked: None,
        }
    }

    /// The gravest thing between the NodeConfig and Ready, and whether it may pass by itself.
    fn obstacle(&self, wanted: u32) -> Option<(Cause, bool)> {
        let other = self.obstacle_but_for_baking(wanted);
        let Some(BakeSummary { condition: Some((false, cause)), is_progressing, .. }) = &self.bake
        else {
            return other;
        };
        match &other {
            // Its replicas all run, and need no image.
            None if wanted > 0 => None,
            Some((_, false)) => other,
            _ => Some((cause.clone(), *is_progressing)),
        }
    }

    fn obstacle_but_for_baking(&self, wanted: u32) -> Option<(Cause, bool)> {
        let draining = self.all.iter().find_map(|one| nodes::drain_obstacle(self.snapshot, one));
        if let Some(cause) = draining {
            return Some((cause, true));
        }
        if let Some(cause) = &self.blocked {
            return Some((cause.clone(), cause.reason == Reason::Terminating));
        }
        let obstacles = self.staying.iter().filter_map(|instance| {
            let (cause, is_final) = match update::next_failure(instance) {
                Some(failure) => failure,
                None if instance.holds(ConditionType::Ready)
                    || self.was_ready && stays_ready(instance) =>
                {
                    (nodes::why_not_ready(self.snapshot, instance)?, false)
                }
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
            let stuck = matches!(
                cause.reason,
                Reason::Unschedulable
                    | Reason::QuotaExceeded
                    | Reason::Stopped
                    | Reason::Maintenance
                    | Reason::HostSilent
                    | Reason::Invalid
                    | Reason::NotPrivileged
                    | Reason::PrefixOverlap
                    | Reason::PoolExhausted
                    | Reason::AddressTaken
                    | Reason::NetworkInUse
            );
            let routine = matches!(
                cause.reason,
                Reason::Pending
                    | Reason::Moving
                    | Reason::Restoring
                    | Reason::Fetching
                    | Reason::Starting
                    | Reason::Initializing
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
        let cause = if self.all.iter().any(|one| is_moving(one)) {
            Cause::new(Reason::Draining, "moving instances off a drained host")
        } else if self.all.len() > self.staying.len() {
            Cause::new(Reason::Terminating, "removing instances")
        } else if staying < wanted {
            self.awaited_lease.clone().unwrap_or(Cause::new(Reason::Pending, "creating instances"))
        } else if self.updated + self.held < wanted {
            if let Some(cause) = &self.unserved {
                return Some((
                    cause.about("the roll-out waits"),
                    cause.reason != Reason::ProbeFailed,
                ));
            }
            Cause::new(
                Reason::RollingOut,
                format!("{} of {wanted} instances are up to date", self.updated),
            )
        } else {
            return None;
        };
        Some((cause, true))
    }

    fn staleness(&self, wanted: u32) -> Option<Cause> {
        let (count, reason, what) = match self.stale_settings.first() {
            Some(setting) => (self.stale_settings.len() as u32, Reason::SettingsChanged, *setting),
            None => (self.stale, Reason::ValuesChanged, "a Secret or ConfigMap"),
        };
        let message = || format!("{count} of {wanted} instances were made before {what} changed");
        (count > 0).then(|| Cause::new(reason, message()))
    }

    /// Why not every replica serves, if not.
    fn why_not_serving(&self, wanted: u32) -> Option<Cause> {
        let of_instance = |instance: &&NodeInstance| {
            let conditions = instance.status.as_ref().map(|status| &status.conditions);
            if conditions.is_some_and(|all| all.holds(ConditionType::Serving)) {
                return None;
            }
            let cause = conditions.and_then(|all| all.cause(ConditionType::Serving));
            let Cause { reason, message } = cause.unwrap_or(Reason::Pending.into());
            let message = if message.is_empty() { "it is not Ready" } else { &message };
            Some(Cause::new(reason, message).about(Key::of(*instance)))
        };
        let causes = self.staying.iter().filter_map(of_instance);
        causes.min_by_key(|cause| cause.reason != Reason::ProbeFailed).or_else(|| match wanted {
            0 => Some(Cause::new(Reason::NoReadyReplica, "it has no replica")),
            _ if (self.staying.len() as u32) < wanted => {
                Some(Cause::new(Reason::Pending, "some instances do not exist"))
            }
            _ => None,
        })
    }
}

/// Its host has yet to answer a change that leaves its VM alone, such as a backup's start or end.
fn stays_ready(instance: &NodeInstance) -> bool {
    let NodeInstanceSpec { vm, incarnation, .. } = &instance.spec;
    let is_its_vm = instance.built().zip(vm.as_ref()).is_some_and(|(built, vm)| {
        (&built.revision, &built.incarnation) == (&vm.revision, incarnation)
    });
    is_its_vm && !instance.is_leaving() && instance.phase() == Phase::Ready
}

pub(crate) fn report(builder: &mut PlanBuilder, config: &NodeConfig, summary: Summary) {
    let (now, wanted) = (builder.now, config.settings().replicas.0);
    let mut conditions = config.status.as_ref().map(|s| s.conditions.clone()).unwrap_or_default();
    let own = (Kind::NodeConfig, &Key::of(config));
    let obstacle = with_write_failure(builder, own, &mut conditions, summary.obstacle(wanted));
    conclude(&mut conditions, obstacle, now);
    let not_serving = summary.why_not_serving(wanted).or_else(|| {
        summary.staying.iter().find_map(|one| peers::unreachable(builder.snapshot, config, one))
    });
    let serves = not_serving.is_none();
    conditions.set(
        ConditionType::Serving,
        serves,
        not_serving.unwrap_or(Reason::Ready.into()),
        now,
    );
    warn(&mut conditions, ConditionType::Stale, true, summary.staleness(wanted), now);
    warn(&mut conditions, ConditionType::Spread, false, summary.imbalance, now);
    let deletion = storage::pending_deletion(builder.snapshot, summary.all);
    warn(&mut conditions, ConditionType::VolumeDeletionPending, true, deletion, now);
    let backups = backups::plan(builder, config, summary.staying);
    let is_backed_up = backups.as_ref().is_some_and(|cause| cause.reason == Reason::Ready);
    warn(&mut conditions, ConditionType::BackedUp, is_backed_up, backups, now);
    let moving =
        summary.all.iter().filter(|one| builder.snapshot.is_on_a_drained_host(one)).count();
    match summary.unmoved {
        _ if moving == 0 => conditions.remove(ConditionType::Moving),
        Some(cause) => conditions.set(ConditionType::Moving, false, cause, now),
        None => {
            let cause = Cause::new(
                Reason::Draining,
                format!("{moving} of its instances are still to move"),
            );
            conditions.set(ConditionType::Moving, true, cause, now);
        }
    }
    let recorded = || config.status.iter().flat_map(|status| status.bakes.clone()).collect();
    let bakes = summary.bake.as_ref().map_or_else(recorded, |bake| bake.images.clone());
    let (is_baked, cause) = summary.bake.and_then(|bake| bake.condition).unzip();
    warn(&mut conditions, ConditionType::Baked, is_baked == Some(true), cause, now);
    conditions.observe(config.metadata.generation);
    let status = NodeConfigStatus {
        observed_generation: config.metadata.generation,
        replicas: summary.all.len() as u32,
        ready_replicas: summary.staying.iter().filter(|i| i.phase() == Phase::Ready).count() as u32,
        updated_replicas: summary.updated,
        selector: format!("{CONFIG_LABEL}={}", instances::labels(config)[CONFIG_LABEL]),
        pins: summary.pins,
        bakes,
        prewarm: summary.prewarm,
        services: generated::addresses(builder.snapshot, config),
        conditions,
    };
    if config.status.as_ref() != Some(&status) {
        builder.push(Write::Status(NodeConfig { status: Some(status), ..config.clone() }.into()));
    }
}
