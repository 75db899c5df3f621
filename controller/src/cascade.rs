//! Tells a user's delete from one that came with an object's CRD, namespace or owner.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use nodeboot_api::{Kind, Object, State};
use nodeboot_plan::{ClusterAction, Plan, Write};

use crate::{
    cluster::{Cluster, PARALLEL_READS, is_deleting},
    view::View,
};

pub fn removes_something(plan: &Plan) -> bool {
    let removes = |write: &Write| match write {
        Write::Delete(_) => true,
        Write::Update(Object::NodeInstance(instance)) => instance.spec.state == State::Absent,
        Write::Update(Object::NodeHost(host)) => !host.spec.discards.is_empty(),
        other => is_deleting(other.object().metadata()),
    };
    plan.writes.iter().any(removes)
        || plan.chores.iter().any(|one| matches!(one, ClusterAction::Drain { .. }))
}

/// Watches can lag, so these are read again before a VM or data is destroyed. No watch event may be
/// taken in between this and the plan, as its delete would not have been checked.
pub async fn reread_owners(cluster: &Cluster, view: &mut View) -> kube::Result<()> {
    let snapshot = &view.snapshot;
    let undecided = snapshot.objects.instances.iter().filter(|(_, instance)| {
        is_deleting(&instance.metadata) && instance.spec.state == State::Present
    });
    let owners: BTreeSet<_> = undecided.map(|(key, one)| key.sibling(&one.spec.config)).collect();
    let volumes =
        snapshot.objects.volumes.iter().filter(|(_, volume)| is_deleting(&volume.metadata));
    let going = volumes.map(|(key, _)| key).chain(&owners);
    let namespaces: BTreeSet<_> = going.map(|key| key.namespace.clone()).collect();

    view.snapshot.kubernetes.uninstalling = cluster.is_uninstalling().await?;
    let read = stream::iter(&owners).map(|key| cluster.get(Kind::NodeConfig, key));
    let mut configs = read.buffer_unordered(PARALLEL_READS);
    while let Some(found) = configs.try_next().await? {
        found.into_iter().for_each(|config| view.store(Kind::NodeConfig, config));
    }
    let read = stream::iter(&namespaces).map(|name| cluster.namespace(name));
    let mut namespaces = read.buffer_unordered(PARALLEL_READS);
    while let Some(found) = namespaces.try_next().await? {
        found.iter().for_each(|namespace| view.set_namespace(namespace));
    }
    Ok(())
}
