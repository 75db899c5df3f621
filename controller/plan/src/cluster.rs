//! The controller's settings, which a standalone host has none of.

use std::time::Duration;

use nodeboot_api::{Membership, Span};
use nodeboot_trust::SigningKey;

/// So that a few can be lost before a host counts as silent.
const HEARTBEATS_IN_A_SILENCE: u32 = 4;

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
