//! A port on this host, and the frontends that share it.

mod connection;
mod credentials;

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use nodeboot_proxy::{Drain, Limits, accept, listen, lock};
use tokio::task::JoinHandle;

use crate::service::Service;

pub use credentials::Credentials;

/// Oldest first. Read anew for each request, so that a change reaches open connections.
type Table = Mutex<Arc<[Arc<Service>]>>;

pub struct Port {
    pub address: SocketAddr,
    table: Arc<Table>,
    accepting: JoinHandle<()>,
    drain: Drain,
}

impl Port {
    pub fn open(address: SocketAddr, limits: Limits) -> io::Result<Self> {
        let socket = listen(address)?;
        let (address, table, drain) =
            (socket.local_addr()?, Arc::<Table>::default(), Drain::default());
        let (frontends, tasks) = (Arc::clone(&table), drain.tasks().clone());
        let serve = move |stream, peer| {
            connection::serve(stream, peer, frontends.clone(), limits, tasks.clone())
        };
        let accepting = tokio::spawn(accept(socket, limits, drain.tasks().clone(), serve));
        Ok(Self { address, table, accepting, drain })
    }

    pub fn set(&self, services: Vec<Arc<Service>>) {
        *lock(&self.table) = services.into();
    }

    /// Returns once the port is free, with the wait for its connections to end.
    pub async fn close(self, limit: Duration) -> impl Future<Output = ()> {
        let draining = self.drain.finish(limit);
        let _ = self.accepting.await;
        draining
    }
}
