//! Single requests to other servers. No redirect is followed and no connection is kept.

use std::{
    io,
    net::IpAddr,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use http::{
    HeaderMap, Request, Response, StatusCode,
    header::{HOST, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION},
    request::Builder,
    uri::Authority,
};
use http_body_util::{BodyExt, Limited};
use hyper::{body::Incoming, client::conn::http1, upgrade::Upgraded};
use hyper_util::rt::TokioIo;
use rustls::{ClientConfig, RootCertStore, pki_types::ServerName};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_tungstenite::tungstenite::handshake::{client::generate_key, derive_accept_key};

use crate::{Body, Io, TlsError, certificates, provider, tune, websocket, with_causes};

/// Far above a DID document or a relay's reply.
const LONGEST_REPLY: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error("`{0}` is not HOST or HOST:PORT")]
    Address(String),
    #[error("`{0}` is not an http or https URL")]
    Url(String),
    #[error("cannot connect to {0}: {1}")]
    Connect(String, io::Error),
    #[error("TLS with {0} failed: {1}")]
    Tls(String, io::Error),
    #[error("HTTP failed: {0}")]
    Http(String),
    #[error("the server answered {0}: {1}")]
    Status(StatusCode, String),
}

fn failed(error: impl std::error::Error) -> DialError {
    DialError::Http(with_causes(&error))
}

/// A server: its name, and where to find it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub name: Authority,
    pub is_secure: bool,
    dial: Option<Authority>,
}

impl Target {
    pub fn new(name: Authority, is_secure: bool) -> Self {
        Self { name, is_secure, dial: None }
    }

    /// The URL's server, and its path.
    pub fn of_url(url: &str) -> Result<(Self, String), DialError> {
        let parsed = url.parse::<http::Uri>().ok().and_then(|uri| {
            let is_secure = match uri.scheme_str()? {
                "https" | "wss" => true,
                "http" | "ws" => false,
                _ => return None,
            };
            let name = host_and_port(uri.authority()?.as_str()).ok()?;
            Some((Self::new(name, is_secure), uri.path().to_owned()))
        });
        parsed.ok_or_else(|| DialError::Url(url.to_owned()))
    }

    /// Connects to this `HOST[:PORT]` instead. The name in TLS and `Host` stays.
    pub fn dialling(self, address: &str) -> Result<Self, DialError> {
        Ok(Self { dial: Some(host_and_port(address)?), ..self })
    }
}

pub fn host_and_port(text: &str) -> Result<Authority, DialError> {
    let is_whole = |name: &Authority| {
        let port = name.port().map(|port| format!(":{port}")).unwrap_or_default();
        !name.host().is_empty() && text == format!("{}{port}", name.host())
    };
    text.parse().ok().filter(is_whole).ok_or_else(|| DialError::Address(text.to_owned()))
}

fn bare_host(name: &Authority) -> &str {
    name.host().trim_matches(['[', ']'])
}

/// Says whether an address may be connected to.
pub type Admits = Arc<dyn Fn(IpAddr) -> bool + Send + Sync>;

/// Trusts the system's CAs, which it reads on first use.
#[derive(Clone, Default)]
pub struct Dialer {
    extra_roots: Option<RootCertStore>,
    admits: Option<Admits>,
    config: Arc<OnceLock<Result<Arc<ClientConfig>, rustls::Error>>>,
}

impl Dialer {
    /// Trusts these CAs too.
    pub fn trusting(pem: &str) -> Result<Self, TlsError> {
        let mut roots = RootCertStore::empty();
        certificates(pem)?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
        Ok(Self { extra_roots: Some(roots), ..Self::default() })
    }

    /// The same, for a name that somebody else chose.
    pub fn only_to(&self, admits: Admits) -> Self {
        Self { admits: Some(admits), ..self.clone() }
    }

    /// The body of a 200.
    pub async fn fetch(
        &self,
        target: &Target,
        request: Builder,
        body: Body,
    ) -> Result<Bytes, DialError> {
        let response = self.send(target, request, body).await?;
        read(expect(StatusCode::OK, response).await?).await
    }

