//! What the planner needs of Kubernetes' own kinds.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use nodeboot_api::Key;

use crate::{Quota, RevisionId};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct KubernetesState {
    /// Namespaces that may use what hosts share. `None` is all of them, as on a standalone host.
    pub privileged: Option<BTreeSet<String>>,
    /// Namespaces that are being deleted.
    pub terminating: BTreeSet<String>,
    /// One of our CRDs is being deleted, so deleted objects must not destroy VMs or data.
    pub uninstalling: bool,
    pub nodes: BTreeMap<String, ClusterNode>,
    /// The bootstrap tokens that we minted, by the name of their Secret, and when each expires.
    pub tokens: BTreeMap<String, Timestamp>,
    /// Every Service, and our EndpointSlices. Ours have a digest of their content.
    pub endpoints: BTreeMap<EndpointsKind, BTreeMap<Key, Option<String>>>,
    /// By ResourceQuota.
    pub quotas: BTreeMap<Key, Quota>,
    /// Our ControllerRevisions, each with the digest of its data. Absent where none are kept.
    pub history: Option<BTreeMap<RevisionId, String>>,
}

/// What the planner needs of a Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterNode {
    pub uid: String,
    pub ready_since: Option<Timestamp>,
    /// It has been given its labels and taints.
    pub is_labelled: bool,
    /// The topology labels among those.
    pub topology: Option<BTreeMap<String, String>>,
    pub drain: Option<Drain>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Drain {
    /// The instance's UID and incarnation.
    pub vm: String,
    /// Absent once no pod is left to leave.
    pub waits_for: Option<String>,
}

impl ClusterNode {
    /// On a Node: the NodeInstance that it is.
    pub const INSTANCE: &str = "nodeboot.dev/instance";
    /// On a Node: the topology labels that it was last given, as JSON.
    pub const TOPOLOGY: &str = "nodeboot.dev/topology";
    /// The label that names its VM's host.
    pub const HOST: &str = "topology.nodeboot.dev/host";
    pub const DRAINING: &str = "nodeboot.dev/draining";
    pub const DRAIN_WAITS_FOR: &str = "nodeboot.dev/drain-waits-for";

    /// Those of these labels that say where a Node is, and so follow its VM.
    pub fn topology_in(labels: &BTreeMap<String, String>) -> BTreeMap<String, String> {
        let mut labels = labels.clone();
        labels.retain(|key, _| key.starts_with("topology.kubernetes.io/") || key == Self::HOST);
        labels
    }

    pub fn of(node: &Node) -> Self {
        let conditions = node.status.iter().flat_map(|status| &status.conditions).flatten();
        let ready = conditions.into_iter().find(|one| one.type_ == "Ready" && one.status == "True");
        let note = |name| node.annotations().get(name).cloned();
        let topology = note(Self::TOPOLOGY).and_then(|json| serde_json::from_str(&json).ok());
        // Its kubelet may write the annotation, and must not have us remove any other label.
        let topology = topology.as_ref().map(Self::topology_in);
        Self {
            uid: node.uid().unwrap_or_default(),
            ready_since: ready.map(|one| {
                one.last_transition_time.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0)
            }),
            is_labelled: note(Self::INSTANCE).is_some() && topology.is_some(),
            topology,
            drain: note(Self::DRAINING)
                .map(|vm| Drain { vm, waits_for: note(Self::DRAIN_WAITS_FOR) }),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum EndpointsKind {
    Service,
    EndpointSlice,
}

impl EndpointsKind {
    /// On those that are ours: a digest of what we wrote.
    pub const CONTENT: &str = "nodeboot.dev/content";
    /// The label on our EndpointSlices, and its value.
    pub const MANAGED_BY: (&str, &str) = ("endpointslice.kubernetes.io/managed-by", "nodeboot.dev");
}
