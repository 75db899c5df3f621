//! NodeConfig: what an operator declares.

use std::{net::IpAddr, num::NonZeroU16};

use ipnet::IpNet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Checksum, ChecksumError, Conditions, Digest, EnvName, ExposureSpec, Key, Mac, Size, Source,
    SourceError, Span, exposure::without_service_ref, is_default, shortened,
};

/// The fields at a NodeConfig's top level.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "bundleext.gke.io",
    version = "v1alpha1",
    kind = "NodeConfig",
    doc = "An OS image, an init file and its variables, run as one or more VMs.",
    namespaced,
    no_spec,
    status = "NodeConfigStatus",
    derive = "PartialEq",
    category = "nodeboot",
    validation = Rule::new("has(self.osImage)").message("osImage is required"),
    validation = Rule::new("!(has(self.initFile) && has(self.externalInitFile))")
        .message("give initFile or externalInitFile, not both"),
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    printcolumn(name = "Desired", type_ = "integer", json_path = ".spec.replicas"),
    printcolumn(name = "Ready", type_ = "integer", json_path = ".status.readyReplicas"),
    printcolumn(name = "Updated", type_ = "integer", json_path = ".status.updatedReplicas"),
    printcolumn(name = "Status", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct NodeConfigFields {
    /// The disk image that the VMs boot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub os_image: Option<Artifact>,
    /// A script, cloud-config, MIME user-data or Ignition config, as plain text or base64.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 262144))]
    pub init_file: Option<String>,
    /// An init file to fetch, in place of `initFile`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub external_init_file: Option<Artifact>,
    /// Variables for the init file. They also stand in the guest's /etc/nodeboot/env.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub env_vars: Vec<EnvVar>,
    #[serde(default, rename = "spec")]
    #[schemars(extend("default" = {}))]
    pub settings: Settings,
}

impl NodeConfig {
    pub fn settings(&self) -> &Settings {
        &self.spec.settings
    }

    pub fn instance_key(&self, ordinal: u32) -> Key {
        // Leaves room for the ordinal and for a volume's name after it.
        const LONGEST_STEM: usize = 220;
        let key = Key::of(self);
        key.sibling(format!("{}-{ordinal}", shortened(&key.name, LONGEST_STEM)))
    }
}

/// A file to fetch, and how to check it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Artifact {
    /// An https, http, file, gs, s3, oci or docker URL. With no scheme, a file.
    #[schemars(length(min = 1, max = 4096), extend("x-kubernetes-validations" = [{
        "rule": "!self.matches('^[^/]*://') || self.matches('^ *(?i:https?|file|gs|s3|oci|docker)://')",
        "message": "the scheme is not supported; use https, http, file, gs, s3, oci or docker"
    }]))]
    pub url: String,
    /// The digest of the bytes as downloaded: hex, sha256:HEX, sha512:HEX, or a checksum file's URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 4096), extend("x-kubernetes-validations" = [{
        "rule": "self.matches(r'(?i)^\\s*((sha256\\s*:\\s*)?[0-9a-f]{64}|(sha512\\s*:\\s*)?[0-9a-f]{128}|[^: ]*(\\.|sum)[^: ]*|.*/.*)?\\s*$')",
        "message": "give hex (SHA-256 or SHA-512), sha256:HEX, sha512:HEX, or the URL or path of a checksum file"
    }]))]
    pub hash: Option<String>,
    /// A Secret with credentials for the URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
    /// Demands an OpenPGP signature on the checksum file or on the file itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<Signature>,
}

impl Artifact {
    pub fn source(&self) -> Result<Source, SourceError> {
        self.url.parse()
    }

    pub fn checksum(&self) -> Result<Option<Checksum>, ChecksumError> {
        self.hash.as_deref().filter(|hash| !hash.trim().is_empty()).map(str::parse).transpose()
    }

