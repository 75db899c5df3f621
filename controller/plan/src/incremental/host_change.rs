//! Whom a NodeHost's change concerns.

use nodeboot_api::{Key, Kind, NodeHost};

use crate::{
    builder::selection::Subject,
    hosts::{changed_entries, differing},
    model::snapshot::stem_of,
};

/// Absent if it may concern anybody, as a change of its labels, capacity or availability does.
pub(super) fn concerned(old: &NodeHost, new: &NodeHost) -> Option<Vec<Subject>> {
    let (was, is) = (old.status.as_ref()?, new.status.as_ref()?);
    if general_part(old) != general_part(new) {
        return None;
    }
    let mut subjects = changed_entries(&old.spec, &new.spec);
    let config = |key| Subject::Object(Kind::NodeConfig, key);
    let routes = differing(&was.routes, &is.routes, |route| &route.exposure);
    subjects.extend(routes.map(|exposure| Subject::Object(Kind::Exposure, Key::global(exposure))));
    subjects.extend(differing(&was.prewarm, &is.prewarm, |one| &one.config).cloned().map(config));
    let floating = differing(&was.floating_addresses, &is.floating_addresses, |address| *address);
    subjects.extend(floating.map(Subject::FloatingAddress));
    if was.released_leases != is.released_leases {
        let networks = new.spec.networks.iter();
        subjects.extend(networks.map(|id| Subject::Object(Kind::NodeNetwork, id.key.clone())));
    }
    for id in differing(&was.volumes, &is.volumes, |volume| &volume.id) {
        // Another site's volume keeps an empty one of its name from being made on any host.
        subjects
            .extend([Subject::Object(Kind::NodeVolume, id.key()), config(stem_of(&id.instance))]);
    }
    Some(subjects)
}

/// The host without its entries for single objects. Its images only steer new writes.
fn general_part(host: &NodeHost) -> impl PartialEq {
    let NodeHost { metadata, mut spec, status } = host.clone();
    let mut status = status.unwrap_or_default();
    (spec.routes, spec.prewarm, spec.networks) = <_>::default();
    (status.routes, status.prewarm, status.volumes, status.images) = <_>::default();
    (status.released_leases, status.floating_addresses, status.allocated) = <_>::default();
    (metadata.uid, metadata.labels, spec, status)
}
