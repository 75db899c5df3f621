//! The controller's loop: hear, plan, write.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Context;
use futures::{FutureExt, StreamExt, stream};
use jiff::Timestamp;
use nodeboot_api::{Kind, Object, State};
use nodeboot_plan::{Plan, Write};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{Instant, sleep_until},
};

use crate::{
    cluster::{Cluster, is_going},
    view::View,
    watches,
};

/// Enough to hide the round trip, and well within the API server's share for one client.
const PARALLEL_WRITES: usize = 16;
/// After a failure that no watch event is sure to follow.
const RETRY: Duration = Duration::from_secs(2);

pub async fn run() -> anyhow::Result<()> {
    let cluster = Cluster(kube::Client::try_default().await.context("cannot find the cluster")?);
    let system = cluster.namespace("kube-system").await.context("cannot reach the cluster")?;
    let site = system.and_then(|namespace| namespace.uid);
    let view = View::new(site.context("the cluster has no kube-system namespace")?);
    let mut terminate = signal(SignalKind::terminate())?;
    tracing::info!("watching cluster {}", view.world.site);
    // Each write stands alone, so stopping between any two is safe.
    tokio::select! {
        () = reconcile(&cluster, view) => {}
        _ = terminate.recv() => {}
    }
    Ok(())
}

async fn reconcile(cluster: &Cluster, mut view: View) {
    let mut news = watches::watch(cluster);
    let mut due = None;
    loop {
        let mut changed = tokio::select! {
            Some(item) = news.next() => view.hear(item),
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => true,
        };
        while let Some(Some(item)) = news.next().now_or_never() {
            changed |= view.hear(item);
        }
        if changed && view.is_complete() {
            let wait = step(cluster, &mut view).await.unwrap_or_else(|error| {
                tracing::warn!("cannot read from the cluster: {error}");
                Some(RETRY)
            });
            due = wait.map(|wait| Instant::now() + wait);
        }
    }
}

/// Plans once and writes. Gives the time after which to do it again, unprompted.
async fn step(cluster: &Cluster, view: &mut View) -> kube::Result<Option<Duration>> {
    for (kind, key) in view.references_to_read() {
        let found = cluster.get(kind, &key).await?;
        view.set_reference(kind, key, found);
    }
    let mut plan = make_plan(view);
    if view.world.uninstalling || plan.writes.iter().any(removes_something) {
        learn_why_things_go(cluster, view).await?;
        plan = make_plan(view);
    }

    let until = |time: Timestamp| Timestamp::now().duration_until(time).try_into();
    let mut waits: Vec<Duration> =
        plan.wake_at.map(|time| until(time).unwrap_or_default()).into_iter().collect();
    waits.extend(view.world.uninstalling.then_some(RETRY));
    let requests = plan.writes.iter().map(|write| cluster.write(write).map(move |r| (write, r)));
    let mut results = stream::iter(requests).buffer_unordered(PARALLEL_WRITES);
    while let Some((write, result)) = results.next().await {
        let (kind, key) = (write.object().kind(), write.object().key());
        waits.push(if result.is_ok() { Duration::ZERO } else { RETRY });
        match result {
            Ok(Some(object)) => view.store(kind, object),
            Ok(None) => drop(view.world.remove(kind, &key)),
            // The view was behind, and a watch is about to say so.
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
            Err(error) => tracing::warn!("cannot write {kind} {key}: {error}"),
        }
    }
    Ok(waits.into_iter().min())
}

fn make_plan(view: &View) -> Plan {
    let seal = |key: &str, text: &[u8]| nodeboot_trust::seal(key, text).map_err(|e| e.to_string());
    nodeboot_plan::plan(&view.world, Timestamp::now(), &seal)
}

fn removes_something(write: &Write) -> bool {
    match write {
        Write::Delete(_) => true,
        Write::Update(Object::NodeInstance(instance)) => instance.spec.state == State::Absent,
        Write::Update(Object::NodeHost(host)) => !host.spec.discards.is_empty(),
        other => is_going(other.object().metadata()),
    }
}

/// Objects also go with their definition, namespace or owner, and a watch may tell of that too late.
async fn learn_why_things_go(cluster: &Cluster, view: &mut View) -> kube::Result<()> {
    view.world.uninstalling = cluster.is_uninstalling().await?;
    let undecided = view.world.instances.iter().filter(|(_, instance)| {
        is_going(&instance.metadata) && instance.spec.state == State::Present
    });
    let owners: BTreeSet<_> = undecided.map(|(key, one)| key.sibling(&one.spec.config)).collect();
    for key in &owners {
        if let Some(config) = cluster.get(Kind::NodeConfig, key).await? {
            view.store(Kind::NodeConfig, config);
        }
    }
    let volumes = view.world.volumes.iter().filter(|(_, volume)| is_going(&volume.metadata));
    let going = volumes.map(|(key, _)| key).chain(&owners);
    for name in going.map(|key| key.namespace.clone()).collect::<BTreeSet<_>>() {
        if let Some(namespace) = cluster.namespace(&name).await? {
            view.set_namespace(&namespace);
        }
    }
    Ok(())
}
