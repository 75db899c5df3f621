//! Carries out what the planner wants done to Nodes, pods, bootstrap tokens, Services and history.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    apps::v1::ControllerRevision,
    core::v1::{Node, Pod, Secret},
};
use kube::{
    Api, ResourceExt,
    api::{
        DeleteParams, DynamicObject, EvictParams, ListParams, Patch, PatchParams, PostParams,
        Preconditions,
    },
    core::{ObjectMeta, PartialObjectMeta, PartialObjectMetaExt},
    runtime::watcher::Event,
};
use nodeboot_api::{JoinCluster, Key};
use nodeboot_plan::{ClusterAction, ClusterNode, Token, must_leave};
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, FIELD_MANAGER, named},
    watches::{WatchEvent, resource_of},
};

pub const TOKEN_NAMESPACE: &str = "kube-system";
/// On a token's Secret. Its value is the token's id.
pub const TOKEN_LABEL: &str = "nodeboot.dev/bootstrap-token";
/// Beside it, so that watching Secrets' metadata is enough.
pub const EXPIRY_ANNOTATION: &str = "nodeboot.dev/expires";
/// kubeadm lets the first register Nodes. The second is for other clusters to bind.
const TOKEN_GROUPS: &str =
    "system:bootstrappers:kubeadm:default-node-token,system:bootstrappers:nodeboot";

/// Gives the outcome as a watch would tell it.
pub async fn carry_out(cluster: &Cluster, action: &ClusterAction) -> kube::Result<WatchEvent> {
    let secrets = Api::<Secret>::namespaced(cluster.0.clone(), TOKEN_NAMESPACE);
    let nodes = Api::<Node>::all(cluster.0.clone());
    let changed = |node| WatchEvent::Node(Box::new(Event::Apply(node)));
    let listings = |kind, key: &Key| {
        Api::<DynamicObject>::namespaced_with(cluster.0.clone(), &key.namespace, &resource_of(kind))
    };
    let revisions =
        |key: &Key| Api::<ControllerRevision>::namespaced(cluster.0.clone(), &key.namespace);
    Ok(match action {
        ClusterAction::CreateRevision(revision) => {
            let created =
                revisions(&Key::of(&**revision)).create(&PostParams::default(), revision).await?;
            WatchEvent::Revision(Event::Apply(created.metadata.into_response_partial()))
        }
        ClusterAction::DeleteRevision(id) => {
            unless_gone(
                revisions(&id.config).delete(&id.key().name, &DeleteParams::default()).await,
            )?;
            WatchEvent::Revision(Event::Delete(id.metadata().into_response_partial()))
        }
        ClusterAction::Mint { token, instance, expires } => {
            let secret = cluster
                .apply::<Secret>(&secrets, token_secret(token, instance, &format!("{expires:.0}")))
                .await?;
            WatchEvent::Token(Event::Apply(secret.metadata.into_response_partial()))
        }
        ClusterAction::Revoke { secret } => {
            unless_gone(secrets.delete(secret, &DeleteParams::default()).await)?;
            WatchEvent::Token(Event::Delete(named(secret).into_response_partial()))
        }
        ClusterAction::Label { node, instance, with } => {
            let labelling = labelling(&nodes.get(node).await?, instance, with);
            changed(patch(&nodes, node, labelling).await?)
        }
        ClusterAction::Drain { node, vm } => changed(drain(cluster, &nodes, node, vm).await?),
        ClusterAction::Publish { kind, key, object } => {
            let (mut object, resource) = (object.clone(), resource_of(*kind));
            (object["apiVersion"], object["kind"]) =
                (resource.api_version.into(), resource.kind.into());
            let params = PatchParams::apply(FIELD_MANAGER).force();
            let written = listings(*kind, key)
                .patch_metadata(&key.name, &params, &Patch::Apply(object))
                .await?;
            WatchEvent::Endpoints(*kind, Event::Apply(written))
        }
        ClusterAction::Withdraw { kind, key } => {
            unless_gone(listings(*kind, key).delete(&key.name, &DeleteParams::default()).await)?;
            let metadata =
                ObjectMeta { namespace: Some(key.namespace.clone()), ..named(&key.name) };
            WatchEvent::Endpoints(
                *kind,
                Event::Delete(PartialObjectMeta {
                    types: None,
                    metadata,
                    _phantom: <_>::default(),
                }),
            )
        }
        ClusterAction::Uncordon { node } => {
            changed(patch(&nodes, node, marking(None, None)).await?)
        }
        ClusterAction::Remove { node, uid } => {
            let only_this = Preconditions { uid: Some(uid.clone()), resource_version: None };
            unless_gone(
                nodes.delete(node, &DeleteParams::default().preconditions(only_this)).await,
            )?;
            WatchEvent::Node(Box::new(Event::Delete(Node {
                metadata: named(node),
                ..Node::default()
            })))
        }
    })
}

