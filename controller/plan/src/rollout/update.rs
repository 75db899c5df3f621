//! Brings placed instances up to date, a few at a time.
//!
//! A replacement takes two writes. `next` has the host fetch and check the new VM's files while
//! the old VM runs. Once the host says that they are ready, and the budget allows, `next` becomes
//! `vm` under a higher incarnation.

use nodeboot_api::{
    Cause, ConditionType, Key, NodeInstance, OnDrain, Phase, Reason, State, Strategy, Update, Vm,
};

use super::{ConfigPlanner, instances, moves::moves_of};
use crate::{
    Snapshot, Write,
    builder::PlanBuilder,
    images::{baked, prewarm},
    liveness,
    model::target::Verb,
    nodes, peers,
    template::{Required, replacement_requested},
};

/// How many more instances may be taken down.
struct Budget {
    healthy: u32,
    /// For instances that are Ready but whose Node or service is down. `healthy` counts those as down.
    degraded: u32,
}

impl<'a> ConfigPlanner<'_, 'a> {
    pub fn roll_out(&mut self, staying: &[&'a NodeInstance]) {
        let (snapshot, template) = (self.builder.snapshot, self.template);
        let placed = staying.iter().filter(|instance| instance.spec.vm.is_some());
        let needs: Vec<_> = placed.map(|one| (*one, template.need(snapshot, one))).collect();
        let (mut budget, own) = (self.budget(&needs), Key::of(template.config));

        // Highest ordinal first, so that lowering `partition` carries on in the same order.
        for (instance, need) in needs.into_iter().rev() {
            let held =
                need != Required::Nothing && is_held(instance, &template.config.settings().update);
            self.summary.updated += u32::from(need == Required::Nothing);
            if need == Required::Nothing {
                self.summary.stale += u32::from(template.is_stale(instance));
                self.summary.stale_settings.extend(template.stale_setting(instance));
            }
            self.summary.held += u32::from(held);
            if let Some(current) = &instance.spec.current_move {
                // The target keeps the image until the VM has it.
                self.destinations.insert(&current.to.host);
                continue;
            }
            // Passing over one that is half-way would undo what was begun.
            let is_half_way =
                instance.spec.moving_to.is_some() || nodes::is_draining(snapshot, instance);
            let may_write = !self.has_pending_writes && self.builder.has_room(&own, Verb::Update);
            if !may_write && !is_half_way {
                continue;
            }

            self.summary.blocked = self
                .summary
                .blocked
                .take()
                .or_else(|| self.scheduler.apart(template.config, instance));
            let mut changed = instance.clone();
            instances::follow(&mut changed, template.config);
            changed.spec.moving_to = None;
            changed.set_peers(&peers::of(snapshot, template.config, instance));
            let host_key = snapshot.host_key(&instance.spec.host);
            let earlier = instance.spec.backup.as_deref();
            if let Some(Ok(target)) =
                host_key.map(|key| template.backup(self.builder, key, earlier))
            {
                changed.spec.backup = target;
            }
            let is_frozen = snapshot.host(&instance.spec.host).is_some_and(liveness::is_frozen);
            if !is_frozen && !self.leaves_its_host(instance, &mut budget, &mut changed) {
                if held {
                    changed.spec.next = None;
                } else if need == Required::Replace && !self.pins.admits(instance.spec.ordinal) {
                    self.summary.awaiting_pin.push(instance.spec.ordinal);
                } else if let Err(cause) = self.advance(instance, need, &mut budget, &mut changed) {
                    self.summary.blocked.get_or_insert(cause.about(Key::of(instance)));
                }
            }
            if changed.spec != instance.spec || changed.metadata != instance.metadata {
                self.builder.push(Write::Update(changed.into()));
            }
        }
    }

    fn budget(&mut self, needs: &[(&NodeInstance, Required)]) -> Budget {
        let (snapshot, settings) = (self.builder.snapshot, self.template.config.settings());
        let is_due = |(one, need): &(&NodeInstance, Required)| {
            *need != Required::Nothing || snapshot.is_on_a_drained_host(one)
        };
        let updated =
            || needs.iter().filter(|(_, need)| *need == Required::Nothing).map(|(one, _)| *one);
        let not_serving = updated().filter_map(|one| Some(service_fault(one)?.about(Key::of(one))));
        self.summary.unserved = not_serving.min_by_key(|cause| cause.reason != Reason::ProbeFailed);
        let halted = updated().any(|one| one.phase() == Phase::Failed || has_failed_a_probe(one));
        if halted || !needs.iter().any(is_due) {
            return Budget { healthy: 0, degraded: 0 };
        }
        let (mut available, mut degraded) = (0, 0);
        for pair @ (instance, need) in needs {
            available += u32::from(is_available(self.builder, instance, *need, &settings.update));
            degraded += u32::from(is_due(pair) && is_degraded(snapshot, instance));
        }
        let left = |up| {
            settings.update.max_unavailable.0.saturating_sub(settings.replicas.0.saturating_sub(up))
        };
        Budget { healthy: left(available), degraded: left(available + degraded) }
    }

    /// Takes an instance a step off a drained host. False if it is to stay, or cannot go.
    fn leaves_its_host(
        &mut self,
        instance: &'a NodeInstance,
        budget: &mut Budget,
        changed: &mut NodeInstance,
    ) -> bool {
        if self.begin_move(instance, changed) {
            return true;
        }
        if !self.builder.snapshot.is_on_a_drained_host(instance) {
            return false;
        }
        let left = match self.template.config.settings().on_drain() {
            OnDrain::Move => self.prepare_drain(instance, changed).map(|is_due| {
                if is_due && self.may_take_down(instance, budget, false) {
                    self.create_move(instance);
                }
            }),
            OnDrain::Replace => self.remake(instance, budget, changed),
        };
        let Err(why) = left else { return true };
        let (key, host) = (Key::of(instance), &instance.spec.host);
        self.summary.unmoved =
            Some(Cause::new(Reason::DrainBlocked, format!("{key} cannot leave {host}: {why}")));
        false
    }

    fn remake(
        &mut self,
        instance: &'a NodeInstance,
        budget: &mut Budget,
        changed: &mut NodeInstance,
    ) -> Result<(), String> {
        let host = self.destination(instance)?;
        (changed.spec.moving_to, changed.spec.next) = (Some(host.to_owned()), None);
        if self
            .builder
            .snapshot
            .host(host)
            .is_some_and(|host| prewarm::has_files(host, self.template))
            && !self.builder.snapshot.kubernetes.uninstalling
            && self.may_take_down(instance, budget, true)
        {
            changed.spec.state = State::Absent;
        }
        Ok(())
    }

    fn advance(
        &mut self,
        instance: &'a NodeInstance,
        need: Required,
        budget: &mut Budget,
        changed: &mut NodeInstance,
    ) -> Result<(), Cause> {
        let spec = &instance.spec;
        let (Some(current), Some(host_key)) =
            (&spec.vm, self.builder.snapshot.host_key(&spec.host))
        else {
            return Ok(());
        };
        let host = self.builder.snapshot.host(&spec.host);
        if let Some(feature) = host.and_then(|host| self.template.features.missing_on(host)) {
            let message = format!("its host's daemon is too old for {feature}");
            return Err(Cause::new(Reason::Unsupported, message));
        }
        if self.template.awaited_lease(self.builder, spec.ordinal).is_some() {
            return Ok(());
        }
        let (next, pin) = (spec.next.as_deref(), self.pins.pin.as_ref());
        let same = if need == Required::Replace { next } else { Some(current) };
        let previous = [Some(current), next];
        let wanted =
            self.template.vm(self.builder, spec.ordinal, host_key, pin, same, &previous)?;
        // A baked image has no origin to fall back on, so other hosts are named.
        let is_stuck = misses_baked_image(instance);
        if is_stuck {
            self.builder.plan_again();
        }
        let is_new = |vm: &&Vm| {
            vm.revision != wanted.revision || vm.image.baked_digest() != wanted.image.baked_digest()
        };
        if is_stuck || previous.iter().flatten().all(is_new) {
            self.name_sources(changed, &spec.host, &wanted);
        }
        changed.spec.next = None;

        if let Some(built) = instance.built().filter(|built| built.incarnation > spec.incarnation) {
            // A restored etcd is behind the host. The VM stays until it is what is declared, or
            // until the declaration moves on from the restored one.
            if built.revision == wanted.revision {
                (changed.spec.incarnation, changed.spec.vm) = (built.incarnation, Some(wanted));
                return Ok(());
            }
        }
        if need == Required::Replace && instance.built().is_some() && !is_fetched(instance, &wanted)
        {
            changed.spec.next = Some(Box::new(wanted));
            return Ok(());
        }
        if let Err(cause) =
            self.scheduler.resize(&spec.host, &Key::of(instance), &current.shape, &wanted.shape)
        {
            changed.spec.next.clone_from(&spec.next);
            changed.spec.sources.clone_from(&spec.sources);
            return Err(cause);
        }
        if need != Required::Nothing
            && !self.may_take_down(instance, budget, need == Required::Replace)
        {
            changed.spec.next = (need == Required::Replace).then(|| Box::new(wanted));
            return Ok(());
        }
        if need == Required::Replace {
            let running = instance.built().map_or(0, |built| built.incarnation);
            changed.spec.incarnation = spec.incarnation.max(running).saturating_add(1);
        }
        changed.spec.vm = Some(wanted);
        Ok(())
    }

    /// An instance that serves nobody costs nothing to take down. One that goes for good has its
    /// Node drained first.
    fn may_take_down(
        &mut self,
        instance: &'a NodeInstance,
        budget: &mut Budget,
        for_good: bool,
    ) -> bool {
        let snapshot = self.builder.snapshot;
        let is_begun = nodes::is_draining(snapshot, instance);
        let allowed = match instance.fresh_status() {
            _ if is_begun => true,
            None => instance.built().is_none(),
            Some(status) if !status.conditions.holds(ConditionType::Ready) => true,
            Some(_) => {
                budget.spend(is_degraded(snapshot, instance), replacement_requested(instance))
            }
        };
        allowed && (!for_good || nodes::ensure_drained(self.builder, instance))
    }
}

