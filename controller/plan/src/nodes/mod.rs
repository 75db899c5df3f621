//! The Nodes that VMs become.
//!
//! ```text
//!  Mint ──> it registers ──> Label, Revoke ──> Drain ──> its VM goes ──> Remove
//!                                               └──> Uncordon, if the VM is to stay after all
//! ```
//!
//! A drain is marked on the Node with the VM that it is for, so any controller can carry it on.

pub(crate) mod join;

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use nodeboot_api::{
    Cause, ConditionType, Join, JoinCluster, Key, Kind, NodeHost, NodeInstance, Phase, Reason,
    State, shortened,
};

use crate::{
    ClusterAction, ClusterNode, Drain, Snapshot, Token, builder::PlanBuilder,
    model::target::Resource,
};

/// Also how long after its init a VM may take to register.
const TOKEN_LIFE: Duration = Duration::from_secs(15 * 60);
/// Pods are not watched, so a drain is taken up again.
const DRAIN_AGAIN: Duration = Duration::from_secs(3);

/// Whether a drain waits for this pod. On a Node that is down, an evicted pod never finishes terminating.
pub fn must_leave(pod: &Pod, node_is_ready: bool) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    let stays = matches!(phase, Some("Succeeded" | "Failed"))
        || pod.annotations().contains_key("kubernetes.io/config.mirror")
        || pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet");
    !stays && (node_is_ready || pod.metadata.deletion_timestamp.is_none())
}

fn join_of(instance: &NodeInstance) -> Option<&Join> {
    instance.spec.vm.as_ref()?.join.as_ref()
}

fn node_of<'a>(
    snapshot: &'a Snapshot,
    instance: &'a NodeInstance,
) -> Option<(&'a str, &'a ClusterNode)> {
    let name = &join_of(instance)?.node;
    Some((name, snapshot.kubernetes.nodes.get(name)?))
}

fn mark(instance: &NodeInstance) -> String {
    format!("{}/{}", instance.uid().unwrap_or_default(), instance.spec.incarnation)
}

/// The drain that is for the instance's present VM.
fn drain_of<'a>(snapshot: &'a Snapshot, instance: &'a NodeInstance) -> Option<&'a Drain> {
    node_of(snapshot, instance)?.1.drain.as_ref().filter(|drain| drain.vm == mark(instance))
}

pub(crate) fn is_draining(snapshot: &Snapshot, instance: &NodeInstance) -> bool {
    drain_of(snapshot, instance).is_some()
}

/// Whether a drain of its Node may have begun that the snapshot does not show yet.
pub(crate) fn may_be_draining(snapshot: &Snapshot, instance: &NodeInstance) -> bool {
    node_of(snapshot, instance).is_some_and(|(name, node)| {
        node.drain.is_none() && snapshot.writes.is_pending(Resource::Node, Key::global(name))
    })
}

/// Since when its Node has taken pods. Since ever, for a VM that joins no cluster.
pub(crate) fn serving_since(snapshot: &Snapshot, instance: &NodeInstance) -> Option<Timestamp> {
    let Some(join) = join_of(instance) else { return Some(Timestamp::UNIX_EPOCH) };
    snapshot.kubernetes.nodes.get(&join.node).filter(|node| node.drain.is_none())?.ready_since
}

/// Its VM is Ready, and its Node is missing or is not, through no doing of ours.
pub(crate) fn is_degraded(snapshot: &Snapshot, instance: &NodeInstance) -> bool {
    serving_since(snapshot, instance).is_none()
        && instance.holds(ConditionType::Ready)
        && !is_draining(snapshot, instance)
}

pub(crate) fn why_not_ready(snapshot: &Snapshot, instance: &NodeInstance) -> Option<Cause> {
    let name = &join_of(instance).filter(|_| is_degraded(snapshot, instance))?.node;
    let state = if snapshot.kubernetes.nodes.contains_key(name) {
        "is not Ready"
    } else {
        "has not registered"
    };
    Some(Cause::new(Reason::NodeNotReady, format!("its Node {name} {state}")))
}

pub(crate) fn drain_obstacle(snapshot: &Snapshot, instance: &NodeInstance) -> Option<Cause> {
    let what = drain_of(snapshot, instance)?.waits_for.as_ref()?;
    let message = format!("{}: draining its Node waits for {what}", Key::of(instance));
    Some(Cause::new(Reason::Draining, message))
}

/// Orders a drain of the instance's Node. True once that has finished, or if there is no Node.
pub(crate) fn ensure_drained<'a>(
    builder: &mut PlanBuilder<'a>,
    instance: &'a NodeInstance,
) -> bool {
    let Some((name, _)) = node_of(builder.snapshot, instance) else { return true };
    // A write to the Node that is under way may be the one that uncordons it.
    let is_done = drain_of(builder.snapshot, instance)
        .is_some_and(|drain| drain.waits_for.is_none())
        && !builder.snapshot.writes.is_pending(Resource::Node, Key::global(name));
    let action =
        (!is_done).then(|| ClusterAction::Drain { node: name.to_owned(), vm: mark(instance) });
    builder.node_actions.entry(name).or_insert(action);
    if !is_done {
        builder.wake_at(builder.now + DRAIN_AGAIN);
    }
    is_done
}

