//! The leader's loop: watch, plan, write. Watches are read all along, however slow a write is.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    pin::pin,
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    future::LocalBoxFuture,
    stream::{self, FuturesUnordered, LocalBoxStream},
};
use jiff::Timestamp;
use kube::runtime::events::Recorder;
use nodeboot_api::{Key, Kind};
use nodeboot_plan::{ClusterAction, Plan, PlannedEvent, Queue, Target, Write, events_for};
use tokio::time::{Instant, sleep_until};

use crate::{
    cascade::{removes_something, reread_owners},
    cluster::{Cluster, PARALLEL_READS, record_event, with_timeout},
    monitor::Monitor,
    queues::Queues,
    request::{Failure, Outcome, Request},
    view::View,
    watches::{self, WatchEvent},
};

/// After a failure that no watch event is sure to follow.
pub const RETRY: Duration = Duration::from_secs(2);
/// To bound CPU use, the next plan starts after this many times the last one's duration, at most 4 s.
const PLANNING_SHARE: u32 = 20;
/// Spacing that was not used is saved up to this much, as one change takes a few plans in a row.
const SAVED_SPACING: Duration = Duration::from_secs(2);
/// How long a plan waits for the last one's writes, of which it would have to plan around the rest.
const WAIT_FOR_WRITES: Duration = Duration::from_millis(200);

pub struct LeaderLoop<'a> {
    cluster: &'a Cluster,
    monitor: &'a Monitor,
    recorder: Recorder,
    view: View,
    events: LocalBoxStream<'static, WatchEvent>,
    queues: Queues<Queue, (Target, Request)>,
    in_flight: FuturesUnordered<LocalBoxFuture<'a, (Target, usize, Outcome)>>,
    /// The last plan's requests that have yet to end, and when they were made.
    batch: (BTreeSet<Target>, Instant),
    /// When there is a reason to plan.
    due: Option<Instant>,
    next_plan: Instant,
    /// When each Node's pods were last asked to leave.
    drains: BTreeMap<String, Instant>,
}

impl<'a> LeaderLoop<'a> {
    pub fn new(cluster: &'a Cluster, monitor: &'a Monitor, view: View, namespace: &str) -> Self {
        Self {
            cluster,
            monitor,
            recorder: cluster.recorder(),
            view,
            events: watches::watch(cluster, namespace).boxed_local(),
            queues: Queues::new(),
            in_flight: FuturesUnordered::new(),
            batch: (BTreeSet::new(), Instant::now()),
            due: None,
            next_plan: Instant::now(),
            drains: BTreeMap::new(),
        }
    }

    pub async fn serve(mut self) -> Infallible {
        loop {
            let (unfinished, sent_at) = &self.batch;
            let writes_end =
                *sent_at + if unfinished.is_empty() { Duration::ZERO } else { WAIT_FOR_WRITES };
            let start = self.due.filter(|_| self.view.is_complete());
            let start = start.map(|due| due.max(self.next_plan).max(writes_end));
            tokio::select! {
                () = self.handle_next() => continue,
                () = sleep_until(start.unwrap_or(writes_end)), if start.is_some() => {}
            }
            while self.handle_next().now_or_never().is_some() {}
            self.due = None;
            if let Err(error) = self.step().await {
                tracing::warn!("cannot read from the cluster: {error}");
                self.next_plan = Instant::now() + RETRY;
                self.plan_in(RETRY);
            }
        }
    }

    fn plan_in(&mut self, wait: Duration) {
        self.due = self.due.into_iter().chain([Instant::now() + wait]).min();
    }

    /// Takes in one watch event, or the outcome of one request.
    async fn handle_next(&mut self) {
        tokio::select! {
            Some(event) = self.events.next() => {
                if self.view.handle(event) {
                    self.plan_in(Duration::ZERO);
                }
            }
            Some((target, weight, outcome)) = self.in_flight.next() => {
                self.queues.finish(&target.queue(), weight);
                self.finish(&target, outcome);
                self.send_waiting();
            }
        }
    }

    async fn while_watching<T>(&mut self, read: impl Future<Output = T>) -> T {
        let mut read = pin!(read);
        loop {
            tokio::select! {
                result = &mut read => return result,
                () = self.handle_next() => {}
            }
        }
    }

    /// Reads what the watches do not bring, plans once, and queues the plan's requests.
    async fn step(&mut self) -> kube::Result<()> {
        self.read_references(true).await?;
        if self.view.lacks_a_reference() {
            // With no watch read meanwhile, so that no stream of new references puts the plan off.
            self.read_references(false).await?;
        }
        let Some(mut plan) = self.plan() else { return Ok(()) };
        if self.view.snapshot.kubernetes.uninstalling || removes_something(&plan) {
            drop(plan);
            with_timeout(reread_owners(self.cluster, &mut self.view)).await?;
            let Some(again) = self.plan() else { return Ok(()) };
            plan = again;
        }
        if let Some(time) = plan.wake_at {
            self.plan_in(Timestamp::now().duration_until(time).try_into().unwrap_or_default());
        }
        if self.view.snapshot.kubernetes.uninstalling {
            self.plan_in(RETRY);
        }
        self.queue(plan);
        Ok(())
    }

