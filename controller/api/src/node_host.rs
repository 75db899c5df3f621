//! NodeHost: one libvirt host.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr},
};

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Arrival, CachedImage, Cause, ConditionType, Conditions, Digest, HostDevice, Key, LeasedAddress,
    MoveCopy, MoveTicket, NetworkId, PeerPort, Prewarm, PrewarmReport, Reason, Route, RouteStatus,
    Size, Span, is_default, open_enum::open_enum,
};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "nodeboot.dev",
    version = "v1alpha1",
    kind = "NodeHost",
    doc = "A libvirt host. Its daemon creates it.",
    status = "NodeHostStatus",
    derive = "PartialEq",
    category = "nodeboot",
    printcolumn(
        name = "Status",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Availability", type_ = "string", json_path = ".spec.availability"),
    printcolumn(
        name = "SafeToReboot",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"SafeToReboot\")].status"
    ),
    printcolumn(name = "Address", type_ = "string", json_path = ".status.address"),
    printcolumn(name = "Arch", type_ = "string", json_path = ".status.architecture"),
    printcolumn(name = "Virt", type_ = "string", json_path = ".status.virtType"),
    printcolumn(name = "CPUs", type_ = "integer", json_path = ".status.capacity.cpus"),
    printcolumn(name = "Allocated-CPUs", type_ = "integer", json_path = ".status.allocated.cpus"),
    printcolumn(name = "Memory", type_ = "string", json_path = ".status.capacity.memory"),
    printcolumn(
        name = "Allocated-Memory",
        type_ = "string",
        json_path = ".status.allocated.memory"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct NodeHostSpec {
    /// Cordoned: no new VMs. Maintenance: VMs stop in place. Drained: VMs move, or are made anew elsewhere.
    #[serde(default)]
    pub availability: Availability,
    /// Written by the controller.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub membership: Option<Membership>,
    /// The Exposures that this host serves. Written by the controller.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<Route>,
    /// Volumes whose data is to be deleted. Written by the controller.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub discards: Vec<Discard>,
    /// Instances that were let go here, until the status lists their VMs. Written by the controller.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_behind: Vec<Key>,
    /// Instances that were made anew elsewhere while this host was silent. Written by the controller.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tombstones: Vec<Tombstone>,
    /// Files to cache ahead. Written by the controller.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prewarm: Vec<Prewarm>,
    /// The NodeNetworks that have a lease on this host. Written by the controller.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub networks: Vec<NetworkId>,
    /// The VMs that other hosts may send it. Written by the controller.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub move_tickets: Vec<MoveTicket>,
    /// What moves have left here, to be deleted. Written by the controller.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stale_copies: Vec<MoveCopy>,
}

impl NodeHost {
    /// With the host's name after it, the name of its Lease.
    pub const LEASE_PREFIX: &str = "host.";
    /// With the host's name after it, the name of the account that `enroll` makes.
    pub const ACCOUNT_PREFIX: &str = "nodeboot-host.";

    pub fn has(&self, feature: Feature) -> bool {
        self.status.as_ref().is_some_and(|status| status.features.contains(&feature))
    }

    /// Whether the controller has stopped hearing its heartbeat.
    pub fn is_silent(&self) -> bool {
        let ready = self.status.as_ref().and_then(|now| now.conditions.get(ConditionType::Ready));
        ready.is_some_and(|ready| ready.status != "True")
    }
}

open_enum! {
    #[derive(Default)]
    pub enum Availability {
        #[default]
        Active = "Active",
        Cordoned = "Cordoned",
        Maintenance = "Maintenance",
        Drained = "Drained",
    }
}

/// What a host must know of its cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Membership {
    /// Where its Lease goes.
    pub namespace: String,
    /// How often to renew it.
    pub heartbeat: Span,
    /// What other hosts' tickets are signed with.
    pub controller_key: String,
}

/// Has the host stop a VM and keep its disk.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tombstone {
    pub site: String,
    pub instance: Key,
    /// The UID of the NodeInstance that the VM belonged to.
    pub uid: String,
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

    /// Tells it from other sites' volumes of the same name.
    pub fn qualified_name(&self) -> String {
        format!("{}@{}", self.key(), &self.site[..self.site.floor_char_boundary(8)])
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
    /// What all its VMs have been given, `taken` included.
    #[serde(default)]
    pub allocated: Resources,
    /// Taken by VMs that have no NodeInstance here: orphans, and those of another site.
    #[serde(default, skip_serializing_if = "is_default")]
    pub taken: Resources,
    /// VMs of ours that no object asks for. They are left alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub orphans: Vec<Orphan>,
    /// By an orphan's domain, the UID of the NodeInstance that it was made for.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub orphan_owners: BTreeMap<String, String>,
    /// By an orphan's domain, its addresses on NodeNetworks.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub orphan_leases: BTreeMap<String, Vec<LeasedAddress>>,
    /// By an orphan's domain, the baked image that it was made of.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub orphan_images: BTreeMap<String, Digest>,
    /// The `releaseId` of each Held lease whose address no VM here has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub released_leases: Vec<String>,
    /// The PCI devices that its operator has named.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<HostDevice>,
    /// The volumes on this host's disks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<StoredVolume>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<RouteStatus>,
    /// The floating addresses that it holds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub floating_addresses: Vec<Ipv4Addr>,
    /// The UIDs of the discards that are done.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub discarded: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arrivals: Vec<Arrival>,
    /// The UIDs of the tombstones, and the ids of the stale copies, that it has seen to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub heeded: Vec<String>,
    /// What may be placed here, besides `capacity.memory`. Absent on a host with no cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub room: Option<Allocatable>,
    /// The most recently used of the cached images.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<CachedImage>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<PeerPort>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prewarm: Vec<PrewarmReport>,
    /// The optional features that its daemon supports.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub features: Vec<Feature>,
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

/// A host is never given what it would misread, since it passes over fields that it does not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Feature {
    /// Routes that are more than a port passed on.
    Doors,
    Containers,
    /// Containers with volumes, or with variables that no shell could set.
    OciRuntime,
    InitFormat,
    ArchiveMember,
    Probes,
    VolumeAdoption,
    NotReadyAddresses,
    Operations,
    NodeNetworks,
    /// Floating addresses, and routes that lead to other hosts' replicas.
    RoutePeers,
    Backups,
    /// With `cpuModel`.
    Moves,
    /// Unless its daemon has `--live-moves=false`.
    LiveMoves,
    /// It keeps an init that is from a Secret out of logs and status.
    SecretInit,
    /// For `kubectl nodeboot`.
    Sessions,
    /// Secure Boot, TPMs and PCI devices.
    Hardware,
    Baking,
    /// One of a later release.
    #[serde(other)]
    Other,
}

/// The amounts are after reserve and overcommit, and before any instance is counted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Allocatable {
    #[schemars(with = "i32")]
    pub cpus: u32,
    /// For root disks, and volumes that name no pool.
    pub disk: Size,
    /// Less than the reserve is really free.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disk_is_full: bool,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pools: BTreeMap<String, Size>,
    #[serde(default)]
    pub networks: Vec<String>,
    #[serde(default)]
    pub bridges: Vec<String>,
    #[serde(default)]
    pub uefi: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub secure_boot: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tpm: bool,
    /// The host has no container runtime to hand to its guests.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lacks_container_runtime: bool,
    /// A digest of the CPU that guests see by default. They move live between hosts that have the same.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cpu: String,
    /// The values of `cpuModel` that it can run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cpu_models: Vec<String>,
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
    /// It was stopped because its instance was made anew on another host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub superseded: bool,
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
    /// An instance that the reader of this status does not know has it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub claimed: bool,
}
