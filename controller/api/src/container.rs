//! Container images that a VM runs in place of an init file, and the names by which they find others.

use std::net::IpAddr;

use kube::ResourceExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Artifact, EnvVar, NodeInstance, Pinned, SecretRef, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Container {
    #[schemars(pattern(r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$"))]
    pub name: String,
    /// As Docker names it, such as nginx:1.27 or registry:5000/a/b@sha256:HEX.
    #[schemars(length(min = 1, max = 1024))]
    pub image: String,
    /// A Secret with the registry's login.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
    /// Run in place of the image's Entrypoint and Cmd.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// Added to the image's Env and to the NodeConfig's envVars.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024))]
    pub env: Vec<EnvVar>,
    /// Which of the NodeConfig's volumes it sees, and where.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub volume_mounts: Vec<VolumeMount>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct VolumeMount {
    /// The volume's name. An empty volume is formatted.
    #[schemars(length(max = 20))]
    pub name: String,
    /// An absolute path in the container.
    #[schemars(length(max = 1024))]
    pub mount_path: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub read_only: bool,
}

impl Container {
    /// Its image, as a file to fetch.
    pub fn artifact(&self) -> Artifact {
        let image = self.image.trim();
        Artifact {
            url: format!("docker://{image}"),
            hash: image.split_once('@').map(|(_, digest)| digest.to_owned()),
            secret_ref: self.secret_ref.clone(),
            ..Artifact::default()
        }
    }
}

/// Lets a NodeConfig's containers reach another's replicas by a name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PeerName {
    #[schemars(pattern(r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$"))]
    pub name: String,
    /// In the same namespace.
    pub node_config: String,
}

/// Where a [`PeerName`] leads from one VM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PeerAddresses {
    pub name: String,
    pub addresses: Vec<IpAddr>,
}

impl NodeInstance {
    /// Outside the spec, as a new generation would make the instance's status count as out of date.
    pub const PEERS: &str = "nodeboot.dev/peers";

    pub fn peers(&self) -> Vec<PeerAddresses> {
        self.annotations()
            .get(Self::PEERS)
            .and_then(|json| serde_json::from_str(json).ok())
            .unwrap_or_default()
    }

    pub fn set_peers(&mut self, peers: &[PeerAddresses]) {
        if self.peers() != peers {
            self.annotations_mut().insert(Self::PEERS.into(), serde_json::json!(peers).to_string());
        }
    }
}

/// A container as its host is told of it. Its command and variables are sealed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VmContainer {
    pub name: String,
    pub image: Pinned,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volume_mounts: Vec<VolumeMount>,
}
