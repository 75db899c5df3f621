//! Takes one NodeConfig a step towards what it declares.

use std::collections::BTreeSet;

use kube::ResourceExt;
use nodeboot_api::{Cause, DeletionPolicy, Key, NodeConfig, NodeInstance, Reason, State};

use crate::{
    draft::Draft,
    exposures, instances, liveness, moves, nodes, peers,
    pins::Gate,
    placement::{self, Placer, Siblings},
    status::{self, Summary},
    template::{self, Template},
};

/// The planning of one NodeConfig that can be acted on.
pub(crate) struct Pass<'p, 'a> {
    pub draft: &'p mut Draft<'a>,
    pub placer: &'p mut Placer<'a>,
    pub template: &'p Template<'a>,
    pub gate: Gate,
    pub siblings: Siblings<'a>,
    /// The hosts that instances are moving to.
    pub destinations: BTreeSet<&'a str>,
    /// Writes to its instances are under way, so replicas and budgets cannot be counted.
    pub is_unsettled: bool,
    pub summary: Summary<'p>,
}

pub(crate) fn plan<'a>(
    draft: &mut Draft<'a>,
    placer: &mut Placer<'a>,
    config: &'a NodeConfig,
    all: &[&'a NodeInstance],
) {
    if config.metadata.deletion_timestamp.is_some() {
        return delete(draft, config, all);
    }
    // Nothing is made before the finalizer is there to see it removed.
    if !draft.hold(config) {
        return;
    }

    let world = draft.world;
    let refusal = template::refusal(world, config);
    let (mut staying, mut moving) = (Vec::new(), Vec::new());
    for instance in all {
        let surplus = refusal.is_none() && instance.spec.ordinal >= config.settings().replicas.0;
        let host_gone =
            !instance.spec.host.is_empty() && liveness::is_gone(draft, &instance.spec.host);
        if moves::is_superseded(world, instance) {
            instances::write_off(draft, instance);
        } else if instance.is_leaving() && world.terminating.contains(&Key::of(config).namespace) {
            // Its namespace takes the NodeConfig too, in no fixed order.
            remove_with(draft, config, instance);
        } else if surplus {
            instances::retire(draft, config, instance);
        } else if host_gone {
            instances::destroy(draft, instance);
        } else if moves::is_under_way(instance) {
            moving.push(*instance);
        } else if instance.is_leaving() {
            instances::destroy(draft, instance);
        } else {
            staying.push(*instance);
        }
    }
    match refusal {
        None => exposures::generate(draft, config),
        Some(_) => exposures::suspend_outdated(draft, config),
    }

    let mut summary = Summary::new(world, config, all, &staying);
    let template = match refusal.map_or_else(|| Template::new(world, config), Err) {
        Ok(template) => template,
        Err(cause) => {
            staying.iter().for_each(|instance| peers::refresh(draft, config, instance));
            summary.blocked = Some(cause);
            return status::report(draft, config, summary);
        }
    };
    summary.blocked = exposures::clash(world, config);
    let mut pass = Pass {
        gate: Gate::new(world, &template, &staying),
        siblings: placement::siblings(all),
        destinations: BTreeSet::new(),
        is_unsettled: draft.has_pending_instances(&Key::of(config))
            || all.iter().any(|instance| nodes::may_be_draining(world, instance)),
        template: &template,
        draft,
        placer,
        summary,
    };
    all.iter().for_each(|instance| pass.supersede_if_lost(instance));
    moving.iter().for_each(|instance| pass.finish_move(instance));
    pass.roll_out(&staying);
    pass.create(&staying);
    pass.prewarm();
    pass.summary.imbalance = pass.placer.imbalance(&template, &pass.siblings);
    pass.summary.pins = pass.gate.history(&template);
    status::report(pass.draft, config, pass.summary);
}

/// Deals with an instance whose NodeConfig is going.
fn remove_with<'a>(draft: &mut Draft<'a>, config: &NodeConfig, instance: &'a NodeInstance) {
    // `kubectl delete --cascade=orphan` leaves this finalizer while it disowns the instances.
    let keeps_vms = config.settings().deletion_policy == DeletionPolicy::Orphan
        || config.finalizers().iter().any(|name| name == "orphan");
    if keeps_vms && instance.spec.state != State::Absent {
        instances::orphan(draft, instance);
    } else {
        instances::retire(draft, config, instance);
    }
}

fn delete<'a>(draft: &mut Draft<'a>, config: &NodeConfig, all: &[&'a NodeInstance]) {
    let owned: Vec<_> = all.iter().copied().filter(|i| instances::is_owned_by(i, config)).collect();
    owned.iter().for_each(|instance| remove_with(draft, config, instance));
    let has_none = owned.is_empty() && !draft.has_pending_instances(&Key::of(config));
    if has_none && exposures::generated_by(draft.world, config).next().is_none() {
        return draft.release(config);
    }
    let mut summary = Summary::new(draft.world, config, &owned, &[]);
    summary.blocked = Some(Cause::new(Reason::Terminating, "removing its instances and Exposures"));
    status::report(draft, config, summary);
}
