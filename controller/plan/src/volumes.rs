//! Keeps a NodeVolume for every volume, and deletes data only when its NodeVolume is deleted.

use std::collections::BTreeMap;

use kube::{ResourceExt, core::ObjectMeta};
use nodeboot_api::{
    Attachment, CONFIG_LABEL, Discard, FINALIZER, Key, NodeInstance, NodeVolume, NodeVolumeSpec,
    NodeVolumeStatus, Reclaim, VolumeId, VolumePhase,
};

use crate::{World, Write, draft::Draft};

pub(crate) fn plan(draft: &mut Draft) {
    let world = draft.world;
    for instance in world.instances.values().filter(|instance| !instance.is_leaving()) {
        let attachments = instance.spec.vm.iter().flat_map(|vm| &vm.shape.volumes);
        attachments.for_each(|attachment| record(draft, instance, attachment));
    }
    for volume in world.volumes.values() {
        let gone = volume.metadata.deletion_timestamp.is_some()
            && (!deletes_data(world, volume) || is_discarded(world, volume));
        if gone {
            draft.release(volume);
        } else {
            report(draft, volume);
        }
    }
}

/// Deletes the `reclaim: Delete` volumes of an instance that is going for good.
pub(crate) fn reclaim(draft: &mut Draft, instance: &NodeInstance) {
    let world = draft.world;
    let key = Key::of(instance);
    let first = key.sibling(format!("{}.", key.name));
    let nearby =
        world.volumes.range(&first..).take_while(|(key, _)| key.name.starts_with(&first.name));
    for (_, volume) in nearby {
        if volume.id().instance == key
            && volume.spec.reclaim == Reclaim::Delete
            && !world.uninstalling
        {
            draft.delete(volume);
        }
    }
}

/// The data that each host is to delete.
pub(crate) fn discards(world: &World) -> BTreeMap<&str, Vec<Discard>> {
    let mut by_host = BTreeMap::<_, Vec<_>>::new();
    for volume in
        world.volumes.values().filter(|volume| volume.metadata.deletion_timestamp.is_some())
    {
        if deletes_data(world, volume) && !is_attached(world, volume) {
            let discard = Discard { uid: volume.uid().unwrap_or_default(), volume: volume.id() };
            by_host.entry(volume.spec.host.as_str()).or_default().push(discard);
        }
    }
    by_host
}

fn record(draft: &mut Draft, instance: &NodeInstance, attachment: &Attachment) {
    let world = draft.world;
    let key = Key::of(instance);
    let config = world.configs.get(&key.sibling(&instance.spec.config));
    let declared =
        config.and_then(|c| c.settings().volumes.iter().find(|v| v.name == attachment.name));
    let id =
        VolumeId { site: instance.spec.site.clone(), instance: key, name: attachment.name.clone() };
    let existing = world.volumes.get(&id.key());
    let spec = NodeVolumeSpec {
        site: id.site.clone(),
        instance: id.instance.name.clone(),
        name: id.name.clone(),
        host: instance.spec.host.clone(),
        size: attachment.size,
        pool: attachment.pool.clone(),
        reclaim: declared
            .map(|v| v.reclaim)
            .or(existing.map(|v| v.spec.reclaim))
            .unwrap_or_default(),
    };
    match existing {
        Some(volume) if volume.spec == spec || volume.spec.host != spec.host => {}
        Some(volume) => draft.push(Write::Update(NodeVolume { spec, ..volume.clone() }.into())),
        None if world.uninstalling || world.terminating.contains(&id.instance.namespace) => {}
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
            draft.push(Write::Create(NodeVolume { metadata, spec, status: None }.into()));
        }
    }
}

/// Whether this NodeVolume's deletion is somebody's wish to lose the data.
fn deletes_data(world: &World, volume: &NodeVolume) -> bool {
    let swept_along = volume.spec.reclaim == Reclaim::Retain
        && world.terminating.contains(&Key::of(volume).namespace);
    !world.uninstalling && !swept_along && world.has_host(&volume.spec.host)
}

fn is_discarded(world: &World, volume: &NodeVolume) -> bool {
    let status = world.host(&volume.spec.host).and_then(|host| host.status.as_ref());
    status.is_some_and(|status| {
        status.discarded.iter().any(|uid| Some(uid) == volume.metadata.uid.as_ref())
    })
}

fn is_attached(world: &World, volume: &NodeVolume) -> bool {
    world.instances.get(&volume.id().instance).is_some_and(|instance| {
        let shapes =
            instance.spec.vm.iter().map(|vm| &vm.shape).chain(instance.built().map(|vm| &vm.shape));
        shapes.flat_map(|shape| &shape.volumes).any(|attached| attached.name == volume.spec.name)
    })
}

fn report(draft: &mut Draft, volume: &NodeVolume) {
    let (world, id) = (draft.world, volume.id());
    let status = world.host(&volume.spec.host).and_then(|host| host.status.as_ref());
    let stored = status.is_some_and(|status| status.volumes.iter().any(|stored| stored.id == id));
    let phase = match (stored, volume.has_existed()) {
        (true, _) if is_attached(world, volume) => VolumePhase::InUse,
        (true, _) => VolumePhase::Released,
        (false, true) => VolumePhase::Lost,
        (false, false) => VolumePhase::Pending,
    };
    let status = Some(NodeVolumeStatus { phase, message: String::new() });
    if volume.status != status {
        draft.push(Write::Status(NodeVolume { status, ..volume.clone() }.into()));
    }
}
