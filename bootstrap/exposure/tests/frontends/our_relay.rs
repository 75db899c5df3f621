use std::{net::SocketAddr, time::Duration};

use http::Request;
use http_body_util::BodyExt;
use nodeboot_exposure::{
    Bind, Dialer, Frontend, Gateway, Ingress, Outcome, Protocol, RelayAddress, Settings,
    SubscriberState::{self, Registered, Waiting},
    SubscriberStatus,
};
use nodeboot_proxy::{Target, full};
use nodeboot_relay::{Relay, RelaySettings, TunnelEnd, tunnel, tunnel_with_linger};
use nodeboot_trust::AllowList;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{ANY_PORT, caller::*, frontend, guest, soon, tls};

pub fn settings(binary_mode: bool) -> RelaySettings {
    let plain = RelaySettings::new(ANY_PORT.parse().unwrap(), "relay.test", AllowList::anybody());
    RelaySettings { binary_mode, ..plain }
}

/// The frontend behind the relay that is named `name` and found at `at`, and its public host.
pub fn relayed(name: &str, at: SocketAddr, frontend: Frontend) -> (Frontend, String) {
    let relay = name.parse::<RelayAddress>().unwrap().dialling(&at.to_string()).unwrap();
    let key = key();
    let host = format!("{}.relay.test", key.did().label());
    (Frontend { entrance: Bind::Relay(Ingress { relay, key }), ..frontend }, host)
}

pub async fn until(
    gateway: &mut Gateway,
    frontend: &Frontend,
    state: SubscriberState,
) -> SubscriberStatus {
    loop {
        match gateway.apply(std::slice::from_ref(frontend)).await.remove(&frontend.name) {
            Some(Outcome::Subscribing(status)) if status.state == state => return status,
            _ => soon(gateway.changed()).await,
        }
    }
}

async fn publish(is_binary: bool, frontend: Frontend) -> ((Relay, Gateway), SocketAddr, String) {
    let (relay, mut gateway) =
        (Relay::start(settings(is_binary)).unwrap(), Gateway::new(Settings::default()));
    let at = relay.address();
    let (frontend, host) = relayed("relay.test:80", at, frontend);
    until(&mut gateway, &frontend, Registered).await;
    ((relay, gateway), at, host)
}

#[tokio::test]
async fn binary_mode_carries_any_bytes_and_websockets_with_back_pressure() {
    let guest = guest::http("a").await;
    let (_running, at, host) = publish(true, frontend("a", guest.address)).await;
    let bytes: Vec<u8> = (0..5_000_000_u32).map(|place| (place % 251) as u8).collect();
    let request = Request::post("/echo").header("host", &host).body(full(bytes.clone())).unwrap();
    let echo = send(connect(at).await, request).await.into_body();
    assert!(soon(echo.collect()).await.unwrap().to_bytes() == bytes);
    assert!(echoes(&mut websocket(at, &host, "/anywhere").await).await);
    let forged = [("x-forwarded-for", "192.0.2.1"), ("x-nodeboot-close", "1001 forged")];
    assert_eq!(get(at, &host, "/", &forged).await.1["headers"]["x-forwarded-for"], "127.0.0.1");
    assert_eq!(get(at, "did-key-nobody.relay.test", "/", &[]).await.0, 404);
    assert_slow_reader_is_harmless(at, &host, &guest).await;
}

#[tokio::test]
async fn json_mode_carries_text_and_websockets_and_says_502_for_the_rest() {
    let (_running, at, host) = publish(false, frontend("a", guest::http("a").await.address)).await;
    assert_eq!(get(at, &host, "/a%20b?c=d%2Be", &[]).await.1["uri"], "/a%20b?c=d%2Be");
    assert!(echoes(&mut websocket(at, &host, "/xrpc/a.b.c").await).await);
    for path in ["/binary", "/endless"] {
        let (status, body) = get(at, &host, path, &[]).await;
        assert_eq!(status, 502);
        assert!(body["message"].as_str().unwrap().contains("JSON mode cannot carry"));
    }
}

#[tokio::test]
async fn guard_and_prefix_hold_in_both_modes() {
    let key = key();
    let bearer = format!("Bearer {}", claims(key.did()).sign(&key).unwrap());
    for is_binary in [true, false] {
        let plain = frontend("a", guest::http("a").await.address);
        let guarded = Frontend { path: "/app".into(), guard: guard(&["*"]), ..plain };
        let (_running, at, host) = publish(is_binary, guarded).await;
        assert_eq!(get(at, &host, "/app", &[]).await.0, 401);
        for (path, status) in [("/app", 200), ("/other", 404), ("/app/../other", 400)] {
            assert_eq!(get(at, &host, path, &[("authorization", &bearer)]).await.0, status);
        }
    }
}

