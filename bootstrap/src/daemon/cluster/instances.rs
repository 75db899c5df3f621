//! Hands the cluster's instances to the workers, and writes back how they are.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use kube::{Api, Client, runtime::watcher::Error::InitialListFailed};
use nodeboot_api::{ConditionType, Key, NodeInstance, NodeInstanceStatus, Phase, Reason};
use tokio::time::Instant;

use super::{ignore_conflict, link, post, reflector::Reflector};
use crate::{
    host::{Host, identity},
    protocol::ClusterLink,
    status_store::Authority,
};

const PARALLEL_WRITES: usize = 8;
/// A phase that passes sooner is never written.
const LAG_OF_A_PHASE: Duration = Duration::from_secs(2);
/// Of progress within a phase, such as an address or more bytes.
const LAG_OF_A_DETAIL: Duration = Duration::from_secs(15);

pub struct InstanceSync {
    host: Arc<Host>,
    client: Client,
    pub reflector: Reflector<NodeInstance>,
    /// Since when each status in the cluster has been out of date.
    behind: BTreeMap<Key, Instant>,
}

impl InstanceSync {
    pub fn new(host: Arc<Host>, client: Client) -> Self {
        let reflector =
            Reflector::new(client.clone(), format!("spec.host={}", host.context.identity.name));
        Self { host, client, reflector, behind: BTreeMap::new() }
    }

    pub async fn handle_next(&mut self) {
        let was_current = self.reflector.is_current();
        match self.reflector.handle_next().await {
            Err(InitialListFailed(kube::Error::Api(status))) if status.code == 404 => {
                self.reflector.forget_all();
                link::set(
                    &self.host,
                    ClusterLink::Unreachable("it has no kind NodeInstance".into()),
                );
            }
            Err(error) => link::note(&self.host, Some(&error)),
            Ok(()) if self.reflector.is_current() && !was_current => link::note(&self.host, None),
            Ok(()) => {}
        }
    }

    pub fn assign(&self) {
        // A watch outlives its credentials, and must not bring back a VM that has been purged.
        if link::is_refused(&self.host) {
            return;
        }
        let Some(objects) = &self.reflector.objects else { return };
        self.host.assign(Authority::Cluster, self.reflector.decoded(), |identity| {
            objects
                .get(&Key::new(&identity.namespace, &identity.name))
                .is_some_and(|one| one.0.is_err())
        });
    }

    /// Gives the time at which a status that has been held back is due.
    pub async fn sync(&mut self) -> anyhow::Result<Option<Instant>> {
        let (now, earlier) = (Instant::now(), std::mem::take(&mut self.behind));
        let (mut changed, mut later) = (Vec::new(), Vec::new());
        self.host.context.store.read(|store| {
            for instance in self.reflector.decoded() {
                let status =
                    store.reports.get(&identity(instance)).and_then(|one| one.status_for(instance));
                let Some(new) = status.filter(|new| Some(*new) != instance.status.as_ref()) else {
                    continue;
                };
                let since = earlier.get(&Key::of(instance)).copied().unwrap_or(now);
                match since + lag(instance.status.as_ref(), new) {
                    due if due > now => later.push((Key::of(instance), since, due)),
                    _ => {
                        changed.push(NodeInstance { status: Some(new.clone()), ..instance.clone() })
                    }
                }
            }
        });
        let due = later.iter().map(|(.., due)| *due).min();
        self.behind = later.into_iter().map(|(key, since, _)| (key, since)).collect();

        let client = self.client.clone();
        let write = move |instance: NodeInstance| {
            let Key { namespace, name } = Key::of(&instance);
            let api = Api::<NodeInstance>::namespaced(client.clone(), &namespace);
            async move { ignore_conflict(api.replace_status(&name, &post(), &instance).await) }
        };
        let results: Vec<_> =
            stream::iter(changed).map(write).buffer_unordered(PARALLEL_WRITES).collect().await;
        for result in results {
            result?.into_iter().for_each(|written| self.reflector.store(written));
        }
        Ok(due)
    }
}

/// How long a change may wait for the next. Only routine steps on the way up or down do.
fn lag(old: Option<&NodeInstanceStatus>, new: &NodeInstanceStatus) -> Duration {
    use Reason::{Fetching, Initializing, Replacing, Restarting, Starting, Terminating};
    let is_routine = |status: &NodeInstanceStatus| {
        let reason = status.conditions.cause(ConditionType::Ready).map(|cause| cause.reason);
        let is_unplaced = status.phase == Phase::Pending && status.vm.is_none();
        is_unplaced
            || matches!(
                reason,
                Some(Fetching | Starting | Initializing | Replacing | Restarting | Terminating)
            )
    };
    match old {
        _ if !is_routine(new) || new.phase == Phase::Pending => Duration::ZERO,
        Some(old)
            if !is_routine(old)
                || old.next != new.next
                || old.operation != new.operation
                || old.current_move != new.current_move =>
        {
            Duration::ZERO
        }
        Some(old)
            if (old.phase, old.observed_generation) == (new.phase, new.observed_generation) =>
        {
            LAG_OF_A_DETAIL
        }
        _ => LAG_OF_A_PHASE,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(phase: Phase, reason: Reason) -> NodeInstanceStatus {
        let mut status = NodeInstanceStatus { phase, ..<_>::default() };
        status.conditions.set(ConditionType::Ready, phase == Phase::Ready, reason, <_>::default());
        status
    }

    #[test]
    fn becoming_ready_failing_and_going_down_are_told_at_once() {
        let booting = status(Phase::Initializing, Reason::Initializing);
        let (ready, down) =
            (status(Phase::Ready, Reason::Ready), status(Phase::Starting, Reason::Restarting));
        let stuck = status(Phase::Fetching, Reason::OriginUnreachable);
        let lags = [
            (None, &booting),
            (Some(&down), &booting),
            (Some(&booting), &booting),
            (Some(&booting), &ready),
            (Some(&ready), &down),
            (None, &stuck),
        ];
        assert_eq!(lags.map(|(old, new)| lag(old, new).as_secs()), [2, 2, 15, 0, 0, 0]);
    }
}
