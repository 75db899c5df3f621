//! The host: its workers, and what they share. It acts for a cluster and for itself alike.

mod collector;
mod events;
mod inventory;
mod moves;
mod networks;
mod prewarm;
mod router;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::{Context, anyhow};
use nodeboot_api::{Discard, NodeInstance, PeerAddresses, Prewarm, Route, Tombstone};
use nodeboot_machine::Identity;
use nodeboot_worker::{Command, Message, Record, Worker};
use tokio::{
    runtime::Handle,
    sync::{oneshot, watch},
    task::JoinHandle,
};

use crate::{
    context::{HostContext, InstanceDir},
    durable,
    instance::{self, HostDriver, Inbox, ReportWatcher, Wake},
    status_store::Authority,
};

pub use inventory::bridges;
pub use networks::NetworkStatuses;

pub struct Host {
    pub context: Arc<HostContext>,
    workers: Mutex<BTreeMap<Identity, WorkerHandle>>,
    routes: watch::Sender<BTreeMap<Authority, Vec<Route>>>,
    networks: watch::Sender<BTreeMap<Authority, NetworkStatuses>>,
    /// An authority is absent until it has said.
    prewarm: watch::Sender<prewarm::Orders>,
    /// The UIDs in all tombstones seen so far. An instance may arrive after its own.
    superseded: Mutex<BTreeSet<String>>,
    /// The cluster wants its VMs here stopped.
    maintenance: AtomicBool,
    reports: ReportWatcher,
    runtime: Handle,
}

struct WorkerHandle {
    inbox: Inbox,
    /// What it was last told of.
    version: Option<Version>,
}

type Version = (Option<String>, Option<i64>, Vec<PeerAddresses>);

fn version(instance: &NodeInstance) -> Version {
    (instance.metadata.uid.clone(), instance.metadata.generation, instance.peers())
}

impl Host {
    /// Takes up every VM that is on record, and returns once each has been looked at.
    pub async fn start(context: HostContext, maintenance: bool) -> anyhow::Result<Arc<Self>> {
        let (workers, routes) = (Mutex::default(), watch::Sender::default());
        let host = Arc::new(Self {
            context: Arc::new(context),
            workers,
            routes,
            networks: watch::Sender::default(),
            prewarm: watch::Sender::default(),
            superseded: Mutex::default(),
            maintenance: maintenance.into(),
            reports: ReportWatcher::new().context("cannot watch files")?,
            runtime: Handle::current(),
        });
        let HostContext { data_dir, hypervisor, volumes, store, .. } = &*host.context;
        volumes.publish(store);
        host.context.publish_devices();
        events::subscribe(&host).await?;

        let folder = InstanceDir::all_in(data_dir);
        let ours =
            hypervisor.domains()?.into_iter().filter(|found| found.folder.starts_with(&folder));
        let mut known: BTreeMap<_, _> = ours.map(|found| (found.identity, None)).collect();
        for entry in
            fs::read_dir(&folder).with_context(|| format!("cannot read {}", folder.display()))?
        {
            let dir = InstanceDir(entry?.path());
            match durable::read::<Record>(&dir.record()) {
                Ok(Some(record)) => _ = known.insert(record.identity.clone(), Some(record)),
                // A kill came before the first record was written, or after the last was removed.
                Ok(None) if !dir.vm().0.exists() => _ = fs::remove_dir_all(&dir.0),
                Ok(None) => {}
                Err(error) => tracing::warn!("{error:#}; its VM is left alone"),
            }
        }
        for (identity, record) in known {
            host.spawn_worker(&mut host.workers(), identity, record, None);
        }
        let mut changes = store.subscribe();
        let is_seen = |one: &Identity| store.read(|now| now.reports.contains_key(one));
        while !host.workers().keys().all(is_seen) {
            changes.changed().await?;
        }

        networks::start(&host)?;
        tokio::spawn(collector::run(host.context.clone()));
        tokio::spawn(prewarm::run(
            host.context.clone(),
            Authority::Standalone,
            host.prewarm.subscribe(),
        ));
        tokio::spawn(inventory::watch_devices(host.context.clone()));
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
        moves::start(self);
        inventory::take(&self.context).await;
        tokio::spawn(inventory::run(self.context.clone()));
        tokio::spawn(prewarm::run(
            self.context.clone(),
            Authority::Cluster,
            self.prewarm.subscribe(),
        ));
    }

