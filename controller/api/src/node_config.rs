//! NodeConfig: what an operator declares.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    BakedImage, Checksum, ChecksumError, Conditions, Digest, EnvName, Key, Kind, NodeInstance,
    PrewarmStatus, Settings, Source, SourceError, is_default, shortened,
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
    validation = Rule::new("!(has(self.spec) && has(self.spec.initFrom) && (has(self.initFile) || has(self.externalInitFile)))")
        .message("give spec.initFrom in place of initFile or externalInitFile"),
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    printcolumn(name = "Desired", type_ = "integer", json_path = ".spec.replicas"),
    printcolumn(name = "Ready", type_ = "integer", json_path = ".status.readyReplicas"),
    printcolumn(name = "Updated", type_ = "integer", json_path = ".status.updatedReplicas"),
    printcolumn(name = "Status", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Serving", type_ = "string", json_path = ".status.conditions[?(@.type==\"Serving\")].status"),
    printcolumn(name = "Address", type_ = "string", json_path = ".status.services[0].address"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Prewarmed", type_ = "integer", priority = 1, json_path = ".status.prewarm.ready"),
    printcolumn(name = "Message", type_ = "string", priority = 1, json_path = ".status.conditions[?(@.type==\"Ready\")].message")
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

    pub(crate) fn has_init(&self) -> bool {
        let NodeConfigFields { init_file, external_init_file, settings, .. } = &self.spec;
        init_file.is_some() || external_init_file.is_some() || settings.init_from.is_some()
    }

    /// Its image and its external init file.
    pub fn artifacts(&self) -> impl Iterator<Item = &Artifact> {
        self.spec.os_image.iter().chain(&self.spec.external_init_file)
    }

    /// The Secrets and ConfigMaps that it names.
    pub fn references(&self) -> impl Iterator<Item = (Kind, Key)> {
        let containers = &self.settings().containers;
        let variables =
            move || self.spec.env_vars.iter().chain(containers.iter().flat_map(|one| &one.env));
        let sources = move || {
            variables().flat_map(|variable| &variable.value_from).chain(&self.settings().init_from)
        };
        let secrets = sources().filter_map(|from| from.secret_key_ref.as_ref()).map(|to| &to.name);
        let logins = self
            .artifacts()
            .map(|file| &file.secret_ref)
            .chain(containers.iter().map(|one| &one.secret_ref));
        let backup = self.settings().backup.iter().map(|backup| &backup.secret_ref);
        let logins = logins.flatten().chain(backup).map(|to| &to.name);
        let maps = sources().filter_map(|from| from.config_map_key_ref.as_ref());
        let names = secrets.chain(logins).map(|name| (Kind::Secret, name));
        let own = Key::of(self);
        names
            .chain(maps.map(|to| (Kind::ConfigMap, &to.name)))
            .map(move |(kind, name)| (kind, own.sibling(name)))
    }

    /// The annotation on it by which a tenant, who cannot write to instances, has that one's VM replaced.
    #[doc(hidden)]
    pub fn replace_annotation(instance: &NodeInstance) -> (String, String) {
        let (spec, uid) = (&instance.spec, instance.metadata.uid.as_deref().unwrap_or_default());
        (format!("replace.nodeboot.dev/{}", spec.ordinal), format!("{uid}/{}", spec.incarnation))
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
    /// The path of the disk to take from an archive that holds several. Default: its boot disk.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub member: Option<String>,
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
    #[schemars(length(min = 1, max = 524288))]
    pub keys: String,
    /// A detached signature. Leave it out when the checksum file is clear-signed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 4096))]
    pub url: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!(has(self.value) && has(self.valueFrom))", "message": "give value or valueFrom, not both"},
    {
        "rule": "self.name.matches('^[A-Za-z_][A-Za-z0-9_]*$')",
        "messageExpression": "self.name + ' is not a variable name to a shell'"
    },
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

impl ValueFrom {
    pub fn reference(&self) -> Option<(Kind, &KeyRef)> {
        let secret = self.secret_key_ref.as_ref().map(|to| (Kind::Secret, to));
        secret.or(self.config_map_key_ref.as_ref().map(|to| (Kind::ConfigMap, to)))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyRef {
    pub name: String,
    pub key: String,
    /// Does without it when the object or its key is missing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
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
    /// What `spec.bake` has given, for its current inputs and the ones before.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bakes: Vec<BakedImage>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prewarm: Option<PrewarmStatus>,
    /// Where its services are reached, as their Exposures say.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<ServiceAddress>,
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
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub containers: Vec<Digest>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ServiceAddress {
    pub name: String,
    /// SCHEME://HOST:PORT[PATH]
    #[serde(default, skip_serializing_if = "is_default")]
    pub address: String,
    /// NAME.NAMESPACE.svc:PORT, at which pods reach it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service: String,
    /// What callers' tokens must name as their audience.
    #[serde(default, skip_serializing_if = "is_default")]
    pub audience: String,
}