    async fn read_references(&mut self, watches: bool) -> kube::Result<()> {
        let cluster = self.cluster;
        let read = async |(kind, key): (Kind, Key)| {
            let found = with_timeout(cluster.get(kind, &key)).await;
            (kind, key, found)
        };
        let mut reads =
            stream::iter(self.view.begin_reads()).map(read).buffer_unordered(PARALLEL_READS);
        while let Some((kind, key, found)) =
            if watches { self.while_watching(reads.next()).await } else { reads.next().await }
        {
            self.view.set_read(kind, key, found?);
        }
        Ok(())
    }

    /// Absent while a kind is being listed again, whose end is a reason to plan.
    fn plan(&mut self) -> Option<Plan> {
        if !self.view.is_complete() {
            return None;
        }
        let (began, now) = (Instant::now(), Timestamp::now());

        let plan = self.view.plan(now);
        let saved = began.checked_sub(SAVED_SPACING).unwrap_or(began);
        let spaced = self.next_plan.max(saved) + began.elapsed() * PLANNING_SHARE;
        self.next_plan = spaced.min(began + RETRY * 2);
        let changed = std::mem::take(&mut self.view.changed);
        self.monitor.note_plan(&self.view.snapshot.objects, changed, began.elapsed());
        Some(plan)
    }

    fn queue(&mut self, Plan { writes, mut chores, .. }: Plan) {
        self.drains.retain(|_, asked| asked.elapsed() < RETRY);
        chores.retain(|action| match action {
            ClusterAction::Drain { node, .. }
                if self.view.snapshot.kubernetes.nodes[node].drain.is_none() =>
            {
                true
            }
            ClusterAction::Drain { node, .. } if self.drains.contains_key(node) => false,
            ClusterAction::Drain { node, .. } => {
                self.drains.insert(node.clone(), Instant::now()).is_none()
            }
            _ => true,
        });
        let snapshot = &self.view.snapshot;
        let writes = writes.into_iter().map(|write| {
            let (target, events) =
                (Target::of_write(snapshot, &write), events_for(snapshot, &write));
            (target, Request::Write(write, events))
        });
        let chores =
            chores.into_iter().map(|one| (Target::of_action(snapshot, &one), Request::Action(one)));
        let statuses =
            self.view.unreported().map(|(target, one)| (target, Request::Unreadable(one.into())));
        let requests: Vec<_> = writes.chain(chores).chain(statuses).collect();

        self.batch = (requests.iter().map(|(target, _)| target.clone()).collect(), Instant::now());
        for (target, request) in requests {
            self.view.begin_write(&target, request.write());
            self.queues.push(
                target.queue(),
                request.write().map_or(1, Write::weight),
                (target, request),
            );
        }
        self.send_waiting();
    }

    fn send_waiting(&mut self) {
        let (writes, now) = (&self.view.snapshot.writes, Timestamp::now());
        for (target, _) in self.queues.cancel(|(target, _)| !writes.is_backing_off(target, now)) {
            self.end(&target);
            self.plan_in(Duration::ZERO);
        }
        while let Some((weight, (target, request))) = self.queues.pop(Queue::is_for_hosts) {
            let (cluster, recorder) = (self.cluster, self.recorder.clone());
            let sent = async move { (target, weight, request.send(cluster, &recorder).await) };
            self.in_flight.push(sent.boxed_local());
        }
    }

    fn end(&mut self, target: &Target) {
        self.view.end_write(target);
        self.batch.0.remove(target);
    }

    fn finish(&mut self, target: &Target, Outcome { result, response }: Outcome) {
        self.monitor.note_write(result.is_ok());
        let has_changed = response.is_some_and(|response| self.view.handle_response(response));
        self.end(target);
        let snapshot = &mut self.view.snapshot;
        match &result {
            Ok(()) => snapshot.writes.note_success(target),
            Err(Failure::Conflict) => {}
            Err(Failure::Refused(why)) => {
                tracing::warn!("cannot {target}: {why}");
                let cause = snapshot.writes.note_failure(target, why, Timestamp::now());
                if let Some((cause, (kind, key))) = cause.zip(target.owner())
                    && let Some(metadata) = snapshot.objects.metadata(*kind, key)
                {
                    record_event(
                        &self.recorder,
                        *kind,
                        metadata,
                        PlannedEvent { is_warning: true, cause },
                    );
                }
            }
        }
        // A refused write is held back by the planner. Any other would be repeated at once.
        let may_repeat = !has_changed && !matches!(result, Err(Failure::Refused(_)));
        self.plan_in(if may_repeat { RETRY } else { Duration::ZERO });
    }
}
