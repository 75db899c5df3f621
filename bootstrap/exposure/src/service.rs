//! Handles a request to a frontend, from a port or a relay: the guard, then a replica.

use std::sync::Arc;

use http::{HeaderValue, Method, Request, Response, StatusCode, header::AUTHORIZATION};
use nodeboot_proxy::{
    Body, FORWARDED_FOR, FORWARDED_HOST, FORWARDED_PROTO, Hop, bearer, drop_claims, refusal,
    websocket,
};
use nodeboot_relay::{protocol::TUNNEL_PATH, serve_tunnel_with_query};

use crate::{
    CALLER_DID, Fault, Frontend, Protocol,
    backends::{Backends, unavailable},
    guard::{Authenticator, Directory},
    local::Credentials,
    path::Miss,
};

/// What is known of a request's origin, other than from the caller's own word.
pub struct Origin {
    pub host: HeaderValue,
    pub address: Option<HeaderValue>,
    pub scheme: HeaderValue,
    /// It showed a certificate from one of this frontend's client CAs.
    pub is_certified: bool,
}

/// A frontend, ready for use.
pub struct Service {
    pub frontend: Frontend,
    /// An error disables the frontend. It keeps its place, so that no laxer frontend gets its requests.
    pub credentials: Result<Option<Credentials>, Fault>,
    pub backends: Arc<Backends>,
    authenticator: Option<Authenticator>,
}

impl Service {
    pub fn new(frontend: Frontend, backends: Arc<Backends>, directory: &Arc<Directory>) -> Self {
        let credentials = frontend.check().and_then(|()| Credentials::of(&frontend));
        let authenticator =
            frontend.guard.clone().map(|guard| Authenticator::new(guard, directory.clone()));
        Self { frontend, credentials, backends, authenticator }
    }

    pub async fn answer(&self, mut request: Request<Body>, origin: Origin) -> Response<Body> {
        if self.credentials.is_err() {
            return refusal(StatusCode::SERVICE_UNAVAILABLE, "this service is misconfigured");
        }
        if request.method() == Method::CONNECT {
            return refusal(StatusCode::METHOD_NOT_ALLOWED, "CONNECT is not served");
        }
        let mut did = None;
        if let Some(authenticator) = self.authenticator.as_ref().filter(|_| !origin.is_certified) {
            let (token, path) = (bearer(request.headers()), request.uri().path());
            match authenticator.admit(token, path).await {
                Ok(admitted) => did = Some(admitted),
                Err(denial) => return denial.to_response(),
            }
            // A guest that saw the token could call as its issuer.
            request.headers_mut().remove(AUTHORIZATION);
        }
        if self.frontend.protocol == Protocol::Tcp {
            return Box::pin(self.tunnel(request)).await;
        }
        let hop = Hop::begin(&mut request, origin.host.clone());
        let headers = request.headers_mut();
        drop_claims(headers);
        headers.insert(FORWARDED_HOST, origin.host);
        headers.insert(FORWARDED_PROTO, origin.scheme);
        for (name, value) in [(FORWARDED_FOR, origin.address), (CALLER_DID, did)] {
            value.map(|value| headers.insert(name, value));
        }
        self.backends.forward(request, hop).await
    }

    async fn tunnel(&self, mut request: Request<Body>) -> Response<Body> {
        let agreed = websocket::agree(&mut request).filter(|_| request.uri().path() == TUNNEL_PATH);
        let Some((response, upgrade)) = agreed else {
            let hint = format!("this is a TCP service; open a WebSocket at {TUNNEL_PATH}");
            return refusal(StatusCode::NOT_FOUND, hint);
        };
        let Some(replica) = self.backends.connect().await else { return unavailable() };
        let query = request.uri().query().unwrap_or_default().to_owned();
        self.backends.tasks.spawn(async move {
            if let Ok(caller) = upgrade.await {
                serve_tunnel_with_query(caller, replica, &query).await;
            }
        });
        response
    }
}

impl Miss {
    pub fn to_response(&self) -> Response<Body> {
        match self {
            Self::NoDoor => {
                refusal(StatusCode::NOT_FOUND, "nothing is served at this host and path")
            }
            Self::Ambiguous => {
                refusal(StatusCode::BAD_REQUEST, "the path could be read as leaving its prefix")
            }
        }
    }
}
