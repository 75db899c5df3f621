//! The host: its workers, and what they share. It acts for a cluster and for itself alike.

mod address;
mod board;
mod collector;
mod events;
mod inventory;
mod prewarm;
mod router;
mod status;
mod surroundings;
mod volumes;

use std::{
    collections::BTreeMap,
    fs,
    sync::{Arc, Mutex, MutexGuard, PoisonError, atomic::Ordering},
};

use anyhow::{Context, anyhow};
pub use board::{Authority, HostState};
pub use inventory::{Terms, bridges};
use nodeboot_api::{Discard, NodeInstance, PeerAddresses, Prewarm, Route, Tombstone};
use nodeboot_machine::Identity;
pub use surroundings::Surroundings;
use tokio::{
    runtime::Handle,
    sync::{oneshot, watch},
    task::JoinHandle,
};
pub use volumes::ensure_detached;

use crate::{
    durable,
    instance::{self, Home, Inbox, Message, Order, Record, Worker},
};

pub struct Host {
    pub surroundings: Arc<Surroundings>,
    workers: Mutex<BTreeMap<Identity, Hired>>,
    routes: watch::Sender<BTreeMap<Authority, Vec<Route>>>,
    /// Absent until a cluster has said.
    prewarm: watch::Sender<Option<Vec<Prewarm>>>,
    runtime: Handle,
}

struct Hired {
    inbox: Inbox,
    /// What it was last told of.
    told: Option<Version>,
}

type Version = (Option<String>, Option<i64>, Vec<PeerAddresses>);

fn version(instance: &NodeInstance) -> Version {
    (instance.metadata.uid.clone(), instance.metadata.generation, instance.peers())
}

impl Host {
    /// Takes up every VM that is on record, and returns once each has been looked at.
    pub async fn start(surroundings: Surroundings) -> anyhow::Result<Arc<Self>> {
        let (workers, routes) = (Mutex::default(), watch::Sender::default());
        let host = Arc::new(Self {
            surroundings: Arc::new(surroundings),
            workers,
            routes,
            prewarm: watch::Sender::default(),
            runtime: Handle::current(),
        });
        let Surroundings { data_dir, hypervisor, volumes, board, .. } = &*host.surroundings;
        volumes.publish(board);
        events::hear(&host).await?;

        let folder = Home::all_in(data_dir);
        let ours =
            hypervisor.domains()?.into_iter().filter(|found| found.folder.starts_with(&folder));
        let mut known: BTreeMap<_, _> = ours.map(|found| (found.identity, None)).collect();
        for entry in
            fs::read_dir(&folder).with_context(|| format!("cannot read {}", folder.display()))?
        {
            let home = Home(entry?.path());
            match durable::read::<Record>(&home.record()) {
                Ok(Some(record)) => _ = known.insert(record.identity.clone(), Some(record)),
                // A kill came before the first record was written, or after the last was removed.
                Ok(None) if !home.vm().0.exists() => _ = fs::remove_dir_all(&home.0),
                Ok(None) => {}
                Err(error) => tracing::warn!("{error:#}; its VM is left alone"),
            }
        }
        for (identity, record) in known {
            host.hire(&mut host.workers(), identity, record, None);
        }
        let mut changes = board.subscribe();
        let is_seen = |one: &Identity| board.read(|now| now.reports.contains_key(one));
        while !host.workers().keys().all(is_seen) {
            changes.changed().await?;
        }

        tokio::spawn(collector::run(host.surroundings.clone()));
        Ok(host)
    }

    /// Serves Exposures on `runtime` until `stop`. The task ends once their callers are done.
    pub fn start_proxy(
        self: &Arc<Self>,
        runtime: &Handle,
        stop: impl Future<Output = ()> + Send + 'static,
    ) -> anyhow::Result<JoinHandle<()>> {
        Ok(runtime.spawn(router::run(self.clone(), router::gateway(self)?, stop)))
    }

    /// Starts what only a cluster needs, and returns once the host's status can be told.
    pub async fn join_a_cluster(self: &Arc<Self>) {
        inventory::take(&self.surroundings).await;
        tokio::spawn(inventory::run(self.surroundings.clone()));
        tokio::spawn(prewarm::run(self.surroundings.clone(), self.prewarm.subscribe()));
    }

    fn workers(&self) -> MutexGuard<'_, BTreeMap<Identity, Hired>> {
        self.workers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn hire(
        self: &Arc<Self>,
        workers: &mut BTreeMap<Identity, Hired>,
        identity: Identity,
        record: Option<Record>,
        first: Option<Arc<NodeInstance>>,
    ) {
        let (inbox, messages) = Inbox::new();
        let told = first
            .as_ref()
            .or(record.as_ref().and_then(|record| record.instance.as_ref()))
            .map(|one| version(one));
        if first.is_some() {
            inbox.send(Message::Assign(first));
        }
        let worker =
            Worker::new(self.surroundings.clone(), identity.clone(), record, inbox.clone());
        workers.insert(identity.clone(), Hired { inbox, told });
        let host = self.clone();
        self.runtime.spawn(instance::run(worker, messages, move |messages| {
            let mut workers = host.workers();
            let is_idle = messages.is_empty();
            if is_idle {
                workers.remove(&identity);
                host.surroundings.board.withdraw(&identity);
            }
            is_idle
        }));
    }

