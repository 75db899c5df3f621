//! What changes in a message as it passes a proxy.

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri, Version,
    header::{AUTHORIZATION, CONNECTION, CONTENT_LENGTH, COOKIE, HOST, TRANSFER_ENCODING},
    uri::Authority,
};
use hyper::{body::Incoming, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use tokio::io::copy_bidirectional_with_sizes;

use crate::{Body, Io, Tasks, holding, refusal, websocket};

pub const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
pub const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
pub const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
/// Each way: enough that system calls no longer bound throughput.
const SPLICE_BUFFER: usize = 64 << 10;

fn is_hop_by_hop(name: &str) -> bool {
    matches!(
        name,
        "connection"
            | "keep-alive"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "proxy-connection"
            | "te"
            | "trailer"
            | "transfer-encoding"
            | "upgrade"
    )
}

pub fn drop_hop_by_hop(headers: &mut HeaderMap) {
    while let Some(name) = headers.keys().find(|name| is_hop_by_hop(name.as_str())).cloned() {
        let http::header::Entry::Occupied(entry) = headers.entry(&name) else { return };
        if name == CONNECTION {
            let values = entry.remove_entry_mult().1.filter(|value| value != "keep-alive");
            for value in values.collect::<Vec<_>>() {
                for named in value.to_str().unwrap_or_default().split(',') {
                    headers.remove(named.trim());
                }
            }
            continue;
        }
        entry.remove();
        if name == TRANSFER_ENCODING {
            headers.remove(CONTENT_LENGTH);
        }
    }
}

/// Drops what only a proxy may say. CGI and its heirs read `_` as `-`, so those spellings go too.
pub fn drop_claims(headers: &mut HeaderMap) {
    let is_claim = |name: &&HeaderName| {
        let spelled = || name.as_str().bytes().map(|byte| if byte == b'_' { b'-' } else { byte });
        ["x-forwarded-", "x-nodeboot-", "x-real-ip", "forwarded"]
            .iter()
            .any(|prefix| spelled().take(prefix.len()).eq(prefix.bytes()))
    };
    for name in headers.keys().filter(is_claim).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

/// The host and port that a request is for, as written and parsed, if it names exactly one.
pub fn host_of<B>(request: &Request<B>) -> Option<(HeaderValue, Authority)> {
    let mut headers = request.headers().get_all(HOST).iter();
    let written = match (request.uri().authority(), headers.next(), headers.next()) {
        (Some(authority), ..) => HeaderValue::from_str(authority.as_str()).ok()?,
        (None, Some(only), None) => only.clone(),
        _ => return None,
    };
    let parsed = Authority::from_maybe_shared(Bytes::copy_from_slice(written.as_bytes())).ok()?;
    (!parsed.as_str().contains('@')).then_some((written, parsed))
}

/// Whether it is an HTTP/1.0 request with no host, which that version allows and health checks send.
pub fn omits_host<B>(request: &Request<B>) -> bool {
    request.version() == Version::HTTP_10
        && request.uri().authority().is_none()
        && !request.headers().contains_key(HOST)
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let value = str::from_utf8(headers.get(AUTHORIZATION)?.as_bytes()).ok()?;
    let (scheme, token) = value.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// Copies both ways, passing each half-close on, until both are closed.
pub async fn splice(mut one: impl Io, mut other: impl Io) {
    let _ = copy_bidirectional_with_sizes(&mut one, &mut other, SPLICE_BUFFER, SPLICE_BUFFER).await;
}

/// One request on its way through.
pub struct Hop {
    upgrade: Option<OnUpgrade>,
}

impl Hop {
    /// Makes the request fit to send on as HTTP/1.1. Only WebSockets may upgrade: after `h2c`,
    /// further requests would pass unseen.
    pub fn begin(request: &mut Request<Body>, host: HeaderValue) -> Self {
        let is_websocket =
            request.method() == Method::GET && websocket::is_asked(request.headers());
        let upgrade = is_websocket.then(|| hyper::upgrade::on(&mut *request));
        let version = std::mem::replace(request.version_mut(), Version::HTTP_11);
        if request.uri().authority().is_some() {
            let target = request.uri().path_and_query().cloned();
            *request.uri_mut() = target.map(Uri::from).unwrap_or_default();
        }
        let headers = request.headers_mut();
        drop_hop_by_hop(headers);
        headers.insert(HOST, host);
        if version == Version::HTTP_2 {
            join_cookies(headers);
        }
        if is_websocket {
            websocket::ask(headers);
        }
        Self { upgrade }
    }

    pub fn is_websocket(&self) -> bool {
        self.upgrade.is_some()
    }

    /// For a proxy that ends the caller's WebSocket itself.
    pub fn restore(self, request: &mut Request<Body>) {
        self.upgrade.map(|upgrade| request.extensions_mut().insert(upgrade));
    }

    /// The response for the caller. `held` is kept until the exchange is over.
    pub fn end(
        self,
        mut response: Response<Incoming>,
        tasks: &Tasks,
        held: impl Send + 'static,
    ) -> Response<Body> {
        drop_hop_by_hop(response.headers_mut());
        *response.version_mut() = Version::HTTP_11;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return response.map(|body| holding(body, held));
        }
        let Some(caller) = self.upgrade else {
            return refusal(StatusCode::BAD_GATEWAY, "the service switched protocols unasked");
        };
        let service = hyper::upgrade::on(&mut response);
        tasks.spawn(async move {
            let _held = held;
            if let (Ok(caller), Ok(service)) = tokio::join!(caller, service) {
                splice(TokioIo::new(caller), TokioIo::new(service)).await;
            }
        });
        websocket::ask(response.headers_mut());
        response.map(|_| Body::default())
    }
}

/// HTTP/2 sends each cookie as a header, and HTTP/1.1 allows only one.
fn join_cookies(headers: &mut HeaderMap) {
    let cookies: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1
        && let Ok(joined) = HeaderValue::from_bytes(&cookies.join(&b"; "[..]))
    {
        headers.insert(COOKIE, joined);
    }
}
