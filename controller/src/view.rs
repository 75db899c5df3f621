//! The cluster as the controller last knew it, its own writes included.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject, core::ObjectMeta, runtime::watcher::Event};
use nodeboot_api::{Key, Kind, Object, PRIVILEGED_LABEL, is_dns_subdomain};
use nodeboot_plan::{ClusterNode, Listing, World};

use crate::{
    chores::EXPIRY_ANNOTATION,
    cluster::is_going,
    table::{Table, version},
    watches::{KINDS, LISTINGS, News},
};

#[derive(Default)]
pub struct View {
    pub world: World,
    listed: BTreeSet<Kind>,
    /// The objects seen so far by a list that is under way.
    listing: BTreeMap<Kind, BTreeSet<Key>>,
    namespaces_listed: bool,
    listing_namespaces: Vec<ObjectMeta>,
    /// Secrets and ConfigMaps that have not changed since they were read, or found missing.
    current: BTreeSet<(Kind, Key)>,
    /// Objects that a write may or may not have changed.
    doubted: BTreeSet<(Kind, Key)>,
    nodes: Table<String, ClusterNode>,
    tokens: Table<String, Timestamp>,
    listings: BTreeMap<Listing, Table<Key, Option<String>>>,
}

impl View {
    pub fn new(world: World) -> Self {
        Self { world, ..Self::default() }
    }

    /// Until then a missing object means nothing, and a list may be older than our own writes.
    pub fn is_complete(&self) -> bool {
        self.listed.len() == KINDS.len()
            && self.namespaces_listed
            && self.nodes.is_listed()
            && self.tokens.is_listed()
            && self.listings.values().filter(|table| table.is_listed()).count() == LISTINGS.len()
    }

    /// Takes in some news, and says whether the plan may have changed.
    pub fn hear(&mut self, news: News) -> bool {
        match news {
            News::Ours(kind, event) => self.hear_of_ours(kind, event),
            News::Undefined(kind) => {
                tracing::warn!(
                    "the cluster has no kind {kind}; run `nodeboot-controller crds | kubectl apply -f -`"
                );
                self.world.uninstalling = true;
                self.hear_of_ours(kind, Event::InitDone);
            }
            News::Referable(kind, Event::Apply(changed) | Event::Delete(changed)) => {
                return self.current.remove(&(kind, Key::of(&changed)));
            }
            News::Referable(kind, Event::InitDone) => self.current.retain(|(of, _)| *of != kind),
            News::Namespace(Event::Init) => self.listing_namespaces.clear(),
            News::Namespace(Event::InitApply(one)) => self.listing_namespaces.push(one.metadata),
            News::Namespace(Event::InitDone) => {
                (self.world.privileged, self.world.terminating) = (Some([].into()), [].into());
                for namespace in std::mem::take(&mut self.listing_namespaces) {
                    self.set_namespace(&namespace);
                }
                self.namespaces_listed = true;
            }
            News::Namespace(Event::Apply(one)) => self.set_namespace(&one.metadata),
            News::Namespace(Event::Delete(one)) => {
                self.set_namespace(&ObjectMeta { name: one.metadata.name, ..<_>::default() });
            }
            News::Lease(Event::Apply(lease) | Event::InitApply(lease)) => {
                self.world.heartbeats.hear_lease(&lease.name_any(), Timestamp::now());
                return false;
            }
            News::Node(event) => {
                return self.nodes.hear(*event, &mut self.world.nodes, |node| {
                    (node.name_any(), ClusterNode::of(node))
                });
            }
            News::Token(event) => {
                return self.tokens.hear(event, &mut self.world.tokens, |secret| {
                    let expiry = secret.annotations().get(EXPIRY_ANNOTATION);
                    (
                        secret.name_any(),
                        expiry.and_then(|time| time.parse().ok()).unwrap_or_default(),
                    )
                });
            }
            News::Listing(kind, event) => {
                let (table, values) = (
                    self.listings.entry(kind).or_default(),
                    self.world.listings.entry(kind).or_default(),
                );
                return table.hear(event, values, |one| {
                    // A user's copy of ours has the annotation too.
                    let is_ours = one
                        .owner_references()
                        .iter()
                        .any(|owner| owner.kind == Kind::Exposure.to_string());
                    (
                        Key::of(one),
                        one.annotations().get(Listing::CONTENT).filter(|_| is_ours).cloned(),
                    )
                });
            }
            News::Referable(..) | News::Lease(_) => return false,
            News::Broken(why) => {
                tracing::warn!("{why}");
                return false;
            }
        }
        true
    }

    fn hear_of_ours(&mut self, kind: Kind, event: Event<DynamicObject>) {
        match event {
            Event::Init => {
                self.listed.remove(&kind);
                self.listing.insert(kind, BTreeSet::new());
            }
            Event::InitApply(object) => {
                // A list is believed even when it is older: etcd may have been restored.
                self.listing.entry(kind).or_default().insert(Key::of(&object));
                self.store(kind, object);
            }
            Event::InitDone => {
                let seen = self.listing.remove(&kind).unwrap_or_default();
                self.world.unreadable.retain(|(of, key)| *of != kind || seen.contains(key));
                for key in self.world.keys(kind).iter().filter(|key| !seen.contains(key)) {
                    self.world.remove(kind, key);
                }
                self.listed.insert(kind);
            }
            Event::Apply(object) => {
                let known = self.world.metadata(kind, &Key::of(&object));
                if known.is_none_or(|known| version(known) < version(&object.metadata)) {
                    self.store(kind, object);
                }
            }
            Event::Delete(object) => {
                let key = Key::of(&object);
                if self.world.metadata(kind, &key).is_none_or(|has| has.uid == object.metadata.uid)
                {
                    self.world.remove(kind, &key);
                }
            }
        }
    }

