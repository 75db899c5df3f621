//! Takes one NodeConfig a step towards what it declares.

use std::collections::BTreeSet;

use kube::ResourceExt;
use nodeboot_api::{Cause, DeletionPolicy, Key, NodeConfig, NodeInstance, Reason, State};

use crate::{
    builder::PlanBuilder,
    exposures, instances, liveness, moves, nodes, peers,
    pins::PinResolver,
    placement::{self, Scheduler, Siblings},
    status::{self, Summary},
    template::{self, Template},
};

/// The planning of one NodeConfig that can be acted on.
pub(crate) struct ConfigPlanner<'p, 'a> {
    pub builder: &'p mut PlanBuilder<'a>,
    pub scheduler: &'p mut Scheduler<'a>,
    pub template: &'p Template<'a>,
    pub pins: PinResolver,
    pub siblings: Siblings<'a>,
    /// The hosts that instances are moving to.
    pub destinations: BTreeSet<&'a str>,
    /// Writes to its instances are under way, so replicas and budgets cannot be counted.
    pub has_pending_writes: bool,
    pub summary: Summary<'p>,
}

pub(crate) fn plan<'a>(
    builder: &mut PlanBuilder<'a>,
    scheduler: &mut Scheduler<'a>,
    config: &'a NodeConfig,
    all: &[&'a NodeInstance],
) {
    if config.metadata.deletion_timestamp.is_some() {
        return delete(builder, config, all);
    }
    // Nothing is made before the finalizer is there to see it removed.
    if !builder.add_finalizer(config) {
        return;
    }

    let snapshot = builder.snapshot;
    let refusal = template::refusal(snapshot, config);
    let (mut staying, mut moving) = (Vec::new(), Vec::new());
    for instance in all {
        let surplus = refusal.is_none() && instance.spec.ordinal >= config.settings().replicas.0;
        let host_gone =
            !instance.spec.host.is_empty() && liveness::is_gone(builder, &instance.spec.host);
        if moves::is_superseded(snapshot, instance) {
            instances::write_off(builder, instance);
        } else if instance.is_leaving()
            && snapshot.kubernetes.terminating.contains(&Key::of(config).namespace)
        {
            // Its namespace takes the NodeConfig too, in no fixed order.
            remove_with(builder, config, instance);
        } else if surplus {
            instances::retire(builder, config, instance);
        } else if host_gone {
            instances::destroy(builder, instance);
        } else if moves::is_under_way(instance) {
            moving.push(*instance);
        } else if instance.is_leaving() {
            instances::destroy(builder, instance);
        } else {
            staying.push(*instance);
        }
    }
    match refusal {
        None => exposures::generate(builder, config),
        Some(_) => exposures::suspend_outdated(builder, config),
    }

    let mut summary = Summary::new(snapshot, config, all, &staying);
    let template = match refusal.map_or_else(|| Template::new(snapshot, config), Err) {
        Ok(template) => template,
        Err(cause) => {
            staying.iter().for_each(|instance| peers::refresh(builder, config, instance));
            summary.blocked = Some(cause);
            return status::report(builder, config, summary);
        }
    };
    summary.blocked = exposures::clash(snapshot, config);
    let mut planner = ConfigPlanner {
        pins: PinResolver::new(snapshot, &template, &staying),
        siblings: placement::siblings(all),
        destinations: BTreeSet::new(),
        has_pending_writes: builder.has_pending_instances(&Key::of(config))
            || all.iter().any(|instance| nodes::may_be_draining(snapshot, instance)),
        template: &template,
        builder,
        scheduler,
        summary,
    };
    all.iter().for_each(|instance| planner.supersede_if_lost(instance));
    moving.iter().for_each(|instance| planner.finish_move(instance));
    planner.roll_out(&staying);
    planner.create(&staying);
    planner.prewarm();
    planner.summary.imbalance = planner.scheduler.imbalance(&template, &planner.siblings);
    planner.summary.pins = planner.pins.history(&template);
    status::report(planner.builder, config, planner.summary);
}

/// Deals with an instance whose NodeConfig is going.
fn remove_with<'a>(builder: &mut PlanBuilder<'a>, config: &NodeConfig, instance: &'a NodeInstance) {
    // `kubectl delete --cascade=orphan` leaves this finalizer while it disowns the instances.
    let keeps_vms = config.settings().deletion_policy == DeletionPolicy::Orphan
        || config.finalizers().iter().any(|name| name == "orphan");
    if keeps_vms && instance.spec.state != State::Absent {
        instances::orphan(builder, instance);
    } else {
        instances::retire(builder, config, instance);
    }
}

fn delete<'a>(builder: &mut PlanBuilder<'a>, config: &NodeConfig, all: &[&'a NodeInstance]) {
    let owned: Vec<_> = all.iter().copied().filter(|i| instances::is_owned_by(i, config)).collect();
    owned.iter().for_each(|instance| remove_with(builder, config, instance));
    let has_none = owned.is_empty() && !builder.has_pending_instances(&Key::of(config));
    if has_none && exposures::generated_by(builder.snapshot, config).next().is_none() {
        return builder.remove_finalizer(config);
    }
    let mut summary = Summary::new(builder.snapshot, config, &owned, &[]);
    summary.blocked = Some(Cause::new(Reason::Terminating, "removing its instances and Exposures"));
    status::report(builder, config, summary);
}
