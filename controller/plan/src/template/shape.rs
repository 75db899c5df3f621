//! A VM's CPUs, memory, devices and disks, which change without a replacement.

use nodeboot_api::{Attachment, Cause, Key, Reason, Settings, Shape, Size, VolumeId};

use super::{Required, Template};
use crate::{Snapshot, model::snapshot::in_namespace};

impl Template<'_> {
    pub fn shape(&self, snapshot: &Snapshot, ordinal: u32) -> Shape {
        let settings = self.config.settings();
        let attachments = settings.volumes.iter().map(|volume| {
            let id = VolumeId {
                site: snapshot.settings.site.clone(),
                instance: self.config.instance_key(ordinal),
                name: volume.name.clone(),
            };
            let record = snapshot.objects.volumes.get(&id.key());
            Attachment {
                adopt_from: self.adoptions.get(&id.key()).map(|from| from.site.clone()),
                name: id.name,
                restore: volume
                    .restore
                    .clone()
                    .filter(|_| !record.is_some_and(|one| one.has_existed())),
                size: volume.size,
                // Data is never moved: a volume stays in the pool that it was made in.
                pool: record
                    .filter(|r| r.has_existed())
                    .map_or(&volume.pool, |r| &r.spec.pool)
                    .clone(),
                exists: record.is_some_and(|record| record.has_existed()),
            }
        });
        let mut devices = Vec::from_iter(settings.devices.iter().map(|one| one.name.clone()));
        devices.sort();
        Shape {
            devices,
            cpus: settings.cpus.0,
            cpu_model: settings.cpu_model.clone(),
            memory: settings.memory(),
            disk: settings
                .disk
                .or_else(|| disk_under_quota(snapshot, &self.config.instance_key(ordinal))),
            volumes: attachments.collect(),
        }
    }

    /// Why a disk of this ordinal would have to shrink, if one would.
    pub(super) fn shrinkage(&self, snapshot: &Snapshot, ordinal: u32) -> Option<Cause> {
        let (key, settings) = (self.config.instance_key(ordinal), self.config.settings());
        let refused = |what: String, has, wanted| {
            let message = format!("{what} of {key} is {has} and cannot shrink to {wanted}");
            Some(Cause::new(Reason::ShrinkRefused, message))
        };
        for volume in &settings.volumes {
            let record = snapshot.volume(&key, &volume.name).filter(|record| record.has_existed());
            if let Some(record) = record.filter(|record| record.spec.size > volume.size) {
                return refused(format!("volume {}", volume.name), record.spec.size, volume.size);
            }
        }
        let instance =
            snapshot.objects.instances.get(&key).filter(|instance| !instance.is_leaving())?;
        let built =
            instance.built().filter(|built| built.incarnation == instance.spec.incarnation)?;
        let (has, wanted) = (built.shape.disk?, settings.disk?);
        let kept = self.need(snapshot, instance) != Required::Replace;
        if kept && wanted < has { refused("the disk".into(), has, wanted) } else { None }
    }
}

/// Under a quota on storage an image does not decide the disk's size, or it would get around the quota.
fn disk_under_quota(snapshot: &Snapshot, instance: &Key) -> Option<Size> {
    in_namespace(&snapshot.kubernetes.quotas, &instance.namespace)
        .find_map(|(_, quota)| quota.storage)?;
    let instance = snapshot.objects.instances.get(instance);
    let asked = instance.and_then(|one| one.spec.vm.as_ref()?.shape.disk);
    asked.max(instance.and_then(|one| one.built()?.shape.disk)).max(Some(Settings::DEFAULT_DISK))
}