    /// Gives the workers all of an authority's instances. `undecoded` ones are left as they are.
    pub fn assign<'a>(
        self: &Arc<Self>,
        authority: Authority,
        instances: impl Iterator<Item = &'a NodeInstance>,
        undecoded: impl Fn(&Identity) -> bool,
    ) {
        let is_theirs =
            |identity: &Identity| self.surroundings.authority(&identity.site) == authority;
        let bound = instances.filter(|instance| !instance.spec.host.is_empty());
        let given: BTreeMap<_, _> =
            bound.map(|one| (identity(one), one)).filter(|(one, _)| is_theirs(one)).collect();
        let mut workers = self.workers();
        for (identity, hired) in workers.iter_mut() {
            if is_theirs(identity)
                && !given.contains_key(identity)
                && !undecoded(identity)
                && hired.told.take().is_some()
            {
                hired.inbox.send(Message::Assign(None));
            }
        }
        for (identity, instance) in given {
            let copy = || {
                let mut copy = NodeInstance { status: None, ..instance.clone() };
                (copy.metadata.managed_fields, copy.metadata.resource_version) = (None, None);
                Some(Arc::new(copy))
            };
            match workers.get_mut(&identity) {
                None => self.hire(&mut workers, identity, None, copy()),
                Some(hired) if hired.told != Some(version(instance)) => {
                    hired.told = Some(version(instance));
                    hired.inbox.send(Message::Assign(copy()));
                }
                Some(_) => {}
            }
        }
    }

    /// Makes an orphan of a VM whose cluster can no longer say that it is not wanted.
    pub fn disown(&self, identity: &Identity) {
        if let Some(hired) = self.workers().get_mut(identity) {
            hired.told = None;
            hired.inbox.send(Message::Assign(None));
        }
    }

    pub fn serve(&self, authority: Authority, routes: &[Route]) {
        let theirs =
            routes.iter().filter(|route| self.surroundings.authority(&route.site) == authority);
        let routes: Vec<Route> = theirs.cloned().collect();
        self.routes.send_if_modified(|all| {
            all.insert(authority, routes.clone()).as_ref() != Some(&routes)
        });
    }

    pub fn prewarm(&self, orders: &[Prewarm]) {
        self.prewarm
            .send_if_modified(|old| old.replace(orders.to_vec()).as_deref() != Some(orders));
    }

    pub fn set_maintenance(&self, on: bool) {
        if self.surroundings.maintenance.swap(on, Ordering::Relaxed) != on {
            let is_the_clusters =
                |one: &Identity| self.surroundings.authority(&one.site) == Authority::Cluster;
            self.tell(is_the_clusters, || Message::Maintenance(on));
        }
    }

    /// Succeeds once the VM's worker has it on disk.
    pub async fn heed(&self, Tombstone { site, instance, uid }: Tombstone) -> anyhow::Result<()> {
        let identity = Identity { site, namespace: instance.namespace, name: instance.name };
        // With no worker there is no VM.
        let has_a_worker = self.workers().contains_key(&identity);
        if has_a_worker && self.surroundings.authority(&identity.site) == Authority::Cluster {
            self.order(&identity, Order::Supersede(uid)).await?;
        }
        Ok(())
    }

    /// Deletes the data of those that no VM has. Blocks.
    pub fn discard(&self, authority: Authority, discards: &[Discard]) {
        let Surroundings { board, volumes, .. } = &*self.surroundings;
        let mut done = board.read(|now| now.discarded.get(&authority).cloned().unwrap_or_default());
        done.retain(|uid| discards.iter().any(|discard| discard.uid == *uid));
        for Discard { uid, volume } in discards {
            if !done.contains(uid) && self.surroundings.authority(&volume.site) == authority {
                match volumes.delete(volume, board) {
                    Ok(()) => done.push(uid.clone()),
                    Err(cause) => tracing::warn!("volume {}: {cause}", volume.key()),
                }
            }
        }
        board.change(|now| now.discarded.insert(authority, done.clone()).as_ref() != Some(&done));
    }

    fn tell(&self, to: impl Fn(&Identity) -> bool, message: impl Fn() -> Message) {
        let workers = self.workers();
        workers
            .iter()
            .filter(|(identity, _)| to(identity))
            .for_each(|(_, hired)| hired.inbox.send(message()));
    }

    pub async fn order(&self, identity: &Identity, order: Order) -> anyhow::Result<()> {
        let (answer, answered) = oneshot::channel();
        self.workers()
            .get(identity)
            .context("it is gone")?
            .inbox
            .send(Message::Order(order, answer));
        answered.await.context("it is gone")?.map_err(|why| anyhow!(why))
    }
}

pub fn identity(instance: &NodeInstance) -> Identity {
    let nodeboot_api::Key { namespace, name } = nodeboot_api::Key::of(instance);
    Identity { site: instance.spec.site.clone(), namespace, name }
}
