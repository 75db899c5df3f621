//! Brings placed instances up to date, a few at a time.
//!
//! A replacement takes two writes. `next` has the host fetch and check the new VM's files while
//! the old VM runs. Once the host says that they are ready, and the budget allows, `next` becomes
//! `vm` under a higher incarnation.

use nodeboot_api::{Cause, ConditionType, NodeInstance, Phase, Strategy, Update, Vm};

use crate::{
    Write,
    draft::Draft,
    instances,
    pins::Gate,
    placement::Placer,
    status::Summary,
    template::{Need, Template, replacement_requested},
};

pub(crate) fn plan(
    draft: &mut Draft,
    placer: &mut Placer,
    template: &Template,
    gate: &mut Gate,
    staying: &[&NodeInstance],
    summary: &mut Summary,
) {
    let world = draft.world;
    let settings = template.config.settings();
    let placed = staying.iter().filter(|instance| instance.spec.vm.is_some());
    let needs: Vec<_> =
        placed.map(|instance| (*instance, template.need(world, instance))).collect();
    let rolling = needs.iter().any(|(_, need)| *need != Need::Nothing);
    let available =
        needs.iter().filter(|(i, need)| rolling && is_available(draft, i, *need, &settings.update));
    let down = settings.replicas.0.saturating_sub(available.count() as u32);
    let halted = needs.iter().any(|(i, need)| *need == Need::Nothing && i.phase() == Phase::Failed);
    let mut budget =
        if halted { 0 } else { settings.update.max_unavailable.0.saturating_sub(down) };

    // Highest ordinal first, so that lowering `partition` carries on in the same order.
    for (instance, need) in needs.into_iter().rev() {
        summary.updated += u32::from(need == Need::Nothing);
        summary.stale += u32::from(need == Need::Nothing && template.is_stale(instance));
        let held = need != Need::Nothing && is_held(instance, &settings.update);
        let mut changed = instance.clone();
        instances::follow(&mut changed, template.config);
        if held {
            summary.held += 1;
            changed.spec.next = None;
        } else if need != Need::Replace || gate.admits(instance.spec.ordinal) {
            let mut turn = Turn { draft, placer, template, budget: &mut budget };
            if let Err(cause) = turn.advance(instance, need, gate, &mut changed) {
                summary.blocked.get_or_insert(cause.about(nodeboot_api::Key::of(instance)));
            }
        } else {
            summary.awaiting_pin.push(instance.spec.ordinal);
        }
        if changed.spec != instance.spec || changed.metadata != instance.metadata {
            draft.push(Write::Update(changed.into()));
        }
    }
}

struct Turn<'t, 'd, 'p> {
    draft: &'t Draft<'d>,
    placer: &'t mut Placer<'p>,
    template: &'t Template<'t>,
    /// How many more instances may be taken down.
    budget: &'t mut u32,
}

impl Turn<'_, '_, '_> {
    fn advance(
        &mut self,
        instance: &NodeInstance,
        need: Need,
        gate: &Gate,
        changed: &mut NodeInstance,
    ) -> Result<(), Cause> {
        let spec = &instance.spec;
        let (Some(current), Some(host_key)) = (&spec.vm, self.draft.world.host_key(&spec.host))
        else {
            return Ok(());
        };
        let previous = [Some(current), spec.next.as_deref()];
        let wanted =
            self.template.vm(self.draft, spec.ordinal, host_key, gate.pin.as_ref(), &previous)?;
        changed.spec.next = None;
        if let Some(built) = instance.built().filter(|built| built.incarnation > spec.incarnation) {
            // A restored etcd is behind the host. The VM stays until it is what is declared, or
            // until the declaration moves on from the restored one.
            if built.revision == wanted.revision {
                (changed.spec.incarnation, changed.spec.vm) = (built.incarnation, Some(wanted));
                return Ok(());
            }
        }
        if need == Need::Replace && instance.built().is_some() && !is_fetched(instance, &wanted) {
            changed.spec.next = Some(Box::new(wanted));
            return Ok(());
        }
        if need != Need::Nothing && !self.may_take_down(instance) {
            changed.spec.next = (need == Need::Replace).then(|| Box::new(wanted));
            return Ok(());
        }
        if let Err(cause) = self.placer.resize(&spec.host, &current.shape, &wanted.shape) {
            changed.spec.next.clone_from(&spec.next);
            return Err(cause);
        }
        if need == Need::Replace {
            let running = instance.built().map_or(0, |built| built.incarnation);
            changed.spec.incarnation = spec.incarnation.max(running).saturating_add(1);
        }
        changed.spec.vm = Some(wanted);
        Ok(())
    }

    /// An instance that serves nobody costs nothing to take down.
    fn may_take_down(&mut self, instance: &NodeInstance) -> bool {
        let Some(status) = instance.fresh_status() else { return instance.built().is_none() };
        let serves = status.conditions.holds(ConditionType::Ready);
        let allowed = !serves || *self.budget > 0 || replacement_requested(instance);
        *self.budget = self.budget.saturating_sub(u32::from(serves && allowed));
        allowed
    }
}

pub(crate) fn is_held(instance: &NodeInstance, update: &Update) -> bool {
    let waits = update.strategy == Strategy::OnDelete || instance.spec.ordinal < update.partition.0;
    waits && instance.built().is_some() && !replacement_requested(instance)
}

fn is_fetched(instance: &NodeInstance, wanted: &Vm) -> bool {
    let next = instance.fresh_status().and_then(|status| status.next.as_deref());
    instance.spec.next.as_deref() == Some(wanted) && next.is_some_and(|next| next.ready)
}

/// Ready and answering, for `minReady` at least. An old VM need not answer on a new VM's ports.
fn is_available(draft: &mut Draft, instance: &NodeInstance, need: Need, update: &Update) -> bool {
    let since = |kind| instance.fresh_status()?.conditions.true_since(kind);
    let answers = if need == Need::Nothing { ConditionType::Serving } else { ConditionType::Ready };
    let Some((ready, serving)) = since(ConditionType::Ready).zip(since(answers)) else {
        return false;
    };
    if update.min_ready.0.is_zero() {
        return true;
    }
    // Conditions' times are rounded down to a second.
    let from = ready.max(serving) + update.min_ready.0 + std::time::Duration::from_secs(1);
    if from > draft.now {
        draft.wake_at(from);
    }
    from <= draft.now
}

/// Why an instance's next VM cannot be prepared, if it cannot, and whether that is final.
pub(crate) fn next_failure(instance: &NodeInstance) -> Option<(Cause, bool)> {
    let next = instance.fresh_status()?.next.as_deref()?;
    let cause = next.failure.clone()?;
    Some((cause, !next.retrying))
}
