//! NodeOperation: one thing to do to one instance, once.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BackupRef, Cause, Conditions, Key, MoveOptions, is_default, open_enum::open_enum};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "nodeboot.dev",
    version = "v1alpha1",
    kind = "NodeOperation",
    doc = "One thing to do to one instance, once. Deleting it cancels it.",
    namespaced,
    status = "NodeOperationStatus",
    derive = "PartialEq",
    category = "nodeboot",
    printcolumn(name = "Instance", type_ = "string", json_path = ".spec.instance"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Progress", type_ = "integer", json_path = ".status.progress"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "[has(self.restart), has(self.stop), has(self.start), has(self.backup), has(self.restore), has(self.move)].exists_one(given, given)",
        "message": "give one of restart, stop, start, backup, restore and move",
    },
    {"rule": "self == oldSelf", "message": "it cannot be changed; create another"},
]))]
#[non_exhaustive]
pub struct NodeOperationSpec {
    /// The name of a NodeInstance in the same namespace.
    #[schemars(length(min = 1, max = 253))]
    pub instance: String,
    /// Shuts the VM down, and starts it again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restart: Option<NoOptions>,
    /// Shuts the VM down, and keeps it off until it is started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop: Option<NoOptions>,
    /// Starts a VM that was stopped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start: Option<NoOptions>,
    /// Backs all its volumes up, as they are at one moment.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup: Option<NoOptions>,
    /// Replaces its volumes with those of a backup. The VM is shut down for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore: Option<RestoreOptions>,
    /// Moves the VM, with its root disk and its volumes, to another host.
    #[serde(default, rename = "move", skip_serializing_if = "Option::is_none")]
    pub relocate: Option<MoveOptions>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RestoreOptions {
    /// A backup's id. Default: latest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup: Option<BackupRef>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NoOptions {}

impl NodeOperationSpec {
    /// Absent unless exactly one is given.
    pub fn action(&self) -> Option<OperationAction> {
        let all = [
            self.restart.map(|_| OperationAction::Restart),
            self.stop.map(|_| OperationAction::Stop),
            self.start.map(|_| OperationAction::Start),
            self.backup.map(|_| OperationAction::Backup),
            self.restore.as_ref().map(|_| OperationAction::Restore),
            self.relocate.as_ref().map(|_| OperationAction::Move),
        ];
        let mut given = all.into_iter().flatten();
        given.next().filter(|_| given.next().is_none())
    }
}

open_enum! {
    #[non_exhaustive]
    pub enum OperationAction {
        Restart = "Restart",
        Stop = "Stop",
        Start = "Start",
        Backup = "Backup",
        Restore = "Restore",
        Move = "Move",
    }
}

open_enum! {
    #[derive(Default)]
    pub enum OperationPhase {
        #[default]
        Pending = "Pending",
        Running = "Running",
        Succeeded = "Succeeded",
        Failed = "Failed",
    }
}

impl OperationPhase {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeOperationStatus {
    pub phase: OperationPhase,
    /// In percent.
    #[schemars(with = "i32")]
    pub progress: u8,
    pub message: String,
    /// The id of the backup that it has made or restored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub backup: String,
    /// The UID of the NodeInstance that it runs on. It never runs on another.
    #[serde(default, skip_serializing_if = "is_default")]
    pub instance_uid: String,
    /// The host that runs it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Time>,
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

impl NodeOperation {
    pub fn phase(&self) -> OperationPhase {
        self.status.as_ref().map(|status| status.phase).unwrap_or_default()
    }

    pub fn instance_key(&self) -> Key {
        Key::of(self).sibling(&self.spec.instance)
    }
}

/// A NodeOperation, as its instance's host is told of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OperationRequest {
    pub uid: String,
    pub action: OperationAction,
    /// The one to restore.
    #[serde(default, skip_serializing_if = "is_default")]
    pub backup: BackupRef,
}

/// How far the host is with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OperationReport {
    pub uid: String,
    pub phase: OperationPhase,
    /// In percent.
    #[schemars(with = "i32")]
    pub progress: u8,
    pub cause: Cause,
    #[serde(default, skip_serializing_if = "is_default")]
    pub backup: String,
}
