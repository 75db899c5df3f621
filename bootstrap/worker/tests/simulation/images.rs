//! Baked images in a host's cache, which come from a bake VM or from other hosts.

use std::collections::{BTreeMap, BTreeSet};

use nodeboot_api::{Cause, Digest, NextStatus, Reason, Sources};

use crate::history::{HOSTS, History};

#[derive(Default)]
pub struct BakedImages {
    pub cached: BTreeSet<Digest>,
    /// By instance, and under no name for the host's own orders.
    pub held: BTreeMap<String, Vec<Digest>>,
    /// With the hosts to ask.
    wanted: BTreeMap<Digest, BTreeSet<String>>,
    missing: BTreeSet<Digest>,
}

impl BakedImages {
    pub fn fetch(&mut self, digest: &Digest, sources: Option<&Sources>) {
        let sources = sources.filter(|sources| sources.ticket.digests.contains(digest));
        let peers = sources.iter().flat_map(|sources| &sources.peers).map(|peer| peer.host.clone());
        self.wanted.entry(digest.clone()).or_default().extend(peers);
    }

    pub fn status(&self, digest: &Digest) -> NextStatus {
        let ready = self.cached.contains(digest);
        let retrying = !ready && self.missing.contains(digest);
        let failure = retrying.then(|| Cause::from(Reason::BakedImageMissing));
        NextStatus { ready, failure, retrying, ..<_>::default() }
    }

    pub fn collect(&mut self) {
        self.cached.retain(|digest| self.held.values().any(|held| held.contains(digest)));
    }
}

impl History<'_> {
    pub fn transfer_images(&mut self, to: usize) {
        let wanted = std::mem::take(&mut self.hosts[to].machine.borrow_mut().images.wanted);
        for (digest, peers) in wanted {
            let sends_it = |from: usize| {
                peers.contains(HOSTS[from])
                    && self.daemons[from].is_some()
                    && !(self.hosts[from].is_cut_off || self.hosts[to].is_cut_off)
                    && self.hosts[from].machine.borrow().images.cached.contains(&digest)
            };
            let is_sent = (0..HOSTS.len()).any(sends_it);
            let machine = &mut *self.hosts[to].machine.borrow_mut();
            if is_sent { &mut machine.images.cached } else { &mut machine.images.missing }
                .insert(digest);
            machine.vms.values_mut().for_each(|vm| vm.has_changed = true);
        }
    }
}
