//! Binary mode: an HTTP/2 server on the connection that we dialled.

use std::{
    convert::Infallible,
    pin::pin,
    sync::{Arc, Mutex},
};

use http::{Method, Request, Response};
use hyper::{body::Incoming, server::conn::http2, service::service_fn, upgrade::Upgraded};
use hyper_util::rt::{TokioIo, TokioTimer};
use nodeboot_proxy::{Body, LONGEST_HEAD, boxed, lock, serve_http, with_causes};
use nodeboot_relay::protocol::{
    CLOSE, DATA_FRAME, KEEPALIVE, LINK_WINDOW, SILENCE, STREAM_WINDOW, STREAMS, code,
};

use super::{Shared, status::Loss};

pub async fn serve(shared: &Arc<Shared>, connection: Upgraded) -> Loss {
    let told = Mutex::new(None);
    let service = service_fn(|request: Request<Incoming>| {
        let close = request.headers().get(CLOSE).and_then(|value| {
            let (code, reason) = value.to_str().ok()?.split_once(' ')?;
            Some(Loss::closed(code.parse().ok()?, reason))
        });
        let is_close = close.map(|loss| lock(&told).replace(loss)).is_some();
        let shared = shared.clone();
        async move {
            if !is_close && request.method() != Method::CONNECT {
                return Ok::<_, Infallible>(shared.answer(request.map(boxed), true).await);
            }
            if !is_close {
                shared.tasks.spawn(serve_inner(shared.clone(), request));
            }
            Ok(Response::new(Body::default()))
        }
    });
    let mut builder = http2::Builder::new(shared.tasks.clone());
    builder
        .timer(TokioTimer::new())
        .keep_alive_interval(KEEPALIVE)
        .keep_alive_timeout(SILENCE - KEEPALIVE)
        .max_concurrent_streams(STREAMS)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(LINK_WINDOW)
        .max_frame_size(DATA_FRAME)
        // Callers' doing, passed on by the relay, must not end the link for everybody.
        .max_pending_accept_reset_streams(STREAMS as usize)
        .max_header_list_size(2 * LONGEST_HEAD as u32);
    let mut link = pin!(builder.serve_connection(connection, service));
    let outcome = match shared.unless_closing(link.as_mut()).await {
        Some(outcome) => outcome,
        None => {
            link.as_mut().graceful_shutdown();
            link.await
        }
    };
    let cause = outcome.map_or_else(|error| with_causes(&error), |()| "the relay hung up".into());
    lock(&told).take().unwrap_or_else(|| Loss::closed(code::LOST, &cause))
}

/// A caller's WebSocket arrives as HTTP/1.1 inside a `CONNECT` stream.
async fn serve_inner(shared: Arc<Shared>, connect: Request<Incoming>) {
    let Ok(stream) = hyper::upgrade::on(connect).await else { return };
    let answer = |request| shared.clone().answer(request, true);
    serve_http(TokioIo::new(stream), None, shared.settings.limits, &shared.tasks, answer).await;
}