/// Orders the instance's Node deleted. True once it is gone.
pub(crate) fn ensure_removed<'a>(
    builder: &mut PlanBuilder<'a>,
    instance: &'a NodeInstance,
) -> bool {
    let Some((name, node)) = node_of(builder.snapshot, instance) else { return true };
    builder
        .node_actions
        .insert(name, Some(ClusterAction::Remove { node: name.to_owned(), uid: node.uid.clone() }));
    false
}

pub(crate) fn plan(builder: &mut PlanBuilder) {
    let snapshot = builder.snapshot;
    let Some(cluster) = &snapshot.settings.cluster else { return };
    let mut wanted = BTreeSet::new();
    for (key, instance) in builder.selection.of(Kind::NodeInstance, &snapshot.objects.instances) {
        let Some(join) = join_of(instance) else { continue };
        builder.focus_on(Kind::NodeInstance, key);
        reconcile_node(builder, key, instance);
        if !needs_a_token(builder, instance) {
            continue;
        }
        // A plan that left it out would revoke its token.
        builder.plan_again();
        let token = Token::of(&cluster.key, join);
        if !wanted.insert(token.secret_name()) {
            continue;
        }
        match snapshot
            .kubernetes
            .tokens
            .get(&token.secret_name())
            .map(|expires| *expires - TOKEN_LIFE / 2)
        {
            Some(renew_at) if renew_at > builder.now => builder.wake_at(renew_at),
            _ => builder.add_action(ClusterAction::Mint {
                token,
                instance: key.clone(),
                expires: builder.now + TOKEN_LIFE,
            }),
        }
    }
    builder.set_focus(None);
    for secret in snapshot.kubernetes.tokens.keys().filter(|name| !wanted.contains(*name)) {
        builder.add_action(ClusterAction::Revoke { secret: secret.clone() });
    }
}

/// Sees to a Node that no other part of the plan had anything for.
fn reconcile_node<'a>(builder: &mut PlanBuilder<'a>, key: &Key, instance: &'a NodeInstance) {
    let snapshot = builder.snapshot;
    let Some((name, node)) = node_of(snapshot, instance) else { return };
    let config = snapshot.objects.configs.get(&key.sibling(&instance.spec.config));
    let with = config.and_then(|config| config.settings().join_cluster.as_ref());
    let is_to_stay = instance.spec.state == State::Present && is_draining(snapshot, instance);
    let with = with.zip(snapshot.host(&instance.spec.host)).map(|(with, host)| on_host(with, host));
    let has_moved = |with: &JoinCluster| {
        node.topology.as_ref().is_some_and(|has| *has != ClusterNode::topology_in(&with.labels))
    };
    let action = match (&node.drain, with) {
        // A write to the instance that is under way may be the one that ends its VM.
        (Some(_), _)
            if snapshot.writes.is_pending(Resource::Ours(Kind::NodeInstance), key.clone()) =>
        {
            return;
        }
        (Some(_), _) if is_to_stay => ClusterAction::Uncordon { node: name.to_owned() },
        (Some(_), _) => ClusterAction::Remove { node: name.to_owned(), uid: node.uid.clone() },
        (None, Some(with)) if !node.is_labelled || has_moved(&with) => {
            ClusterAction::Label { node: name.to_owned(), instance: key.clone(), with }
        }
        (None, _) => return,
    };
    builder.node_actions.entry(name).or_insert(Some(action));
}

/// With the host's topology labels, where the NodeConfig gives no others.
fn on_host(with: &JoinCluster, host: &NodeHost) -> JoinCluster {
    let mut labels = ClusterNode::topology_in(host.labels());
    labels.insert(ClusterNode::HOST.into(), shortened(&host.name_any(), 63));
    labels.extend(with.labels.clone());
    JoinCluster { labels, taints: with.taints.clone() }
}

/// From when its VM is made until its Node registers, its init fails, or it has had long enough.
fn needs_a_token(builder: &mut PlanBuilder, instance: &NodeInstance) -> bool {
    let is_made =
        instance.built().is_some_and(|built| built.incarnation == instance.spec.incarnation);
    let Some(status) = instance.status.as_ref().filter(|_| is_made && !instance.is_leaving())
    else {
        return false;
    };
    let is_joining = matches!(status.phase, Phase::Starting | Phase::Initializing);
    match (node_of(builder.snapshot, instance), status.conditions.true_since(ConditionType::Ready))
    {
        // It may be left over from an earlier VM.
        (Some((_, node)), _) => {
            is_joining
                && status.init.is_none()
                && node.drain.is_none()
                && node.ready_since.is_none()
        }
        (None, Some(ready)) => {
            let until = ready.checked_add(TOKEN_LIFE).ok().filter(|until| *until > builder.now);
            until.inspect(|until| builder.wake_at(*until)).is_some()
        }
        (None, None) => is_joining,
    }
}