impl Budget {
    fn spend(&mut self, is_degraded: bool, is_forced: bool) -> bool {
        let allowed = is_forced || (if is_degraded { self.degraded } else { self.healthy }) > 0;
        if allowed {
            self.degraded = self.degraded.saturating_sub(1);
            self.healthy = self.healthy.saturating_sub((!is_degraded).into());
        }
        allowed
    }
}

pub(crate) fn is_held(instance: &NodeInstance, update: &Update) -> bool {
    let waits = update.strategy == Strategy::OnDelete || instance.spec.ordinal < update.partition.0;
    waits && instance.built().is_some() && !replacement_requested(instance)
}

/// Why an instance that is Ready does not serve, if it does not.
fn service_fault(instance: &NodeInstance) -> Option<Cause> {
    let conditions = &instance.status.as_ref()?.conditions;
    let is_down =
        conditions.holds(ConditionType::Ready) && !conditions.holds(ConditionType::Serving);
    conditions.cause(ConditionType::Serving).filter(|_| is_down)
}

/// One of its services has answered, and has stopped.
fn has_failed_a_probe(instance: &NodeInstance) -> bool {
    service_fault(instance).is_some_and(|cause| cause.reason == Reason::ProbeFailed)
}

fn is_degraded(snapshot: &Snapshot, instance: &NodeInstance) -> bool {
    nodes::is_degraded(snapshot, instance) || has_failed_a_probe(instance)
}

