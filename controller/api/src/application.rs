//! Application: services whose containers run in VMs.

use ipnet::Ipv4Net;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Artifact, BackupPolicy, Cause, Conditions, Count, EnvVar, ExposureSpec, Probe, Protocol,
    SecretRef, Size, Volume, VolumeMount, exposure::without_service_ref, is_default,
    node_instance::without_rules,
};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "sfmesh.k8s.io",
    version = "v1alpha1",
    kind = "Application",
    doc = "Services whose containers run in VMs. Each service becomes a NodeConfig.",
    namespaced,
    status = "ApplicationStatus",
    derive = "PartialEq",
    category = "nodeboot",
    annotation("api-approved.kubernetes.io", "unapproved, the group of a published schema"),
    printcolumn(name = "Services", type_ = "string", json_path = ".status.readyServices"),
    printcolumn(
        name = "Status",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Message",
        type_ = "string",
        priority = 1,
        json_path = ".status.conditions[?(@.type==\"Ready\")].message"
    )
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ApplicationSpec {
    #[serde(default, skip_serializing_if = "is_default")]
    pub description: String,
    /// Selects hosts by topology.kubernetes.io/region, if any host has that label.
    #[serde(default, skip_serializing_if = "is_default")]
    pub location: String,
    /// Accepted, and without effect.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resource_group: String,
    /// The OS that the containers run on. Default: that of --application-image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub os_image: Option<Artifact>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub services: Vec<ApplicationService>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ApplicationService {
    /// The other services reach it by this name.
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub description: String,
    /// Only Linux can be run. Default: Linux.
    #[serde(default, skip_serializing_if = "is_default")]
    pub os_type: String,
    /// How many VMs to run. Default: 1.
    #[serde(default)]
    pub replica_count: Count<1>,
    /// Virtual CPUs for each VM. Default: 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cpus: Count<1>,
    /// Memory for each VM. Default: 1Gi.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Size>,
    /// They run together in each VM, and share its network.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub code_packages: Vec<CodePackage>,
    /// NodeNetworks, bridges or libvirt networks, each a name or {metadata: {name}, spec:
    /// {networkAddressPrefix}}. A libvirt network with a prefix is created where it is absent. Default: libvirt's network `default`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>", extend("items" = {"x-kubernetes-preserve-unknown-fields": true}))]
    pub networks: Vec<NetworkRef>,
    /// Disks that outlive each VM, for the code packages to mount.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub volumes: Vec<Volume>,
    /// Where the volumes are backed up to, and how often.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup: Option<BackupPolicy>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CodePackage {
    pub name: String,
    /// As Docker names it, such as nginx:1.27 or registry:5000/a/b@sha256:HEX.
    pub image: String,
    /// A Secret with the registry's login.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
    /// Run in place of the image's Entrypoint and Cmd.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// Added to the image's Env.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(transform = without_rules)]
    pub env: Vec<EnvVar>,
    /// Which of the service's volumes it sees, and where.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub volume_mounts: Vec<VolumeMount>,
    /// Each gets an Exposure.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub end_points: Vec<Endpoint>,
    /// Another spelling of endPoints.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub endpoints: Vec<Endpoint>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Endpoint {
    pub name: String,
    #[schemars(with = "i64", range(min = 1, max = 65535))]
    pub port: std::num::NonZeroU16,
    /// Default: tcp.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(deserialize_with = "Protocol::deserialize_known_option")]
    pub protocol: Option<Protocol>,
    /// How its host checks that it is alive. Default: a TCP connection.
    #[serde(default, skip_serializing_if = "is_default")]
    pub probe: Probe,
    /// The Exposure's spec, without `serviceRef`. Default: local mode.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(transform = without_service_ref)]
    pub expose: ExposureSpec,
}

/// Any JSON, as its schema cannot hold it to a name or an object. A wrong one fails its service alone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct NetworkRef(serde_json::Value);

impl NetworkRef {
    /// Its name, and the prefix to create it with.
    pub fn read(&self) -> Result<(&str, Option<Ipv4Net>), String> {
        let name =
            self.0.as_str().or(self.0["metadata"]["name"].as_str()).or(self.0["name"].as_str());
        let name = name.ok_or("a network is a name, or an object with metadata.name")?;
        let prefix = serde_json::from_value::<Option<Ipv4Net>>(
            self.0["spec"]["networkAddressPrefix"].clone(),
        );
        Ok((
            name,
            prefix.map_err(|_| {
                format!("the networkAddressPrefix of {name} must read like 10.0.0.0/22")
            })?,
        ))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApplicationStatus {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// READY/ALL
    #[serde(default)]
    pub ready_services: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<ServiceStatus>,
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceStatus {
    pub name: String,
    pub node_config: String,
    /// How many are wanted.
    #[schemars(with = "i32")]
    pub replicas: u32,
    #[schemars(with = "i32")]
    pub ready_replicas: u32,
    /// Those of its endpoints' Exposures.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<String>,
    /// Why it is not Ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
}
