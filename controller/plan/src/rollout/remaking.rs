//! Makes an instance anew on another host: off one that is drained, or one that is lost.
//!
//! A drain takes three writes. `movingTo` reserves its resources and has that host fetch the files.
//! `state: Absent` follows once they are there and the budget allows. When the VM is destroyed,
//! the same instance is bound to its new host.

use kube::ResourceExt;
use nodeboot_api::{ConditionType, Key, NodeInstance, OnHostLoss, State, Tombstone};

use super::{ConfigPlanner, instances};
use crate::{Write, builder::PlanBuilder, liveness, nodes, scheduling::groups};

impl<'a> ConfigPlanner<'_, 'a> {
    /// Gives the host that an instance on a drained one is to move to, with its resources reserved.
    pub fn destination(&mut self, instance: &'a NodeInstance) -> Result<&'a str, String> {
        let attached = instance.spec.vm.iter().flat_map(|vm| &vm.shape.volumes).count();
        let anchor = groups::immovable_member(
            self.builder.snapshot,
            self.template.config,
            &instance.spec.host,
        );
        let hint = "give it onDrain: Move, or put the host in Maintenance instead";
        let host = match instance.spec.moving_to.as_deref() {
            _ if attached + self.template.config.settings().volumes.len() > 0 => {
                Err(format!("it has volumes, which a new VM would lack; {hint}"))
            }
            _ if let Some(anchor) = anchor => {
                Err(format!("it must stay with {anchor}, which has volumes, until that has moved"))
            }
            Some(host) if self.scheduler.is_open(host) => Ok(host),
            _ => self.place(instance.spec.ordinal).map_err(|cause| cause.message),
        }?;
        self.destinations.insert(host);
        Ok(host)
    }

    pub fn finish_remaking(&mut self, instance: &'a NodeInstance) {
        let (spec, key) = (&instance.spec, Key::of(instance));
        let destination = spec.moving_to.as_deref().filter(|host| self.scheduler.is_open(host));
        let (Some(host), Some(old)) = (destination, &spec.vm) else {
            return instances::destroy(self.builder, instance);
        };
        self.destinations.insert(host);
        if !instance.holds(ConditionType::Destroyed)
            || self.has_pending_writes
            || self.template.awaited_lease(self.builder, spec.ordinal).is_some()
            || !nodes::ensure_removed(self.builder, instance)
            || !self.pins.admits(spec.ordinal)
        {
            return;
        }
        let mut moved = instance.clone();
        (moved.spec.state, moved.spec.moving_to, moved.spec.operation) =
            (State::Present, None, None);
        moved.spec.incarnation = spec.incarnation.saturating_add(1);
        let shape = self.template.shape(self.builder.snapshot, spec.ordinal);
        let may_grow = self.scheduler.within_quota(&key, &shape, |_| Ok(())).is_ok();
        let shape = if may_grow { shape } else { old.shape.clone() };
        if self.scheduler.rebook(host, &key, &old.shape, &shape)
            && self.bind(&mut moved, host).is_ok()
        {
            moved.spec.vm.iter_mut().for_each(|vm| vm.shape.clone_from(&shape));
            self.builder.push(Write::Update(moved.into()));
        } else {
            instances::destroy(self.builder, instance);
        }
    }

    /// Leaves a tombstone on a lost host, if the NodeConfig asks for that and another host has room.
    pub fn supersede_if_lost(&mut self, instance: &NodeInstance) {
        let (snapshot, settings) = (self.builder.snapshot, self.template.config.settings());
        if settings.on_host_loss == OnHostLoss::Wait {
            return;
        }
        let Some(host) = snapshot.host(&instance.spec.host) else { return };
        // The NodeConfig may have lost its volumes and addresses since the host last saw it.
        let is_unique = !self.template.config.is_a_bake()
            && instance.spec.vm.iter().any(|vm| {
                !vm.shape.volumes.is_empty()
                    || vm.interfaces.iter().any(|one| one.address.is_some())
            });
        let is_wanted = instance.spec.ordinal < settings.replicas.0;
        if !is_unique
            && instance.spec.current_move.is_none()
            && liveness::is_lost(self.builder, host)
            && !snapshot.is_superseded(instance)
            && (!is_wanted
                || !self.template.awaits_bake()
                    && self.scheduler.has_quota_to_recreate(self.template, instance.spec.ordinal)
                    && self.place(instance.spec.ordinal).is_ok())
        {
            supersede(self.builder, instance);
        }
    }
}

pub(super) fn supersede(builder: &mut PlanBuilder, instance: &NodeInstance) {
    let (site, uid) = (instance.spec.site.clone(), instance.uid().unwrap_or_default());
    let tombstone = Tombstone { site, instance: Key::of(instance), uid };
    builder.host_spec(&instance.spec.host).tombstones.push(tombstone);
}
