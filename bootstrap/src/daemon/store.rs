//! A standalone host's objects: how they are stored, and how manifests change them.

use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure};
use jiff::Timestamp;
use nodeboot_api::{
    Artifact, ExposureStatus, Key, Kind, LeaseState, NodeConfig, NodeConfigStatus,
    NodeInstanceStatus, OWNER_LABEL, Object, VmStatus, digest_of,
};
use nodeboot_plan::{
    Change, Effect, SiteSettings, Snapshot, Stamp, Write, dry_run, dry_run_application,
};

use crate::durable;

pub fn path(data_dir: &Path) -> PathBuf {
    data_dir.join("objects.json")
}

pub fn load(data_dir: &Path, site: &str, host: &str) -> anyhow::Result<Snapshot> {
    let mut snapshot = Snapshot::new(SiteSettings { site: site.to_owned(), ..<_>::default() });
    durable::read::<Vec<Object>>(&path(data_dir))?
        .into_iter()
        .flatten()
        .for_each(|object| snapshot.objects.insert(object));
    // There is one host, whatever the machine is called today.
    let bound = snapshot
        .objects
        .instances
        .values_mut()
        .map(|instance| &mut instance.spec.host)
        .filter(|host| !host.is_empty());
    bound
        .chain(snapshot.objects.volumes.values_mut().map(|volume| &mut volume.spec.host))
        .for_each(|name| host.clone_into(name));
    let statuses = snapshot.objects.networks.values_mut().flat_map(|network| &mut network.status);
    let leases = statuses.flat_map(|status| &mut status.leases);
    leases
        .filter(|lease| !lease.host.is_empty())
        .for_each(|lease| host.clone_into(&mut lease.host));
    Ok(snapshot)
}

/// The objects without what is worked out anew at each start, so that few changes need a write.
pub fn lasting(snapshot: &Snapshot) -> Vec<Object> {
    let strip = |mut object: Object| {
        match &mut object {
            Object::NodeHost(_) => return None,
            Object::Application(application) => application.status = None,
            Object::NodeInstance(instance) => instance.status = None,
            Object::NodeConfig(config) => {
                let NodeConfigStatus { pins, bakes, .. } = config.status.take().unwrap_or_default();
                config.status = Some(NodeConfigStatus { pins, bakes, ..<_>::default() });
            }
            Object::Exposure(exposure) => {
                let port = exposure.status.take().and_then(|status| status.port);
                exposure.status = Some(ExposureStatus { port, ..<_>::default() });
            }
            Object::NodeNetwork(network) => {
                let leases = network.status.iter_mut().flat_map(|status| &mut status.leases);
                let serving = leases.filter(|lease| lease.state == LeaseState::Serving);
                serving.for_each(|lease| lease.state = LeaseState::Bound);
            }
            _ => {}
        }
        Some(object)
    };
    snapshot.objects.all().filter_map(strip).collect()
}

pub fn stamped<T>(change: impl FnOnce(&mut Stamp) -> T) -> T {
    change(&mut Stamp { now: Timestamp::now(), new_uid: &mut || uuid::Uuid::new_v4().to_string() })
}

/// The snapshot with `objects` declared, and what that does to VMs.
pub fn declare(before: &Snapshot, objects: Vec<Object>) -> anyhow::Result<(Snapshot, Vec<Change>)> {
    let mut after = before.clone();
    let mut named = Vec::new();
    for object in objects {
        let (kind, key) = (object.kind(), object.key());
        ensure!(
            Kind::declared().any(|one| one == kind),
            "{kind} {key}: only nodeboot makes this kind"
        );
        let is_generated = before
            .objects
            .metadata(kind, &key)
            .is_some_and(|old| old.labels.iter().any(|all| all.contains_key(OWNER_LABEL)));
        ensure!(
            !is_generated,
            "{kind} {key} is generated; change what it comes from, or use another name"
        );
        if let Object::NodeOperation(new) = &object {
            let is_same =
                before.objects.operations.get(&key).is_none_or(|old| old.spec == new.spec);
            ensure!(is_same, "{kind} {key}: it cannot be changed; create another");
        }
        match kind {
            // Its UID salts its values' digest, so a new one would look like a rotation.
            Kind::Secret | Kind::ConfigMap => {
                let new_uid = &mut || digest_of([&key.namespace, &key.name]);
                after.objects.declare(object, &mut Stamp { now: Timestamp::now(), new_uid });
            }
            _ => stamped(|stamp| after.objects.declare(object, stamp)),
        }
        named.push((kind, key));
    }
    let mut changes = Vec::new();
    for (kind, key) in &named {
        let previewed = match kind {
            Kind::NodeConfig => dry_run(before, &after, key),
            Kind::Application => stamped(|stamp| dry_run_application(before, &after, key, stamp)),
            _ => continue,
        };
        changes.extend(previewed.map_err(|cause| anyhow!("{kind} {key}: {cause}"))?);
    }
    // A changed Secret reaches NodeConfigs that are in other files.
    let others = after
        .objects
        .configs
        .values()
        .filter(|config| !named.iter().any(|(kind, key)| is_of(config, *kind, key)));
    for key in &others.map(Key::of).collect::<Vec<_>>() {
        let anyway = dry_run(before, before, key).unwrap_or_default();
        let now = dry_run(before, &after, key).unwrap_or_default().into_iter();
        changes
            .extend(now.filter(|change| change.effect != Effect::Keep && !anyway.contains(change)));
    }
    Ok((after, changes))
}

/// Whether a NodeConfig is this object, or comes from it.
pub fn is_of(config: &NodeConfig, kind: Kind, key: &Key) -> bool {
    let own = Key::of(config);
    let mut owners = config.metadata.owner_references.iter().flatten();
    (Kind::NodeConfig, &own) == (kind, key)
        || owners.any(|owner| owner.kind == kind.to_string() && own.sibling(&owner.name) == *key)
}

/// Takes every stored instance's VM to be what its spec says.
pub fn check_without_daemon(data_dir: &Path, objects: Vec<Object>) -> anyhow::Result<Vec<Change>> {
    let mut snapshot = load(data_dir, "", "host")?;
    // The daemon is taken to get its --application-image when it starts.
    snapshot.settings.application_image = Some(Artifact { url: "/".into(), ..<_>::default() });
    snapshot.settings.own_bridges = crate::host::bridges();
    for instance in snapshot.objects.instances.values_mut() {
        let vm = instance.spec.vm.as_ref().map(|vm| VmStatus {
            incarnation: instance.spec.incarnation,
            revision: vm.revision.clone(),
            values: vm.sealed.values.clone(),
            shape: vm.shape.clone(),
            ..VmStatus::default()
        });
        instance.status = Some(NodeInstanceStatus { vm, ..<_>::default() });
    }
    Ok(declare(&snapshot, objects)?.1)
}

/// Gives those that were there.
pub fn delete(
    snapshot: &mut Snapshot,
    objects: Vec<(Kind, Key)>,
) -> anyhow::Result<Vec<(Kind, Key)>> {
    let is_named = |object: &Object| objects.contains(&(object.kind(), object.key()));
    let found: Vec<Object> = snapshot
        .objects
        .all()
        .filter(|object| is_named(object) && !object.is_generated())
        .collect();
    let deleted = found.iter().map(|object| (object.kind(), object.key())).collect();
    stamped(|stamp| {
        found.into_iter().for_each(|object| snapshot.objects.apply(Write::Delete(object), stamp))
    });
    Ok(deleted)
}
