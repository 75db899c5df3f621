//! Which objects must be planned together.
//!
//! Each object links to what it names or claims. Links are followed both ways, but not on through what
//! many share without affecting each other: hosts, Secrets and ConfigMaps.

use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

use kube::ResourceExt;
use nodeboot_api::{Key, Kind, NodeInstance, Settings};

use crate::{
    Snapshot,
    builder::selection::Subject,
    exposures::{self, endpoints, generated},
    hosts,
    model::snapshot::stem_of,
    scheduling::groups,
};

#[derive(Default)]
pub(super) struct Index {
    links: BTreeMap<Subject, Vec<Subject>>,
    backlinks: BTreeMap<Subject, BTreeSet<Subject>>,
}

fn is_shared(subject: &Subject) -> bool {
    matches!(subject, Subject::Object(Kind::NodeHost | Kind::Secret | Kind::ConfigMap, _))
}

impl Index {
    /// Takes in an object's change or removal. Gives what it was linked to, or what uses it.
    pub fn update(&mut self, snapshot: &Snapshot, kind: Kind, key: &Key) -> Vec<Subject> {
        let (subject, mut new) =
            (Subject::Object(kind, key.clone()), links_of(snapshot, kind, key).unwrap_or_default());
        new.sort();
        new.dedup();
        new.retain(|other| *other != subject);
        let old = self.links.remove(&subject).unwrap_or_default();
        for other in old.iter().filter(|other| new.binary_search(other).is_err()) {
            if let Entry::Occupied(mut users) = self.backlinks.entry(other.clone()) {
                users.get_mut().remove(&subject);
                if users.get().is_empty() {
                    users.remove();
                }
            }
        }
        for other in new.iter().filter(|other| old.binary_search(other).is_err()) {
            self.backlinks.entry(other.clone()).or_default().insert(subject.clone());
        }
        let users = is_shared(&subject)
            .then(|| self.backlinks.get(&subject).into_iter().flatten().cloned().collect());
        if !new.is_empty() {
            new.shrink_to_fit();
            self.links.insert(subject, new);
        }
        users.unwrap_or(old)
    }

    /// These, and all that they are linked with.
    pub fn closure(&self, mut subjects: BTreeSet<Subject>) -> BTreeSet<Subject> {
        let mut open = Vec::from_iter(subjects.iter().cloned());
        while let Some(subject) = open.pop() {
            let linked = self
                .links
                .get(&subject)
                .into_iter()
                .flatten()
                .chain(self.backlinks.get(&subject).into_iter().flatten());
            for other in linked.filter(|_| !is_shared(&subject)) {
                if !subjects.contains(other) {
                    subjects.insert(other.clone());
                    open.push(other.clone());
                }
            }
        }
        subjects
    }

    /// The objects of a kind that some other object names.
    pub fn named(&self, kind: Kind) -> impl Iterator<Item = &Key> {
        self.backlinks.range(Subject::Object(kind, Key::global(""))..).map_while(
            move |(subject, _)| match subject {
                Subject::Object(of, key) if *of == kind => Some(key),
                _ => None,
            },
        )
    }
}

fn links_of(snapshot: &Snapshot, kind: Kind, key: &Key) -> Option<Vec<Subject>> {
    let (objects, mut links) = (&snapshot.objects, Vec::new());
    let config = |key| Subject::Object(Kind::NodeConfig, key);
    let network = |name: &str| Subject::Object(Kind::NodeNetwork, key.sibling(name));
    match kind {
        Kind::Application => {
            let application = objects.applications.get(key)?;
            links.extend(
                application.spec.services.iter().map(|one| config(application.config_key(one))),
            );
            let named = application.spec.services.iter().flat_map(|one| &one.networks);
            let names = named.filter_map(|one| Some(one.read().ok()?.0));
            links.extend(names.map(network));
        }
        Kind::NodeConfig => {
            let own = objects.configs.get(key)?;
            let Settings { peers, services, .. } = own.settings();
            let exposures = services.iter().map(|one| Key::global(generated::name(key, &one.name)));
            let owners = own.owner_references().iter().map(|owner| key.sibling(&owner.name));
            links.push(config(stem_of(&own.instance_key(0))));
            links.extend(peers.iter().map(|peer| config(key.sibling(&peer.node_config))));
            links.extend(exposures.map(|key| Subject::Object(Kind::Exposure, key)));
            let owners_kind = if own.is_a_bake() { Kind::NodeConfig } else { Kind::Application };
            links.extend(owners.map(|key| Subject::Object(owners_kind, key)));
            links.extend(own.references().map(|(kind, key)| Subject::Object(kind, key)));
            links.extend(own.settings().node_networks().map(|(name, _)| network(name)));
            links.extend(groups::key(own).map(Subject::PlacementGroup));
        }
        Kind::NodeInstance => {
            let instance @ NodeInstance { spec, .. } = objects.instances.get(key)?;
            let asked = spec.vm.iter().chain(spec.next.as_deref()).flat_map(|vm| vm.leases());
            let built = instance.built().into_iter().flat_map(|built| &built.leases);
            links.extend(asked.chain(built).map(|lease| network(&lease.network)));
            links.extend([config(key.sibling(&spec.config)), config(stem_of(key))]);
            links.extend(
                spec.vm.iter().flat_map(|vm| &vm.join).map(|join| Subject::Node(join.node.clone())),
            );
        }
        Kind::NodeVolume => {
            let instance = objects.volumes.get(key)?.id().instance;
            links.extend([
                config(stem_of(&instance)),
                Subject::Object(Kind::NodeInstance, instance),
            ]);
        }
        Kind::NodeOperation => links
            .push(Subject::Object(Kind::NodeInstance, objects.operations.get(key)?.instance_key())),
        Kind::Exposure => {
            let exposure = objects.exposures.get(key)?;
            let ports = [
                exposure.spec.port.map(u16::from),
                exposure.status.as_ref().and_then(|now| now.port),
            ];
            links.extend(ports.into_iter().flatten().map(Subject::Port));
            links.extend(exposure.spec.floating_address.map(Subject::FloatingAddress));
            links.extend(
                exposures::secret_of(snapshot, exposure)
                    .map(|key| Subject::Object(Kind::Secret, key)),
            );
            if let Some((of, _)) = exposure.spec.service() {
                links.extend(endpoints::subjects(exposure, &of));
                links.push(config(of));
            }
        }
        Kind::NodeHost => {
            links = hosts::changed_entries(&<_>::default(), &objects.hosts.get(key)?.spec)
        }
        Kind::NodeNetwork | Kind::Secret | Kind::ConfigMap => {}
    }
    Some(links)
}
