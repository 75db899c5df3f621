//! What the planner is told by flags and keys, which does not change while it runs.

use std::{collections::BTreeMap, time::Duration};

use ipnet::Ipv4Net;
use nodeboot_api::{Artifact, Membership, Span};
use nodeboot_trust::SigningKey;

/// So that a few can be lost before a host counts as silent.
const HEARTBEATS_IN_A_SILENCE: u32 = 4;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SiteSettings {
    /// The id of the cluster or standalone host.
    pub site: String,
    /// What the VMs of an Application boot, unless it says otherwise.
    pub application_image: Option<Artifact>,
    /// The addresses of the relays that `ingressRef` may name.
    pub relays: BTreeMap<String, String>,
    /// Where overlays get their prefixes. Without it, each must give its own.
    pub overlay_pool: Option<Ipv4Net>,
    /// A standalone host's, in place of a cluster's key.
    pub own_key: Option<SigningKey>,
    /// A standalone host's, whose status does not list them.
    pub own_bridges: Vec<String>,
    /// Absent on a standalone host.
    pub cluster: Option<Cluster>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    /// Holds the hosts' Leases.
    pub namespace: String,
    pub key: SigningKey,
    /// With no heartbeat for this long, a host is silent.
    pub silence: Duration,
    /// Silent for this long, it is lost.
    pub loss: Duration,
    /// Absent when the controller does not know how a VM would reach the API server.
    pub join: Option<JoinPoint>,
}

/// Where VMs find the API server, and how they know it.
#[derive(Clone, Debug, PartialEq)]
pub struct JoinPoint {
    pub url: String,
    /// HOST:PORT
    pub endpoint: String,
    /// PEM
    pub ca: String,
    /// As kubeadm pins them: `sha256:HEX` of each CA's public key.
    pub ca_hashes: Vec<String>,
}

impl Cluster {
    pub const DEFAULT_NAMESPACE: &str = "nodeboot-system";

    pub(crate) fn membership(&self) -> Membership {
        Membership {
            namespace: self.namespace.clone(),
            heartbeat: Span::seconds((self.silence / HEARTBEATS_IN_A_SILENCE).as_secs().max(1)),
            controller_key: self.key.public_key(),
        }
    }
}
