//! Volumes that a host has from another site: copied there, or left by a cluster that was built anew.

use std::collections::BTreeMap;

use nodeboot_api::{Cause, Key, NodeConfig, OnForeignData, Reason, StoredVolume, VolumeId};

use crate::Snapshot;

/// Where the data is that a new volume takes over.
pub(crate) struct Adoption {
    pub host: String,
    pub site: String,
}

/// By NodeVolume. Fails where an empty volume would be made beside data of the same name.
pub(crate) fn adoptions(
    snapshot: &Snapshot,
    config: &NodeConfig,
) -> Result<BTreeMap<Key, Adoption>, Cause> {
    let (settings, mut found) = (config.settings(), BTreeMap::<Key, Adoption>::new());
    if settings.volumes.is_empty() {
        return Ok(found);
    }
    let foreign =
        stored(snapshot).filter(|(_, one)| one.id.site != snapshot.settings.site && !one.claimed);
    for (host, StoredVolume { id, .. }) in foreign {
        let declared = settings.volumes.iter().find(|volume| volume.name == id.name);
        let Some(declared) = declared.filter(|_| is_a_replicas(config, id) && is_new(snapshot, id))
        else {
            continue;
        };
        let (key, name) = (id.key(), id.qualified_name());
        let message = match (declared.on_foreign_data, found.get(&key)) {
            (OnForeignData::Ignore, _) => continue,
            _ if declared.restore.is_some() => continue,
            (OnForeignData::Adopt, None) => {
                found.insert(key, Adoption { host: host.to_owned(), site: id.site.clone() });
                continue;
            }
            (OnForeignData::Adopt, Some(first)) => format!(
                "volume {key} could be adopted from {} on {}, or from {name} on {host}\nhint: move away or `nodeboot purge` all but one",
                VolumeId { site: first.site.clone(), ..id.clone() }.qualified_name(),
                first.host,
            ),
            (OnForeignData::Refuse, _) => format!(
                "volume {key} would start empty, and {host} has {name} from another host or cluster\nhint: give the volume `onForeignData: Adopt` to use that data, or `Ignore` to start empty"
            ),
        };
        return Err(Cause::new(Reason::VolumeConflict, message));
    }
    Ok(found)
}

fn stored(snapshot: &Snapshot) -> impl Iterator<Item = (&str, &StoredVolume)> {
    snapshot.objects.hosts.iter().flat_map(|(key, host)| {
        let volumes = host.status.iter().flat_map(|status| &status.volumes);
        volumes.map(|volume| (key.name.as_str(), volume))
    })
}

fn is_a_replicas(config: &NodeConfig, id: &VolumeId) -> bool {
    let ordinal = id.instance.name.rsplit('-').next().and_then(|last| last.parse().ok());
    ordinal.is_some_and(|ordinal: u32| {
        ordinal < config.settings().replicas.0 && config.instance_key(ordinal) == id.instance
    })
}

/// Whether this site has never had data under the foreign volume's name.
fn is_new(snapshot: &Snapshot, foreign: &VolumeId) -> bool {
    let own = VolumeId { site: snapshot.settings.site.clone(), ..foreign.clone() };
    !snapshot.objects.volumes.get(&own.key()).is_some_and(|record| record.has_existed())
        && stored(snapshot).all(|(_, volume)| volume.id != own)
}
