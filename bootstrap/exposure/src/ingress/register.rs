//! One try at registering with the relay.

use std::time::{Duration, SystemTime};

use futures::StreamExt;
use http::{
    Request,
    header::{AUTHORIZATION, CONTENT_TYPE},
};
use hyper::upgrade::Upgraded;
use nodeboot_proxy::{
    Body, full,
    websocket::{self, Socket},
};
use nodeboot_relay::protocol::{
    BINARY, Fields, Frame, GET_NONCE, HEALTH_PATH, MODE, Registration, SUBSCRIBE,
};
use nodeboot_trust::Claims;
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::protocol::Role;

use super::{Ingress, Shared, json::heard, status::Loss};

/// Both as the protocol has them.
const TOKEN_LIFE: Duration = Duration::from_secs(5 * 60);
const REGISTER_TIMEOUT: Duration = Duration::from_secs(30);
/// The version is a nicety, and some relays have no such endpoint.
const VERSION_TIMEOUT: Duration = Duration::from_secs(2);
/// Other relays put no limit on a request's body, and a longer frame costs us the link.
const LONGEST_FRAME: usize = 64 << 20;

pub enum Link {
    Binary(Upgraded),
    Json(Box<Socket>),
}

/// The link, and the relay's version if it tells.
pub async fn register(shared: &Shared) -> Result<(Link, Option<String>), Loss> {
    let unanswered = |_| Loss { code: None, cause: "the relay did not answer in time".into() };
    timeout(REGISTER_TIMEOUT, subscribe(shared)).await.map_err(unanswered)?
}

async fn subscribe(shared: &Shared) -> Result<(Link, Option<String>), Loss> {
    let (Ingress { relay, key }, dialer) = (&shared.ingress, &shared.settings.dialer);
    let token = |method| {
        let claims = Claims::new(key.did(), &relay.audience(), SystemTime::now(), TOKEN_LIFE);
        claims.for_method(method).sign(key)
    };
    let request = Request::post(format!("/xrpc/{GET_NONCE}"))
        .header(AUTHORIZATION, format!("Bearer {}", token(GET_NONCE)?))
        .header(CONTENT_TYPE, "application/json");
    let body = full(json!({"key": key.did(), "signatures": []}).to_string());
    let nonce = serde_json::from_slice(&dialer.fetch(relay.target(), request, body).await?)
        .map_err(|cause| Loss { code: None, cause: format!("the relay gave no nonce: {cause}") })?;
    let version = version(shared).await;
    let query = [
        ("registration", serde_json::to_string(&Registration::sign(key, nonce)?)?),
        ("did", key.did().to_string()),
        ("service_auth", token(SUBSCRIBE)?),
    ];
    let query = Fields(query.map(|(name, value)| (name.to_owned(), value)).into()).to_query();
    let request = Request::get(format!("/xrpc/{SUBSCRIBE}?{query}")).header(MODE, BINARY);
    let (headers, connection) = dialer.upgrade(relay.target(), request).await?;
    if headers.get(MODE) == Some(&BINARY) {
        return Ok((Link::Binary(connection), version));
    }
    let mut socket = websocket::open(connection, Role::Client, LONGEST_FRAME).await;
    while !matches!(Frame::parse(&heard(socket.next().await)?), Some(Frame::Registered { .. })) {}
    Ok((Link::Json(Box::new(socket)), version))
}

async fn version(shared: &Shared) -> Option<String> {
    let target = shared.ingress.relay.target();
    let fetch = shared.settings.dialer.fetch(target, Request::get(HEALTH_PATH), Body::default());
    let health = timeout(VERSION_TIMEOUT, fetch).await.ok()?.ok()?;
    Some(serde_json::from_slice::<Value>(&health).ok()?["version"].as_str()?.to_owned())
}
