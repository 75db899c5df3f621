//! The cluster as the controller last knew it, its own writes included.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject, core::ObjectMeta, runtime::watcher::Event};
use nodeboot_api::{Key, Kind, Object, PRIVILEGED_LABEL, is_dns_subdomain};
use nodeboot_plan::{
    ClusterNode, EndpointsKind, Plan, Planner, Quota, RevisionId, Snapshot, Target, Write, elision,
};
use nodeboot_trust::SystemCrypto;

use crate::{
    actions::EXPIRY_ANNOTATION,
    cluster::is_deleting,
    request::Response,
    table::{Change, Table, version},
    unreadable::StatusUpdate,
    watches::{ENDPOINTS_KINDS, KINDS, WatchEvent, is_essential},
};

#[derive(Default)]
pub struct View {
    pub snapshot: Snapshot,
    planner: Planner,
    /// Since the metrics were last brought up to date.
    pub changed: BTreeSet<(Kind, Key)>,
    listed: BTreeSet<Kind>,
    /// The objects seen so far by a list that is under way.
    listing: BTreeMap<Kind, BTreeSet<Key>>,
    namespaces_listed: bool,
    listing_namespaces: Vec<ObjectMeta>,
    /// Secrets and ConfigMaps that have not changed since they were read, or found missing.
    current: BTreeSet<(Kind, Key)>,
    /// Those that have been read at some time since they came into use.
    read: BTreeSet<(Kind, Key)>,
    /// Those that are being read, and have not changed meanwhile.
    reading: BTreeSet<(Kind, Key)>,
    /// For each object that is being written, the version up to which an answer is out of date.
    written: BTreeMap<(Kind, Key), Option<u128>>,
    /// What the status of objects that cannot be decoded has yet to say.
    unreported: BTreeMap<(Kind, Key), StatusUpdate>,
    unreadable_versions: BTreeMap<(Kind, Key), Option<u128>>,
    nodes: Table<String, ClusterNode>,
    quotas: Table<Key, Quota>,
    revisions: Table<RevisionId, String>,
    tokens: Table<String, Timestamp>,
    listings: BTreeMap<EndpointsKind, Table<Key, Option<String>>>,
}

impl View {
    pub fn new(snapshot: Snapshot) -> Self {
        Self { snapshot, ..Self::default() }
    }

    /// Until then a missing object means nothing, and a list may be older than our own writes.
    pub fn is_complete(&self) -> bool {
        self.listed.len() == KINDS.len()
            && self.namespaces_listed
            && self.nodes.is_listed()
            && self.quotas.is_listed()
            && self.tokens.is_listed()
            && self.listings.values().filter(|table| table.is_listed()).count()
                == ENDPOINTS_KINDS.len()
    }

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

    fn store_if_newer(&mut self, kind: Kind, object: DynamicObject) {
        let key = Key::of(&object);
        let known = self.snapshot.objects.metadata(kind, &key).map(version);
        let known = known.or_else(|| self.unreadable_versions.get(&(kind, key)).copied());
        if known.is_none_or(|known| known < version(&object.metadata)) {
            self.store(kind, object);
        }
    }

    fn remove_if_same(&mut self, kind: Kind, key: &Key, uid: &Option<String>) {
        if self.snapshot.objects.metadata(kind, key).is_none_or(|has| has.uid == *uid) {
            self.remove(kind, key);
        }
    }

    fn note_change(&mut self, kind: Kind, key: &Key) {
        self.planner.object_changed(kind, key);
        self.changed.insert((kind, key.clone()));
    }

    pub fn plan(&mut self, now: Timestamp) -> Plan {
        self.snapshot.writes.expire(now);
        self.planner.plan(&self.snapshot, now, &SystemCrypto)
    }

    fn remove(&mut self, kind: Kind, key: &Key) {
        self.note_change(kind, key);
        self.snapshot.objects.remove(kind, key);
        self.snapshot.writes.forget(kind, key);
        self.unreported.remove(&(kind, key.clone()));
        self.unreadable_versions.remove(&(kind, key.clone()));
    }

