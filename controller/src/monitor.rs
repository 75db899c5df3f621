//! The controller's health and metrics.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use nodeboot_api::{ConditionType, Key, NodeConfig};
use nodeboot_metrics::{Metric, Subject};
use nodeboot_plan::Snapshot;

#[derive(Default)]
pub struct Monitor(Mutex<State>);

#[derive(Default, PartialEq)]
pub enum Role {
    #[default]
    Starting,
    Standby,
    Listing,
    Leading,
    Troubled(String),
}

#[derive(Default)]
struct State {
    role: Role,
    /// As of the last plan. Only the leader has them, so that sums over controllers are right.
    objects: Vec<Metric>,
    plans: f64,
    planning_seconds: f64,
    writes: f64,
    failed_writes: f64,
}

impl Monitor {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set_role(&self, role: Role) {
        let mut state = self.state();
        (state.role, state.objects) = (role, Vec::new());
    }

    pub fn note_plan(&self, snapshot: &Snapshot, took: Duration) {
        let mut state = self.state();
        (state.role, state.objects) = (Role::Leading, of_objects(snapshot));
        state.plans += 1.0;
        state.planning_seconds += took.as_secs_f64();
    }

    pub fn note_write(&self, succeeded: bool) {
        let mut state = self.state();
        *(if succeeded { &mut state.writes } else { &mut state.failed_writes }) += 1.0;
    }
}

impl Subject for Monitor {
    fn unreadiness(&self) -> Option<String> {
        match &self.state().role {
            Role::Standby | Role::Leading => None,
            Role::Starting => Some("it is starting".into()),
            Role::Listing => Some("it is listing the cluster's objects".into()),
            Role::Troubled(why) => Some(why.clone()),
        }
    }

    fn metrics(&self) -> Vec<Metric> {
        let state = self.state();
        let leads = matches!(state.role, Role::Listing | Role::Leading);
        let writes = [(["ok".into()], state.writes), (["failed".into()], state.failed_writes)];
        let own = [
            Metric::single(
                "nodeboot_controller_leader",
                "1 if this controller leads.",
                u8::from(leads).into(),
            ),
            Metric::single("nodeboot_controller_plans_total", "Plans made.", state.plans),
            Metric::single(
                "nodeboot_controller_planning_seconds_total",
                "Time spent making them.",
                state.planning_seconds,
            ),
            Metric::labelled(
                "nodeboot_controller_writes_total",
                "Writes that plans asked for.",
                &["result"],
                writes,
            ),
        ];
        [&own[..], &state.objects].concat()
    }
}

fn of_objects(snapshot: &Snapshot) -> Vec<Metric> {
    let instances =
        snapshot.objects.instances.values().map(|one| ([format!("{:?}", one.phase())], 1.0));
    let exposures = snapshot.objects.exposures.values().filter_map(|one| one.status.as_ref());
    let exposures = exposures.map(|status| ([format!("{:?}", status.phase)], 1.0));
    let hosts =
        snapshot.objects.hosts.values().map(|one| {
            ([format!("{:?}", one.spec.availability), one.is_silent().to_string()], 1.0)
        });
    let replicas = |(Key { namespace, name }, config): (&Key, &NodeConfig)| {
        let (ready, updated) = config
            .status
            .as_ref()
            .map(|now| (now.ready_replicas, now.updated_replicas))
            .unwrap_or_default();
        let counts =
            [("desired", config.settings().replicas.0), ("ready", ready), ("updated", updated)];
        counts.map(|(state, count)| ([namespace.clone(), name.clone(), state.into()], count.into()))
    };
    let reason = |(Key { namespace, name }, config): (&Key, &NodeConfig)| {
        let cause = config.status.as_ref()?.conditions.cause(ConditionType::Ready)?;
        Some(([namespace.clone(), name.clone(), cause.reason.to_string()], 1.0))
    };
    vec![
        Metric::labelled("nodeboot_instances", "NodeInstances.", &["phase"], instances),
        Metric::labelled("nodeboot_exposures", "Exposures.", &["phase"], exposures),
        Metric::labelled("nodeboot_hosts", "NodeHosts.", &["availability", "silent"], hosts),
        Metric::labelled(
            "nodeboot_config_replicas",
            "A NodeConfig's replicas.",
            &["namespace", "name", "state"],
            snapshot.objects.configs.iter().flat_map(replicas),
        ),
        Metric::labelled(
            "nodeboot_config_status",
            "1 for the reason of a NodeConfig's Ready condition.",
            &["namespace", "name", "reason"],
            snapshot.objects.configs.iter().filter_map(reason),
        ),
    ]
}