#[tokio::test]
async fn a_guarded_tcp_service_is_tunnelled_in_both_modes() {
    let key = key();
    let (token, bytes) = (claims(key.did()).sign(&key).unwrap(), vec![0xfe; 300_000]);
    for is_binary in [true, false] {
        let tcp = Frontend {
            protocol: Protocol::Tcp,
            guard: guard(&["*"]),
            ..frontend("a", guest::tcp().await)
        };
        let (_running, at, host) = publish(is_binary, tcp).await;
        let target = Target::of_url(&format!("http://{host}")).unwrap().0;
        let (target, dialer) = (target.dialling(&at.to_string()).unwrap(), Dialer::default());
        let mut echo = Vec::new();
        let refused =
            soon(tunnel(&dialer, &target, None, &bytes[..], &mut echo)).await.unwrap_err();
        assert!(refused.to_string().contains("401"), "{refused}");
        soon(tunnel(&dialer, &target, Some(&token), &bytes[..], &mut echo)).await.unwrap();
        assert!(echo == bytes);
    }
}

#[tokio::test]
async fn the_subscriber_outlives_its_relay_and_its_key_moves_to_another_host() {
    for is_binary in [true, false] {
        let relay = Relay::start(settings(is_binary)).unwrap();
        let (at, mut first) = (relay.address(), Gateway::new(Settings::default()));
        let (frontend, host) =
            relayed("relay.test:80", at, frontend("a", guest::http("a").await.address));
        let version = until(&mut first, &frontend, Registered).await.relay_version;
        assert!(version.unwrap().starts_with("nodeboot "));
        soon(relay.stop()).await;
        let status = until(&mut first, &frontend, Waiting).await;
        assert_eq!(status.close_code, Some(1001));
        assert!(status.last_error.unwrap().starts_with("cannot connect to 127.0.0.1"));

        let _relay = Relay::start(RelaySettings { listen: at, ..settings(is_binary) }).unwrap();
        assert_eq!(until(&mut first, &frontend, Registered).await.last_error, None);
        assert_eq!(get(at, &host, "/", &[]).await.1["guest"], "a");

        let mut second = Gateway::new(Settings::default());
        let moved = Frontend { backends: vec![guest::http("b").await.address], ..frontend.clone() };
        until(&mut second, &moved, Registered).await;
        assert_eq!(until(&mut first, &frontend, Waiting).await.close_code, Some(1008));
        soon(first.stop()).await;
        assert_eq!(get(at, &host, "/", &[]).await.1["guest"], "b");
        soon(second.stop()).await;
    }
}

#[tokio::test]
async fn a_relay_with_tls_takes_only_listed_subscribers_and_only_so_many() {
    let authority = tls::authority("relay");
    let certificate = tls::served(&authority, "relay.test", None).map(|tls| tls.certificate);
    let open = RelaySettings { certificate, ..settings(true) };
    let dialer = Dialer::trusting(&authority.certificate().chain).unwrap();
    for (settings, state, error) in [
        (open.clone(), Registered, ""),
        (
            RelaySettings { subscribers: AllowList::default(), ..open.clone() },
            Waiting,
            "not on this relay's list",
        ),
        (RelaySettings { most_subscribers: 0, ..open }, Waiting, "no more subscribers"),
    ] {
        let relay = Relay::start(settings).unwrap();
        let (frontend, _) =
            relayed("relay.test", relay.address(), frontend("a", guest::tcp().await));
        let mut gateway = Gateway::new(Settings { dialer: dialer.clone(), ..Settings::default() });
        assert!(
            until(&mut gateway, &frontend, state)
                .await
                .last_error
                .unwrap_or_default()
                .contains(error)
        );
    }
}

#[tokio::test]
async fn a_tunnel_to_our_subscriber_waits_for_a_slow_answer_in_both_modes() {
    const LINGER: Duration = Duration::from_millis(20);
    for is_binary in [true, false] {
        let slow = guest::server(|mut stream| async move {
            stream.write_all(b"hello ").await?;
            let mut all = Vec::new();
            stream.read_to_end(&mut all).await?;
            tokio::time::sleep(10 * LINGER).await;
            stream.write_all(&all).await
        });
        let tcp = Frontend { protocol: Protocol::Tcp, ..frontend("a", slow.await) };
        let (_running, at, host) = publish(is_binary, tcp).await;
        let target = Target::of_url(&format!("http://{host}")).unwrap().0;
        let (target, dialer) = (target.dialling(&at.to_string()).unwrap(), Dialer::default());
        let (ours, mut user) = tokio::io::duplex(64);
        let (input, output) = tokio::io::split(ours);
        let talking = async {
            user.read_exact(&mut [0; 6]).await.unwrap();
            exchange(user, b"late").await
        };
        let tunnel = tunnel_with_linger(&dialer, &target, None, input, output, LINGER);
        let (end, answer) = soon(async { tokio::join!(tunnel, talking) }).await;
        assert_eq!((end.unwrap(), &answer[..]), (TunnelEnd::HalfClosed, &b"late"[..]));
    }
}

#[tokio::test]
async fn a_tunnel_ends_for_a_caller_that_knows_no_half_close() {
    use futures::StreamExt;

    let brief = guest::server(|mut stream| async move { stream.write_all(b"bye").await }).await;
    let tcp = Frontend { protocol: Protocol::Tcp, ..frontend("a", brief) };
    let (_running, at, host) = publish(true, tcp).await;
    let mut socket = websocket(at, &host, "/xrpc/com.fedproxy.temp.xrpc.tunnel").await;
    for expected in ["bye", ""] {
        assert_eq!(soon(socket.next()).await.unwrap().unwrap().into_data(), expected);
    }
    assert!(soon(socket.next()).await.unwrap().unwrap().is_close());
}
