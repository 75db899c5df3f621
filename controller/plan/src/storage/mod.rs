//! Keeps a NodeVolume for every volume, and deletes data only when its NodeVolume is deleted.

pub(crate) mod adoption;
pub(crate) mod reclaim_policy;

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::{ResourceExt, core::ObjectMeta};
use nodeboot_api::{
    Attachment, CONFIG_LABEL, Cause, Discard, FINALIZER, KEEP_ANNOTATION, Key, Kind, NodeConfig,
    NodeInstance, NodeVolume, NodeVolumeSpec, NodeVolumeStatus, Reason, Reclaim, State, VolumeId,
    VolumePhase,
};

use crate::{
    Snapshot, Write,
    builder::{PlanBuilder, selection::Selection},
    liveness,
};

pub(crate) fn plan(builder: &mut PlanBuilder) {
    let snapshot = builder.snapshot;
    let instances = builder.selection.of(Kind::NodeInstance, &snapshot.objects.instances);
    for (key, instance) in &instances {
        builder.focus_on(Kind::NodeInstance, key);
        follow(builder, instance);
    }
    for (key, instance) in
        instances.into_iter().filter(|(_, one)| !one.is_leaving() || lacks_a_record(snapshot, one))
    {
        builder.focus_on(Kind::NodeInstance, key);
        let attachments = instance.spec.vm.iter().flat_map(|vm| &vm.shape.volumes);
        attachments.for_each(|attachment| record(builder, instance, attachment));
    }
    for (key, volume) in builder.selection.of(Kind::NodeVolume, &snapshot.objects.volumes) {
        builder.focus_on(Kind::NodeVolume, key);
        if deleted_at(volume).is_some() {
            // Its host's discards are made anew by each plan.
            builder.plan_again();
        }
        if deleted_at(volume).is_some() && is_finalized(builder, volume) {
            builder.remove_finalizer(volume);
        } else {
            report(builder, volume);
        }
    }
}

/// Whether it may have data that no NodeVolume leads to yet. It must not go until one does, or its
/// successor could start empty on another host.
pub(crate) fn lacks_a_record(snapshot: &Snapshot, instance: &NodeInstance) -> bool {
    let (key, kubernetes) = (Key::of(instance), &snapshot.kubernetes);
    let mut attachments = instance.spec.vm.iter().flat_map(|vm| &vm.shape.volumes);
    attachments.any(|one| snapshot.volume(&key, &one.name).is_none())
        && snapshot.has_host(&instance.spec.host)
        && !kubernetes.uninstalling
        && !kubernetes.terminating.contains(&key.namespace)
}

/// The records of the volumes that its VM has, where they name another host.
fn recorded_elsewhere<'a>(
    snapshot: &'a Snapshot,
    instance: &NodeInstance,
) -> impl Iterator<Item = &'a NodeVolume> {
    let attached = instance.built().into_iter().flat_map(|built| &built.shape.volumes);
    let records = attached.filter_map(move |one| snapshot.volume(&Key::of(instance), &one.name));
    records.filter(|record| record.spec.host != instance.spec.host)
}

pub(crate) fn are_recorded_on_its_host(snapshot: &Snapshot, instance: &NodeInstance) -> bool {
    recorded_elsewhere(snapshot, instance).next().is_none()
}

/// A volume is where the VM that has it is: after a move, or when a restored etcd has missed one.
fn follow(builder: &mut PlanBuilder, instance: &NodeInstance) {
    let snapshot = builder.snapshot;
    for volume in recorded_elsewhere(snapshot, instance) {
        let status = snapshot.host(&instance.spec.host).and_then(|host| host.status.as_ref());
        if status.is_some_and(|status| status.volumes.iter().any(|stored| stored.id == volume.id()))
        {
            let spec = NodeVolumeSpec { host: instance.spec.host.clone(), ..volume.spec.clone() };
            builder.push(Write::Update(NodeVolume { spec, ..volume.clone() }.into()));
        }
    }
}

fn deleted_at(volume: &NodeVolume) -> Option<Timestamp> {
    volume.metadata.deletion_timestamp.as_ref().map(|time| time.0)
}

