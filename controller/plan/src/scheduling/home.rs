//! The host that an instance is tied to by its orphan or its volumes.

use nodeboot_api::{Cause, Key, Reason, VolumeId};

use super::{Scheduler, candidate::Candidate};
use crate::template::Template;

impl<'a> Scheduler<'a> {
    pub(super) fn orphans_host(&self, instance: &Key) -> Option<&'a str> {
        let has_it = |candidate: &Candidate| {
            candidate.orphan(self.snapshot, instance).is_some_and(|orphan| !orphan.superseded)
                || candidate.host.spec.left_behind.contains(instance)
        };
        self.hosts.iter().find(|(_, candidate)| has_it(candidate)).map(|(name, _)| *name)
    }

    /// The host that has the instance's volumes, by their records or, failing those, by their files.
    pub(super) fn volumes_host(
        &self,
        template: &Template,
        instance: &Key,
    ) -> Result<Option<&'a str>, Cause> {
        let mut home = None;
        for volume in &template.config.settings().volumes {
            let id = VolumeId {
                site: self.snapshot.settings.site.clone(),
                instance: instance.clone(),
                name: volume.name.clone(),
            };
            // Such an order would erase the new volume too.
            let is_to_discard =
                |one: &Candidate| one.host.spec.discards.iter().any(|order| order.volume == id);
            let record = self.snapshot.objects.volumes.get(&id.key());
            if record.is_some_and(|record| record.metadata.deletion_timestamp.is_some())
                || self.hosts.values().any(is_to_discard)
            {
                let message = format!("waiting for NodeVolume {} to be deleted", id.key());
                return Err(Cause::new(Reason::Pending, message));
            }
            let Some(record) = record else {
                let to_adopt = template.adoptions.get(&id.key()).map(|from| from.host.as_str());
                let has_it = |(name, candidate): &(&&str, &Candidate)| {
                    to_adopt == Some(**name)
                        || candidate.status.volumes.iter().any(|stored| stored.id == id)
                            && !candidate.has_stale_copy(instance)
                };
                home = home.or(self.hosts.iter().find(has_it).map(|(name, _)| *name));
                continue;
            };
            let (key, host) = (id.key(), record.spec.host.as_str());
            if !self.hosts.contains_key(host) {
                let message = format!(
                    "its volume is on {host}, which is gone\nhint: to get it from a backup, give the volume `restore: latest` and then delete NodeVolume {key}; without `restore` that gives an empty one"
                );
                return Err(Cause::new(Reason::VolumeLost, message));
            }
            home = home.or(Some(host));
        }
        Ok(home)
    }
}
