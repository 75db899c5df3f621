//! A plan, and the writes in it.

use jiff::Timestamp;
use nodeboot_api::Object;

use crate::ClusterAction;

#[derive(Debug, Default)]
pub struct Plan {
    /// At most one for each object, and each safe whether or not the others succeed.
    pub writes: Vec<Write>,
    /// What is to be done to the cluster's own kinds. Each can be done twice.
    pub chores: Vec<ClusterAction>,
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
