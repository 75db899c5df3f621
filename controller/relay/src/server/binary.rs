//! A link in binary mode, where the relay is an HTTP/2 client.

use std::error::Error;

use http::{
    Request, Response, Uri,
    uri::{Authority, Scheme},
};
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
    upgrade::Upgraded,
};
use hyper_util::rt::TokioTimer;
use nodeboot_proxy::{Body, Drain, LONGEST_HEAD, Tasks};
use tokio::time::timeout;

use super::{
    CLOSE_TIMEOUT, Shared,
    link::{self, RegisteredLink},
};
use crate::protocol::{CLOSE, DATA_FRAME, KEEPALIVE, LINK_WINDOW, SILENCE, STREAM_WINDOW};

pub struct Carrier {
    sender: http2::SendRequest<Body>,
    tasks: Tasks,
}

impl Carrier {
    pub async fn send(
        &self,
        mut request: Request<Body>,
        host: Authority,
        is_websocket: bool,
    ) -> Result<Response<Incoming>, Box<dyn Error + Send + Sync>> {
        let mut sender = self.sender.clone();
        if is_websocket {
            let stream = sender.send_request(Request::connect(host).body(Body::default())?).await?;
            let stream = hyper::upgrade::on(stream).await?;
            let (mut inner, connection) = http1::handshake(stream).await?;
            self.tasks.spawn(connection.with_upgrades());
            return Ok(inner.send_request(request).await?);
        }
        let mut target = request.uri().clone().into_parts();
        (target.scheme, target.authority) = (Some(Scheme::HTTP), Some(host));
        *request.uri_mut() = Uri::from_parts(target)?;
        Ok(sender.send_request(request).await?)
    }
}

pub async fn run(relay: &Shared, label: String, connection: Upgraded) {
    let drain = Drain::default();
    let mut builder = http2::Builder::new(drain.tasks().clone());
    builder
        .timer(TokioTimer::new())
        .keep_alive_interval(KEEPALIVE)
        .keep_alive_timeout(SILENCE - KEEPALIVE)
        .keep_alive_while_idle(true)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(LINK_WINDOW)
        .max_frame_size(DATA_FRAME)
        .max_header_list_size(LONGEST_HEAD as u32);
    let Ok((mut sender, mut connection)) = builder.handshake(connection).await else { return };
    let carrier = Carrier { sender: sender.clone(), tasks: drain.tasks().clone() };
    let listing = RegisteredLink::new(relay, label, link::Carrier::Binary(carrier));
    let (code, reason) = tokio::select! {
        ending = listing.dismissed() => ending,
        _ = &mut connection => {
            // A subscriber that is leaving takes no new request, and finishes those it has.
            drop((listing, sender, connection));
            return drain.finish(relay.settings.limits.drain).await;
        }
    };
    drain.tasks().spawn(connection);
    let close = Request::get("http://subscriber/").header(CLOSE, format!("{code} {reason}"));
    if let Ok(close) = close.body(Body::default()) {
        let _ = timeout(CLOSE_TIMEOUT, sender.send_request(close)).await;
    }
}
