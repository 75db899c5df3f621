//! A backend for the frontends.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use nodeboot_proxy::{Body, Limits, Tasks, full, json, serve_http, websocket};
use nodeboot_relay::protocol::Fields;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_tungstenite::tungstenite::protocol::Role;

use crate::ANY_PORT;

pub const PIECE: usize = 64 << 10;

pub async fn server<F: Future<Output: Send> + Send + 'static>(
    serve: impl Fn(TcpStream) -> F + Send + 'static,
) -> SocketAddr {
    let socket = TcpListener::bind(ANY_PORT).await.unwrap();
    let address = socket.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = socket.accept().await {
            tokio::spawn(serve(stream));
        }
    });
    address
}

pub struct Guest {
    pub address: SocketAddr,
    /// Requests, and pieces of `/endless`.
    pub work: Arc<AtomicUsize>,
}

pub async fn http(name: &'static str) -> Guest {
    let work = Arc::new(AtomicUsize::new(0));
    let counted = work.clone();
    let serve = move |stream| {
        let work = counted.clone();
        let answer = move |request| answer(name, work.clone(), request);
        async move { serve_http(stream, None, Limits::default(), &Tasks::default(), answer).await }
    };
    Guest { address: server(serve).await, work }
}

async fn answer(name: &str, work: Arc<AtomicUsize>, mut request: Request<Body>) -> Response<Body> {
    work.fetch_add(1, SeqCst);
    if let Some((response, upgrade)) = websocket::agree(&mut request) {
        tokio::spawn(async {
            let socket = websocket::open(upgrade.await.unwrap(), Role::Server, 1 << 20).await;
            let (sink, stream) = socket.split();
            stream.forward(sink).await
        });
        return response;
    }
    let (head, body) = request.into_parts();
    match head.uri.path() {
        "/echo" => Response::new(body),
        "/binary" => Response::new(full(vec![0xff, 0xfe])),
        "/endless" => {
            let piece = Bytes::from(vec![0; PIECE]);
            let pieces = stream::repeat_with(move || {
                work.fetch_add(1, SeqCst);
                Ok(Frame::data(piece.clone()))
            });
            Response::new(StreamBody::new(pieces).boxed_unsync())
        }
        _ => {
            let body = body.collect().await.unwrap().to_bytes();
            let seen = serde_json::json!({
                "guest": name,
                "uri": head.uri.to_string(),
                "headers": Fields::of_headers(&head.headers),
                "body": String::from_utf8_lossy(&body),
            });
            json(StatusCode::OK, &seen)
        }
    }
}

/// Sends back all that it was sent, once the caller has closed its half.
pub async fn tcp() -> SocketAddr {
    server(|mut stream| async move {
        let mut all = Vec::new();
        stream.read_to_end(&mut all).await?;
        stream.write_all(&all).await
    })
    .await
}
