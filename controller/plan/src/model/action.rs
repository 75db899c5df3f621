//! What is to be done to the cluster's own kinds, of which the planner sees only a little.

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::ControllerRevision;
use nodeboot_api::{JoinCluster, Key};

use crate::{EndpointsKind, RevisionId, Token};

#[derive(Clone, Debug, PartialEq)]
pub enum ClusterAction {
    /// Makes a token work, or work for longer.
    Mint {
        token: Token,
        instance: Key,
        expires: Timestamp,
    },
    Revoke {
        secret: String,
    },
    Label {
        node: String,
        instance: Key,
        with: JoinCluster,
    },
    /// Cordons a Node, evicts its pods, and notes on it what is left.
    Drain {
        node: String,
        vm: String,
    },
    Uncordon {
        node: String,
    },
    Remove {
        node: String,
        uid: String,
    },
    /// Creates or updates it.
    Publish {
        kind: EndpointsKind,
        key: Key,
        object: serde_json::Value,
    },
    Withdraw {
        kind: EndpointsKind,
        key: Key,
    },
    CreateRevision(Box<ControllerRevision>),
    DeleteRevision(RevisionId),
}