    /// Asks for a WebSocket. Gives the 101's headers and the bare connection.
    pub async fn upgrade(
        &self,
        target: &Target,
        request: Builder,
    ) -> Result<(HeaderMap, Upgraded), DialError> {
        let key = generate_key();
        let mut request = request.header(SEC_WEBSOCKET_KEY, &key).header(SEC_WEBSOCKET_VERSION, 13);
        request.headers_mut().into_iter().for_each(websocket::ask);
        let response = self.send(target, request, Body::default()).await?;
        let mut response = expect(StatusCode::SWITCHING_PROTOCOLS, response).await?;
        let headers = std::mem::take(response.headers_mut());
        let proof = derive_accept_key(key.as_bytes());
        if headers.get(SEC_WEBSOCKET_ACCEPT).is_none_or(|given| *given != proof) {
            return Err(DialError::Http("the server did not open a WebSocket".into()));
        }
        Ok((headers, hyper::upgrade::on(response).await.map_err(failed)?))
    }

    async fn send(
        &self,
        target: &Target,
        request: Builder,
        body: Body,
    ) -> Result<Response<Incoming>, DialError> {
        let request: Request<_> =
            request.header(HOST, target.name.as_str()).body(body).map_err(failed)?;
        let stream = TokioIo::new(self.connect(target).await?);
        let (mut sender, connection) = http1::handshake(stream).await.map_err(failed)?;
        tokio::spawn(connection.with_upgrades());
        sender.send_request(request).await.map_err(failed)
    }

    async fn connect(&self, target: &Target) -> Result<Box<dyn Io>, DialError> {
        let place = target.dial.as_ref().unwrap_or(&target.name);
        let usual = if target.is_secure { 443 } else { 80 };
        let port = place.port_u16().or(target.name.port_u16()).unwrap_or(usual);
        let admitted = async {
            let found = tokio::net::lookup_host((bare_host(place), port)).await?;
            let found: Vec<_> = found
                .filter(|one| self.admits.as_ref().is_none_or(|admits| admits(one.ip())))
                .collect();
            if found.is_empty() {
                return Err(io::Error::other("its address is not allowed"));
            }
            TcpStream::connect(&found[..]).await
        };
        let stream = admitted
            .await
            .map_err(|cause| DialError::Connect(format!("{}:{port}", place.host()), cause))?;
        tune(&stream);
        if !target.is_secure {
            return Ok(Box::new(stream));
        }
        let secured = async {
            let name = ServerName::try_from(bare_host(&target.name).to_owned());
            let config = self.config.get_or_init(|| self.load()).clone();
            let connector = TlsConnector::from(config.map_err(io::Error::other)?);
            connector.connect(name.map_err(io::Error::other)?, stream).await
        };
        Ok(Box::new(secured.await.map_err(|cause| DialError::Tls(target.name.to_string(), cause))?))
    }

    fn load(&self) -> Result<Arc<ClientConfig>, rustls::Error> {
        let mut roots = self.extra_roots.clone().unwrap_or_else(RootCertStore::empty);
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let builder = ClientConfig::builder_with_provider(provider());
        let builder = builder.with_safe_default_protocol_versions()?;
        Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()))
    }
}

async fn read(response: Response<Incoming>) -> Result<Bytes, DialError> {
    let body = Limited::new(response.into_body(), LONGEST_REPLY).collect().await;
    Ok(body.map_err(|error| DialError::Http(with_causes(&*error)))?.to_bytes())
}

async fn expect(
    wanted: StatusCode,
    response: Response<Incoming>,
) -> Result<Response<Incoming>, DialError> {
    let status = response.status();
    if status == wanted {
        return Ok(response);
    }
    let body = read(response).await.unwrap_or_default();
    let body: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
    Err(DialError::Status(status, body["message"].as_str().unwrap_or("no reason given").into()))
}
