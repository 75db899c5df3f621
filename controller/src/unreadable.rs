//! Says on an object that this controller cannot decode it, as after a newer release's CRDs.

use jiff::Timestamp;
use kube::{
    api::{DynamicObject, PostParams},
    core::ObjectMeta,
    runtime::events::Recorder,
};
use nodeboot_api::{Cause, ConditionType, Conditions, Key, Kind, Reason, abbreviate};
use nodeboot_plan::PlannedEvent;
use serde_json::Value;

use crate::cluster::{Cluster, FIELD_MANAGER, record_event};

#[derive(Clone)]
pub struct StatusUpdate {
    pub kind: Kind,
    /// As it was read, with the new status.
    object: DynamicObject,
    cause: Cause,
}

impl StatusUpdate {
    /// Absent if the status says so already.
    pub fn of(kind: Kind, metadata: ObjectMeta, mut data: Value, why: &str) -> Option<Self> {
        let message = format!(
            "the controller cannot read it, and leaves what it runs as it is: {}\nhint: upgrade the controller, or take the field out",
            abbreviate(why, 1024)
        );
        let cause = Cause::new(Reason::Unreadable, message);
        let old: Conditions =
            serde_json::from_value(data["status"]["conditions"].clone()).unwrap_or_default();
        let mut new = old.clone();
        new.set(ConditionType::Ready, false, cause.clone(), Timestamp::now());
        if matches!(kind, Kind::NodeConfig | Kind::Application) {
            new.set(ConditionType::Progressing, false, Reason::Unreadable, Timestamp::now());
            // Nothing keeps it true from here on.
            new.set_unknown(ConditionType::Serving, Reason::Unreadable.into(), Timestamp::now());
        }
        new.observe(metadata.generation);
        if new == old {
            return None;
        }
        let fields = data.as_object_mut()?;
        fields.remove("metadata");
        let status =
            fields.entry("status").or_insert_with(|| serde_json::json!({})).as_object_mut()?;
        status.insert("conditions".into(), serde_json::json!(new));
        if kind != Kind::Exposure {
            status.insert("observedGeneration".into(), metadata.generation.into());
        }
        let mut object = DynamicObject::new("", &kind.resource()).data(data);
        object.metadata = metadata;
        Some(Self { kind, object, cause })
    }

    pub async fn send(self, cluster: &Cluster, recorder: &Recorder) -> kube::Result<DynamicObject> {
        let Key { namespace, name } = Key::of(&self.object);
        let post = PostParams { field_manager: Some(FIELD_MANAGER.into()), dry_run: false };
        let written =
            cluster.api(self.kind, &namespace).replace_status(&name, &post, &self.object).await?;
        record_event(
            recorder,
            self.kind,
            &written.metadata,
            PlannedEvent { is_warning: true, cause: self.cause },
        );
        Ok(written)
    }
}
