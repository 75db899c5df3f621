//! The leader's loop: hear, plan, write.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    time::Duration,
};

use futures::{FutureExt, StreamExt, stream};
use jiff::Timestamp;
use kube::{api::DynamicObject, runtime::events::Recorder};
use nodeboot_api::{Kind, Object, State};
use nodeboot_plan::{Chore, Plan, Write, notices};
use tokio::time::{Instant, sleep_until};

use crate::{
    chores,
    cluster::{Cluster, in_time, is_going},
    monitor::Monitor,
    view::View,
    watches,
};

/// Enough to hide the round trip, and well within the API server's share for one client.
const PARALLEL_WRITES: usize = 16;
/// After a failure that no watch event is sure to follow.
pub const RETRY: Duration = Duration::from_secs(2);
/// A plan covers the whole cluster, so plans are spaced to take no more than this part of the time.
const PLANNING_SHARE: u32 = 20;

pub struct Term<'a> {
    cluster: &'a Cluster,
    monitor: &'a Monitor,
    recorder: Recorder,
    view: View,
    next_plan: Instant,
    /// When each Node's pods were last asked to leave.
    drains: BTreeMap<String, Instant>,
}

impl<'a> Term<'a> {
    pub fn new(cluster: &'a Cluster, monitor: &'a Monitor, view: View) -> Self {
        let (recorder, next_plan) = (cluster.recorder(), Instant::now());
        Self { cluster, monitor, recorder, view, next_plan, drains: BTreeMap::new() }
    }

    pub async fn serve(mut self, namespace: &str) -> Infallible {
        let mut news = watches::watch(self.cluster, namespace);
        let mut due: Option<Instant> = None;
        loop {
            let start = due.filter(|_| self.view.is_complete()).map(|due| due.max(self.next_plan));
            tokio::select! {
                Some(item) = news.next() => {
                    if self.view.hear(item) {
                        due = Some(self.next_plan);
                    }
                    continue;
                }
                () = sleep_until(start.unwrap_or(self.next_plan)), if start.is_some() => {}
            }
            while let Some(Some(item)) = news.next().now_or_never() {
                self.view.hear(item);
            }
            if self.view.is_complete() {
                let wait = self.step().await.unwrap_or_else(|error| {
                    tracing::warn!("cannot read from the cluster: {error}");
                    self.next_plan = Instant::now() + RETRY;
                    Some(RETRY)
                });
                due = wait.map(|wait| Instant::now() + wait);
            }
        }
    }

    /// Plans once and writes. Gives the time after which to do it again, unprompted.
    async fn step(&mut self) -> kube::Result<Option<Duration>> {
        for (kind, key) in self.view.due_reads() {
            let found = in_time(self.cluster.get(kind, &key)).await?;
            self.view.set_read(kind, key, found);
        }
        let mut plan = self.plan();
        if self.view.world.uninstalling || removes_something(&plan) {
            in_time(learn_why_things_go(self.cluster, &mut self.view)).await?;
            plan = self.plan();
        }

        let until = |time: Timestamp| Timestamp::now().duration_until(time).try_into();
        let mut waits = Vec::from_iter(plan.wake_at.map(|time| until(time).unwrap_or_default()));
        waits.extend(self.view.world.uninstalling.then_some(RETRY));
        waits.extend(self.write(plan.writes).await);
        waits.extend(self.do_chores(plan.chores).await);
        Ok(waits.into_iter().min())
    }

    fn plan(&mut self) -> Plan {
        let seal =
            |key: &str, text: &[u8]| nodeboot_trust::seal(key, text).map_err(|e| e.to_string());
        let began = Instant::now();
        let plan = nodeboot_plan::plan(&self.view.world, Timestamp::now(), &seal);
        self.next_plan = began + (began.elapsed() * PLANNING_SHARE).min(RETRY * 2);
        self.monitor.note_plan(&self.view.world, began.elapsed());
        plan
    }

    async fn write(&mut self, writes: Vec<Write>) -> Option<Duration> {
        let (cluster, recorder, world) = (self.cluster, self.recorder.clone(), &self.view.world);
        let writes: Vec<_> =
            writes.into_iter().map(|write| (notices(world, &write), write)).collect();
        let requests = writes.into_iter().map(async |(notices, write)| {
            let result = in_time(cluster.write(&write)).await;
            for notice in notices.into_iter().filter(|_| result.is_ok()) {
                crate::cluster::announce(&recorder, write.object(), notice).await;
            }
            (write, result)
        });
        let mut results = stream::iter(requests).buffer_unordered(PARALLEL_WRITES);
        let mut waits = Vec::new();
        while let Some((write, result)) = results.next().await {
            self.monitor.note_write(result.is_ok());
            waits.push(if self.take_in(&write, result) { Duration::ZERO } else { RETRY });
        }
        waits.into_iter().min()
    }

    /// Says whether the write changed anything.
    fn take_in(&mut self, write: &Write, result: kube::Result<Option<DynamicObject>>) -> bool {
        let (kind, key) = (write.object().kind(), write.object().key());
        let version = &write.object().metadata().resource_version;
        match result {
            Ok(Some(object)) if object.metadata.resource_version == *version => {
                tracing::warn!(
                    "the cluster dropped fields of {kind} {key}; run `nodeboot-controller crds | kubectl apply -f -`"
                );
                return false;
            }
            Ok(Some(object)) => self.view.store(kind, object),
            Ok(None) => drop(self.view.world.remove(kind, &key)),
            Err(error) => {
                let code = if let kube::Error::Api(status) = &error { status.code } else { 500 };
                // With these two the view was behind, and a watch is about to say so.
                if !matches!(code, 404 | 409) {
                    tracing::warn!("cannot write {kind} {key}: {error}");
                }
                // It may have been made all the same, and the room that it takes must be counted.
                if code >= 500 || code == 409 && matches!(write, Write::Create(_)) {
                    self.view.doubt(kind, key);
                }
                return false;
            }
        }
        true
    }

    async fn do_chores(&mut self, mut chores: Vec<Chore>) -> Option<Duration> {
        self.drains.retain(|_, asked| asked.elapsed() < RETRY);
        chores.retain(|chore| match chore {
            Chore::Drain { node, .. } if self.view.world.nodes[node].drain.is_none() => true,
            Chore::Drain { node, .. } if self.drains.contains_key(node) => false,
            Chore::Drain { node, .. } => self.drains.insert(node.clone(), Instant::now()).is_none(),
            _ => true,
        });
        let cluster = self.cluster;
        let requests = chores
            .iter()
            .map(async |chore| (chore, in_time(chores::carry_out(cluster, chore)).await));
        let mut results = stream::iter(requests).buffer_unordered(PARALLEL_WRITES);
        let mut waits = Vec::new();
        while let Some((chore, result)) = results.next().await {
            self.monitor.note_write(result.is_ok());
            let news =
                result.inspect_err(|error| tracing::warn!("cannot carry out {chore:?}: {error}"));
            waits.push(if news.is_ok_and(|news| self.view.hear(news)) {
                Duration::ZERO
            } else {
                RETRY
            });
        }
        waits.into_iter().min()
    }
}

fn removes_something(plan: &Plan) -> bool {
    let removes = |write: &Write| match write {
        Write::Delete(_) => true,
        Write::Update(Object::NodeInstance(instance)) => instance.spec.state == State::Absent,
        Write::Update(Object::NodeHost(host)) => !host.spec.discards.is_empty(),
        other => is_going(other.object().metadata()),
    };
    plan.writes.iter().any(removes)
        || plan.chores.iter().any(|one| matches!(one, Chore::Drain { .. }))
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
