//! Says which hosts to ask for an image, so that a site downloads it once.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use nodeboot_api::{
    ArtifactStatus, Digest, Key, NextStatus, Peer, Phase, Pinned, Sources, Ticket, digest_of,
};

use crate::Snapshot;

/// One that is down or busy leaves others to try.
const PEERS: usize = 3;

pub(crate) struct Sharing<'a> {
    snapshot: &'a Snapshot,
    /// Built on first use, which a plan at rest never comes to.
    index: Option<Index<'a>>,
}

/// By image and namespace. Those that have it for all stand under no namespace.
type Index<'a> = BTreeMap<(Digest, Option<String>), Locations<'a>>;

#[derive(Default)]
struct Locations<'a> {
    holding: BTreeSet<&'a str>,
    /// From the origin.
    fetching: BTreeSet<&'a str>,
}

impl<'a> Sharing<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self { snapshot, index: None }
    }

    fn index(&mut self) -> &mut Index<'a> {
        self.index.get_or_insert_with(|| index(self.snapshot))
    }

    /// The hosts on which a namespace can use an image with no download.
    pub fn holders(&mut self, image: &Digest, namespace: &str) -> BTreeSet<&'a str> {
        let index = &*self.index();
        let known =
            [None, Some(namespace.to_owned())].map(|scope| index.get(&(image.clone(), scope)));
        known.into_iter().flatten().flat_map(|one| &one.holding).copied().collect()
    }

    /// Whom `host` is to ask. With nobody, it goes to the origin, and later ones are sent to it.
    pub fn sources(
        &mut self,
        host: &'a str,
        namespace: &str,
        image: &Pinned,
        init_file: Option<&Pinned>,
    ) -> Option<Sources> {
        let has_an_origin = image.baked_digest().is_none();
        let (snapshot, image) = (self.snapshot, image.known_digest()?);
        let key = &snapshot.settings.cluster.as_ref()?.key;
        let bearer = &snapshot.host(host)?.status.as_ref()?.peer.as_ref()?.key;

        let holders = self.holders(&image, namespace);
        let known = self.index().entry((image.clone(), Some(namespace.to_owned()))).or_default();
        let others = if holders.is_empty() && has_an_origin { &known.fetching } else { &holders };
        let reachable = others.iter().filter_map(|name| peer(snapshot, name, holders.is_empty()));
        let is_served = holders.contains(host) || others.contains(host);
        let mut peers: Vec<Peer> = reachable.take_while(|_| !is_served).collect();
        if peers.is_empty() {
            known.fetching.insert(host);
            return None;
        }

        // Each host starts at another, so that the load spreads.
        let turn =
            usize::from_str_radix(&digest_of([host])[..4], 16).unwrap_or_default() % peers.len();
        peers.rotate_left(turn);
        peers.truncate(PEERS);
        peers.shrink_to_fit();
        let digests: Vec<_> =
            [image].into_iter().chain(init_file.and_then(Pinned::known_digest)).collect();
        let signature = key.sign(&Ticket::statement(bearer, namespace, &digests));
        Some(Sources { peers, ticket: Ticket { digests, signature } })
    }
}

pub(crate) fn peer(snapshot: &Snapshot, name: &str, fetching: bool) -> Option<Peer> {
    let status = snapshot.host(name).filter(|host| !host.is_silent())?.status.as_ref()?;
    let server = status.peer.as_ref()?;
    let address = SocketAddr::new(status.address?, server.port?);
    Some(Peer { host: name.to_owned(), address, key: server.key.clone(), fetching })
}

fn index(snapshot: &Snapshot) -> Index<'_> {
    let mut index = Index::new();
    let mut note =
        |host, namespace: Option<&str>, has: Option<&Digest>, fetches: Option<&Pinned>| {
            let scope = || namespace.map(String::from);
            if let Some(digest) = has {
                index.entry((digest.clone(), scope())).or_default().holding.insert(host);
            }
            if let Some(digest) = fetches.and_then(Pinned::known_digest) {
                index.entry((digest, scope())).or_default().fetching.insert(host);
            }
        };
    fn digest(file: &Option<ArtifactStatus>) -> Option<&Digest> {
        file.as_ref()?.digest.as_ref()
    }
    let is_under_way = |files: Option<&NextStatus>| {
        files.is_none_or(|files| !files.ready && (files.failure.is_none() || files.retrying))
    };

    for (Key { name, .. }, host) in &snapshot.objects.hosts {
        let Some(status) = &host.status else { continue };
        for image in &status.images {
            let public = image.namespaces.is_empty().then_some(None);
            for scope in image.namespaces.iter().map(|one| Some(one.as_str())).chain(public) {
                note(name.as_str(), scope, Some(&image.digest), None);
            }
        }
        for order in &host.spec.prewarm {
            let files = super::prewarm::report(host, &order.config, &order.template);
            let fetches = (order.sources.is_none() && is_under_way(files)).then_some(&order.image);
            note(
                name,
                Some(&order.config.namespace),
                files.and_then(|now| digest(&now.image)),
                fetches,
            );
        }
    }
    // An instance's status can be ahead of its host's.
    for (Key { namespace, .. }, instance) in &snapshot.objects.instances {
        let (spec, status) = (&instance.spec, instance.status.as_ref());
        let next = instance.fresh_status().and_then(|status| status.next.as_deref());
        // A VM's status outlives the cache's copy, and of a baked image there may be no other.
        let is_baked = spec.vm.iter().any(|vm| vm.image.baked_digest().is_some());
        let has = status.and_then(|status| digest(&status.image)).filter(|_| !is_baked);
        note(&spec.host, Some(namespace), super::baked::just_baked(snapshot, instance), None);
        let is_first = spec.sources.is_none() && !instance.is_leaving();
        let fetches = match spec.next.as_deref() {
            Some(vm) => Some(vm).filter(|_| is_under_way(next)),
            None => spec.vm.as_ref().filter(|_| has.is_none() && instance.phase() != Phase::Failed),
        };
        note(&spec.host, Some(namespace), has, fetches.filter(|_| is_first).map(|vm| &vm.image));
        note(&spec.host, Some(namespace), next.and_then(|next| digest(&next.image)), None);
    }
    index
}