    pub fn store(&mut self, kind: Kind, mut object: DynamicObject) {
        let key = Key::of(&object);
        object.metadata.managed_fields = None;
        let decoded = serde_json::to_value(object.metadata).and_then(|metadata| {
            object.data["metadata"] = metadata;
            Object::from_json(kind, object.data)
        });
        match decoded {
            Ok(object) => {
                if let Object::NodeHost(host) = &object {
                    let World { heartbeats, hosts, .. } = &mut self.world;
                    heartbeats.hear_host(hosts.get(&key), host, Timestamp::now());
                }
                self.world.insert(object);
            }
            Err(error) => {
                tracing::warn!("{kind} {key} cannot be decoded and is left alone: {error}");
                self.world.remove(kind, &key);
                self.world.unreadable.insert((kind, key));
            }
        }
    }

    pub fn set_namespace(&mut self, namespace: &ObjectMeta) {
        let name = namespace.name.clone().unwrap_or_default();
        let label = namespace.labels.as_ref().and_then(|labels| labels.get(PRIVILEGED_LABEL));
        let memberships = [
            (self.world.privileged.get_or_insert_default(), label.is_some_and(|v| v == "true")),
            (&mut self.world.terminating, is_going(namespace)),
        ];
        for (set, belongs) in memberships {
            if belongs {
                set.insert(name.clone());
            } else {
                set.remove(&name);
            }
        }
    }

    pub fn doubt(&mut self, kind: Kind, key: Key) {
        self.doubted.insert((kind, key));
    }

    /// What to read before planning. Secrets and ConfigMaps that are no longer used are dropped.
    pub fn due_reads(&mut self) -> Vec<(Kind, Key)> {
        // A name that no object can have fails its request, which would stop all planning.
        let is_name = |key: &Key| is_dns_subdomain(&key.namespace) && is_dns_subdomain(&key.name);
        let used: BTreeSet<_> = self.world.references().filter(|(_, key)| is_name(key)).collect();
        self.current.retain(|reference| used.contains(reference));
        self.world.secrets.retain(|key, _| used.contains(&(Kind::Secret, key.clone())));
        self.world.config_maps.retain(|key, _| used.contains(&(Kind::ConfigMap, key.clone())));
        used.difference(&self.current).chain(&self.doubted).cloned().collect()
    }

    pub fn set_read(&mut self, kind: Kind, key: Key, found: Option<DynamicObject>) {
        match found {
            Some(object) => self.store(kind, object),
            None => drop(self.world.remove(kind, &key)),
        }
        let read = (kind, key);
        if !self.doubted.remove(&read) {
            self.current.insert(read);
        }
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
        view.world.metadata(Kind::NodeHost, &Key::global("a"))?.uid.as_deref()
    }

    #[test]
    fn late_events_do_not_undo_our_own_write() {
        let mut view = View::default();
        view.store(Kind::NodeHost, host("new", 10, serde_json::json!({})));
        for late in [Event::Apply, Event::Delete] {
            view.hear(News::Ours(Kind::NodeHost, late(host("old", 9, serde_json::json!({})))));
            assert_eq!(uid(&view), Some("new"));
        }
    }

    #[test]
    fn nothing_is_planned_on_a_list_that_is_under_way_or_before_a_doubt_is_settled() {
        let mut view = View::default();
        let done = [
            News::Namespace(Event::InitDone),
            News::Node(Box::new(Event::InitDone)),
            News::Token(Event::InitDone),
        ];
        let ours = KINDS.map(|kind| News::Ours(kind, Event::InitDone));
        let listings = LISTINGS.map(|kind| News::Listing(kind, Event::InitDone));
        done.into_iter().chain(ours).chain(listings).for_each(|news| _ = view.hear(news));
        assert!(view.is_complete());
        view.hear(News::Ours(Kind::NodeInstance, Event::Init));
        assert!(!view.is_complete());

        view.doubt(Kind::NodeHost, Key::global("a"));
        assert_eq!(view.due_reads(), [(Kind::NodeHost, Key::global("a"))]);
        view.set_read(
            Kind::NodeHost,
            Key::global("a"),
            Some(host("made", 1, serde_json::json!({}))),
        );
        assert_eq!((view.due_reads(), uid(&view)), (vec![], Some("made")));
    }

    #[test]
    fn an_object_that_cannot_be_decoded_is_not_taken_for_missing() {
        let mut view = View::default();
        let broken = host("a", 1, serde_json::json!({"routes": 3}));
        view.hear(News::Ours(Kind::NodeHost, Event::Apply(broken.clone())));
        assert!(view.world.unreadable.contains(&(Kind::NodeHost, Key::global("a"))));
        view.hear(News::Ours(Kind::NodeHost, Event::Delete(broken)));
        assert!(view.world.unreadable.is_empty());
    }
}