/// Whether a deleted NodeVolume's data has been erased, is to stay, or is out of reach for good.
fn is_finalized(builder: &mut PlanBuilder, volume: &NodeVolume) -> bool {
    let snapshot = builder.snapshot;
    let Some(host) = snapshot.host(&volume.spec.host) else {
        // The instance goes first, or it would have the volume recorded on that host again.
        return snapshot.kubernetes.uninstalling
            || liveness::is_gone(builder, &volume.spec.host) && !is_attached(snapshot, volume);
    };
    let is_it = |uid: &String| Some(uid) == volume.metadata.uid.as_ref();
    if deletes_data(snapshot, volume) {
        host.status.iter().flat_map(|status| &status.discarded).any(is_it)
    } else {
        snapshot.kubernetes.uninstalling
            || !host.spec.discards.iter().any(|discard| is_it(&discard.uid))
    }
}

/// Deletes the `reclaim: Delete` volumes of a replica whose VM is gone for good. True once done.
///
/// The NodeVolume outlives its NodeConfig, so it is first made to say what that declares.
pub(crate) fn reclaim(
    builder: &mut PlanBuilder,
    config: &NodeConfig,
    instance: &NodeInstance,
) -> bool {
    let (snapshot, mut is_done) = (builder.snapshot, true);
    for declared in config.settings().volumes.iter().filter(|_| !snapshot.kubernetes.uninstalling) {
        let Some(volume) = snapshot.volume(&Key::of(instance), &declared.name) else { continue };
        let reclaim = reclaim_policy::of(snapshot, config, &declared.name);
        if volume.spec.reclaim != reclaim {
            let spec = NodeVolumeSpec { reclaim, ..volume.spec.clone() };
            builder.push(Write::Update(NodeVolume { spec, ..volume.clone() }.into()));
            is_done = false;
        } else if reclaim == Reclaim::Delete && deleted_at(volume).is_none() {
            builder.delete(volume);
            is_done = false;
        }
    }
    is_done
}

/// Which of these instances' volumes are erased as soon as their VMs go, if any are.
pub(crate) fn pending_deletion(snapshot: &Snapshot, instances: &[&NodeInstance]) -> Option<Cause> {
    const MOST_NAMED: usize = 10;
    let attached = instances.iter().flat_map(|instance| {
        let attachments = instance.spec.vm.iter().flat_map(|vm| &vm.shape.volumes);
        attachments.filter_map(|one| snapshot.volume(&Key::of(*instance), &one.name))
    });
    let pending: Vec<_> = attached.filter(|volume| is_deletion_pending(snapshot, volume)).collect();
    let latest = pending.iter().max_by_key(|volume| deleted_at(volume))?;
    let names: Vec<_> = pending.iter().take(MOST_NAMED).map(|one| one.name_any()).collect();
    let message =
        format!("NodeVolume {}: {}", names.join(", "), deletion_warning(snapshot, latest));
    Some(Cause::new(Reason::VolumeDeleted, message))
}

fn is_deletion_pending(snapshot: &Snapshot, volume: &NodeVolume) -> bool {
    let has_a_vm = || {
        let instance = snapshot.objects.instances.get(&volume.id().instance);
        instance.is_some_and(|instance| instance.spec.state != State::Absent)
    };
    deleted_at(volume).is_some()
        && deletes_data(snapshot, volume)
        && is_attached(snapshot, volume)
        && has_a_vm()
}

fn deletion_warning(snapshot: &Snapshot, volume: &NodeVolume) -> String {
    let (Key { namespace, name }, time) =
        (snapshot.config_of_volume(volume), deleted_at(volume).unwrap_or_default());
    format!(
        "it has been deleted, and its data is erased as soon as no VM has it\nhint: to keep the data, run `kubectl annotate --overwrite -n {namespace} nodeconfig {name} {KEEP_ANNOTATION}={time}`"
    )
}

/// The data that each host is to delete.
pub(crate) fn discards<'a>(
    snapshot: &'a Snapshot,
    selection: &Selection,
) -> BTreeMap<&'a str, Vec<Discard>> {
    let mut by_host = BTreeMap::<_, Vec<_>>::new();
    for (_, volume) in selection.of(Kind::NodeVolume, &snapshot.objects.volumes) {
        if deleted_at(volume).is_some()
            && deletes_data(snapshot, volume)
            && !is_attached(snapshot, volume)
        {
            let discard = Discard { uid: volume.uid().unwrap_or_default(), volume: volume.id() };
            by_host.entry(volume.spec.host.as_str()).or_default().push(discard);
        }
    }
    by_host
}

