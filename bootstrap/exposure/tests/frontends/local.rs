use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::channel::mpsc;
use http::Request;
use http_body_util::{BodyExt, StreamBody};
use hyper::{body::Frame, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use nodeboot_exposure::{Bind, Fault, Frontend, Gateway, Limits, Outcome, Protocol, Settings};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpSocket, TcpStream},
};

use crate::{ANY_PORT, caller::*, frontend, guest, open, port, soon};

fn limited(limits: Limits) -> Settings {
    Settings { limits, ..Settings::default() }
}

#[tokio::test]
async fn forwarding_headers_are_set_and_hop_by_hop_ones_dropped() {
    let (_gateway, at) =
        open(Settings::default(), &[frontend("a", guest::http("a").await.address)]).await;
    let sent = [
        ("connection", "x-private, upgrade"),
        ("x-private", "1"),
        ("upgrade", "h2c"),
        ("x-forwarded-for", "192.0.2.1"),
        ("x_nodeboot_did", "did:web:forged"),
        ("x-kept", "1"),
    ];
    let expected = serde_json::json!({
        "host": "a.test", "x-kept": "1", "x-forwarded-for": "127.0.0.1",
        "x-forwarded-host": "a.test", "x-forwarded-proto": "http",
    });
    assert_eq!(get(at, "a.test", "/", &sent).await.1["headers"], expected);
}

#[tokio::test]
async fn http2_callers_are_served() {
    let (_gateway, at) =
        open(Settings::default(), &[frontend("a", guest::http("a").await.address)]).await;
    let stream = TokioIo::new(connect(at).await);
    let (mut sender, connection) = http2::handshake(TokioExecutor::new(), stream).await.unwrap();
    tokio::spawn(connection);
    let request = request("a.test", "http://a.test/x?y", &[("cookie", "a=1"), ("cookie", "b=2")]);
    let (_, seen) = read(sender.send_request(request).await.unwrap()).await;
    assert_eq!([&seen["uri"], &seen["headers"]["cookie"]], ["/x?y", "a=1; b=2"]);
}

#[tokio::test]
async fn bodies_stream_both_ways_and_a_stop_lets_them_finish() {
    let (gateway, at) =
        open(Settings::default(), &[frontend("a", guest::http("a").await.address)]).await;
    let (upload, pieces) = mpsc::unbounded();
    let say = move |text| upload.unbounded_send(Ok(Frame::data(Bytes::from(text)))).unwrap();
    say("one");
    let body = StreamBody::new(pieces).boxed_unsync();
    let request = Request::post("/echo").header("host", "a").body(body).unwrap();
    let mut echo = send(connect(at).await, request).await.into_body();
    assert_eq!(soon(echo.frame()).await.unwrap().unwrap().into_data().unwrap(), "one");
    let stopping = tokio::spawn(gateway.stop());
    soon(async { while TcpStream::connect(at).await.is_ok() {} }).await;
    say("two");
    drop(say);
    assert_eq!(soon(echo.collect()).await.unwrap().to_bytes(), "two");
    soon(stopping).await.unwrap();
}

#[tokio::test]
async fn replicas_take_turns_and_a_dead_one_is_passed_over_and_reported() {
    let dead = TcpSocket::new_v4().unwrap();
    dead.bind(ANY_PORT.parse().unwrap()).unwrap();
    let dead_address = dead.local_addr().unwrap();
    let (refusals, refused) = std::sync::mpsc::channel();
    let on_refusal = Arc::new(move |backend| refusals.send(backend).unwrap());
    let backends =
        vec![guest::http("a").await.address, dead_address, guest::http("b").await.address];
    let frontends = [Frontend { backends, ..frontend("a", dead_address) }];
    let (_gateway, at) = open(Settings { on_refusal, ..Settings::default() }, &frontends).await;
    for expected in ["a", "b", "b", "a"] {
        assert_eq!(get(at, "a", "/", &[]).await.1["guest"], expected);
    }
    assert_eq!(refused.try_iter().collect::<Vec<_>>(), [dead_address]);
}

#[tokio::test]
async fn raw_tcp_passes_a_half_close() {
    let frontends = [Frontend { protocol: Protocol::Tcp, ..frontend("a", guest::tcp().await) }];
    let (_gateway, at) = open(Settings::default(), &frontends).await;
    assert_eq!(exchange(connect(at).await, b"hello").await, b"hello");
}

#[tokio::test]
async fn a_port_is_shared_by_name_and_path_and_the_older_frontend_wins_a_clash() {
    let mut frontends = Vec::new();
    for (name, hosts, path) in [
        ("any", &[][..], ""),
        ("named", &["a.test"], ""),
        ("deep", &["a.test"], "/app/"),
        ("late", &["A.test"], "/app"),
    ] {
        let plain = frontend(name, guest::http(name).await.address);
        frontends.push(Frontend { entrance: port(hosts, None), path: path.into(), ..plain });
    }
    let (mut gateway, at) = open(Settings::default(), &frontends).await;
    for (host, path, guest) in
        [("b.test", "/app", "any"), ("A.test:1", "/apple", "named"), ("a.test", "/app/x", "deep")]
    {
        assert_eq!(get(at, host, path, &[]).await.1["guest"], guest);
    }
    let late = gateway.apply(&frontends).await.remove("late");
    assert!(matches!(late, Some(Outcome::Shut(Fault::Clash { with, .. })) if with == "deep"));
    frontends.remove(2);
    gateway.apply(&frontends).await;
    assert_eq!(get(at, "a.test", "/app", &[]).await.1["guest"], "late");
}

