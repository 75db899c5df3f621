//! Applies what the watches report.

use std::collections::BTreeSet;

use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject, core::ObjectMeta, runtime::watcher::Event};
use nodeboot_api::{Key, Kind};
use nodeboot_plan::{ClusterNode, EndpointsKind, Quota, RevisionId};

use super::View;
use crate::{
    actions::EXPIRY_ANNOTATION,
    table::{Change, version},
    watches::{WatchEvent, is_essential},
};

impl View {
    /// Applies a watch event, and says whether the plan may have changed.
    pub fn handle(&mut self, event: WatchEvent) -> bool {
        match event {
            WatchEvent::Ours(kind, event) => self.handle_own_kind(kind, event),
            WatchEvent::Undefined(kind) => {
                tracing::warn!(
                    "the cluster has no kind {kind}; run `nodeboot-controller crds | kubectl apply -f -`"
                );
                self.snapshot.kubernetes.uninstalling |= is_essential(kind);
                self.handle_own_kind(kind, Event::InitDone);
            }
            WatchEvent::Referable(kind, Event::Apply(changed) | Event::Delete(changed)) => {
                let reference = (kind, Key::of(&changed));
                return self.current.remove(&reference) | self.reading.remove(&reference);
            }
            WatchEvent::Referable(kind, Event::InitDone) => {
                self.current.retain(|(of, _)| *of != kind);
                self.reading.retain(|(of, _)| *of != kind);
            }
            WatchEvent::Namespace(Event::Init) => self.listing_namespaces.clear(),
            WatchEvent::Namespace(Event::InitApply(one)) => {
                self.listing_namespaces.push(one.metadata)
            }
            WatchEvent::Namespace(Event::InitDone) => {
                (self.snapshot.kubernetes.privileged, self.snapshot.kubernetes.terminating) =
                    (Some([].into()), [].into());
                for namespace in std::mem::take(&mut self.listing_namespaces) {
                    self.set_namespace(&namespace);
                }
                self.namespaces_listed = true;
            }
            WatchEvent::Namespace(Event::Apply(one)) => self.set_namespace(&one.metadata),
            WatchEvent::Namespace(Event::Delete(one)) => {
                self.set_namespace(&ObjectMeta { name: one.metadata.name, ..<_>::default() });
            }
            WatchEvent::Lease(Event::Apply(lease) | Event::InitApply(lease)) => {
                self.snapshot.heartbeats.observe_lease(&lease.name_any(), Timestamp::now());
                return false;
            }
            WatchEvent::Node(event) => {
                let change =
                    self.nodes.handle(*event, &mut self.snapshot.kubernetes.nodes, |node| {
                        (node.name_any(), ClusterNode::of(node))
                    });
                match change {
                    None => return false,
                    Some(Change::One(name)) => self.planner.node_changed(&name),
                    Some(Change::All) => self.planner.everything_changed(),
                }
            }
            WatchEvent::Quota(event) => {
                let values = &mut self.snapshot.kubernetes.quotas;
                return self
                    .quotas
                    .handle(*event, values, |one| (Key::of(one), Quota::of(one)))
                    .is_some();
            }
            // Plans do not wait for this list: until it is whole, they keep no history.
            WatchEvent::Revision(event) => {
                let mut values = self.snapshot.kubernetes.history.take().unwrap_or_default();
                let change = self.revisions.handle(event, &mut values, |one| {
                    let digest = one.annotations().get(RevisionId::DIGEST);
                    (RevisionId::of(&one.metadata), digest.cloned().unwrap_or_default())
                });
                self.snapshot.kubernetes.history = self.revisions.is_listed().then_some(values);
                match change {
                    None => return false,
                    Some(Change::One(id)) => self.planner.history_changed(&id.config),
                    Some(Change::All) => self.planner.everything_changed(),
                }
            }
            WatchEvent::Token(event) => {
                return self
                    .tokens
                    .handle(event, &mut self.snapshot.kubernetes.tokens, |secret| {
                        let expiry = secret.annotations().get(EXPIRY_ANNOTATION);
                        (
                            secret.name_any(),
                            expiry.and_then(|time| time.parse().ok()).unwrap_or_default(),
                        )
                    })
                    .is_some();
            }
            WatchEvent::Endpoints(kind, event) => {
                let (table, values) = (
                    self.listings.entry(kind).or_default(),
                    self.snapshot.kubernetes.endpoints.entry(kind).or_default(),
                );
                let change = table.handle(event, values, |one| {
                    // A user's copy of ours has the annotation too.
                    let is_ours = one
                        .owner_references()
                        .iter()
                        .any(|owner| owner.kind == Kind::Exposure.to_string());
                    (
                        Key::of(one),
                        one.annotations().get(EndpointsKind::CONTENT).filter(|_| is_ours).cloned(),
                    )
                });
                match change {
                    None => return false,
                    Some(Change::One(key)) => self.planner.endpoints_changed(kind, &key),
                    Some(Change::All) => self.planner.everything_changed(),
                }
            }
            WatchEvent::Referable(..) | WatchEvent::Lease(_) => return false,
            WatchEvent::Broken(why) => {
                tracing::warn!("{why}");
                return false;
            }
        }
        true
    }

    fn handle_own_kind(&mut self, kind: Kind, event: Event<DynamicObject>) {
        match event {
            Event::Init => {
                self.listed.remove(&kind);
                self.listing.insert(kind, BTreeSet::new());
                let written = self.written.iter_mut().filter(|((of, _), _)| *of == kind);
                written.for_each(|(_, outdated)| *outdated = Some(u128::MAX));
            }
            Event::InitApply(object) => {
                // A list is believed even when it is older: etcd may have been restored.
                self.listing.entry(kind).or_default().insert(Key::of(&object));
                self.store(kind, object);
            }
            Event::InitDone => {
                let seen = self.listing.remove(&kind).unwrap_or_default();
                let unreadable =
                    self.snapshot.objects.unreadable.iter().filter(|(of, _)| *of == kind);
                let known: Vec<_> = unreadable
                    .map(|(_, key)| key.clone())
                    .chain(self.snapshot.objects.keys(kind))
                    .collect();
                known
                    .iter()
                    .filter(|key| !seen.contains(key))
                    .for_each(|key| self.remove(kind, key));
                self.listed.insert(kind);
            }
            Event::Apply(object) => self.store_if_newer(kind, object),
            Event::Delete(object) => {
                let key = Key::of(&object);
                if let Some(outdated) = self.written.get_mut(&(kind, key.clone())) {
                    *outdated = version(&object.metadata).max(*outdated);
                }
                self.remove_if_same(kind, &key, &object.metadata.uid);
            }
        }
    }
}