fn token_secret(token @ Token { id, secret }: &Token, instance: &Key, expires: &str) -> Value {
    json!({
        "metadata": {
            "name": token.secret_name(),
            "labels": {TOKEN_LABEL: id},
            "annotations": {EXPIRY_ANNOTATION: expires},
        },
        "type": "bootstrap.kubernetes.io/token",
        "stringData": {
            "description": format!("for NodeInstance {instance} to join"),
            "token-id": id,
            "token-secret": secret,
            "expiration": expires,
            "usage-bootstrap-authentication": "true",
            "usage-bootstrap-signing": "true",
            "auth-extra-groups": TOKEN_GROUPS,
        },
    })
}

/// Labels and taints are given once, so that others may remove them. Its topology follows its VM.
fn labelling(node: &Node, instance: &Key, with: &JoinCluster) -> Value {
    let instance = format!("{}/{}", instance.namespace, instance.name);
    let topology = ClusterNode::topology_in(&with.labels);
    let outdated = ClusterNode::of(node).topology.into_iter().flatten().map(|(key, _)| (key, None));
    let is_new = !node.annotations().contains_key(ClusterNode::INSTANCE);
    let given = if is_new { &with.labels } else { &topology };
    let labels = BTreeMap::from_iter(
        outdated.chain(given.iter().map(|(key, value)| (key.clone(), Some(value)))),
    );

    let spec = node.spec.clone().unwrap_or_default();
    let has = spec.taints.iter().flatten().map(|taint| json!(taint));
    let all = has.chain(with.taints.iter().filter(|_| is_new).map(|taint| json!(taint)));
    let taints: BTreeMap<_, _> =
        all.map(|one| (format!("{} {}", one["key"], one["effect"]), one)).collect();
    json!({
        "metadata": {
            "resourceVersion": node.resource_version(),
            "labels": labels,
            "annotations": {ClusterNode::INSTANCE: instance, ClusterNode::TOPOLOGY: json!(topology).to_string()},
        },
        "spec": {
            "taints": Vec::from_iter(taints.into_values()),
            // The API server lets it be set only once.
            "providerID": spec.provider_id.unwrap_or(format!("nodeboot://{instance}")),
        },
    })
}

fn marking(vm: Option<&str>, waits_for: Option<&str>) -> Value {
    json!({
        "metadata": {"annotations": {ClusterNode::DRAINING: vm, ClusterNode::DRAIN_WAITS_FOR: waits_for}},
        "spec": {"unschedulable": vm.is_some()},
    })
}

async fn drain(cluster: &Cluster, nodes: &Api<Node>, name: &str, vm: &str) -> kube::Result<Node> {
    let node = nodes.get(name).await?;
    let known = ClusterNode::of(&node);
    // Cordoned before its pods are counted, so that no more come.
    if known.drain.is_none_or(|drain| drain.vm != vm) {
        return patch(nodes, name, marking(Some(vm), Some("its pods"))).await;
    }

    let on_it = ListParams::default().fields(&format!("spec.nodeName={name}"));
    let pods = Api::<Pod>::all(cluster.0.clone()).list(&on_it).await?;
    let (mut leaving, mut refused) = (None, None);
    for pod in pods.iter().filter(|pod| must_leave(pod, known.ready_since.is_some())) {
        let key = Key::of(pod);
        leaving.get_or_insert_with(|| format!("pod {key} to end"));
        if pod.metadata.deletion_timestamp.is_some() {
            continue;
        }
        let api = Api::<Pod>::namespaced(cluster.0.clone(), &key.namespace);
        match unless_gone(api.evict(&key.name, &EvictParams::default()).await) {
            Err(kube::Error::Api(status)) => {
                _ = refused.get_or_insert(format!("pod {key}: {}", status.message))
            }
            other => other?,
        }
    }
    patch(nodes, name, marking(Some(vm), refused.or(leaving).as_deref())).await
}

async fn patch(nodes: &Api<Node>, name: &str, change: Value) -> kube::Result<Node> {
    nodes.patch(name, &PatchParams::default(), &Patch::Merge(change)).await
}

fn unless_gone<T>(result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        other => other.map(drop),
    }
}
