//! The relay's own endpoints, where subscribers register.

use std::{
    sync::Arc,
    time::{Instant, SystemTime},
};

use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use nodeboot_proxy::{Body, bearer, lock, refusal, websocket};
use nodeboot_trust::{Did, Token};
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::protocol::Role;

use super::{CLOSE_TIMEOUT, Shared, binary, json};
use crate::protocol::{
    BINARY, Fields, GET_NONCE, HEALTH_PATH, MODE, Nonce, Registration, SUBSCRIBE, code,
};

/// A request for a nonce holds one DID.
const LONGEST_REQUEST: usize = 4096;

type Refusal = (StatusCode, String);

pub async fn answer(relay: Arc<Shared>, request: Request<Body>) -> Response<Body> {
    let path = request.uri().path();
    let outcome = match (request.method(), path.strip_prefix("/xrpc/")) {
        (&Method::POST, Some(GET_NONCE)) => give_nonce(&relay, request).await,
        (&Method::GET, Some(SUBSCRIBE)) => subscribe(relay, request),
        (&Method::GET, _) if path == HEALTH_PATH => {
            let version = concat!("nodeboot ", env!("CARGO_PKG_VERSION"));
            Ok(nodeboot_proxy::json(StatusCode::OK, &json!({"version": version})))
        }
        _ => Err((StatusCode::NOT_FOUND, "the relay has no such endpoint".into())),
    };
    outcome.unwrap_or_else(|(status, message)| refusal(status, message))
}

/// The did:key that signed a token for this relay and method.
fn issuer(relay: &Shared, token: Option<&str>, method: &str) -> Result<Did, Refusal> {
    let refuse = |cause: &dyn ToString| (StatusCode::UNAUTHORIZED, cause.to_string());
    let audience = format!("did:web:{}", relay.settings.domain);
    let token = token.ok_or_else(|| refuse(&"a service token is required"))?;
    let token = Token::parse(token, &audience, SystemTime::now()).map_err(|e| refuse(&e))?;
    let key = token.claimed_issuer().key().ok_or_else(|| refuse(&"a subscriber is a did:key"))?;
    let claims = token.verify(&key).map_err(|error| refuse(&error))?;
    if claims.method.as_deref() != Some(method) {
        return Err(refuse(&format!("the token's lxm is not {method}")));
    }
    if !relay.settings.subscribers.admits(&claims.issuer) {
        let cause = format!("{} is not on this relay's list of subscribers", claims.issuer);
        return Err((StatusCode::FORBIDDEN, cause));
    }
    Ok(claims.issuer.clone())
}

async fn give_nonce(relay: &Shared, request: Request<Body>) -> Result<Response<Body>, Refusal> {
    let did = issuer(relay, bearer(request.headers()), GET_NONCE)?;
    let body = Limited::new(request.into_body(), LONGEST_REQUEST).collect().await;
    let body = body.ok().and_then(|body| serde_json::from_slice::<Value>(&body.to_bytes()).ok());
    if body.unwrap_or_default()["key"] != did.as_str() {
        return Err((StatusCode::BAD_REQUEST, "`key` must be the token's issuer".into()));
    }
    let mut nonce = [0; 32];
    aws_lc_rs::rand::fill(&mut nonce)
        .map_err(|_| (StatusCode::INTERNAL_SERVER_ERROR, "no randomness".to_owned()))?;
    lock(&relay.nonces).record(nonce, did, Instant::now());
    let mut reply = json!(Nonce { nonce: Bytes::copy_from_slice(&nonce) });
    reply["signatures"] = json!([]);
    Ok(nodeboot_proxy::json(StatusCode::OK, &reply))
}

fn check_registration(relay: &Shared, query: &Fields, did: &Did) -> Result<(), &'static str> {
    if query.0.get("did").is_none_or(|named| named != did.as_str()) {
        return Err("`did` is not the token's issuer");
    }
    let registration = query.0.get("registration").and_then(|text| serde_json::from_str(text).ok());
    let registration: Registration = registration.ok_or("the registration is malformed")?;
    let nonce = registration.nonce_signed_by(did).ok_or("the nonce is not signed by `did`")?;
    let is_fresh = lock(&relay.nonces).redeem(nonce, did, Instant::now());
    is_fresh.then_some(()).ok_or("the nonce is unknown, used or expired")
}

fn subscribe(relay: Arc<Shared>, mut request: Request<Body>) -> Result<Response<Body>, Refusal> {
    let query = Fields::of_query(request.uri().query().unwrap_or_default());
    let token = query.0.get("service_auth").map(String::as_str).or(bearer(request.headers()));
    let did = issuer(&relay, token, SUBSCRIBE)?;
    let label = did.label();
    let is_full = {
        let links = lock(&relay.links);
        links.len() >= relay.settings.most_subscribers && !links.contains_key(&label)
    };
    if is_full {
        return Err((
            StatusCode::SERVICE_UNAVAILABLE,
            "the relay takes no more subscribers".into(),
        ));
    }
    let (mut response, upgrade) = websocket::agree(&mut request)
        .ok_or_else(|| (StatusCode::UPGRADE_REQUIRED, "open a WebSocket here".to_owned()))?;
    let verdict = check_registration(&relay, &query, &did);
    let is_binary = verdict.is_ok()
        && relay.settings.binary_mode
        && request.headers().get(MODE) == Some(&BINARY);
    if is_binary {
        response.headers_mut().insert(MODE, BINARY);
    }
    relay.link_tasks.clone().spawn(async move {
        let Ok(connection) = upgrade.await else { return };
        if is_binary {
            return binary::run(&relay, label, connection).await;
        }
        let longest = relay.settings.longest_frame;
        let mut socket = websocket::open(connection, Role::Server, longest).await;
        let (code, reason) = match verdict {
            Ok(()) => json::run(&relay, label, &mut socket).await,
            Err(reason) => (code::REFUSED, reason),
        };
        let farewell = async {
            let _ = socket.send(websocket::close(code, reason)).await;
            // Closing with input unread would reset the connection and lose the frame.
            while let Some(Ok(_)) = socket.next().await {}
        };
        let _ = timeout(CLOSE_TIMEOUT, farewell).await;
    });
    Ok(response)
}
