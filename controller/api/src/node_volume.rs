//! NodeVolume: the record of where a volume's data is.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Key, Reclaim, Size, VolumeId, open_enum::open_enum};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "nodeboot.dev",
    version = "v1alpha1",
    kind = "NodeVolume",
    doc = "A volume and its host. It outlives its NodeConfig. Deleting it deletes the data.",
    namespaced,
    status = "NodeVolumeStatus",
    derive = "PartialEq",
    category = "nodeboot",
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Host", type_ = "string", json_path = ".spec.host"),
    printcolumn(name = "Size", type_ = "string", json_path = ".spec.size"),
    printcolumn(name = "Reclaim", type_ = "string", json_path = ".spec.reclaim"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Message", type_ = "string", priority = 1, json_path = ".status.message")
)]
#[serde(rename_all = "camelCase")]
pub struct NodeVolumeSpec {
    pub site: String,
    /// The NodeInstance that it belongs to.
    pub instance: String,
    /// Its name in the NodeConfig.
    pub name: String,
    pub host: String,
    pub size: Size,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    pub reclaim: Reclaim,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeVolumeStatus {
    pub phase: VolumePhase,
    /// What is about to happen to the data, and how to call that off.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

open_enum! {
    #[derive(Default)]
    pub enum VolumePhase {
        #[default]
        Pending = "Pending",
        InUse = "InUse",
        Released = "Released",
        Lost = "Lost",
        Terminating = "Terminating",
    }
}

impl NodeVolume {
    pub fn id(&self) -> VolumeId {
        VolumeId {
            site: self.spec.site.clone(),
            instance: Key::of(self).sibling(&self.spec.instance),
            name: self.spec.name.clone(),
        }
    }

    /// Whether its file was ever made.
    pub fn has_existed(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.phase != VolumePhase::Pending)
    }
}
