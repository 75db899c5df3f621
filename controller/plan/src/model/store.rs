//! The API server's rules for writes, for objects that are kept without one.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use nodeboot_api::Object;

use crate::{Objects, Write};

/// What a new or deleted object is marked with.
pub struct Stamp<'a> {
    pub now: Timestamp,
    pub new_uid: &'a mut dyn FnMut() -> String,
}

impl Objects {
    pub fn apply(&mut self, write: Write, stamp: &mut Stamp) {
        let (kind, key) = (write.object().kind(), write.object().key());
        let mut object = match (write, self.remove(kind, &key)) {
            (Write::Create(mut object), None) => {
                let metadata = object.metadata_mut();
                metadata.uid = Some((stamp.new_uid)());
                metadata.generation = Some(1);
                metadata.creation_timestamp = Some(Time(stamp.now));
                object
            }
            (_, None) => return,
            (Write::Create(_), Some(old)) => old,
            (Write::Update(new), Some(old)) => updated(old, new),
            (Write::Status(new), Some(old)) => with_status_of(old, &new),
            (Write::Finalizers(new), Some(mut old)) => {
                old.metadata_mut().finalizers.clone_from(&new.metadata().finalizers);
                old
            }
            (Write::Delete(_), Some(mut old)) => {
                old.metadata_mut().deletion_timestamp.get_or_insert(Time(stamp.now));
                old
            }
        };
        let metadata = object.metadata_mut();
        if metadata.deletion_timestamp.is_none() || metadata.finalizers.iter().flatten().count() > 0
        {
            self.insert(object);
        }
    }

    /// Creates or updates an object that a user wrote, as `kubectl apply` would.
    pub fn declare(&mut self, mut object: Object, stamp: &mut Stamp) {
        let Some(old) = self.metadata(object.kind(), &object.key()) else {
            return self.apply(Write::Create(object), stamp);
        };
        let (new, mut metadata) = (object.metadata_mut(), old.clone());
        (metadata.labels, metadata.annotations) = (new.labels.take(), new.annotations.take());
        *new = metadata;
        self.apply(Write::Update(object), stamp);
    }
}

fn updated(mut old: Object, new: Object) -> Object {
    let generation = old.metadata().generation;
    let mut new = with_status_of(new, &old);
    old.metadata_mut().clone_from(new.metadata());
    new.metadata_mut().generation = generation.map(|number| number + i64::from(old != new));
    new
}

fn with_status_of(mut object: Object, other: &Object) -> Object {
    match (&mut object, other) {
        (Object::NodeConfig(to), Object::NodeConfig(from)) => to.status.clone_from(&from.status),
        (Object::NodeInstance(to), Object::NodeInstance(from)) => {
            to.status.clone_from(&from.status)
        }
        (Object::NodeVolume(to), Object::NodeVolume(from)) => to.status.clone_from(&from.status),
        (Object::Exposure(to), Object::Exposure(from)) => to.status.clone_from(&from.status),
        (Object::Application(to), Object::Application(from)) => to.status.clone_from(&from.status),
        (Object::NodeHost(to), Object::NodeHost(from)) => to.status.clone_from(&from.status),
        (Object::NodeOperation(to), Object::NodeOperation(from)) => {
            to.status.clone_from(&from.status)
        }
        (Object::NodeNetwork(to), Object::NodeNetwork(from)) => to.status.clone_from(&from.status),
        _ => {}
    }
    object
}
