//! Takes one NodeConfig a step towards what it declares.

use kube::ResourceExt;
use nodeboot_api::{Cause, DeletionPolicy, Key, Kind, NodeConfig, NodeInstance, Reason, State};

use crate::{
    Write,
    draft::Draft,
    exposures, instances,
    pins::Gate,
    placement::{self, Placer, Siblings},
    rollout,
    status::{self, Summary},
    template::{self, Template},
    volumes,
};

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
    let mut staying = Vec::new();
    for instance in all {
        let surplus = refusal.is_none() && instance.spec.ordinal >= config.settings().replicas.0;
        let host_gone = !instance.spec.host.is_empty() && !world.has_host(&instance.spec.host);
        if surplus {
            volumes::reclaim(draft, instance);
        }
        if instance.is_leaving() && world.terminating.contains(&Key::of(config).namespace) {
            // Its namespace takes the NodeConfig too, in no fixed order.
            remove_with(draft, config, instance);
        } else if surplus || host_gone || instance.is_leaving() {
            instances::destroy(draft, instance);
        } else {
            staying.push(*instance);
        }
    }
    if refusal.is_none() {
        exposures::generate(draft, config);
    }

    let mut summary = Summary::new(config, all, &staying);
    match refusal.map_or_else(|| Template::new(world, config), Err) {
        Ok(template) => {
            let mut gate = Gate::new(&template, &staying);
            rollout::plan(draft, placer, &template, &mut gate, &staying, &mut summary);
            create(draft, placer, &template, &mut gate, all, &mut summary);
            summary.pins = gate.history(&template);
        }
        Err(cause) => summary.blocked = Some(cause),
    }
    status::report(draft, config, summary);
}

/// Creates the missing instances, bound where they fit, and places those that did not fit before.
fn create<'a>(
    draft: &mut Draft<'a>,
    placer: &mut Placer<'a>,
    template: &Template,
    gate: &mut Gate,
    all: &[&'a NodeInstance],
    summary: &mut Summary,
) {
    let (world, config) = (draft.world, template.config);
    if world.uninstalling || world.terminating.contains(&Key::of(config).namespace) {
        return;
    }
    let mut siblings = placement::siblings(all);
    for ordinal in 0..config.settings().replicas.0 {
        let key = config.instance_key(ordinal);
        let existing = world.instances.get(&key);
        if existing.is_some_and(|instance| !instance.spec.host.is_empty() || instance.is_leaving())
        {
            continue;
        }
        if world.unreadable.contains(&(Kind::NodeInstance, key.clone())) {
            summary.blocked =
                Some(Cause::new(Reason::Invalid, format!("NodeInstance {key} cannot be decoded")));
            continue;
        }
        let mut instance =
            existing.cloned().unwrap_or_else(|| instances::unbound(&world.site, config, ordinal));
        instances::follow(&mut instance, config);
        let placed = if gate.admits(ordinal) {
            bind(draft, placer, template, gate, &mut instance, &mut siblings)
                .inspect_err(|_| gate.withdraw(ordinal))
        } else {
            Err(Cause::new(
                Reason::Pending,
                "waiting for another replica to resolve the image's digest",
            ))
        };
        match (existing, placed) {
            (None, _) => draft.push(Write::Create(instance.into())),
            (Some(_), Ok(())) => draft.push(Write::Update(instance.into())),
            (Some(existing), Err(cause)) => instances::report_unplaced(draft, existing, cause),
        }
    }
}

fn bind<'a>(
    draft: &Draft<'a>,
    placer: &mut Placer<'a>,
    template: &Template,
    gate: &Gate,
    instance: &mut NodeInstance,
    siblings: &mut Siblings<'a>,
) -> Result<(), Cause> {
    let ordinal = instance.spec.ordinal;
    let host = placer.place(template, ordinal, siblings)?;
    let host_key = draft.world.host_key(host).unwrap_or_default();
    instance.spec.vm = Some(template.vm(draft, ordinal, host_key, gate.pin.as_ref(), &[])?);
    host.clone_into(&mut instance.spec.host);
    Ok(())
}

/// Deals with an instance whose NodeConfig is going.
fn remove_with(draft: &mut Draft, config: &NodeConfig, instance: &NodeInstance) {
    // `kubectl delete --cascade=orphan` leaves this finalizer while it disowns the instances.
    let keeps_vms = config.settings().deletion_policy == DeletionPolicy::Orphan
        || config.finalizers().iter().any(|name| name == "orphan");
    if keeps_vms && instance.spec.state != State::Absent {
        instances::orphan(draft, instance);
    } else {
        volumes::reclaim(draft, instance);
        instances::destroy(draft, instance);
    }
}

fn delete(draft: &mut Draft, config: &NodeConfig, all: &[&NodeInstance]) {
    let owned: Vec<_> = all.iter().copied().filter(|i| instances::is_owned_by(i, config)).collect();
    owned.iter().for_each(|instance| remove_with(draft, config, instance));
    if owned.is_empty() && exposures::generated_by(draft.world, config).next().is_none() {
        return draft.release(config);
    }
    let mut summary = Summary::new(config, &owned, &[]);
    summary.blocked = Some(Cause::new(Reason::Terminating, "removing its instances and Exposures"));
    status::report(draft, config, summary);
}
