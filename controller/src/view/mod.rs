//! The cluster as the controller last knew it, its own writes included.

mod events;
mod references;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kube::{api::DynamicObject, core::ObjectMeta};
use nodeboot_api::{Key, Kind, Object, PRIVILEGED_LABEL};
use nodeboot_plan::{
    ClusterNode, EndpointsKind, Plan, Planner, Quota, RevisionId, Snapshot, Target, Write, elision,
};
use nodeboot_trust::SystemCrypto;

use crate::{
    cluster::is_deleting,
    request::Response,
    table::{Table, version},
    unreadable::StatusUpdate,
    watches::{ENDPOINTS_KINDS, KINDS},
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
}

#[cfg(test)]
mod tests {
    use kube::runtime::watcher::Event;

    use super::*;
    use crate::watches::WatchEvent;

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