fn misses_baked_image(instance: &NodeInstance) -> bool {
    let next = instance.fresh_status().and_then(|status| status.next.as_deref());
    instance.cause().reason == Reason::BakedImageMissing || next.is_some_and(baked::is_missing)
}

fn is_fetched(instance: &NodeInstance, wanted: &Vm) -> bool {
    let next = instance.fresh_status().and_then(|status| status.next.as_deref());
    instance.spec.next.as_deref() == Some(wanted) && next.is_some_and(|next| next.ready)
}

/// Not about to move; and Ready and answering, and its Node too, for `minReady` at least.
/// An old VM need not answer on a new VM's ports.
fn is_available(
    builder: &mut PlanBuilder,
    instance: &NodeInstance,
    need: Required,
    update: &Update,
) -> bool {
    if moves_of(builder, instance).iter().any(|one| !one.phase().is_finished()) {
        return false;
    }
    let since = |kind| instance.fresh_status()?.conditions.true_since(kind);
    let answers =
        if need == Required::Nothing { ConditionType::Serving } else { ConditionType::Ready };
    let node =
        nodes::serving_since(builder.snapshot, instance).filter(|_| !has_failed_a_probe(instance));
    let (Some(ready), Some(serving), Some(node)) =
        (since(ConditionType::Ready), since(answers), node)
    else {
        return false;
    };
    if update.min_ready.0.is_zero() {
        return true;
    }
    // Conditions' times are rounded down to a second.
    let from =
        ready.max(serving).max(node) + update.min_ready.0 + std::time::Duration::from_secs(1);
    if from > builder.now {
        builder.wake_at(from);
    }
    from <= builder.now
}

/// Why an instance's next VM cannot be prepared, if it cannot, and whether that is final.
pub(crate) fn next_failure(instance: &NodeInstance) -> Option<(Cause, bool)> {
    let next = instance.fresh_status()?.next.as_deref()?;
    let cause = next.failure.clone()?;
    Some((cause, !next.retrying))
}
