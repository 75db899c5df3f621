//! Applications. Each service becomes a NodeConfig, and gets all else from that.

mod networks;
mod status;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{Resource, ResourceExt};
use nodeboot_api::{
    Application, ApplicationService, Artifact, Cause, Key, Kind, NodeConfig, OWNER_LABEL, Reason,
};

use crate::{
    Snapshot, Write, builder::PlanBuilder, model::is_owned_by, storage::reclaim_policy,
    template::revision,
};

const REGION_LABEL: &str = "topology.kubernetes.io/region";
/// On a NodeConfig whose image is the default one, of now or of earlier.
const INHERITS: &str = "nodeboot.dev/inherits-image";

pub(crate) fn plan(builder: &mut PlanBuilder, application: &Application) {
    let snapshot = builder.snapshot;
    let owned: Vec<_> = owned_by(snapshot, application).collect();
    if application.metadata.deletion_timestamp.is_some() {
        // `kubectl delete --cascade=orphan` leaves this finalizer while it disowns the NodeConfigs.
        let keeps_them = snapshot.kubernetes.uninstalling
            || application.finalizers().iter().any(|name| name == "orphan");
        if keeps_them || owned.is_empty() {
            return builder.remove_finalizer(application);
        }
        owned.iter().for_each(|config| builder.delete(*config));
        return status::report(
            builder,
            application,
            Err(Cause::new(Reason::Terminating, "removing its services")),
            &owned,
        );
    }
    if !builder.add_finalizer(application) || snapshot.kubernetes.uninstalling {
        return;
    }
    let compiled = compile(snapshot, application);
    for wanted in compiled.iter().flatten().flatten() {
        match snapshot.objects.configs.get(&Key::of(wanted)) {
            None => builder.push(Write::Create(wanted.clone().into())),
            Some(config) if config.metadata.deletion_timestamp.is_some() => {}
            Some(config) => {
                let changed = updated(config, wanted);
                if changed != *config {
                    builder.push(Write::Update(changed.into()));
                }
            }
        }
    }
    let surplus: Vec<_> = surplus(snapshot, application).filter(|_| compiled.is_ok()).collect();
    surplus.iter().for_each(|config| builder.delete(*config));
    status::report(builder, application, compiled, &surplus);
}

/// Each service's NodeConfig, or why it can have none. What such a service has already is left as it is.
pub(crate) type Compiled = Result<Vec<Result<NodeConfig, Cause>>, Cause>;

pub(crate) fn compile(snapshot: &Snapshot, application: &Application) -> Compiled {
    let problems: Vec<String> = application.problems().iter().map(ToString::to_string).collect();
    if !problems.is_empty() {
        return Err(Cause::new(Reason::Invalid, problems.join("; ")));
    }
    let services = application.spec.services.iter();
    let mut configs: Vec<_> =
        services.map(|service| node_config(snapshot, application, service)).collect();
    networks::group(application, configs.iter_mut().flatten().collect());
    Ok(configs)
}

fn node_config(
    snapshot: &Snapshot,
    application: &Application,
    service: &ApplicationService,
) -> Result<NodeConfig, Cause> {
    let (mut config, key) = (application.node_config(service)?, application.config_key(service));
    let is_foreign = snapshot
        .objects
        .configs
        .get(&key)
        .is_some_and(|existing| !is_owned_by(existing, application));
    if snapshot.objects.unreadable.contains(&(Kind::NodeConfig, key.clone())) {
        return Err(Cause::new(Reason::Unreadable, format!("NodeConfig {key} cannot be read")));
    }
    if is_foreign {
        return Err(Cause::new(Reason::NameTaken, format!("NodeConfig {key} is somebody else's")));
    }
    let location = &application.spec.location;
    let has_regions =
        snapshot.objects.hosts.values().any(|host| host.labels().contains_key(REGION_LABEL));
    config.spec.settings.host_selector =
        (has_regions && !location.is_empty()).then(|| LabelSelector {
            match_labels: Some([(REGION_LABEL.into(), location.clone())].into()),
            match_expressions: None,
        });
    networks::resolve(snapshot, &mut config);
    if config.spec.os_image.is_none() {
        config.spec.os_image = Some(inherited_image(snapshot, &config)?);
        config.annotations_mut().insert(INHERITS.into(), "true".into());
    }
    reclaim_policy::record_generation(&mut config, application);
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

/// A new default is taken up only by VMs that are made anew anyway.
fn inherited_image(snapshot: &Snapshot, wanted: &NodeConfig) -> Result<Artifact, Cause> {
    let would_stay = |existing: &&NodeConfig| {
        let mut alike = wanted.clone();
        alike.spec.os_image.clone_from(&existing.spec.os_image);
        existing.annotations().contains_key(INHERITS)
            && revision::of_template(&alike) == revision::of_template(existing)
    };
    let kept = with_a_vm(snapshot, wanted)
        .filter(would_stay)
        .and_then(|existing| existing.spec.os_image.as_ref());
    kept.or(snapshot.settings.application_image.as_ref()).cloned().ok_or_else(|| {
        let hint = "hint: set spec.osImage, or --application-image and --application-image-hash";
        Cause::new(Reason::ReferenceMissing, format!("there is no OS image for its VMs\n{hint}"))
    })
}

/// The NodeConfig as it exists, if a VM has been made of it.
fn with_a_vm<'a>(snapshot: &'a Snapshot, wanted: &NodeConfig) -> Option<&'a NodeConfig> {
    let has_one = snapshot
        .objects
        .instances
        .get(&wanted.instance_key(0))
        .is_some_and(|first| first.spec.incarnation > 1 || first.built().is_some());
    snapshot.objects.configs.get(&Key::of(wanted)).filter(|_| has_one)
}

/// `existing`, changed to what is wanted.
pub(crate) fn updated(existing: &NodeConfig, wanted: &NodeConfig) -> NodeConfig {
    let mut config = NodeConfig { spec: wanted.spec.clone(), ..existing.clone() };
    config.metadata.annotations.iter_mut().for_each(|all| _ = all.remove(INHERITS));
    wanted
        .annotations()
        .iter()
        .for_each(|(name, value)| _ = config.annotations_mut().insert(name.clone(), value.clone()));
    config
}

fn owned_by<'a>(
    snapshot: &'a Snapshot,
    application: &Application,
) -> impl Iterator<Item = &'a NodeConfig> {
    let first = Key::of(application).sibling("");
    let in_namespace = snapshot
        .objects
        .configs
        .range(first.clone()..)
        .take_while(move |(key, _)| key.namespace == first.namespace);
    in_namespace.map(|(_, config)| config).filter(|config| is_owned_by(*config, application))
}

/// The NodeConfigs of services that it no longer has.
pub(crate) fn surplus<'a>(
    snapshot: &'a Snapshot,
    application: &Application,
) -> impl Iterator<Item = &'a NodeConfig> {
    let wanted: Vec<Key> =
        application.spec.services.iter().map(|service| application.config_key(service)).collect();
    owned_by(snapshot, application).filter(move |config| !wanted.contains(&Key::of(*config)))
}
