//! Keeps what a NodeConfig has declared as ControllerRevisions, as a StatefulSet does.

use k8s_openapi::{api::apps::v1::ControllerRevision, apimachinery::pkg::runtime::RawExtension};
use kube::ResourceExt;
use nodeboot_api::{CHANGE_CAUSE_ANNOTATION, Key, NodeConfig, digest_of};

use crate::{ClusterAction, RevisionId, builder::PlanBuilder};

/// A Deployment's default.
const MOST_KEPT: usize = 10;

pub(super) fn plan(builder: &mut PlanBuilder, config: &NodeConfig) {
    let (key, kubernetes) = (Key::of(config), &builder.snapshot.kubernetes);
    let Some(all) =
        kubernetes.history.as_ref().filter(|_| !kubernetes.terminating.contains(&key.namespace))
    else {
        return;
    };
    let id =
        |number| RevisionId { config: key.clone(), uid: config.uid().unwrap_or_default(), number };
    let (mut newest_first, data) = (all.range(id(1)..id(i64::MAX)).rev(), config.revision_data());
    let digest = digest_of([data.to_string()])[..20].to_owned();
    let newest = newest_first.next();
    if newest.is_some_and(|(_, its)| *its == digest) {
        // One that has come back has moved to the end.
        let surplus = newest_first
            .enumerate()
            .filter(|(index, (_, its))| **its == digest || index + 1 >= MOST_KEPT);
        return surplus.for_each(|(_, (id, _))| {
            builder.add_action(ClusterAction::DeleteRevision(id.clone()))
        });
    }
    let id = id(newest.map_or(1, |(id, _)| id.number + 1));
    let mut revision = ControllerRevision {
        metadata: id.metadata(),
        revision: id.number,
        data: Some(RawExtension(data)),
    };
    let cause = config.annotations().get_key_value(CHANGE_CAUSE_ANNOTATION);
    revision.annotations_mut().extend(cause.map(|(name, cause)| (name.clone(), cause.clone())));
    revision.annotations_mut().insert(RevisionId::DIGEST.into(), digest);
    builder.add_action(ClusterAction::CreateRevision(revision.into()));
}
