//! NodeHost: one libvirt host.

use std::net::IpAddr;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Cause, Key, Reason, Size, is_default};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "nodeboot.dev",
    version = "v1alpha1",
    kind = "NodeHost",
    doc = "A libvirt host. Its daemon creates it.",
    status = "NodeHostStatus",
    derive = "PartialEq",
    category = "nodeboot",
    printcolumn(name = "Address", type_ = "string", json_path = ".status.address"),
    printcolumn(name = "Arch", type_ = "string", json_path = ".status.architecture"),
    printcolumn(name = "Virt", type_ = "string", json_path = ".status.virtType"),
    printcolumn(name = "CPUs", type_ = "integer", json_path = ".status.capacity.cpus"),
    printcolumn(name = "Memory", type_ = "string", json_path = ".status.capacity.memory"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct NodeHostSpec {
    /// The Exposures that this host serves. Written by the controller.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<Route>,
    /// Volumes whose data is to be deleted. Written by the controller.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub discards: Vec<Discard>,
    /// Instances that were let go here, until the status lists their VMs. Written by the controller.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_behind: Vec<Key>,
}

/// An Exposure, resolved for a host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Route {
    pub exposure: String,
    /// The port to listen on.
    #[schemars(with = "i32")]
    pub port: u16,
    pub site: String,
    /// The NodeConfig whose Ready replicas on this host answer.
    pub config: Key,
    #[schemars(with = "i32")]
    pub target_port: u16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Discard {
    /// The NodeVolume's UID.
    pub uid: String,
    pub volume: VolumeId,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct VolumeId {
    pub site: String,
    pub instance: Key,
    pub name: String,
}

impl VolumeId {
    /// The NodeVolume that records it. A volume's name has no dot, so no two share one.
    pub fn key(&self) -> Key {
        self.instance.sibling(format!("{}.{}", self.instance.name, self.name))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeHostStatus {
    /// What instances' init files and variables are sealed to.
    pub public_key: String,
    /// Where callers reach this host's Exposures.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub address: Option<IpAddr>,
    pub architecture: String,
    /// kvm, or qemu for emulation.
    pub virt_type: String,
    pub capacity: Resources,
    /// Taken by VMs that have no NodeInstance here: orphans, and those of another site.
    #[serde(default, skip_serializing_if = "is_default")]
    pub taken: Resources,
    /// VMs of ours that no object asks for. They are left alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub orphans: Vec<Orphan>,
    /// The volumes on this host's disks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<StoredVolume>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<RouteStatus>,
    /// The UIDs of the discards that are done.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub discarded: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resources {
    #[schemars(with = "i32")]
    pub cpus: u32,
    pub memory: Size,
}

impl std::ops::AddAssign for Resources {
    fn add_assign(&mut self, more: Self) {
        self.cpus = self.cpus.saturating_add(more.cpus);
        self.memory.0 = self.memory.0.saturating_add(more.memory.0);
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Orphan {
    pub site: String,
    pub instance: Key,
    pub domain: String,
    /// An instance with this identity and revision adopts it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: String,
    /// `sealed.values` as it was when the VM was made.
    #[serde(default, skip_serializing_if = "is_default")]
    pub values: String,
    #[serde(default)]
    pub resources: Resources,
}

impl Orphan {
    /// Why an instance with this identity and another revision cannot be made.
    pub fn conflict(&self) -> Cause {
        let message = format!(
            "a VM of this name is left over from other inputs\nhint: declare it as it was to adopt it, or destroy it with `nodeboot purge {}`",
            self.domain
        );
        Cause::new(Reason::OrphanConflict, message)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StoredVolume {
    pub id: VolumeId,
    pub size: Size,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RouteStatus {
    pub exposure: String,
    #[schemars(with = "i32")]
    pub port: u16,
    pub listening: bool,
    /// Why callers would not reach the service. Absent when they would.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<Cause>,
}