    pub fn store(&mut self, kind: Kind, mut object: DynamicObject) {
        let (key, mut metadata) = (Key::of(&object), object.metadata);
        self.note_change(kind, &key);
        metadata.managed_fields = None;
        object.data["metadata"] = serde_json::json!(metadata);
        let old = self.snapshot.objects.metadata(kind, &key);
        // A NodeHost's spec is ours to write, so its change is no user's remedy.
        if kind != Kind::NodeHost && old.is_some_and(|old| old.generation != metadata.generation) {
            self.snapshot.writes.forget(kind, &key);
        }
        let id = (kind, key);
        self.unreported.remove(&id);
        self.unreadable_versions.remove(&id);
        let is_users = matches!(
            kind,
            Kind::NodeConfig | Kind::Application | Kind::Exposure | Kind::NodeNetwork
        );
        let users_data = is_users.then(|| object.data.clone());
        match Object::from_json(kind, object.data) {
            Ok(mut decoded) => {
                match &mut decoded {
                    Object::NodeInstance(instance) => elision::elide(instance),
                    Object::NodeHost(host) => {
                        let Snapshot { heartbeats, objects, .. } = &mut self.snapshot;
                        heartbeats.observe_host(objects.hosts.get(&id.1), host, Timestamp::now());
                    }
                    _ => {}
                }
                self.snapshot.objects.insert(decoded);
            }
            Err(error) => {
                tracing::warn!("{kind} {} cannot be decoded and is left alone: {error}", id.1);
                self.snapshot.objects.remove(kind, &id.1);
                self.snapshot.objects.unreadable.insert(id.clone());
                self.unreadable_versions.insert(id.clone(), version(&metadata));
                let Some(data) = users_data else { return };
                self.snapshot.objects.unreadable_specs.insert(id.clone(), data["spec"].clone());
                let update = StatusUpdate::of(kind, metadata, data, &error.to_string());
                self.unreported.extend(update.map(|update| (id, update)));
            }
        }
    }

    /// The status updates that may be sent now.
    pub fn unreported(&self) -> impl Iterator<Item = (Target, StatusUpdate)> {
        self.unreported.iter().filter(|(id, _)| !self.written.contains_key(id)).filter_map(
            |((kind, key), update)| {
                let target = Target::of_status(*kind, key.clone());
                let is_due = !self.snapshot.writes.is_backing_off(&target, Timestamp::now());
                is_due.then(|| (target, update.clone()))
            },
        )
    }

    pub fn begin_write(&mut self, target: &Target, write: Option<&Write>) {
        self.snapshot.writes.begin(target, write);
        self.written.extend(target.own_object().map(|id| (id, None)));
    }

    pub fn end_write(&mut self, target: &Target) {
        self.snapshot.writes.end(target);
        target.own_object().and_then(|id| self.written.remove(&id));
    }

    /// Takes in the answer to a request, which a watch may have overtaken. Says whether to plan.
    pub fn handle_response(&mut self, response: Response) -> bool {
        match response {
            Response::WatchEvent(event) => return self.handle(*event),
            Response::Gone(kind, key, uid) => {
                if self.snapshot.objects.metadata(kind, &key).is_some_and(|has| has.uid == uid) {
                    self.remove(kind, &key);
                }
            }
            Response::Stored(kind, object) => {
                let outdated = self.written.get(&(kind, Key::of(&*object))).copied().flatten();
                if outdated < version(&object.metadata) {
                    self.store_if_newer(kind, *object);
                }
            }
        }
        true
    }

    pub fn set_namespace(&mut self, namespace: &ObjectMeta) {
        let name = namespace.name.clone().unwrap_or_default();
        let label = namespace.labels.as_ref().and_then(|labels| labels.get(PRIVILEGED_LABEL));
        let memberships = [
            (
                self.snapshot.kubernetes.privileged.get_or_insert_default(),
                label.is_some_and(|v| v == "true"),
            ),
            (&mut self.snapshot.kubernetes.terminating, is_deleting(namespace)),
        ];
        for (set, belongs) in memberships {
            if belongs {
                set.insert(name.clone());
            } else {
                set.remove(&name);
            }
        }
    }

    fn references(&mut self) -> impl Iterator<Item = (Kind, Key)> {
        // A name that no object can have fails its request, which would stop all planning.
        let is_name = |key: &Key| is_dns_subdomain(&key.namespace) && is_dns_subdomain(&key.name);
        self.planner.references(&self.snapshot).filter(move |(_, key)| is_name(key))
    }

