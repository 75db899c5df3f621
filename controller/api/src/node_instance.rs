//! NodeInstance: one VM. The controller writes its spec and its host writes its status.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::{IpNet, Ipv4Net};
use kube::CustomResource;
use schemars::{JsonSchema, Schema, transform::transform_subschemas};
use serde::{Deserialize, Serialize};

use crate::{
    Artifact, BackupInfo, BackupRef, BackupTarget, Cause, ConditionType, Conditions, Digest,
    Firmware, InitFormat, Join, LeasedAddress, Mac, Move, MoveReport, OperationReport,
    OperationRequest, PortProbe, Reason, Size, Sources, Span, VmContainer, digest_of, is_default,
    open_enum::open_enum,
};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "nodeboot.dev",
    version = "v1alpha1",
    kind = "NodeInstance",
    doc = "One VM of a NodeConfig. Deleting it makes it anew.",
    namespaced,
    status = "NodeInstanceStatus",
    derive = "PartialEq",
    category = "nodeboot",
    selectable = ".spec.host",
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(
        name = "Status",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Host", type_ = "string", json_path = ".spec.host"),
    printcolumn(name = "Address", type_ = "string", json_path = ".status.addresses[0]"),
    printcolumn(name = "Restarts", type_ = "integer", json_path = ".status.restartCount"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Revision",
        type_ = "string",
        priority = 1,
        json_path = ".status.vm.revision"
    ),
    printcolumn(name = "Node", type_ = "string", priority = 1, json_path = ".spec.vm.join.node"),
    printcolumn(
        name = "Backup",
        type_ = "date",
        priority = 1,
        json_path = ".status.lastBackup.time"
    ),
    printcolumn(name = "Moving to", type_ = "string", priority = 1, json_path = ".spec.movingTo")
)]
#[serde(rename_all = "camelCase")]
pub struct NodeInstanceSpec {
    /// The id of the cluster or standalone host. With namespace and name it is the VM's identity.
    pub site: String,
    /// The NodeConfig's name.
    pub config: String,
    #[schemars(with = "i32")]
    pub ordinal: u32,
    /// The NodeHost that runs it. Empty until it is placed.
    #[serde(default)]
    pub host: String,
    pub state: State,
    /// Rises with each replacement.
    #[schemars(with = "i64")]
    pub incarnation: u32,
    /// The VM to run. Absent until the instance is placed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vm: Option<Vm>,
    /// The VM that will replace it. The host only fetches and checks it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<Box<Vm>>,
    /// Other hosts to ask for the newest of those VMs' files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sources: Option<Sources>,
    /// The host that it is to move to, or to be made anew on, where its room is reserved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moving_to: Option<String>,
    pub init_timeout: Span,
    pub stop_timeout: Span,
    /// The services' ports, which must answer before a roll-out moves on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<i32>")]
    pub ports: Vec<u16>,
    /// For those of the ports that do not have the default probe.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub probes: Vec<PortProbe>,
    /// The NodeOperation that its host is to carry out. Taking it away cancels it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operation: Option<OperationRequest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup: Option<Box<BackupTarget>>,
    /// Nothing else is done to it while this is set.
    #[serde(default, rename = "move", skip_serializing_if = "Option::is_none")]
    pub current_move: Option<Box<Move>>,
}

open_enum! {
    #[derive(Default)]
    pub enum State {
        #[default]
        Present = "Present",
        Absent = "Absent",
    }
}

/// Everything that a host needs to make one VM.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Vm {
    /// A digest of the inputs that a VM cannot change without being replaced.
    pub revision: String,
    pub image: Pinned,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub init_file: Option<Pinned>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub init_format: InitFormat,
    pub sealed: Sealed,
    pub firmware: Firmware,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tpm: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub interfaces: Vec<Interface>,
    pub shape: Shape,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ssh_authorized_keys: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub join: Option<Join>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub containers: Vec<VmContainer>,
}

impl Vm {
    pub fn leases(&self) -> impl Iterator<Item = &LeasedAddress> {
        self.interfaces.iter().flat_map(|interface| &interface.lease)
    }
}

impl VmStatus {
    /// What `ssh_keys` is for these keys, in whatever order.
    pub fn digest_of_keys(keys: &[String]) -> String {
        let sorted: BTreeSet<&str> = keys.iter().map(|key| key.trim()).collect();
        digest_of(sorted)[..20].to_owned()
    }
}

/// A file to fetch, held to the bytes that its revision first resolved to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pinned {
    #[schemars(transform = without_rules)]
    pub from: Artifact,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<Digest>,
}

/// In a list the API server finds them too costly. The planner checks them too.
pub(crate) fn without_rules(schema: &mut Schema) {
    schema.remove("x-kubernetes-validations");
    transform_subschemas(&mut without_rules, schema);
}

impl Pinned {
    /// What its bytes must hash to, if that is known before they are fetched.
    pub fn known_digest(&self) -> Option<Digest> {
        self.digest.clone().or_else(|| self.from.given_digest())
    }
}

/// The inline init file, the variables and any credentials, readable by one host alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sealed {
    /// The start of a digest of the host's public key.
    pub recipient: String,
    /// A salted digest of the variables that came from Secrets and ConfigMaps.
    #[serde(default, skip_serializing_if = "is_default")]
    pub values: String,
    /// A salted digest of the credentials.
    #[serde(default, skip_serializing_if = "is_default")]
    pub credentials: String,
    pub ciphertext: String,
}