    /// The digest, if the user wrote it out.
    pub fn given_digest(&self) -> Option<Digest> {
        match self.checksum() {
            Ok(Some(Checksum::Digest(digest))) => Some(digest),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretRef {
    /// A Secret in the NodeConfig's namespace.
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Signature {
    /// The public keys to trust, ASCII-armoured.
    #[schemars(length(min = 1))]
    pub keys: String,
    /// A detached signature. Leave it out when the checksum file is clear-signed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!(has(self.value) && has(self.valueFrom))", "message": "give value or valueFrom, not both"},
    {
        "rule": "!self.name.matches('^(NODEBOOT_.*|BASHOPTS|BASH_VERSINFO|EUID|OPTIND|PPID|SHELLOPTS|UID)$')",
        "messageExpression": "self.name + ' is kept by nodeboot or by the shell'"
    }
]))]
pub struct EnvVar {
    pub name: EnvName,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value_from: Option<ValueFrom>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.secretKeyRef) != has(self.configMapKeyRef)",
    "message": "give one of secretKeyRef and configMapKeyRef"
}]))]
pub struct ValueFrom {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_key_ref: Option<KeyRef>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config_map_key_ref: Option<KeyRef>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyRef {
    pub name: String,
    pub key: String,
    /// Leaves the variable unset when the object or its key is missing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.networks) || self.networks.all(n, (!has(n.addresses) || size(n.addresses) >= self.replicas) && (!has(n.macs) || size(n.macs) >= self.replicas))",
    "message": "addresses and macs need one entry for each replica"
}]))]
pub struct Settings {
    /// How many VMs to run.
    #[serde(default)]
    #[schemars(range(max = 10000))]
    pub replicas: Count<1>,
    /// Virtual CPUs for each VM. Default: 1.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1, max = 1024))]
    pub cpus: Count<1>,
    /// Memory for each VM. Default: 1Gi.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!quantity(self).isLessThan(quantity('32Mi'))", "message": "the least is 32Mi"
    }]))]
    pub memory: Option<Size>,
    /// The root disk, which is thin. Default: the larger of 10Gi and the image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disk: Option<Size>,
    /// Default: bios.
    #[serde(default, skip_serializing_if = "is_default")]
    pub firmware: Firmware,
    /// One interface for each entry. Default: libvirt's network `default`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 8))]
    pub networks: Option<Vec<Network>>,
    /// Disks that outlive the root disk, under /dev/disk/by-id/virtio-NAME in the guest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub volumes: Vec<Volume>,
    /// Keys for root and for the image's default user.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(pattern(r"^[^\r\n]+\s*$")))]
    pub ssh_authorized_keys: Vec<String>,
    /// How long the guest has to report its init's result. Default: 15m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub init_timeout: Option<Span>,
    /// How long the guest has to shut down before it is cut off. Default: 2m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_timeout: Option<Span>,
    /// The NodeHosts that may run the VMs.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "crate::manifest::strict_selector"
    )]
    pub host_selector: Option<LabelSelector>,
    /// Required: never two replicas on one host. Default: Preferred.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spread: Spread,
    #[serde(default, skip_serializing_if = "is_default")]
    pub update: Update,
    /// Orphan: deleting the NodeConfig leaves its VMs running. Default: Delete.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deletion_policy: DeletionPolicy,
    /// Ports of the guest to publish. Each gets an Exposure.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub services: Vec<Service>,
}

impl Settings {
    pub const DEFAULT_DISK: Size = Size::gib(10);

    pub fn memory(&self) -> Size {
        self.memory.unwrap_or(Size::gib(1))
    }

    pub fn init_timeout(&self) -> Span {
        self.init_timeout.unwrap_or(Span::seconds(15 * 60))
    }

    pub fn stop_timeout(&self) -> Span {
        self.stop_timeout.unwrap_or(Span::seconds(2 * 60))
    }
}

/// A whole number that is `DEFAULT` when left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Count<const DEFAULT: u32>(#[schemars(with = "i32", range(min = 0))] pub u32);

