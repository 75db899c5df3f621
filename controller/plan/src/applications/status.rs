//! Rolls NodeConfigs' and Exposures' status up into their Application's.

use nodeboot_api::{
    Application, ApplicationService, ApplicationStatus, Cause, ConditionType, Exposure,
    ExposurePhase, Key, Kind, NodeConfig, Reason, ServiceStatus,
};

use super::Compiled;
use crate::{
    Snapshot, Write,
    builder::PlanBuilder,
    conditions::{conclude, with_write_failure},
    exposures::generated,
    model::is_owned_by,
    peers,
};

/// What stands between a service and Ready, and whether it may pass by itself.
type Obstacle = (Cause, bool);

pub(super) fn report(
    builder: &mut PlanBuilder,
    application: &Application,
    compiled: Compiled,
    leaving: &[&NodeConfig],
) {
    let (snapshot, declared) = (builder.snapshot, &application.spec.services);
    let (mut services, mut obstacles) = (Vec::new(), Vec::new());
    match compiled {
        Err(cause) => obstacles.push((cause.clone(), cause.reason == Reason::Terminating)),
        Ok(configs) => {
            for (service, wanted) in declared.iter().zip(configs) {
                let (status, obstacle) = of_service(snapshot, application, service, wanted);
                obstacles.extend(obstacle.map(|(cause, may_pass)| {
                    (cause.about(format!("service {}", service.name)), may_pass)
                }));
                services.push(status);
            }
        }
    }
    obstacles.extend(
        leaving.first().map(|_| (Cause::new(Reason::Terminating, "removing a service"), true)),
    );

    let mut conditions =
        application.status.as_ref().map(|status| status.conditions.clone()).unwrap_or_default();
    let gravest = obstacles.into_iter().min_by_key(|(_, may_pass)| *may_pass);
    let own = (Kind::Application, &Key::of(application));
    let gravest = with_write_failure(builder, own, &mut conditions, gravest);
    conclude(&mut conditions, gravest, builder.now);
    conditions.observe(application.metadata.generation);
    let ready = services.iter().filter(|service| service.cause.is_none()).count();
    let status = Some(ApplicationStatus {
        observed_generation: application.metadata.generation,
        ready_services: format!("{ready}/{}", declared.len()),
        services,
        conditions,
    });
    if application.status != status {
        builder.push(Write::Status(Application { status, ..application.clone() }.into()));
    }
}

fn of_service(
    snapshot: &Snapshot,
    application: &Application,
    service: &ApplicationService,
    wanted: Result<NodeConfig, Cause>,
) -> (ServiceStatus, Option<Obstacle>) {
    let key = application.config_key(service);
    let config =
        snapshot.objects.configs.get(&key).filter(|config| is_owned_by(*config, application));
    let exposures: Vec<_> =
        config.iter().flat_map(|config| generated::of_services(snapshot, config)).collect();
    let obstacle = match (wanted, config) {
        (Err(cause), _) => Some((cause, false)),
        (Ok(wanted), Some(config)) if config.spec == wanted.spec => {
            of_config(config).or_else(|| of_peers(snapshot, config)).or_else(|| {
                let is_wanted = service.replica_count.0 > 0;
                exposures.iter().filter(|_| is_wanted).find_map(|exposure| of_exposure(*exposure))
            })
        }
        (Ok(_), _) => Some(pending()),
    };
    let addresses = exposures
        .iter()
        .flatten()
        .filter_map(|exposure| Some(exposure.status.as_ref()?.address.clone()));
    let status = ServiceStatus {
        name: service.name.clone(),
        node_config: key.name,
        replicas: service.replica_count.0,
        ready_replicas: config
            .and_then(|config| config.status.as_ref())
            .map_or(0, |status| status.ready_replicas),
        addresses: addresses.filter(|address| !address.is_empty()).collect(),
        cause: obstacle.as_ref().map(|(cause, _)| cause.clone()),
    };
    (status, obstacle)
}

fn pending() -> Obstacle {
    (Cause::new(Reason::Pending, "declaring its VMs and Exposures"), true)
}

fn of_config(config: &NodeConfig) -> Option<Obstacle> {
    let status = config
        .status
        .as_ref()
        .filter(|status| status.observed_generation == config.metadata.generation);
    let Some(conditions) = status.map(|status| &status.conditions) else { return Some(pending()) };
    let cause = conditions
        .cause(ConditionType::Ready)
        .filter(|_| !conditions.holds(ConditionType::Ready))?;
    Some((cause, conditions.holds(ConditionType::Progressing)))
}

fn of_peers(snapshot: &Snapshot, config: &NodeConfig) -> Option<Obstacle> {
    let ordinals =
        (0..config.settings().replicas.0).filter(|_| !config.settings().placement_group.is_empty());
    let mut replicas = ordinals
        .filter_map(|ordinal| snapshot.objects.instances.get(&config.instance_key(ordinal)));
    Some((replicas.find_map(|replica| peers::unreachable(snapshot, config, replica))?, true))
}

fn of_exposure(exposure: Option<&Exposure>) -> Option<Obstacle> {
    let Some(status) = exposure.and_then(|exposure| exposure.status.as_ref()) else {
        return Some(pending());
    };
    let cause = status
        .conditions
        .cause(ConditionType::Ready)
        .filter(|cause| !status.ready && cause.reason != Reason::Suspended)?;
    Some((cause, status.phase != ExposurePhase::Failed))
}
