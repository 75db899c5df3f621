//! Collects the writes of one plan.

mod throttle;

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::{Resource, core::ObjectMeta};
use nodeboot_api::{FINALIZER, Key, NodeHostSpec, NodeInstance, Object};
use nodeboot_trust::Crypto;

use self::throttle::Throttle;
use crate::{
    ClusterAction, Plan, Snapshot, Write,
    model::target::{Scope, Target, Verb},
};

pub(crate) struct PlanBuilder<'a> {
    pub snapshot: &'a Snapshot,
    pub now: Timestamp,
    pub crypto: &'a dyn Crypto,

    /// By host, what this plan has found that it must be told.
    pub host_specs: BTreeMap<String, NodeHostSpec>,
    /// By Node, the first thing that this plan found to do to it.
    pub node_actions: BTreeMap<&'a str, Option<ClusterAction>>,
    plan: Plan,
    throttle: Throttle<'a>,
}

impl<'a> PlanBuilder<'a> {
    pub fn new(snapshot: &'a Snapshot, now: Timestamp, crypto: &'a dyn Crypto) -> Self {
        Self {
            snapshot,
            now,
            crypto,

            host_specs: BTreeMap::new(),
            node_actions: BTreeMap::new(),
            plan: Plan::default(),
            throttle: Throttle::new(&snapshot.writes, now),
        }
    }

    /// Adds a write, unless it has to wait for a later plan.
    pub fn push(&mut self, write: Write) {
        let object = (write.object().kind(), write.object().key());
        if !self.snapshot.objects.unreadable.contains(&object)
            && self.throttle.admit(Target::of_write(self.snapshot, &write), write.weight())
        {
            self.plan.writes.push(write);
        }
    }

    /// Whether it is worth working out such a write to one of a NodeConfig's instances.
    pub fn has_room(&mut self, config: &Key, verb: Verb) -> bool {
        self.throttle.has_room(&Scope::of_instances(config.clone(), verb))
    }

    pub fn has_room_for(&mut self, instance: &NodeInstance, verb: Verb) -> bool {
        self.has_room(&Key::of(instance).sibling(&instance.spec.config), verb)
    }

    /// Whether some of a NodeConfig's instances may not be as the snapshot has them.
    pub fn has_pending_instances(&self, config: &Key) -> bool {
        let is_pending =
            |verb| self.throttle.is_pending(&Scope::of_instances(config.clone(), verb));
        is_pending(Verb::Create) || is_pending(Verb::Update)
    }

    pub fn host_spec(&mut self, host: &str) -> &mut NodeHostSpec {
        self.host_specs.entry(host.to_owned()).or_default()
    }

    pub fn add_action(&mut self, action: ClusterAction) {
        if self.throttle.admit(Target::of_action(self.snapshot, &action), 1) {
            self.plan.chores.push(action);
        }
    }

    pub fn delete<K: Resource + Clone + Into<Object>>(&mut self, object: &K) {
        if object.meta().deletion_timestamp.is_none() {
            self.push(Write::Delete(object.clone().into()));
        }
    }

    /// Adds our finalizer. True if it is there already.
    pub fn add_finalizer<K: Resource + Clone + Into<Object>>(&mut self, object: &K) -> bool {
        let held = has_finalizer(object.meta());
        if !held {
            let mut object = object.clone();
            object.meta_mut().finalizers.get_or_insert_default().push(FINALIZER.into());
            self.push(Write::Finalizers(object.into()));
        }
        held
    }

    /// Removes our finalizer.
    pub fn remove_finalizer<K: Resource + Clone + Into<Object>>(&mut self, object: &K) {
        if has_finalizer(object.meta()) {
            let mut object = object.clone();
            object.meta_mut().finalizers.get_or_insert_default().retain(|name| name != FINALIZER);
            self.push(Write::Finalizers(object.into()));
        }
    }

    /// Asks for another plan at that time, if it is still to come.
    pub fn has_passed(&mut self, time: Timestamp) -> bool {
        if time > self.now {
            self.wake_at(time);
        }
        time <= self.now
    }

    pub fn wake_at(&mut self, time: Timestamp) {
        self.plan.wake_at = Some(self.plan.wake_at.map_or(time, |earlier| earlier.min(time)));
    }

    pub fn finish(mut self) -> Plan {
        let node_actions = std::mem::take(&mut self.node_actions).into_values().flatten();
        node_actions.for_each(|action| self.add_action(action));
        self.throttle.retry_at.inspect(|time| self.wake_at(*time));
        self.plan
    }
}

pub(crate) fn has_finalizer(metadata: &ObjectMeta) -> bool {
    metadata.finalizers.iter().flatten().any(|name| name == FINALIZER)
}
