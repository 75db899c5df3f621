//! Makes what is served match the list of frontends.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use nodeboot_proxy::Drain;
use tokio::{sync::Notify, task::JoinSet, time::Instant};

use crate::{
    Bind, Fault, Frontend, Outcome, Remote, Settings, backends::Backends, guard::Directory,
    ingress::Subscriber, local::Port, service::Service,
};

/// For a port that another program has.
const BIND_AGAIN: Duration = Duration::from_secs(5);

struct Served {
    service: Arc<Service>,
    subscriber: Option<Subscriber>,
    drain: Drain,
}

/// Serves on the current tokio runtime. Dropping it cuts every connection.
pub struct Gateway {
    settings: Arc<Settings>,
    directory: Arc<Directory>,
    frontends: BTreeMap<String, Served>,
    remotes: BTreeMap<String, Vec<Remote>>,
    ports: BTreeMap<SocketAddr, Port>,
    draining: JoinSet<()>,
    news: Arc<Notify>,
    bind_again: Option<Instant>,
}

impl Gateway {
    pub fn new(settings: Settings) -> Self {
        let settings = Arc::new(settings);
        Self {
            directory: Arc::new(Directory::new(settings.clone())),
            settings,
            frontends: BTreeMap::new(),
            remotes: BTreeMap::new(),
            ports: BTreeMap::new(),
            draining: JoinSet::new(),
            news: Arc::default(),
            bind_again: None,
        }
    }

    /// By frontend, the other hosts that take turns with its backends from the next `apply` on. One
    /// that is listed twice gets two turns.
    pub fn set_remotes(&mut self, remotes: BTreeMap<String, Vec<Remote>>) {
        self.remotes = remotes;
    }

    /// Serves these frontends and no others, and gives each one's outcome by name. The earlier frontend
    /// wins a clash. Cheap when nothing has changed.
    pub async fn apply(&mut self, frontends: &[Frontend]) -> BTreeMap<String, Outcome> {
        while self.draining.try_join_next().is_some() {}
        let (winners, mut outcomes) = settle_clashes(frontends);
        let limit = self.settings.limits.drain;
        let is_gone =
            |name: &String, _: &mut _| winners.iter().all(|frontend| frontend.name != *name);
        for (_, Served { subscriber, drain, .. }) in self.frontends.extract_if(.., is_gone) {
            subscriber.map(|subscriber| self.draining.spawn(subscriber.close(limit)));
            self.draining.spawn(drain.finish(limit));
        }
        let mut tables = BTreeMap::<_, Vec<_>>::new();
        for frontend in &winners {
            let served = self.update(frontend).await;
            if let Err(fault) = &served.service.credentials {
                outcomes.insert(frontend.name.clone(), Outcome::Shut(fault.clone()));
            } else if let Some(subscriber) = &served.subscriber {
                outcomes.insert(frontend.name.clone(), Outcome::Subscribing(subscriber.status()));
            }
            if let Some(address) = frontend.address() {
                tables.entry(address).or_default().push(served.service.clone());
            }
        }
        tables.retain(|_, services| services.iter().any(|one| one.credentials.is_ok()));
        self.listen(tables, &mut outcomes).await;
        let guards = || winners.iter().filter_map(|frontend| frontend.guard.as_ref());
        self.directory.retain(|did| guards().any(|guard| guard.allowed.names(did)));
        outcomes
    }

    /// Resolves when `apply` should be called again though the frontends are the same: a subscriber's
    /// status has changed, or a taken port is due another try. Safe to cancel.
    pub async fn changed(&self) {
        match self.bind_again {
            Some(due) => drop(tokio::time::timeout_at(due, self.news.notified()).await),
            None => self.news.notified().await,
        }
    }

    /// Frees the ports at once, and returns when open connections have ended or been cut.
    pub async fn stop(mut self) {
        self.apply(&[]).await;
        while self.draining.join_next().await.is_some() {}
    }

    async fn update(&mut self, frontend: &Frontend) -> &Served {
        let build = |backends| Arc::new(Service::new(frontend.clone(), backends, &self.directory));
        let served = self.frontends.entry(frontend.name.clone()).or_insert_with(|| {
            let drain = Drain::default();
            let backends = Backends::new(self.settings.clone(), drain.tasks().clone());
            Served { service: build(Arc::new(backends)), subscriber: None, drain }
        });
        let remotes = self.remotes.get(&frontend.name).map(Vec::as_slice).unwrap_or_default();
        served.service.backends.set(&frontend.backends, remotes);
        if served.service.frontend != *frontend {
            served.service = build(served.service.backends.clone());
        }
        let wanted = match &frontend.entrance {
            Bind::Relay(ingress) if served.service.credentials.is_ok() => Some(ingress),
            _ => None,
        };
        if let Some(old) = served.subscriber.take_if(|old| Some(&old.ingress) != wanted) {
            // Some relays unregister a DID's new socket when its old one closes.
            old.close(Duration::ZERO).await;
        }
        if let Some(ingress) = wanted {
            let start = || Subscriber::start(ingress, &served.service, &self.settings, &self.news);
            served.subscriber.get_or_insert_with(start).set(served.service.clone());
        }
        served
    }

    async fn listen(
        &mut self,
        tables: BTreeMap<SocketAddr, Vec<Arc<Service>>>,
        outcomes: &mut BTreeMap<String, Outcome>,
    ) {
        let limits = self.settings.limits;
        let unused = self.ports.extract_if(.., |address, _| !tables.contains_key(address));
        for (_, port) in unused.collect::<Vec<_>>() {
            self.draining.spawn(port.close(limits.drain).await);
        }
        self.bind_again = None;
        for (address, services) in tables {
            let port = match self.ports.entry(address) {
                Entry::Occupied(entry) => Ok(entry.into_mut()),
                Entry::Vacant(entry) => Port::open(address, limits).map(|port| entry.insert(port)),
            };
            let outcome = match port {
                Ok(port) => {
                    port.set(services.clone());
                    Outcome::Listening(port.address)
                }
                Err(cause) => {
                    self.bind_again = Some(Instant::now() + BIND_AGAIN);
                    Outcome::Shut(Fault::PortTaken {
                        port: address.port(),
                        cause: cause.to_string(),
                    })
                }
            };
            for service in services {
                outcomes.entry(service.frontend.name.clone()).or_insert_with(|| outcome.clone());
            }
        }
    }
}

/// The winners, and the losers' outcomes. Of two frontends with one name, the second is passed over.
fn settle_clashes(frontends: &[Frontend]) -> (Vec<&Frontend>, BTreeMap<String, Outcome>) {
    let (mut winners, mut losers) = (Vec::<&Frontend>::new(), BTreeMap::new());
    for frontend in frontends {
        if losers.contains_key(&frontend.name)
            || winners.iter().any(|one| one.name == frontend.name)
        {
            continue;
        }
        match winners.iter().find_map(|older| Some((older.name.clone(), frontend.clash(older)?))) {
            Some((with, cause)) => {
                losers.insert(frontend.name.clone(), Outcome::Shut(Fault::Clash { with, cause }));
            }
            None => winners.push(frontend),
        }
    }
    (winners, losers)
}
