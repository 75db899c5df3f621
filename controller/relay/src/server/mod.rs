//! Our relay.

mod binary;
mod callers;
mod control;
mod json;
mod link;
mod nonces;

use std::{
    collections::HashMap,
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use nodeboot_proxy::{
    Drain, IdleTimeoutStream, Io, Limits, Peer, Tasks, TlsError, accept, listen, lock, serve_http,
    server_config,
};
use nodeboot_trust::{AllowList, Certificate};
use rustls::{ServerConfig, server::NoClientAuth};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use self::{link::Link, nonces::Nonces};

/// For subscribers to learn that the relay is stopping.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum RelayError {
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error("the relay's certificate cannot be used: {0}")]
    Certificate(TlsError),
    #[error("the relay's domain must be a host name with no port, and `{0}` is not")]
    Domain(String),
}

#[derive(Clone, Debug)]
pub struct RelaySettings {
    pub listen: SocketAddr,
    /// Subscribers dial this name, and are served at `<label>.<domain>`.
    pub domain: String,
    /// For the domain and `*.<domain>`. With none, the relay speaks plain text.
    pub certificate: Option<Certificate>,
    pub subscribers: AllowList,
    pub most_subscribers: usize,
    /// Of JSON mode, in bytes.
    pub longest_frame: usize,
    /// Turn off behind a proxy that parses WebSocket frames.
    pub binary_mode: bool,
    pub limits: Limits,
}

impl RelaySettings {
    pub fn new(listen: SocketAddr, domain: &str, subscribers: AllowList) -> Self {
        Self {
            listen,
            domain: domain.to_owned(),
            certificate: None,
            subscribers,
            // Leaves most of the connections to callers.
            most_subscribers: 1024,
            // Twice what our subscriber sends at most.
            longest_frame: 32 << 20,
            binary_mode: true,
            limits: Limits::default(),
        }
    }
}

struct Shared {
    settings: RelaySettings,
    tls: Mutex<Option<Arc<ServerConfig>>>,
    nonces: Mutex<Nonces>,
    /// By label.
    links: Mutex<HashMap<String, Arc<Link>>>,
    caller_tasks: Tasks,
    link_tasks: Tasks,
}

/// Serves on the current tokio runtime. Dropping it cuts every connection.
pub struct Relay {
    address: SocketAddr,
    shared: Arc<Shared>,
    callers: Drain,
    links: Drain,
}

impl Relay {
    pub fn start(mut settings: RelaySettings) -> Result<Self, RelayError> {
        settings.domain = match url::Host::parse(&settings.domain) {
            Ok(host) => host.to_string(),
            Err(_) => return Err(RelayError::Domain(settings.domain)),
        };
        let tls = Mutex::new(settings.certificate.as_ref().map(load).transpose()?);
        let bound = listen(settings.listen).and_then(|socket| Ok((socket.local_addr()?, socket)));
        let (address, socket) =
            bound.map_err(|cause| RelayError::Listen(settings.listen, cause))?;
        let (callers, links, limits) = (Drain::default(), Drain::default(), settings.limits);
        let shared = Arc::new(Shared {
            settings,
            tls,
            nonces: Mutex::default(),
            links: Mutex::default(),
            caller_tasks: callers.tasks().clone(),
            link_tasks: links.tasks().clone(),
        });
        let relay = shared.clone();
        let serve = move |stream, peer| serve(relay.clone(), stream, peer);
        callers.tasks().spawn(accept(socket, limits, callers.tasks().clone(), serve));
        Ok(Self { address, shared, callers, links })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// For new connections. After an error the previous one stays.
    pub fn set_certificate(&self, certificate: &Certificate) -> Result<(), RelayError> {
        *lock(&self.shared.tls) = Some(load(certificate)?);
        Ok(())
    }

    /// Lets callers finish, and then closes every subscriber with 1001.
    pub async fn stop(self) {
        self.callers.finish(self.shared.settings.limits.drain).await;
        self.links.finish(CLOSE_TIMEOUT).await;
    }
}

fn load(certificate: &Certificate) -> Result<Arc<ServerConfig>, RelayError> {
    server_config(certificate, Arc::new(NoClientAuth), true).map_err(RelayError::Certificate)
}

async fn serve(relay: Arc<Shared>, stream: IdleTimeoutStream, peer: Peer) -> Option<()> {
    let (limits, tls) = (relay.settings.limits, lock(&relay.tls).clone());
    let caller = callers::Caller { address: peer.address, is_secure: tls.is_some() };
    let stream: Box<dyn Io> = match tls {
        Some(tls) => {
            Box::new(timeout(limits.head, TlsAcceptor::from(tls).accept(stream)).await.ok()?.ok()?)
        }
        None => Box::new(stream),
    };
    let answer = |request| callers::answer(relay.clone(), caller, request);
    serve_http(stream, Some(&peer), limits, &relay.caller_tasks, answer).await;
    Some(())
}
