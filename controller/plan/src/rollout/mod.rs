//! Takes one NodeConfig a step towards what it declares.

mod baking;
mod creation;
mod history;
pub(crate) mod instances;
mod moves;
mod remaking;
mod status;
pub(crate) mod update;

use std::collections::BTreeSet;

use kube::ResourceExt;
use nodeboot_api::{Cause, DeletionPolicy, Key, NodeConfig, NodeInstance, Reason, State};

use self::status::Summary;
use crate::{
    builder::PlanBuilder,
    exposures::generated,
    images::{baked, pins::PinResolver, prewarm::Prewarmer, sharing::Sharing},
    liveness,
    model::{is_moving, is_owned_by},
    nodes, peers,
    scheduling::{self, Scheduler, Siblings},
    template::{self, Template},
};

/// The planning of one NodeConfig that can be acted on.
pub(crate) struct ConfigPlanner<'p, 'a> {
    pub builder: &'p mut PlanBuilder<'a>,
    pub scheduler: &'p mut Scheduler<'a>,
    pub sharing: &'p mut Sharing<'a>,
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
    sharing: &mut Sharing<'a>,
    config: &'a NodeConfig,
    all: &[&'a NodeInstance],
) {
    if config.metadata.deletion_timestamp.is_some() {
        // It waits for all that carries its label, whatever that is named.
        builder.plan_again();
        return delete(builder, config, all);
    }
    // Nothing is made before the finalizer is there to see it removed.
    if !builder.add_finalizer(config) {
        return;
    }

    if !config.is_a_bake() {
        history::plan(builder, config);
    }
    let snapshot = builder.snapshot;
    let refusal = template::refusal(snapshot, config);
    let (mut staying, mut moving) = (Vec::new(), Vec::new());
    for instance in all {
        let surplus = refusal.is_none() && instance.spec.ordinal >= config.settings().replicas.0;
        let host_gone =
            !instance.spec.host.is_empty() && liveness::is_gone(builder, &instance.spec.host);
        if snapshot.is_superseded(instance) {
            instances::remove_node_and_abandon(builder, instance);
        } else if instance.is_leaving()
            && snapshot.kubernetes.terminating.contains(&Key::of(config).namespace)
        {
            // Its namespace takes the NodeConfig too, in no fixed order.
            remove_with(builder, config, instance);
        } else if surplus {
            instances::retire(builder, config, instance);
        } else if host_gone {
            instances::destroy(builder, instance);
        } else if is_moving(instance) {
            moving.push(*instance);
        } else if instance.is_leaving() {
            instances::destroy(builder, instance);
        } else {
            staying.push(*instance);
        }
    }
    match refusal {
        None => generated::generate(builder, config),
        Some(_) => generated::suspend_outdated(builder, config),
    }

    let mut summary = Summary::new(snapshot, config, all, &staying);
    let template = match refusal.map_or_else(|| Template::new(snapshot, config), Err) {
        Ok(template) => template,
        Err(cause) => {
            staying.iter().for_each(|instance| peers::refresh(builder, config, instance));
            baked::keep_holding(builder, config);
            summary.blocked = Some(cause);
            return status::report(builder, config, summary);
        }
    };
    summary.blocked = generated::clash(snapshot, config);
    let mut planner = ConfigPlanner {
        pins: PinResolver::new(snapshot, &template, &staying),
        siblings: scheduling::siblings(all),
        destinations: BTreeSet::new(),
        has_pending_writes: builder.has_pending_instances(&Key::of(config))
            || all.iter().any(|instance| nodes::may_be_draining(snapshot, instance)),
        template: &template,
        builder,
        scheduler,
        sharing,
        summary,
    };
    if planner.has_pending_writes {
        planner.builder.plan_again();
    }
    all.iter().for_each(|instance| planner.supersede_if_lost(instance));
    moving.iter().for_each(|instance| planner.finish_remaking(instance));
    planner.roll_out(&staying);
    planner.create(&staying);
    planner.bake();
    planner.prewarm();
    planner.summary.imbalance = planner.scheduler.imbalance(&template, &planner.siblings);
    planner.summary.pins = planner.pins.history(&template);
    status::report(planner.builder, config, planner.summary);
}

impl ConfigPlanner<'_, '_> {
    /// For `spec.prewarm`, and for the hosts that instances are moving to.
    fn prewarm(&mut self) {
        let Self { builder, scheduler, sharing, template, pins, siblings, .. } = self;
        let settings = template.config.settings();
        let wanted = settings.prewarm && builder.snapshot.settings.cluster.is_some();
        let matching = wanted.then(|| scheduler.hosts_for(settings, siblings));
        let mut hosts = std::mem::take(&mut self.destinations);
        hosts.extend(matching.iter().flatten());
        let mut prewarmer = Prewarmer { builder, sharing, pins, template };
        prewarmer.request(hosts);
        self.summary.prewarm = matching.map(|hosts| prewarmer.progress(&hosts));
    }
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
    let owned: Vec<_> = all.iter().copied().filter(|i| is_owned_by(*i, config)).collect();
    owned.iter().for_each(|instance| remove_with(builder, config, instance));
    // Nobody waits for a lost host to destroy a throwaway VM.
    for instance in owned.iter().filter(|one| config.is_a_bake() && one.spec.current_move.is_none())
    {
        let (snapshot, host) = (builder.snapshot, builder.snapshot.host(&instance.spec.host));
        if !snapshot.is_superseded(instance)
            && host.is_some_and(|host| liveness::is_lost(builder, host))
        {
            remaking::supersede(builder, instance);
        }
    }
    let bakes = Vec::from_iter(baking::bake_configs(builder.snapshot, config));
    bakes.iter().for_each(|bake| baking::delete(builder, bake));
    let awaits_bakes = !bakes.is_empty() && !builder.snapshot.kubernetes.uninstalling;
    let has_none =
        owned.is_empty() && !awaits_bakes && !builder.has_pending_instances(&Key::of(config));
    if has_none && generated::generated_by(builder.snapshot, config).next().is_none() {
        return builder.remove_finalizer(config);
    }
    let mut summary = Summary::new(builder.snapshot, config, &owned, &[]);
    summary.blocked = Some(Cause::new(Reason::Terminating, "removing its instances and Exposures"));
    status::report(builder, config, summary);
}