#[tokio::test]
async fn removing_a_frontend_cuts_its_websockets_in_the_end_and_no_others() {
    let backend = guest::http("a").await.address;
    let frontends =
        [frontend("a", backend), Frontend { path: "/b".into(), ..frontend("b", backend) }];
    let limits = Limits { drain: Duration::from_millis(50), ..Limits::default() };
    let (mut gateway, at) = open(limited(limits), &frontends).await;
    let (mut kept, mut cut) = (websocket(at, "x", "/").await, websocket(at, "x", "/b").await);
    assert!(echoes(&mut cut).await);
    gateway.apply(&frontends[..1]).await;
    soon(async { while echoes(&mut cut).await {} }).await;
    assert!(echoes(&mut kept).await);
}

#[tokio::test]
async fn a_taken_port_is_reported_and_mends() {
    let squatter = TcpListener::bind(ANY_PORT).await.unwrap();
    let address = squatter.local_addr().unwrap();
    let entrance = Bind::Port { address, hostnames: Vec::new(), tls: None };
    let frontends = [Frontend { entrance, ..frontend("a", address) }];
    let mut gateway = Gateway::new(Settings::default());
    assert!(matches!(gateway.apply(&frontends).await["a"], Outcome::Shut(Fault::PortTaken { .. })));
    drop(squatter);
    soon(gateway.changed()).await;
    assert_eq!(gateway.apply(&frontends).await["a"], Outcome::Listening(address));
}

#[tokio::test]
async fn silent_slow_and_idle_callers_are_dropped() {
    let brief = Duration::from_millis(100);
    let backend = guest::http("a").await.address;
    for (limits, protocol, said) in [
        (Limits { head: brief, ..Limits::default() }, Protocol::Http, ""),
        (Limits { head: brief, ..Limits::default() }, Protocol::Http, "GET / HTTP/1.1\r\nhost"),
        (Limits { idle: brief, ..Limits::default() }, Protocol::Tcp, ""),
    ] {
        let (_gateway, at) =
            open(limited(limits), &[Frontend { protocol, ..frontend("a", backend) }]).await;
        let mut stream = connect(at).await;
        stream.write_all(said.as_bytes()).await.unwrap();
        assert_eq!(soon(stream.read(&mut [0])).await.unwrap_or(0), 0);
    }
}

#[tokio::test]
async fn one_address_cannot_fill_the_port_nor_send_an_endless_head() {
    let limits = Limits { connections_per_address: 1, ..Limits::default() };
    let (_gateway, at) =
        open(limited(limits), &[frontend("a", guest::http("a").await.address)]).await;
    let mut first = connect(at).await;
    assert_eq!(soon(connect(at).await.read(&mut [0])).await.unwrap(), 0);
    let other = TcpSocket::new_v4().unwrap();
    other.bind("127.0.0.2:0".parse().unwrap()).unwrap();
    assert_eq!(send(other.connect(at).await.unwrap(), request("a", "/", &[])).await.status(), 200);
    let head = format!("GET / HTTP/1.1\r\nx: {}", "x".repeat(65 << 10));
    first.write_all(head.as_bytes()).await.unwrap();
    let mut status = [0; 12];
    soon(first.read_exact(&mut status)).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 431");
}

#[tokio::test]
async fn a_slow_reader_holds_back_only_its_own_response() {
    let guest = guest::http("a").await;
    let (_gateway, at) = open(Settings::default(), &[frontend("a", guest.address)]).await;
    assert_slow_reader_is_harmless(at, "a", &guest).await;
}

#[tokio::test]
async fn a_get_keeps_its_chunked_body() {
    let (_gateway, at) =
        open(Settings::default(), &[frontend("a", guest::http("a").await.address)]).await;
    let request = request("a", "/", &[("transfer-encoding", "chunked")]);
    let request = request.map(|_| nodeboot_proxy::full("query"));
    assert_eq!(read(send(connect(at).await, request).await).await.1["body"], "query");
}

#[tokio::test]
async fn a_get_is_repeated_when_the_guest_drops_a_kept_connection_under_it() {
    let backend = guest::server(|mut stream| async move {
        let mut request = [0; 1024];
        let _first = stream.read(&mut request).await?;
        stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").await?;
        stream.read(&mut request).await
    });
    let (_gateway, at) = open(Settings::default(), &[frontend("a", backend.await)]).await;
    for _ in 0..3 {
        assert_eq!(get(at, "a", "/", &[]).await.0, 200);
    }
}
