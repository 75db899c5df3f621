//! Plans only what has changed. The result is that of planning everything.

mod host_change;
mod index;
mod network_change;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use nodeboot_api::{Key, Kind, NodeHost};
use nodeboot_trust::Crypto;

use self::{index::Index, network_change::Footprints};
use crate::{
    EndpointsKind, Plan, Quota, SiteSettings, Snapshot,
    builder::selection::{Requeue, Selection, Subject},
    reconcile::reconcile_selection,
};

/// As an informer's resync, it bounds the harm of a change that was not reported.
const RESYNC_EVERY: Duration = Duration::from_secs(600);

/// Remembers what is settled between plans. Tell it of each change to the snapshot's objects, Nodes
/// and endpoints; it finds the other changes itself.
#[derive(Default)]
pub struct Planner {
    index: Index,
    /// Those that the index has yet to take in.
    changed: BTreeSet<(Kind, Key)>,
    requeue: Requeue,
    hosts: BTreeMap<Key, NodeHost>,
    networks: Footprints,
    /// What all objects depend on, as it was when the index was built.
    globals: Option<Globals>,
    resync_at: Timestamp,
}

#[derive(PartialEq)]
struct Globals {
    settings: SiteSettings,
    privileged: Option<BTreeSet<String>>,
    terminating: BTreeSet<String>,
    quotas: BTreeMap<Key, Quota>,
}

impl Planner {
    pub fn object_changed(&mut self, kind: Kind, key: &Key) {
        self.changed.insert((kind, key.clone()));
    }

    pub fn node_changed(&mut self, name: &str) {
        self.requeue.subjects.insert(Subject::Node(name.into()));
    }

    pub fn endpoints_changed(&mut self, kind: EndpointsKind, key: &Key) {
        self.requeue.subjects.insert(Subject::Endpoints(kind, key.clone()));
    }

    pub fn history_changed(&mut self, config: &Key) {
        self.requeue.subjects.insert(Subject::Object(Kind::NodeConfig, config.clone()));
    }

    /// For when Nodes or endpoints have been listed anew.
    pub fn everything_changed(&mut self) {
        self.requeue.everything = true;
    }

    /// The Secrets and ConfigMaps that a plan will look for.
    pub fn references(
        &mut self,
        snapshot: &Snapshot,
    ) -> impl Iterator<Item = (Kind, Key)> + use<'_> {
        self.update(snapshot);
        let named = |kind| self.index.named(kind).map(move |key| (kind, key.clone()));
        named(Kind::Secret).chain(named(Kind::ConfigMap))
    }

    /// What it plans is planned again until the snapshot shows it, so any write may be dropped.
    pub fn plan(&mut self, snapshot: &Snapshot, now: Timestamp, crypto: &dyn Crypto) -> Plan {
        if now >= self.resync_at {
            (self.globals, self.resync_at) = (None, now + RESYNC_EVERY);
        }
        self.update(snapshot);
        let Requeue { mut subjects, mut timers, everything } = std::mem::take(&mut self.requeue);
        let is_unusual =
            snapshot.kubernetes.uninstalling || !snapshot.objects.unreadable.is_empty();
        let writing =
            || snapshot.writes.owners().map(|(kind, key)| Subject::Object(*kind, key.clone()));

        let partial = (!everything && !is_unusual).then(|| {
            subjects.extend(writing());
            subjects
                .extend(timers.iter().filter(|(_, due)| **due <= now).map(|(one, _)| one.clone()));
            let subjects = self.index.closure(subjects);
            subjects.iter().for_each(|subject| _ = timers.remove(subject));
            reconcile_selection(snapshot, &Selection::Only(subjects), now, crypto)
        });
        let (mut plan, mut requeue) =
            partial.filter(|(_, requeue)| !requeue.everything).unwrap_or_else(|| {
                timers.clear();
                reconcile_selection(snapshot, &Selection::All, now, crypto)
            });

        plan.wake_at = plan.wake_at.into_iter().chain(timers.values().copied()).min();
        timers.extend(requeue.timers);
        requeue.subjects.extend(writing());
        self.requeue = Requeue {
            timers,
            everything: requeue.everything || is_unusual,
            subjects: requeue.subjects,
        };
        plan
    }

    fn update(&mut self, snapshot: &Snapshot) {
        let globals = Some(Globals {
            settings: snapshot.settings.clone(),
            privileged: snapshot.kubernetes.privileged.clone(),
            terminating: snapshot.kubernetes.terminating.clone(),
            quotas: snapshot.kubernetes.quotas.clone(),
        });
        if self.globals != globals {
            let changed = snapshot.objects.ids().collect();
            *self = Self { globals, changed, resync_at: self.resync_at, ..Self::default() };
            self.requeue.everything = true;
        }
        let mut concerns_networks = false;
        for (kind, key) in std::mem::take(&mut self.changed) {
            concerns_networks |= kind == Kind::NodeNetwork && self.networks.update(snapshot, &key);
            let mut subjects = self.index.update(snapshot, kind, &key);
            if kind == Kind::NodeHost {
                let (old, new) = (self.hosts.remove(&key), snapshot.objects.hosts.get(&key));
                let concerned =
                    old.zip(new).and_then(|(old, new)| host_change::concerned(&old, new));
                self.requeue.everything |= concerned.is_none();
                subjects.extend(concerned.into_iter().flatten());
                self.hosts.extend(new.map(|host| (key.clone(), host.clone())));
            }
            if !self.requeue.everything {
                self.requeue
                    .subjects
                    .extend(subjects.into_iter().chain([Subject::Object(kind, key)]));
            }
        }
        if concerns_networks {
            self.requeue.subjects.extend(network_change::unsettled(snapshot));
        }
    }
}
