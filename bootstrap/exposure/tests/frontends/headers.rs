//! Heads as they are on the wire, between callers and guests that are not strict about HTTP.

use std::net::SocketAddr;

use nodeboot_exposure::{Frontend, Settings};
use nodeboot_relay::Relay;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{caller::*, frontend, guest, open, our_relay, port, soon};

async fn read_head(stream: &mut TcpStream) -> std::io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(stream.read_u8().await?.into());
    }
    Ok(head)
}

/// Answers with these header lines, and the request's head as the body. It then drops the
/// connection under the next request.
async fn mirror(lines: &'static str) -> SocketAddr {
    guest::server(move |mut stream| async move {
        let head = read_head(&mut stream).await?;
        let length = head.len();
        let response =
            format!("HTTP/1.1 200 OK\r\n{lines}\r\nContent-Length: {length}\r\n\r\n{head}");
        stream.write_all(response.as_bytes()).await?;
        read_head(&mut stream).await
    })
    .await
}

/// The response's head and body. The request must have the connection closed.
async fn call(at: SocketAddr, request: &str) -> (String, String) {
    let (mut stream, mut body) = (connect(at).await, String::new());
    stream.write_all(format!("{request}\r\n\r\n").as_bytes()).await.unwrap();
    let head = soon(read_head(&mut stream)).await.unwrap();
    soon(stream.read_to_string(&mut body)).await.unwrap();
    (head, body)
}

#[tokio::test]
async fn header_names_keep_their_case_both_ways_and_in_a_repeated_request() {
    let (_gateway, at) = open(Settings::default(), &[frontend("a", mirror("ETag: 1").await)]).await;
    for _ in 0..3 {
        let request = "GET / HTTP/1.1\r\nHost: a\r\nSOAPAction: x\r\nlower: y\r\nConnection: close";
        let (head, seen) = call(at, request).await;
        assert!(head.contains("\nETag: 1\r"), "{head}");
        for line in ["\nHost: a\r", "\nSOAPAction: x\r", "\nlower: y\r", "\nX-Forwarded-For: "] {
            assert!(seen.contains(line), "{seen}");
        }
    }
}

#[tokio::test]
async fn a_malformed_header_line_of_a_guest_is_mended_or_dropped() {
    for (line, mended) in [
        ("X-A : 1", Some("X-A: 1")),
        ("X-A: 1\r\n folded", Some("X-A: 1 folded")),
        ("X-A:1\nKeep-Alive: 2", Some("X-A: 1")),
        ("X-A", None),
        ("X-A(b): 1", None),
        ("X-A: a\x01b", None),
        ("X-A\u{e9}: 1", None),
    ] {
        let (_gateway, at) = open(Settings::default(), &[frontend("a", mirror(line).await)]).await;
        let (head, body) = call(at, "GET / HTTP/1.1\r\nHost: a\r\nConnection: close").await;
        assert!(head.starts_with("HTTP/1.1 200") && body.starts_with("GET / "), "{line}: {head}");
        assert_eq!(head.lines().find(|line| line.starts_with("X-A")), mended);
    }
}

#[tokio::test]
async fn a_malformed_header_line_of_a_caller_is_refused() {
    let (_gateway, at) = open(Settings::default(), &[frontend("a", mirror("X-A: 1").await)]).await;
    for line in ["Transfer-Encoding : chunked", "X-A: 1\r\n folded"] {
        let (head, _) = call(at, &format!("POST / HTTP/1.1\r\nHost: a\r\n{line}")).await;
        assert!(head.starts_with("HTTP/1.1 400"), "{head}");
    }
}

#[tokio::test]
async fn http_1_0_needs_no_host_unless_a_name_must_choose_the_exposure() {
    let backend = mirror("X-A: 1").await;
    let frontends = [
        Frontend { entrance: port(&["a.test"], None), ..frontend("named", backend) },
        Frontend { path: "/any".into(), ..frontend("any", backend) },
        Frontend { path: "/guarded".into(), guard: guard(&["*"]), ..frontend("guarded", backend) },
    ];
    let (mut gateway, at) = open(Settings::default(), &frontends).await;
    let status = async |at, request| call(at, request).await.0[9..12].to_owned();
    let (head, seen) = call(at, "GET /any HTTP/1.0").await;
    assert!(
        head.starts_with("HTTP/1.0 200") && seen.contains(&format!("\nHost: {at}\r")),
        "{seen}"
    );
    for (request, expected) in [
        ("GET / HTTP/1.0", "400"),
        ("GET / HTTP/1.0\r\nHost: a.test", "200"),
        ("GET http://a.test/ HTTP/1.0", "200"),
        ("GET /guarded HTTP/1.0", "401"),
        ("GET /any HTTP/1.0\r\nHost: a\r\nHost: b", "400"),
        ("GET /any HTTP/1.1\r\nConnection: close", "400"),
    ] {
        assert_eq!(status(at, request).await, expected, "{request}");
    }
    gateway.apply(&frontends[1..]).await;
    assert_eq!(status(at, "GET / HTTP/1.0").await, "404");

    let relay = Relay::start(our_relay::settings(true)).unwrap();
    assert_eq!(status(relay.address(), "GET /xrpc/_health HTTP/1.0").await, "200");
}
