//! Carries an Exposure's callers from the host that has admitted them to another host's replicas.

use std::{
    collections::BTreeMap,
    io,
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use nodeboot_api::RoutePeer;
use nodeboot_exposure::Remote;
use nodeboot_proxy::{Drain, IdleTimeoutStream, Io, Limits, lock, splice, tune};
use nodeboot_trust::{SigningKey, pinned_client};
use tokio::io::AsyncWriteExt;

use super::{Answer, Request, dial, line};

/// Replicas are on this host, so one that takes longer is not there.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub fn remote(own: &SigningKey, exposure: &str, peer: &RoutePeer) -> Option<Remote> {
    let tls = Arc::new(pinned_client(own, &peer.key).ok()?);
    let (address, exposure) = (peer.address, exposure.to_owned());
    Some(Remote::new(move || {
        let (tls, request) = (tls.clone(), Request::Connect { exposure: exposure.clone() });
        async move { dial::request(address, tls, &request).await.ok() }
    }))
}

pub struct PeerRoute {
    /// Of the hosts that may use it. They have applied the guard.
    pub keys: Vec<String>,
    pub backends: Vec<SocketAddr>,
}

/// By Exposure.
#[derive(Default)]
pub struct PeerRoutes {
    routes: Mutex<BTreeMap<String, PeerRoute>>,
    turn: AtomicUsize,
    connections: Mutex<Drain>,
}

impl PeerRoutes {
    pub fn set(&self, routes: BTreeMap<String, PeerRoute>) {
        *lock(&self.routes) = routes;
    }

    /// Returns when open connections have ended or been cut.
    pub async fn stop(&self) {
        self.set(BTreeMap::new());
        let connections = std::mem::take(&mut *lock(&self.connections));
        connections.finish(Limits::default().drain).await;
    }

    pub(super) async fn connect(
        &self,
        mut peer: impl Io,
        key: &str,
        exposure: &str,
    ) -> io::Result<()> {
        let mut backends = {
            let routes = lock(&self.routes);
            let route =
                routes.get(exposure).filter(|route| route.keys.iter().any(|one| one == key));
            route.map(|route| route.backends.clone()).unwrap_or_default()
        };
        let first = self.turn.fetch_add(1, Ordering::Relaxed).checked_rem(backends.len());
        backends.rotate_left(first.unwrap_or_default());
        for backend in backends {
            let Some(replica) = nodeboot_exposure::connect(backend, CONNECT_TIMEOUT).await else {
                continue;
            };
            tune(&replica);
            peer.write_all(&line(&Answer::Done)?).await?;
            peer.flush().await?;
            let replica = IdleTimeoutStream::new(replica, Limits::default().idle);
            lock(&self.connections).tasks().spawn(splice(peer, replica));
            return Ok(());
        }
        peer.write_all(&line(&Answer::NotHere)?).await?;
        peer.shutdown().await
    }
}
