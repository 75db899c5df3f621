//! One unguarded TCP frontend, for a program that needs no gateway.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use nodeboot_proxy::Drain;
use tokio::{net::TcpStream, time::timeout};

use crate::{
    Bind, Frontend, OnRefusal, Protocol, Settings, backends::Backends, guard::Directory,
    local::Port, service::Service,
};

/// Serves until it is dropped, which also ends its connections.
pub struct Listener {
    port: Port,
    backends: Arc<Backends>,
    _connections: Drain,
}

impl Listener {
    pub async fn bind(address: SocketAddr, on_refusal: OnRefusal) -> io::Result<Self> {
        let (settings, connections) =
            (Arc::new(Settings { on_refusal, ..Settings::default() }), Drain::default());
        let backends = Arc::new(Backends::new(settings.clone(), connections.tasks().clone()));
        let frontend = Frontend {
            name: String::new(),
            entrance: Bind::Port { address, hostnames: Vec::new(), tls: None },
            protocol: Protocol::Tcp,
            path: String::new(),
            guard: None,
            backends: Vec::new(),
        };
        let port = Port::open(address, settings.limits)?;
        port.set(vec![Arc::new(Service::new(
            frontend,
            backends.clone(),
            &Arc::new(Directory::new(settings)),
        ))]);
        Ok(Self { port, backends, _connections: connections })
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address
    }

    /// New connections go to these in turn. Open ones stay where they are.
    pub fn set_backends(&self, backends: &[SocketAddr]) {
        self.backends.set(backends, &[]);
    }

    /// Returns once the port is free.
    pub async fn close(self) {
        self.port.close(Duration::ZERO).await.await;
    }
}

pub async fn connect(backend: SocketAddr, within: Duration) -> Option<TcpStream> {
    timeout(within, TcpStream::connect(backend)).await.ok()?.ok()
}

#[cfg(test)]
mod tests {
    use tokio::{io::AsyncReadExt, net::TcpListener};

    use super::*;

    const ANY_PORT: SocketAddr =
        SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 0);

    #[tokio::test]
    async fn closing_ends_open_connections() {
        let silent = TcpListener::bind(ANY_PORT).await.unwrap();
        let listener = Listener::bind(ANY_PORT, Arc::new(drop)).await.unwrap();
        listener.set_backends(&[silent.local_addr().unwrap()]);
        let mut caller = TcpStream::connect(listener.address()).await.unwrap();
        let _held = silent.accept().await.unwrap();
        listener.close().await;
        assert_eq!(caller.read(&mut [0]).await.unwrap(), 0);
    }
}
