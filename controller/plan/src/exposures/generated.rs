//! The Exposures that NodeConfigs' services generate.
//!
//! They are cluster-scoped, so no owner reference can tie them to a NodeConfig. A label with its
//! UID does, and a sweep removes those whose owner or service is gone.

use kube::ResourceExt;
use nodeboot_api::{
    Cause, Exposure, ExposureSpec, Key, Kind, NodeConfig, OWNER_LABEL, Reason, ServiceAddress,
    digest_of, shortened,
};

use crate::{Snapshot, Write, builder::PlanBuilder};

pub(crate) fn name(config: &Key, service: &str) -> String {
    let readable = shortened(&format!("{}-{service}", config.name.replace('.', "-")), 54);
    format!("{readable}-{}", &digest_of([config.namespace.as_str(), &config.name, service])[..8])
}

fn owner(exposure: &Exposure) -> Option<&String> {
    exposure.labels().get(OWNER_LABEL)
}

pub(crate) fn generated_by<'a>(
    snapshot: &'a Snapshot,
    config: &'a NodeConfig,
) -> impl Iterator<Item = &'a Exposure> {
    snapshot
        .objects
        .exposures
        .values()
        .filter(|exposure| owner(exposure) == config.metadata.uid.as_ref())
}

/// One for each service, once it has been made.
pub(crate) fn of_services<'a>(
    snapshot: &'a Snapshot,
    config: &'a NodeConfig,
) -> impl Iterator<Item = Option<&'a Exposure>> {
    config.settings().services.iter().map(|service| {
        let found =
            snapshot.objects.exposures.get(&Key::global(name(&Key::of(config), &service.name)));
        found.filter(|exposure| owner(exposure) == config.metadata.uid.as_ref())
    })
}

/// For the NodeConfig's status, as tenants cannot read Exposures.
pub(crate) fn addresses(snapshot: &Snapshot, config: &NodeConfig) -> Vec<ServiceAddress> {
    let each = config.settings().services.iter().zip(of_services(snapshot, config));
    each.filter_map(|(service, exposure)| {
        let (status, mut entry) = (exposure?.status.as_ref()?, ServiceAddress::default());
        (entry.name, entry.address) = (service.name.clone(), status.address.clone());
        (entry.service, entry.audience) = (status.service.clone(), status.audience.clone());
        Some(entry)
    })
    .collect()
}

/// Why a service can have no Exposure, if one cannot.
pub(crate) fn clash(snapshot: &Snapshot, config: &NodeConfig) -> Option<Cause> {
    let mut names =
        config.settings().services.iter().map(|service| name(&Key::of(config), &service.name));
    let taken = names.find(|name| {
        snapshot.objects.exposures.get(&Key::global(name)).is_some_and(|one| owner(one).is_none())
    })?;
    Some(Cause::new(Reason::NameTaken, format!("Exposure {taken} is somebody else's")))
}

pub(crate) fn generate(builder: &mut PlanBuilder, config: &NodeConfig) {
    let (snapshot, key) = (builder.snapshot, Key::of(config));
    let uid = config.uid().unwrap_or_default();
    for service in &config.settings().services {
        let name = name(&key, &service.name);
        let service_ref = format!("{}/{}/{}", key.namespace, key.name, service.name);
        let spec = ExposureSpec { service_ref, ..service.expose.clone() };
        match snapshot.objects.exposures.get(&Key::global(&name)) {
            None if snapshot.kubernetes.uninstalling => {}
            None => {
                let mut exposure = Exposure::new(&name, spec);
                exposure.labels_mut().insert(OWNER_LABEL.into(), uid.clone());
                builder.push(Write::Create(exposure.into()));
            }
            Some(exposure) if owner(exposure) == Some(&uid) && exposure.spec != spec => {
                builder.push(Write::Update(Exposure { spec, ..exposure.clone() }.into()));
            }
            // Somebody else's Exposure is never taken over.
            Some(_) => {}
        }
    }
}

/// A refused NodeConfig's Exposures stay as they were, but none that it wants guarded otherwise serves on.
pub(crate) fn suspend_outdated(builder: &mut PlanBuilder, config: &NodeConfig) {
    for (service, exposure) in
        config.settings().services.iter().zip(of_services(builder.snapshot, config))
    {
        let Some(exposure @ Exposure { spec, .. }) = exposure else { continue };
        let ExposureSpec { auth, tls, suspend, .. } = &service.expose;
        if !spec.suspend && (*suspend || *auth != spec.auth || *tls != spec.tls) {
            let spec = ExposureSpec { suspend: true, ..spec.clone() };
            builder.push(Write::Update(Exposure { spec, ..exposure.clone() }.into()));
        }
    }
}

pub(crate) fn sweep(builder: &mut PlanBuilder) {
    let snapshot = builder.snapshot;
    let all = builder.selection.of(Kind::Exposure, &snapshot.objects.exposures).into_iter();
    for (key, exposure) in all.filter(|(_, exposure)| owner(exposure).is_some()) {
        builder.focus_on(Kind::Exposure, key);
        let wanted = exposure.spec.service().is_some_and(|(key, service)| {
            match snapshot.objects.configs.get(&key) {
                None => snapshot.has_config(&key),
                Some(config) => {
                    config.metadata.deletion_timestamp.is_none()
                        && config.metadata.uid.as_ref() == owner(exposure)
                        && config
                            .settings()
                            .services
                            .iter()
                            .any(|declared| declared.name == service)
                        && exposure.name_any() == name(&key, service)
                }
            }
        });
        if !wanted {
            builder.delete(exposure);
        }
    }
}
