//! One caller's connection to a port.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex, Weak},
    time::{Duration, Instant},
};

use http::{HeaderValue, Request, Response, StatusCode, uri::Authority};
use nodeboot_proxy::{
    Body, IdleTimeoutStream, Io, Limits, Peer, Tasks, host_of, lock, omits_host, refusal,
    serve_http_preserving_case, splice,
};
use rustls::{ServerConfig, pki_types::CertificateDer, server::Acceptor};
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;

use super::{Credentials, Table};
use crate::{
    Protocol,
    path::{self, Miss},
    service::{Origin, Service},
};

/// How long a client certificate may outlive its end on an open connection.
const VERDICT_LIFE: Duration = Duration::from_secs(60);

struct Caller {
    table: Arc<Table>,
    address: Option<HeaderValue>,
    /// The address that it connected to.
    local: Option<SocketAddr>,
    is_secure: bool,
    /// Nothing if the handshake asked for none. No frontend has judged it yet.
    chain: Option<Vec<CertificateDer<'static>>>,
    verdict: Mutex<Option<(Weak<Service>, Instant, bool)>>,
}

/// Those that have the name, and then those that take any.
fn for_host<'a>(
    services: &'a [Arc<Service>],
    host: &'a str,
) -> impl Iterator<Item = &'a Arc<Service>> + Clone {
    let named = services.iter().filter(move |service| service.frontend.has_name(host));
    named.chain(services.iter().filter(|service| service.frontend.hostnames().is_empty()))
}

fn has_hostnames(services: &[Arc<Service>]) -> bool {
    services.iter().any(|service| !service.frontend.hostnames().is_empty())
}

fn credentials(service: &Arc<Service>) -> Option<&Credentials> {
    service.credentials.as_ref().ok()?.as_ref()
}

/// And whether it asks for a client certificate. A caller that dials an IP address sends no name.
fn config_for(services: &[Arc<Service>], name: &str) -> Option<(Arc<ServerConfig>, bool)> {
    let others =
        services.iter().filter(|one| name.is_empty() || one.frontend.protocol == Protocol::Tcp);
    let mut all = for_host(services, name).chain(others).filter_map(credentials);
    let first = all.clone().next().or_else(|| services.iter().find_map(credentials))?;
    let asks = all.any(|one| one.clients.is_some());
    Some((if asks { &first.asking } else { &first.silent }.clone(), asks))
}

pub async fn serve(
    stream: IdleTimeoutStream,
    peer: Peer,
    table: Arc<Table>,
    limits: Limits,
    tasks: Tasks,
) -> Option<()> {
    let is_secure = lock(&table).first()?.frontend.tls().is_some();
    let address = peer.address.to_string().parse().ok();
    let local = stream.local_addr().ok();
    let mut caller =
        Caller { table, address, local, is_secure, chain: None, verdict: Mutex::default() };
    if !is_secure {
        return caller.serve(stream, peer, limits, tasks).await;
    }
    let handshake = async {
        let start = LazyConfigAcceptor::new(Acceptor::default(), stream).await.ok()?;
        let name = start.client_hello().server_name().unwrap_or_default().to_owned();
        let (config, asks) = config_for(&lock(&caller.table), &name)?;
        Some((start.into_stream(config).await.ok()?, asks))
    };
    let (stream, asked) = timeout(limits.head, Box::pin(handshake)).await.ok()??;
    caller.chain =
        asked.then(|| stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec());
    Box::pin(caller.serve(stream, peer, limits, tasks)).await
}

impl Caller {
    async fn serve(self, stream: impl Io, peer: Peer, limits: Limits, tasks: Tasks) -> Option<()> {
        let first = lock(&self.table).first()?.clone();
        if first.frontend.protocol == Protocol::Http {
            drop(first);
            let caller = Arc::new(self);
            let answer = |request| caller.clone().answer(request);
            serve_http_preserving_case(stream, Some(&peer), limits, &tasks, answer).await;
            return Some(());
        }
        let is_admitted = first.frontend.guard.is_none() || self.is_certified(&first);
        if is_admitted && first.credentials.is_ok() && self.suits(&first) {
            first.backends.tasks.spawn(splice(stream, first.backends.connect().await?));
        }
        Some(())
    }

    /// A frontend may have turned TLS on since this connection began.
    fn suits(&self, service: &Service) -> bool {
        service.frontend.tls().is_some() == self.is_secure
    }

    fn is_certified(&self, service: &Arc<Service>) -> bool {
        let (Some(credentials), Some(chain)) = (credentials(service), &self.chain) else {
            return false;
        };
        let mut verdict = lock(&self.verdict);
        verdict.take_if(|(judge, given, _)| {
            judge.as_ptr() != Arc::as_ptr(service) || given.elapsed() > VERDICT_LIFE
        });
        let judge = || (Arc::downgrade(service), Instant::now(), credentials.certifies(chain));
        verdict.get_or_insert_with(judge).2
    }

    /// The host of a request that names none. The guest is sent HTTP/1.1, which needs one.
    fn default_host(&self) -> Option<(HeaderValue, Authority)> {
        let local = self.local?;
        let host = SocketAddr::new(local.ip().to_canonical(), local.port()).to_string();
        Some((host.parse().ok()?, host.parse().ok()?))
    }

    async fn answer(self: Arc<Self>, request: Request<Body>) -> Response<Body> {
        let needs_host = || refusal(StatusCode::BAD_REQUEST, "the request must name one host");
        let is_hostless = omits_host(&request);
        let Some((host, name)) =
            (if is_hostless { self.default_host() } else { host_of(&request) })
        else {
            return needs_host();
        };
        let chosen = {
            let services = lock(&self.table).clone();
            let candidates =
                for_host(&services, name.host()).map(|one| (one.frontend.prefix(), one));
            path::choose(candidates, request.uri().path()).cloned()
        };
        let service = match chosen {
            Ok(service) => service,
            Err(Miss::NoDoor) if is_hostless && has_hostnames(&lock(&self.table)) => {
                return needs_host();
            }
            Err(miss) => return miss.to_response(),
        };
        let was_not_asked =
            self.chain.is_none() && credentials(&service).is_some_and(|own| own.clients.is_some());
        if was_not_asked || !self.suits(&service) || service.frontend.protocol != Protocol::Http {
            let mut response =
                refusal(StatusCode::MISDIRECTED_REQUEST, "this service needs a new connection");
            response
                .headers_mut()
                .insert(http::header::CONNECTION, HeaderValue::from_static("close"));
            return response;
        }
        let scheme = HeaderValue::from_static(if self.is_secure { "https" } else { "http" });
        let (address, is_certified) = (self.address.clone(), self.is_certified(&service));
        service.answer(request, Origin { host, address, scheme, is_certified }).await
    }
}