    /// What to read before planning. Secrets and ConfigMaps that are no longer used are dropped.
    pub fn begin_reads(&mut self) -> Vec<(Kind, Key)> {
        let used: BTreeSet<_> = self.references().collect();
        self.current.retain(|reference| used.contains(reference));
        self.read.retain(|reference| used.contains(reference));
        self.snapshot.objects.secrets.retain(|key, _| used.contains(&(Kind::Secret, key.clone())));
        self.snapshot
            .objects
            .config_maps
            .retain(|key, _| used.contains(&(Kind::ConfigMap, key.clone())));
        self.reading = used.difference(&self.current).cloned().collect();
        self.reading.iter().cloned().collect()
    }

    pub fn set_read(&mut self, kind: Kind, key: Key, found: Option<DynamicObject>) {
        match found {
            Some(object) => self.store(kind, object),
            None => self.remove(kind, &key),
        }
        let reference = (kind, key);
        self.current.extend(self.reading.take(&reference));
        self.read.insert(reference);
    }

    /// A plan would take a Secret or ConfigMap that has not been read for a missing one.
    pub fn lacks_a_reference(&mut self) -> bool {
        Vec::from_iter(self.references())
            .into_iter()
            .any(|reference| !self.read.contains(&reference))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(uid: &str, version: u32, spec: serde_json::Value) -> DynamicObject {
        let metadata =
            serde_json::json!({"name": "a", "uid": uid, "resourceVersion": version.to_string()});
        serde_json::from_value(serde_json::json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    fn uid(view: &View) -> Option<&str> {
        view.snapshot.objects.metadata(Kind::NodeHost, &Key::global("a"))?.uid.as_deref()
    }

    #[test]
    fn late_events_do_not_undo_our_own_write() {
        let mut view = View::default();
        view.store(Kind::NodeHost, host("new", 10, serde_json::json!({})));
        for late in [Event::Apply, Event::Delete] {
            view.handle(WatchEvent::Ours(
                Kind::NodeHost,
                late(host("old", 9, serde_json::json!({}))),
            ));
            assert_eq!(uid(&view), Some("new"));
        }
    }

    #[test]
    fn nothing_is_planned_on_a_list_that_is_under_way() {
        let mut view = View::default();
        let done = [
            WatchEvent::Namespace(Event::InitDone),
            WatchEvent::Node(Box::new(Event::InitDone)),
            WatchEvent::Quota(Box::new(Event::InitDone)),
            WatchEvent::Token(Event::InitDone),
        ];
        let ours = KINDS.map(|kind| WatchEvent::Ours(kind, Event::InitDone));
        let listings = ENDPOINTS_KINDS.map(|kind| WatchEvent::Endpoints(kind, Event::InitDone));
        done.into_iter().chain(ours).chain(listings).for_each(|event| _ = view.handle(event));
        assert!(view.is_complete());
        view.handle(WatchEvent::Ours(Kind::NodeInstance, Event::Init));
        assert!(!view.is_complete());
    }

    #[test]
    fn a_slow_answer_does_not_bring_back_an_object_that_was_deleted_since() {
        let (mut view, target) =
            (View::default(), Target::of_status(Kind::NodeHost, Key::global("a")));
        let answer = |uid, version| {
            Response::Stored(Kind::NodeHost, host(uid, version, serde_json::json!({})).into())
        };
        view.begin_write(&target, None);
        view.handle(WatchEvent::Ours(
            Kind::NodeHost,
            Event::Delete(host("old", 9, serde_json::json!({}))),
        ));
        view.handle_response(answer("old", 8));
        assert_eq!(uid(&view), None);
        view.handle_response(answer("new", 10));
        assert_eq!(uid(&view), Some("new"));
    }

    #[test]
    fn an_object_that_cannot_be_decoded_is_not_taken_for_missing() {
        let mut view = View::default();
        let broken = host("a", 1, serde_json::json!({"routes": 3}));
        view.handle(WatchEvent::Ours(Kind::NodeHost, Event::Apply(broken.clone())));
        assert!(view.snapshot.objects.unreadable.contains(&(Kind::NodeHost, Key::global("a"))));
        view.handle(WatchEvent::Ours(Kind::NodeHost, Event::Delete(broken)));
        assert!(view.snapshot.objects.unreadable.is_empty());
    }
}