fn record(builder: &mut PlanBuilder, instance: &NodeInstance, attachment: &Attachment) {
    let snapshot = builder.snapshot;
    let key = Key::of(instance);
    let config = snapshot.objects.configs.get(&key.sibling(&instance.spec.config));
    let id =
        VolumeId { site: instance.spec.site.clone(), instance: key, name: attachment.name.clone() };
    let existing = snapshot.objects.volumes.get(&id.key());
    let spec = NodeVolumeSpec {
        site: id.site.clone(),
        instance: id.instance.name.clone(),
        name: id.name.clone(),
        host: instance.spec.host.clone(),
        size: attachment.size,
        pool: attachment.pool.clone(),
        reclaim: match config {
            Some(config) => reclaim_policy::of(snapshot, config, &id.name),
            None => existing.map(|volume| volume.spec.reclaim).unwrap_or_default(),
        },
    };
    match existing {
        Some(volume) if volume.spec == spec || volume.spec.host != spec.host => {}
        Some(volume) => builder.push(Write::Update(NodeVolume { spec, ..volume.clone() }.into())),
        None if snapshot.kubernetes.uninstalling
            || snapshot.kubernetes.terminating.contains(&id.instance.namespace) => {}
        None => {
            let Key { namespace, name } = id.key();
            let label = instance.labels().get_key_value(CONFIG_LABEL);
            let metadata = ObjectMeta {
                name: Some(name),
                namespace: Some(namespace),
                labels: Some(label.map(|(k, v)| (k.clone(), v.clone())).into_iter().collect()),
                finalizers: Some(vec![FINALIZER.into()]),
                ..ObjectMeta::default()
            };
            builder.push(Write::Create(NodeVolume { metadata, spec, status: None }.into()));
        }
    }
}

/// Whether this NodeVolume's deletion asks for the data to be erased.
fn deletes_data(snapshot: &Snapshot, volume: &NodeVolume) -> bool {
    let config = snapshot.objects.configs.get(&snapshot.config_of_volume(volume));
    let kept_until = config.and_then(|config| config.annotations().get(KEEP_ANNOTATION));
    let is_called_off = kept_until.and_then(|time| time.parse().ok()) >= deleted_at(volume);
    let is_declared_so = config.is_none_or(|config| {
        reclaim_policy::of(snapshot, config, &volume.spec.name) == Reclaim::Delete
    });
    // Deleting a namespace deletes every NodeVolume in it.
    let is_swept_along = snapshot.kubernetes.terminating.contains(&Key::of(volume).namespace)
        && !(volume.spec.reclaim == Reclaim::Delete && is_declared_so);
    !snapshot.kubernetes.uninstalling && !is_swept_along && !is_called_off
}

fn is_attached(snapshot: &Snapshot, volume: &NodeVolume) -> bool {
    snapshot.objects.instances.get(&volume.id().instance).is_some_and(|instance| {
        let shapes =
            instance.spec.vm.iter().map(|vm| &vm.shape).chain(instance.built().map(|vm| &vm.shape));
        shapes.flat_map(|shape| &shape.volumes).any(|attached| attached.name == volume.spec.name)
    })
}

fn report(builder: &mut PlanBuilder, volume: &NodeVolume) {
    let (snapshot, id) = (builder.snapshot, volume.id());
    let status = snapshot.host(&volume.spec.host).and_then(|host| host.status.as_ref());
    let stored = status.is_some_and(|status| status.volumes.iter().any(|stored| stored.id == id));
    let is_to_be_erased = is_deletion_pending(snapshot, volume);
    let phase = match (stored, volume.has_existed()) {
        (true, _) if is_to_be_erased => VolumePhase::Terminating,
        (true, _) if is_attached(snapshot, volume) => VolumePhase::InUse,
        (true, _) => VolumePhase::Released,
        (false, true) => VolumePhase::Lost,
        (false, false) => VolumePhase::Pending,
    };
    let message = if is_to_be_erased { deletion_warning(snapshot, volume) } else { String::new() };
    let status = Some(NodeVolumeStatus { phase, message });
    if volume.status != status {
        builder.push(Write::Status(NodeVolume { status, ..volume.clone() }.into()));
    }
}
