//! Collects the writes of one plan.

pub(crate) mod selection;
mod throttle;

use std::{collections::BTreeMap, net::Ipv4Addr};

use jiff::Timestamp;
use kube::{Resource, ResourceExt, core::ObjectMeta};
use nodeboot_api::{
    Cause, FINALIZER, Key, Kind, NodeHostSpec, NodeInstance, NodeOperation, Object, OperationPhase,
};
use nodeboot_trust::Crypto;

use self::{
    selection::{Requeue, Selection, Subject},
    throttle::Throttle,
};
use crate::{
    ClusterAction, Plan, Snapshot, Write,
    model::target::{Scope, Target, Verb},
};

pub(crate) struct PlanBuilder<'a> {
    pub snapshot: &'a Snapshot,
    pub selection: &'a Selection,
    pub now: Timestamp,
    pub crypto: &'a dyn Crypto,

    /// By host, what this plan has found that it must be told.
    pub host_specs: BTreeMap<String, NodeHostSpec>,
    /// By NodeNetwork and instance, the address that a VM may be given, or why it gets none.
    /// One that has yet to be recorded is absent.
    pub addresses: BTreeMap<Key, BTreeMap<String, Result<Ipv4Addr, Cause>>>,
    /// By Node, the first thing that this plan found to do to it.
    pub node_actions: BTreeMap<&'a str, Option<ClusterAction>>,
    /// By instance, the selected NodeOperations that are not being deleted, oldest first.
    pub operations: BTreeMap<Key, Vec<&'a NodeOperation>>,
    /// By UID, what this plan has found of the NodeOperations that are moves.
    pub move_progress: BTreeMap<String, (OperationPhase, u8, Cause)>,
    plan: Plan,
    throttle: Throttle<'a>,
    /// What is being planned. Absent in the parts that every plan runs.
    focus: Option<Subject>,
    pub requeue: Requeue,
}

impl<'a> PlanBuilder<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        selection: &'a Selection,
        now: Timestamp,
        crypto: &'a dyn Crypto,
    ) -> Self {
        let mut all = selection.of(Kind::NodeOperation, &snapshot.objects.operations);
        all.retain(|(_, one)| one.metadata.deletion_timestamp.is_none());
        all.sort_by_key(|(_, one)| one.creation_timestamp());
        let mut operations = BTreeMap::<Key, Vec<_>>::new();
        all.into_iter()
            .for_each(|(_, one)| operations.entry(one.instance_key()).or_default().push(one));
        Self {
            operations,
            snapshot,
            selection,
            focus: None,
            requeue: Requeue::default(),
            now,
            crypto,

            host_specs: BTreeMap::new(),
            addresses: BTreeMap::new(),
            node_actions: BTreeMap::new(),
            move_progress: BTreeMap::new(),
            plan: Plan::default(),
            throttle: Throttle::new(&snapshot.writes, now),
        }
    }

    pub fn operations_of(&self, instance: &Key) -> impl Iterator<Item = &'a NodeOperation> {
        self.operations.get(instance).into_iter().flatten().copied()
    }

    /// Timers and writes from here on are this object's.
    pub fn focus_on(&mut self, kind: Kind, key: &Key) {
        self.set_focus(Some(Subject::Object(kind, key.clone())));
    }

    pub fn set_focus(&mut self, subject: Option<Subject>) {
        self.focus = subject;
    }

    /// Has the next plan cover the object in focus, as it is not settled, or depends on more than objects.
    pub fn plan_again(&mut self) {
        self.requeue.subjects.extend(self.focus.clone());
    }

    /// Adds a write, unless it has to wait for a later plan.
    pub fn push(&mut self, write: Write) {
        self.plan_again();
        let object = (write.object().kind(), write.object().key());
        if !self.snapshot.objects.unreadable.contains(&object)
            && self.throttle.admit(Target::of_write(self.snapshot, &write), write.weight())
        {
            self.plan.writes.push(write);
        }
    }

    /// Whether it is worth working out such a write to one of a NodeConfig's instances.
    pub fn has_room(&mut self, config: &Key, verb: Verb) -> bool {
        let has_room = self.throttle.has_room(&Scope::of_instances(config.clone(), verb));
        if !has_room {
            self.plan_again();
        }
        has_room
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
        self.plan_again();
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
        if let Some(subject) = self.focus.clone() {
            let timer = self.requeue.timers.entry(subject).or_insert(time);
            *timer = time.min(*timer);
        }
        self.plan.wake_at = Some(self.plan.wake_at.map_or(time, |earlier| earlier.min(time)));
    }

    pub fn finish(mut self) -> (Plan, Requeue) {
        for (node, action) in std::mem::take(&mut self.node_actions) {
            self.set_focus(Some(Subject::Node(node.into())));
            action.into_iter().for_each(|action| self.add_action(action));
        }
        self.set_focus(None);
        self.throttle.retry_at.inspect(|time| self.wake_at(*time));
        (self.plan, self.requeue)
    }
}

pub(crate) fn has_finalizer(metadata: &ObjectMeta) -> bool {
    metadata.finalizers.iter().flatten().any(|name| name == FINALIZER)
}