impl<const DEFAULT: u32> Default for Count<DEFAULT> {
    fn default() -> Self {
        Self(DEFAULT)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Firmware {
    #[default]
    Bios,
    Uefi,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.network) != has(self.bridge)", "message": "give one of network and bridge"},
    {"rule": "!has(self.gateway) || has(self.addresses)", "message": "a gateway needs addresses"}
]))]
pub struct Network {
    /// A libvirt network.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^[A-Za-z0-9_.-]{1,64}$"))]
    pub network: Option<String>,
    /// A bridge on the host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^[A-Za-z0-9_.-]{1,15}$"))]
    pub bridge: Option<String>,
    /// Static addresses with their prefix length, one for each replica. Default: DHCP.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>", extend("items" = {"type": "string", "format": "cidr"}, "x-kubernetes-list-type" = "set"))]
    pub addresses: Vec<IpNet>,
    /// One for each replica. Default: derived from the instance's identity.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "set"))]
    pub macs: Vec<Mac>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Address>")]
    pub gateway: Option<IpAddr>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<Address>", length(max = 8))]
    pub nameservers: Vec<IpAddr>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(pattern(r"^[a-z0-9.-]{1,253}$")))]
    pub search_domains: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 576, max = 65535))]
    pub mtu: Option<u16>,
}

/// The schema of an IP address.
#[derive(JsonSchema)]
#[schemars(description = "", extend("maxLength" = 45, "x-kubernetes-validations" = [
    {"rule": "isIP(self)", "message": "not an IP address"}
]))]
struct Address(#[expect(dead_code, reason = "only the schema is used")] String);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Volume {
    /// At most 20 characters, the length of a virtio serial number.
    #[schemars(pattern(r"^[a-z0-9]([a-z0-9-]{0,18}[a-z0-9])?$"))]
    pub name: String,
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!quantity(self).isLessThan(quantity('1Mi'))", "message": "the least is 1Mi"
    }]))]
    pub size: Size,
    /// A folder that the host's daemon names with `--pool`. Default: the data folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// Delete: the data goes with the NodeConfig or the replica. Default: Retain.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reclaim: Reclaim,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Reclaim {
    #[default]
    Retain,
    Delete,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Spread {
    #[default]
    Preferred,
    Required,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Update {
    /// OnDelete: a VM changes only when its instance is deleted. Default: Rolling.
    #[serde(default, skip_serializing_if = "is_default")]
    pub strategy: Strategy,
    /// How many instances may be down at once. Default: 1.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    pub max_unavailable: Count<1>,
    /// How long an instance must serve before the next one goes. Default: 0s.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_ready: Span,
    /// Only ordinals from here up are updated. Default: 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub partition: Count<0>,
    /// What a changed Secret or ConfigMap value does to running VMs. Default: Ignore.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_secret_change: OnSecretChange,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Strategy {
    #[default]
    Rolling,
    OnDelete,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnSecretChange {
    #[default]
    Ignore,
    Replace,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Delete,
    Orphan,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Service {
    #[schemars(pattern(r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$"))]
    pub name: String,
    /// The port in the guest.
    #[schemars(with = "i32", range(min = 1, max = 65535))]
    pub port: NonZeroU16,
    /// Default: http.
    #[serde(default, skip_serializing_if = "is_default")]
    pub protocol: Protocol,
    /// The Exposure's spec, without `serviceRef`. Default: local mode.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(transform = without_service_ref)]
    pub expose: ExposureSpec,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    #[default]
    Http,
    Tcp,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeConfigStatus {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    #[serde(default)]
    #[schemars(with = "i32")]
    pub replicas: u32,
    #[serde(default)]
    #[schemars(with = "i32")]
    pub ready_replicas: u32,
    #[serde(default)]
    #[schemars(with = "i32")]
    pub updated_replicas: u32,
    /// Selects this NodeConfig's instances.
    #[serde(default, skip_serializing_if = "is_default")]
    pub selector: String,
    /// The digests that URLs resolved to, for the current revision and the one before it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pins: Vec<Pin>,
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pin {
    /// The revision, leaving out each instance's own networks.
    pub template: String,
    pub image: Digest,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub init_file: Option<Digest>,
}
