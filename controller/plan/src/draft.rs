//! A plan, and the collecting of its writes.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kube::{Resource, core::ObjectMeta};
use nodeboot_api::{FINALIZER, Key, Kind, Object};

use crate::{Seal, World};

#[derive(Debug, Default)]
pub struct Plan {
    /// At most one for each object, and each safe whether or not the others succeed.
    pub writes: Vec<Write>,
    /// When the passing of time alone would change the plan.
    pub wake_at: Option<Timestamp>,
}

/// Each carries the object as it was read, so a write from a stale view is refused.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    Create(Object),
    /// Replaces metadata and spec.
    Update(Object),
    Status(Object),
    /// Sets the finalizers and leaves the rest, which a user wrote, untouched.
    Finalizers(Object),
    Delete(Object),
}

impl Write {
    pub fn object(&self) -> &Object {
        let (Self::Create(object)
        | Self::Update(object)
        | Self::Status(object)
        | Self::Finalizers(object)
        | Self::Delete(object)) = self;
        object
    }
}

pub(crate) struct Draft<'a> {
    pub world: &'a World,
    pub now: Timestamp,
    pub seal: Seal<'a>,
    /// By host, the instances that are being made orphans.
    pub leaving_behind: BTreeMap<String, BTreeSet<Key>>,
    plan: Plan,
    written: BTreeSet<(Kind, Key)>,
}

impl<'a> Draft<'a> {
    pub fn new(world: &'a World, now: Timestamp, seal: Seal<'a>) -> Self {
        Self {
            world,
            now,
            seal,
            leaving_behind: BTreeMap::new(),
            plan: Plan::default(),
            written: BTreeSet::new(),
        }
    }

    /// Adds a write. A second one to the same object waits for the next plan.
    pub fn push(&mut self, write: Write) {
        let object = (write.object().kind(), write.object().key());
        if !self.world.unreadable.contains(&object) && self.written.insert(object) {
            self.plan.writes.push(write);
        }
    }

    pub fn delete<K: Resource + Clone + Into<Object>>(&mut self, object: &K) {
        if object.meta().deletion_timestamp.is_none() {
            self.push(Write::Delete(object.clone().into()));
        }
    }

    /// Adds our finalizer. True if it is there already.
    pub fn hold<K: Resource + Clone + Into<Object>>(&mut self, object: &K) -> bool {
        let held = is_held(object.meta());
        if !held {
            let mut object = object.clone();
            object.meta_mut().finalizers.get_or_insert_default().push(FINALIZER.into());
            self.push(Write::Finalizers(object.into()));
        }
        held
    }

    /// Removes our finalizer.
    pub fn release<K: Resource + Clone + Into<Object>>(&mut self, object: &K) {
        if is_held(object.meta()) {
            let mut object = object.clone();
            object.meta_mut().finalizers.get_or_insert_default().retain(|name| name != FINALIZER);
            self.push(Write::Finalizers(object.into()));
        }
    }

    pub fn wake_at(&mut self, time: Timestamp) {
        self.plan.wake_at = Some(self.plan.wake_at.map_or(time, |earlier| earlier.min(time)));
    }

    pub fn finish(self) -> Plan {
        self.plan
    }
}

fn is_held(metadata: &ObjectMeta) -> bool {
    metadata.finalizers.iter().flatten().any(|name| name == FINALIZER)
}