impl Sealed {
    /// What `recipient` is for a host's public key.
    pub fn recipient_of(host_key: &str) -> String {
        digest_of([host_key])[..12].to_owned()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Interface {
    /// The name of a libvirt network, a bridge or a NodeNetwork.
    pub link: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_network: bool,
    /// Present on a NodeNetwork. It is no part of the revision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease: Option<LeasedAddress>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub bridged: bool,
    /// The libvirt network is created with these addresses, if it is absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub prefix: Option<Ipv4Net>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub address: Option<IpNet>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mac: Option<Mac>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub gateway: Option<IpAddr>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub nameservers: Vec<IpAddr>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub search_domains: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub mtu: Option<u16>,
}

/// What a restart can change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Shape {
    #[schemars(with = "i32")]
    pub cpus: u32,
    #[serde(default, rename = "cpuModel", skip_serializing_if = "Option::is_none")]
    pub cpu_model: Option<String>,
    pub memory: Size,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disk: Option<Size>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<Attachment>,
    /// Their names, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<String>,
}

impl Shape {
    /// Whether a VM of this shape must restart to become `wanted`.
    pub fn must_restart_for(&self, wanted: &Shape) -> bool {
        let covered = |wanted: &Attachment| {
            self.volumes.iter().any(|has| has.name == wanted.name && has.size >= wanted.size)
        };
        self.cpus != wanted.cpus
            || self.cpu_model != wanted.cpu_model
            || self.memory != wanted.memory
            || self.devices != wanted.devices
            || wanted.disk > self.disk
            || !wanted.volumes.iter().all(covered)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attachment {
    pub name: String,
    pub size: Size,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// The volume has held data, so a missing file is a loss and no empty one is made.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exists: bool,
    /// The site whose volume of this name the host is to take over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopt_from: Option<String>,
    /// The backup to fill it from, if it is new. No empty one is made then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore: Option<BackupRef>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeInstanceStatus {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    #[serde(default)]
    pub phase: Phase,
    /// The VM that exists on the host, if one does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vm: Option<VmStatus>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub addresses: Vec<IpAddr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<ArtifactStatus>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub init_file: Option<ArtifactStatus>,
    /// The containers' images, in their order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub containers: Vec<ArtifactStatus>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub init: Option<InitStatus>,
    /// The image that has been made of a bake VM's disk.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baked: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<Box<NextStatus>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operation: Option<Box<OperationReport>>,
    #[serde(default, rename = "move", skip_serializing_if = "Option::is_none")]
    pub current_move: Option<MoveReport>,
    /// The last that succeeded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_backup: Option<BackupInfo>,
    /// How often the VM was started again after it went down by itself.
    #[serde(default)]
    #[schemars(with = "i64")]
    pub restart_count: u32,
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

open_enum! {
    #[derive(Default)]
    pub enum Phase {
        #[default]
        Pending = "Pending",
        Fetching = "Fetching",
        Starting = "Starting",
        Initializing = "Initializing",
        Ready = "Ready",
        Failed = "Failed",
        Terminating = "Terminating",
        Unknown = "Unknown",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VmStatus {
    /// Its name in libvirt.
    pub domain: String,
    #[schemars(with = "i64")]
    pub incarnation: u32,
    pub revision: String,
    /// `sealed.values` as it was when the VM was made.
    #[serde(default, skip_serializing_if = "is_default")]
    pub values: String,
    pub shape: Shape,
    /// The account that was given SSH keys, if any were given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ssh_user: Option<String>,
    /// A digest of the `sshAuthorizedKeys` that it was made with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ssh_keys: Option<String>,
    /// Its addresses on NodeNetworks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub leases: Vec<LeasedAddress>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ArtifactStatus {
    /// Of the bytes as downloaded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<Digest>,
    /// False when the user gave no hash or signature to check the bytes against.
    #[serde(default)]
    pub verified: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress: Option<Transfer>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Transfer {
    #[schemars(with = "i64")]
    pub bytes: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i64>")]
    pub total: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct InitStatus {
    /// Absent if the init never finished.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// The end of its output, with known secret values masked.
    #[serde(default)]
    pub log_tail: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NextStatus {
    /// Everything that the next VM needs is on the host, verified.
    pub ready: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<ArtifactStatus>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub init_file: Option<ArtifactStatus>,
    /// The containers' images, in their order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub containers: Vec<ArtifactStatus>,
    /// Why the last try failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Cause>,
    /// The host will try again by itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retrying: bool,
}

impl NodeInstance {
    /// The status, if it answers the spec as it is now.
    pub fn fresh_status(&self) -> Option<&NodeInstanceStatus> {
        self.status.as_ref().filter(|status| status.observed_generation == self.metadata.generation)
    }

    pub fn phase(&self) -> Phase {
        self.status.as_ref().map(|status| status.phase).unwrap_or_default()
    }

    pub fn built(&self) -> Option<&VmStatus> {
        self.status.as_ref()?.vm.as_ref()
    }

    pub fn holds(&self, condition: ConditionType) -> bool {
        self.fresh_status().is_some_and(|status| status.conditions.holds(condition))
    }

    /// Why the instance is, or is not, Ready.
    pub fn cause(&self) -> Cause {
        self.fresh_status()
            .and_then(|status| status.conditions.cause(ConditionType::Ready))
            .unwrap_or_else(|| Cause::new(Reason::Pending, "waiting for its host"))
    }

    pub fn is_leaving(&self) -> bool {
        self.metadata.deletion_timestamp.is_some() || self.spec.state == State::Absent
    }
}
