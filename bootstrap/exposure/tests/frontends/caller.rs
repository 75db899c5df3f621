//! A client of the frontends.

use std::{
    net::SocketAddr,
    sync::atomic::Ordering::SeqCst,
    time::{Duration, SystemTime},
};

use futures::{SinkExt, StreamExt};
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use nodeboot_exposure::Guard;
use nodeboot_proxy::{Body, Io};
use nodeboot_trust::{AllowList, Claims, Curve, Did, DidKey};
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_tungstenite::{WebSocketStream, client_async, tungstenite::Message};

use crate::{
    guest::{Guest, PIECE},
    soon,
};

pub const AUDIENCE: &str = "did:web:frontend.test";

pub fn key() -> DidKey {
    DidKey::generate(Curve::Secp256k1).unwrap()
}

pub fn guard(allowed: &[&str]) -> Option<Guard> {
    Some(Guard { allowed: AllowList::parse(allowed).unwrap(), audience: AUDIENCE.into() })
}

pub fn claims(issuer: Did) -> Claims {
    Claims::new(issuer, AUDIENCE, SystemTime::now(), Duration::from_secs(300))
}

pub async fn connect(address: SocketAddr) -> TcpStream {
    TcpStream::connect(address).await.unwrap()
}

pub async fn send(stream: impl Io, request: Request<Body>) -> Response<Incoming> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection);
    soon(sender.send_request(request)).await.unwrap()
}

pub async fn read(response: Response<Incoming>) -> (u16, Value) {
    let status = response.status().as_u16();
    let body = soon(response.into_body().collect()).await.unwrap().to_bytes();
    (status, serde_json::from_slice(&body).unwrap_or_default())
}

pub fn request(host: &str, path: &str, headers: &[(&str, &str)]) -> Request<Body> {
    let start = Request::get(path).header("host", host);
    let request =
        headers.iter().fold(start, |request, (name, value)| request.header(*name, *value));
    request.body(Body::default()).unwrap()
}

pub async fn get(at: SocketAddr, host: &str, path: &str, headers: &[(&str, &str)]) -> (u16, Value) {
    read(send(connect(at).await, request(host, path, headers)).await).await
}

pub async fn websocket(at: SocketAddr, host: &str, path: &str) -> WebSocketStream<TcpStream> {
    soon(client_async(format!("ws://{host}{path}"), connect(at).await)).await.unwrap().0
}

pub async fn echoes(socket: &mut WebSocketStream<TcpStream>) -> bool {
    let message = Message::binary(vec![0xff, 0]);
    let _ = socket.send(message.clone()).await;
    soon(socket.next()).await.is_some_and(|echo| echo.is_ok_and(|echo| echo == message))
}

/// Says everything, closes its half, and gives all that comes back.
pub async fn exchange(mut stream: impl Io, bytes: &[u8]) -> Vec<u8> {
    let mut answer = Vec::new();
    let _ = stream.write_all(bytes).await;
    let _ = stream.shutdown().await;
    let _ = soon(stream.read_to_end(&mut answer)).await;
    answer
}

/// Leaves an endless response unread while other requests pass, until the guest has stalled.
pub async fn assert_slow_reader_is_harmless(at: SocketAddr, host: &str, guest: &Guest) {
    let _unread = send(connect(at).await, request(host, "/endless", &[])).await;
    loop {
        let before = guest.work.load(SeqCst);
        // The kernel's socket buffers make up most of this.
        assert!(before * PIECE < 64 << 20, "the guest is never held back");
        for _ in 0..10 {
            assert_eq!(get(at, host, "/", &[]).await.0, 200);
        }
        if guest.work.load(SeqCst) == before + 10 {
            return;
        }
    }
}
