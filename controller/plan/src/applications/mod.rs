//! Applications. Each service becomes a NodeConfig, and gets all else from that.

mod networks;
mod status;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{Resource, ResourceExt};
use nodeboot_api::{
    Application, ApplicationService, Cause, Key, Kind, NodeConfig, OWNER_LABEL, Reason,
};

use crate::{World, Write, draft::Draft};

const REGION_LABEL: &str = "topology.kubernetes.io/region";

pub(crate) fn plan(draft: &mut Draft, application: &Application) {
    let world = draft.world;
    let owned: Vec<_> = owned_by(world, application).collect();
    if application.metadata.deletion_timestamp.is_some() {
        // `kubectl delete --cascade=orphan` leaves this finalizer while it disowns the NodeConfigs.
        let keeps_them =
            world.uninstalling || application.finalizers().iter().any(|name| name == "orphan");
        if keeps_them || owned.is_empty() {
            return draft.release(application);
        }
        owned.iter().for_each(|config| draft.delete(*config));
        return status::report(
            draft,
            application,
            Err(Cause::new(Reason::Terminating, "removing its services")),
            &owned,
        );
    }
    if !draft.hold(application) || world.uninstalling {
        return;
    }
    let compiled = compile(world, application);
    for wanted in compiled.iter().flatten().flatten() {
        match world.configs.get(&Key::of(wanted)) {
            None => draft.push(Write::Create(wanted.clone().into())),
            Some(config)
                if config.spec == wanted.spec || config.metadata.deletion_timestamp.is_some() => {}
            Some(config) => draft.push(Write::Update(
                NodeConfig { spec: wanted.spec.clone(), ..config.clone() }.into(),
            )),
        }
    }
    let surplus: Vec<_> = surplus(world, application).filter(|_| compiled.is_ok()).collect();
    surplus.iter().for_each(|config| draft.delete(*config));
    status::report(draft, application, compiled, &surplus);
}

/// Each service's NodeConfig, or why it can have none. What such a service has already is left as it is.
pub(crate) type Compiled = Result<Vec<Result<NodeConfig, Cause>>, Cause>;

pub(crate) fn compile(world: &World, application: &Application) -> Compiled {
    let problems: Vec<String> = application.problems().iter().map(ToString::to_string).collect();
    if !problems.is_empty() {
        return Err(Cause::new(Reason::Invalid, problems.join("; ")));
    }
    let services = application.spec.services.iter();
    let mut configs: Vec<_> =
        services.map(|service| node_config(world, application, service)).collect();
    networks::group(application, configs.iter_mut().flatten().collect());
    Ok(configs)
}

fn node_config(
    world: &World,
    application: &Application,
    service: &ApplicationService,
) -> Result<NodeConfig, Cause> {
    let (mut config, key) = (application.node_config(service)?, application.config_key(service));
    let is_foreign =
        world.configs.get(&key).is_some_and(|existing| !is_owned_by(existing, application));
    if is_foreign || world.unreadable.contains(&(Kind::NodeConfig, key.clone())) {
        return Err(Cause::new(Reason::NameTaken, format!("NodeConfig {key} is somebody else's")));
    }
    config.spec.os_image = config.spec.os_image.or_else(|| world.application_image.clone());
    if config.spec.os_image.is_none() {
        let message = "there is no OS image for its VMs\nhint: set spec.osImage, or --application-image and --application-image-hash";
        return Err(Cause::new(Reason::ReferenceMissing, message));
    }
    let location = &application.spec.location;
    let has_regions = world.hosts.values().any(|host| host.labels().contains_key(REGION_LABEL));
    config.spec.settings.host_selector =
        (has_regions && !location.is_empty()).then(|| LabelSelector {
            match_labels: Some([(REGION_LABEL.into(), location.clone())].into()),
            match_expressions: None,
        });
    networks::find_bridges(world, &mut config);
    config.labels_mut().insert(OWNER_LABEL.into(), application.uid().unwrap_or_default());
    config.metadata.owner_references =
        application.controller_owner_ref(&()).map(|owner| vec![owner]);
    let problems: Vec<String> = config.problems().iter().map(ToString::to_string).collect();
    if problems.is_empty() {
        Ok(config)
    } else {
        Err(Cause::new(Reason::Invalid, problems.join("; ")))
    }
}

fn is_owned_by(config: &NodeConfig, application: &Application) -> bool {
    config
        .owner_references()
        .iter()
        .any(|owner| Some(&owner.uid) == application.metadata.uid.as_ref())
}

fn owned_by<'a>(
    world: &'a World,
    application: &Application,
) -> impl Iterator<Item = &'a NodeConfig> {
    let first = Key::of(application).sibling("");
    let in_namespace = world
        .configs
        .range(first.clone()..)
        .take_while(move |(key, _)| key.namespace == first.namespace);
    in_namespace.map(|(_, config)| config).filter(|config| is_owned_by(config, application))
}

/// The NodeConfigs of services that it no longer has.
pub(crate) fn surplus<'a>(
    world: &'a World,
    application: &Application,
) -> impl Iterator<Item = &'a NodeConfig> {
    let wanted: Vec<Key> =
        application.spec.services.iter().map(|service| application.config_key(service)).collect();
    owned_by(world, application).filter(move |config| !wanted.contains(&Key::of(*config)))
}