    fn workers(&self) -> MutexGuard<'_, BTreeMap<Identity, WorkerHandle>> {
        self.workers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn spawn_worker(
        self: &Arc<Self>,
        workers: &mut BTreeMap<Identity, WorkerHandle>,
        identity: Identity,
        record: Option<Record>,
        first: Option<Arc<NodeInstance>>,
    ) {
        let (inbox, messages) = Inbox::new();
        let seen = first
            .as_ref()
            .or(record.as_ref().and_then(|record| record.instance.as_ref()))
            .map(|one| version(one));
        if first.is_some() {
            inbox.send(Message::Assign(first));
        }
        let driver = HostDriver::new(
            self.context.clone(),
            identity.clone(),
            inbox.clone(),
            self.reports.clone(),
        );
        // The host's own VMs are spared: one of them may be the API server that ends it.
        let is_in_maintenance = self.is_in_maintenance()
            && self.context.authority(&identity.site) == Authority::Cluster;
        let worker = Worker::new(driver, identity.clone(), record, is_in_maintenance);
        workers.insert(identity.clone(), WorkerHandle { inbox, version: seen });
        let host = self.clone();
        self.runtime.spawn(instance::run(worker, messages, move |messages| {
            let mut workers = host.workers();
            let is_idle = messages.is_empty();
            if is_idle {
                workers.remove(&identity);
                host.context.store.withdraw(&identity);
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
        let is_theirs = |identity: &Identity| self.context.authority(&identity.site) == authority;
        let bound = instances.filter(|instance| !instance.spec.host.is_empty());
        let mut given: BTreeMap<_, _> =
            bound.map(|one| (identity(one), one)).filter(|(one, _)| is_theirs(one)).collect();
        let mut workers = self.workers();
        let superseded = self.superseded.lock().unwrap_or_else(PoisonError::into_inner);
        given.retain(|identity, instance| {
            let uid = &instance.metadata.uid;
            let has_it = || {
                workers
                    .get(identity)
                    .and_then(|one| one.version.as_ref())
                    .is_some_and(|(known, ..)| known == uid)
            };
            !uid.as_ref().is_some_and(|uid| superseded.contains(uid)) || has_it()
        });
        for (identity, handle) in workers.iter_mut() {
            if is_theirs(identity)
                && !given.contains_key(identity)
                && !undecoded(identity)
                && handle.version.take().is_some()
            {
                handle.inbox.send(Message::Assign(None));
            }
        }
        for (identity, instance) in given {
            let copy = || {
                let mut copy = NodeInstance { status: None, ..instance.clone() };
                (copy.metadata.managed_fields, copy.metadata.resource_version) = (None, None);
                Some(Arc::new(copy))
            };
            match workers.get_mut(&identity) {
                None => self.spawn_worker(&mut workers, identity, None, copy()),
                Some(handle) if handle.version != Some(version(instance)) => {
                    handle.version = Some(version(instance));
                    handle.inbox.send(Message::Assign(copy()));
                }
                Some(_) => {}
            }
        }
    }

    /// Makes an orphan of a VM whose cluster can no longer say that it is not wanted.
    pub fn disown(&self, identity: &Identity) {
        if let Some(handle) = self.workers().get_mut(identity) {
            handle.version = None;
            handle.inbox.send(Message::Assign(None));
        }
    }

    pub fn serve(&self, authority: Authority, routes: &[Route]) {
        let theirs = routes.iter().filter(|route| self.context.authority(&route.site) == authority);
        let routes: Vec<Route> = theirs.cloned().collect();
        self.routes.send_if_modified(|all| {
            all.insert(authority, routes.clone()).as_ref() != Some(&routes)
        });
    }

    /// Gives it all of an authority's NodeNetworks that have a lease here.
    pub fn connect(&self, authority: Authority, mut told: NetworkStatuses) {
        told.retain(|id, _| self.context.authority(&id.site) == authority);
        self.networks.send_if_modified(|all| all.insert(authority, told.clone()) != Some(told));
    }

    pub fn prewarm(&self, authority: Authority, orders: &[Prewarm]) {
        self.prewarm.send_if_modified(|all| {
            all.insert(authority, orders.to_vec()).as_deref() != Some(orders)
        });
    }

    pub fn is_in_maintenance(&self) -> bool {
        self.maintenance.load(Ordering::Relaxed)
    }

    pub fn set_maintenance(&self, on: bool) {
        if self.maintenance.swap(on, Ordering::Relaxed) != on {
            let is_the_clusters =
                |one: &Identity| self.context.authority(&one.site) == Authority::Cluster;
            self.tell(is_the_clusters, || Message::Maintenance(on).into());
            // It hands its floating addresses over.
            self.routes.send_modify(|_| ());
        }
    }

    /// From now on no worker is given one of these instances, unless it has it already.
    pub fn note_tombstones(&self, tombstones: &[Tombstone]) {
        let mut superseded = self.superseded.lock().unwrap_or_else(PoisonError::into_inner);
        superseded.extend(tombstones.iter().map(|one| one.uid.clone()));
    }

    /// Succeeds once the VM's worker has it on disk.
    pub async fn apply_tombstone(
        &self,
        Tombstone { site, instance, uid }: Tombstone,
    ) -> anyhow::Result<()> {
        let identity = Identity { site, namespace: instance.namespace, name: instance.name };
        // With no worker there is no VM.
        let has_a_worker = self.workers().contains_key(&identity);
        if has_a_worker && self.context.authority(&identity.site) == Authority::Cluster {
            self.command(&identity, Command::Supersede(uid)).await?;
        }
        Ok(())
    }

    /// Deletes the data of those that no VM has. Blocks.
    pub fn discard(&self, authority: Authority, discards: &[Discard]) {
        let HostContext { store, volumes, .. } = &*self.context;
        let mut done = store.read(|now| now.discarded.get(&authority).cloned().unwrap_or_default());
        done.retain(|uid| discards.iter().any(|discard| discard.uid == *uid));
        for Discard { uid, volume } in discards {
            if !done.contains(uid) && self.context.authority(&volume.site) == authority {
                match volumes.delete(volume, store) {
                    Ok(()) => done.push(uid.clone()),
                    Err(cause) => tracing::warn!("volume {}: {cause}", volume.key()),
                }
            }
        }
        store.change(|now| now.discarded.insert(authority, done.clone()).as_ref() != Some(&done));
    }

    fn tell(&self, to: impl Fn(&Identity) -> bool, message: impl Fn() -> Wake) {
        let workers = self.workers();
        workers
            .iter()
            .filter(|(identity, _)| to(identity))
            .for_each(|(_, handle)| handle.inbox.send(message()));
    }

    pub async fn command(&self, identity: &Identity, command: Command) -> anyhow::Result<()> {
        let (answer, answered) = oneshot::channel();
        self.workers()
            .get(identity)
            .context("it is gone")?
            .inbox
            .send(Message::Command(command, Box::new(|result| _ = answer.send(result))));
        answered.await.context("it is gone")?.map_err(|why| anyhow!(why))
    }
}

pub fn identity(instance: &NodeInstance) -> Identity {
    let nodeboot_api::Key { namespace, name } = nodeboot_api::Key::of(instance);
    Identity { site: instance.spec.site.clone(), namespace, name }
}
