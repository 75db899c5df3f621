//! HTTP/1.1 or HTTP/2 on one accepted connection.

use std::{
    convert::Infallible,
    pin::pin,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use futures::FutureExt;
use http::{Request, Response, StatusCode, Version};
use hyper::service::service_fn;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use tokio::time::sleep;

use crate::{Body, Io, LONGEST_HEAD, Limits, Peer, Tasks, boxed, holding, refusal};

/// The least that RFC 9113 recommends.
const STREAMS: u32 = 100;
/// Each stream may hold this much of an upload, and of a download.
const STREAM_BUFFER: u32 = 256 << 10;

/// Once `tasks` are closing, it ends after the requests in flight.
pub async fn serve_http<F: Future<Output = Response<Body>> + Send + 'static>(
    io: impl Io,
    peer: Option<&Peer>,
    limits: Limits,
    tasks: &Tasks,
    answer: impl Fn(Request<Body>) -> F + Send + Sync,
) {
    serve(io, peer, limits, tasks, false, answer).await;
}

/// The same, recording the case of header names for a next hop that is HTTP/1.1 too.
pub fn serve_http_preserving_case<F: Future<Output = Response<Body>> + Send + 'static>(
    io: impl Io,
    peer: Option<&Peer>,
    limits: Limits,
    tasks: &Tasks,
    answer: impl Fn(Request<Body>) -> F + Send + Sync,
) -> impl Future<Output = ()> {
    serve(io, peer, limits, tasks, true, answer)
}

async fn serve<F: Future<Output = Response<Body>> + Send + 'static>(
    io: impl Io,
    peer: Option<&Peer>,
    limits: Limits,
    tasks: &Tasks,
    preserve_header_case: bool,
    answer: impl Fn(Request<Body>) -> F + Send + Sync,
) {
    let has_asked = AtomicBool::new(false);
    let service = service_fn(|request: Request<_>| {
        has_asked.store(true, Relaxed);
        let multiplexing = peer.filter(|_| request.version() == Version::HTTP_2);
        let permit = multiplexing.map(|peer| peer.limiter.try_acquire(peer.address));
        let answer = Box::pin(answer(request.map(boxed)));
        async move {
            Ok::<_, Infallible>(match permit {
                None => answer.await,
                Some(Some(permit)) => answer.await.map(|body| holding(body, permit)),
                Some(None) => refusal(StatusCode::SERVICE_UNAVAILABLE, "too many requests at once"),
            })
        }
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .preserve_header_case(preserve_header_case)
        .header_read_timeout(limits.head)
        .max_buf_size(LONGEST_HEAD);
    builder
        .http2()
        .max_concurrent_streams(STREAMS)
        .max_header_list_size(LONGEST_HEAD as u32)
        .initial_stream_window_size(STREAM_BUFFER)
        .initial_connection_window_size(STREAM_BUFFER * 4)
        .max_send_buf_size(STREAM_BUFFER as usize);
    let mut connection = pin!(builder.serve_connection_with_upgrades(TokioIo::new(io), service));
    // hyper's own timer starts only once the first bytes have told the version.
    let mut first_head = pin!(sleep(limits.head).fuse());
    let mut closing = pin!(tasks.closing().fuse());
    loop {
        futures::select_biased! {
            _ = connection.as_mut().fuse() => return,
            () = closing => connection.as_mut().graceful_shutdown(),
            () = first_head => if !has_asked.load(Relaxed) { return },
        }
    }
}
