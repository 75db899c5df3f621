//! The controller's health and metrics.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use nodeboot_api::{Availability, ConditionType, ExposurePhase, Key, Kind, Phase, Reason};
use nodeboot_metrics::{Metric, Subject};
use nodeboot_plan::Objects;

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
    objects: BTreeMap<(Kind, Key), Sample>,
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
        (state.role, state.objects) = (role, BTreeMap::new());
    }

    pub fn note_plan(&self, objects: &Objects, changed: BTreeSet<(Kind, Key)>, took: Duration) {
        let mut state = self.state();
        state.role = Role::Leading;
        for id in changed {
            match Sample::of(objects, &id) {
                Some(sample) => state.objects.insert(id, sample),
                None => state.objects.remove(&id),
            };
        }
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
        let of_objects = (state.role == Role::Leading).then(|| of_objects(&state.objects));
        own.into_iter().chain(of_objects.into_iter().flatten()).collect()
    }
}

/// What the metrics say of one object.
enum Sample {
    Instance { phase: Phase, last_backup: Option<i64> },
    Exposure(ExposurePhase),
    Host { availability: Availability, is_silent: bool },
    Config { replicas: [u32; 3], reason: Option<Reason>, backups: Option<Reason> },
}

impl Sample {
    fn of(objects: &Objects, (kind, key): &(Kind, Key)) -> Option<Self> {
        Some(match kind {
            Kind::NodeInstance => {
                let instance = objects.instances.get(key)?;
                let backup = instance.status.as_ref().and_then(|now| now.last_backup.as_ref());
                Self::Instance {
                    phase: instance.phase(),
                    last_backup: backup.map(|one| one.time.0.as_second()),
                }
            }
            Kind::Exposure => Self::Exposure(objects.exposures.get(key)?.status.as_ref()?.phase),
            Kind::NodeHost => {
                let host = objects.hosts.get(key)?;
                Self::Host { availability: host.spec.availability, is_silent: host.is_silent() }
            }
            Kind::NodeConfig => {
                let config = objects.configs.get(key)?;
                let status = config.status.as_ref();
                let (ready, updated) = status
                    .map(|now| (now.ready_replicas, now.updated_replicas))
                    .unwrap_or_default();
                let reason = |kind| Some(status?.conditions.cause(kind)?.reason);
                Self::Config {
                    replicas: [config.settings().replicas.0, ready, updated],
                    reason: reason(ConditionType::Ready),
                    backups: reason(ConditionType::BackedUp),
                }
            }
            _ => return None,
        })
    }
}

fn of_objects(samples: &BTreeMap<(Kind, Key), Sample>) -> Vec<Metric> {
    let (mut instances, mut exposures, mut hosts) = (Vec::new(), Vec::new(), Vec::new());
    let (mut counts, mut reasons) = (Vec::new(), Vec::new());
    let (mut last_backups, mut backup_reasons) = (Vec::new(), Vec::new());
    for ((_, Key { namespace, name }), sample) in samples {
        let of_config = |label: String| [namespace.clone(), name.clone(), label];
        match sample {
            Sample::Instance { phase, last_backup } => {
                instances.push(([format!("{phase:?}")], 1.0));
                last_backups.extend(
                    last_backup.map(|time| ([namespace.clone(), name.clone()], time as f64)),
                );
            }
            Sample::Exposure(phase) => exposures.push(([format!("{phase:?}")], 1.0)),
            Sample::Host { availability, is_silent } => {
                hosts.push(([format!("{availability:?}"), is_silent.to_string()], 1.0))
            }
            Sample::Config { replicas, reason, backups } => {
                backup_reasons.extend(backups.map(|reason| (of_config(reason.to_string()), 1.0)));
                let each = ["desired", "ready", "updated"].into_iter().zip(*replicas);
                counts.extend(each.map(|(state, count)| (of_config(state.into()), count.into())));
                reasons.extend(reason.map(|reason| (of_config(reason.to_string()), 1.0)));
            }
        }
    }
    vec![
        Metric::labelled("nodeboot_instances", "NodeInstances.", &["phase"], instances),
        Metric::labelled("nodeboot_exposures", "Exposures.", &["phase"], exposures),
        Metric::labelled("nodeboot_hosts", "NodeHosts.", &["availability", "silent"], hosts),
        Metric::labelled(
            "nodeboot_config_replicas",
            "A NodeConfig's replicas.",
            &["namespace", "name", "state"],
            counts,
        ),
        Metric::labelled(
            "nodeboot_config_status",
            "1 for the reason of a NodeConfig's Ready condition.",
            &["namespace", "name", "reason"],
            reasons,
        ),
        Metric::labelled(
            "nodeboot_config_backup_status",
            "1 for the reason of a NodeConfig's BackedUp condition.",
            &["namespace", "name", "reason"],
            backup_reasons,
        ),
        Metric::labelled(
            "nodeboot_instance_last_backup_timestamp_seconds",
            "When an instance was last backed up.",
            &["namespace", "name"],
            last_backups,
        ),
    ]
}
