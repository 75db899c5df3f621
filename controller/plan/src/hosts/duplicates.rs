//! Stops an orphan whose instance has been made anew on another host, as when a host that was given
//! up comes back. Both have one MAC and one name. The orphan keeps its disk.

use kube::ResourceExt;
use nodeboot_api::{ConditionType, NodeHost, Orphan, Tombstone};

use crate::{Snapshot, builder::PlanBuilder};

pub(crate) fn plan(builder: &mut PlanBuilder) {
    let snapshot = builder.snapshot;
    for (key, host) in &snapshot.objects.hosts {
        for orphan in host.status.iter().flat_map(|status| &status.orphans) {
            let owner =
                host.status.as_ref().and_then(|status| status.orphan_owners.get(&orphan.domain));
            let Some(owner) = owner else { continue };
            let has_tombstone =
                host.spec.tombstones.iter().any(|tombstone| tombstone.uid == *owner);
            if !has_tombstone && is_duplicate(snapshot, host, orphan) {
                builder.host_spec(&key.name).tombstones.push(Tombstone {
                    site: orphan.site.clone(),
                    instance: orphan.instance.clone(),
                    uid: owner.clone(),
                });
            }
        }
    }
}

fn is_duplicate(snapshot: &Snapshot, host: &NodeHost, orphan: &Orphan) -> bool {
    let own_key = host.status.as_ref().map(|status| status.public_key.as_str());
    let runs_elsewhere = snapshot.objects.instances.get(&orphan.instance).is_some_and(|instance| {
        // A host that was enrolled under a new name has two NodeHosts and one key.
        let is_another_machine =
            snapshot.host_key(&instance.spec.host).is_some_and(|key| Some(key) != own_key);
        is_another_machine && instance.holds(ConditionType::Running)
    });
    !snapshot.is_moving_to(&orphan.instance, &host.name_any())
        && orphan.site == snapshot.settings.site
        && !orphan.superseded
        && runs_elsewhere
}
