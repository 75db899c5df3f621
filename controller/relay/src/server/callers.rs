//! Sends each request to the subscriber that its host name stands for.

use std::{net::IpAddr, sync::Arc};

use http::{HeaderValue, Method, Request, Response, StatusCode};
use nodeboot_proxy::{
    Body, FORWARDED_FOR, FORWARDED_PROTO, Hop, drop_claims, host_of, lock, omits_host, refusal,
};

use super::{Shared, control, link::Carrier};

#[derive(Clone, Copy)]
pub struct Caller {
    pub address: IpAddr,
    pub is_secure: bool,
}

pub async fn answer(
    relay: Arc<Shared>,
    caller: Caller,
    mut request: Request<Body>,
) -> Response<Body> {
    if omits_host(&request) {
        return control::answer(relay, request).await;
    }
    let Some((written, host)) = host_of(&request) else {
        return refusal(StatusCode::BAD_REQUEST, "the request must name one host");
    };
    // Whatever follows the label: a subscriber may be published under another domain.
    let label = host.host().split('.').next().unwrap_or_default().to_ascii_lowercase();
    if !label.starts_with("did-key-") {
        return control::answer(relay, request).await;
    }
    if request.method() == Method::CONNECT {
        return refusal(StatusCode::METHOD_NOT_ALLOWED, "CONNECT is not relayed");
    }
    let Some(link) = lock(&relay.links).get(&label).cloned() else {
        return refusal(StatusCode::NOT_FOUND, format!("no subscriber is registered as {label}"));
    };
    let Some(permit) = link.limiter.try_acquire(caller.address) else {
        return refusal(StatusCode::SERVICE_UNAVAILABLE, "too many requests at once");
    };
    let hop = Hop::begin(&mut request, written);
    let headers = request.headers_mut();
    drop_claims(headers);
    headers.extend(caller.address.to_string().parse().map(|address| (FORWARDED_FOR, address)));
    let scheme = if caller.is_secure { "https" } else { "http" };
    headers.insert(FORWARDED_PROTO, HeaderValue::from_static(scheme));
    match &link.carrier {
        Carrier::Binary(carrier) => match carrier.send(request, host, hop.is_websocket()).await {
            Ok(response) => hop.end(response, &relay.caller_tasks, permit),
            Err(cause) => {
                refusal(StatusCode::BAD_GATEWAY, format!("the subscriber failed: {cause}"))
            }
        },
        Carrier::Json(carrier) if hop.is_websocket() => {
            hop.restore(&mut request);
            carrier.subscribe(&relay, request, permit)
        }
        Carrier::Json(carrier) => carrier.request(request, permit).await,
    }
}
