//! Real sockets, all on loopback.

mod caller;
mod foreign_relay;
mod foreign_subscriber;
mod guard;
mod guest;
mod headers;
mod local;
mod our_relay;
mod remotes;
mod tls;

use std::{net::SocketAddr, time::Duration};

use nodeboot_exposure::{Bind, Frontend, Gateway, Outcome, Protocol, Settings, Tls};

/// Frontends that ask for this share one port.
const ANY_PORT: &str = "127.0.0.1:0";

/// Valid JSON that parsing and writing again would change or refuse.
fn fragile_json() -> Vec<String> {
    let texts = [
        r#"{"s":"\ud83d"}"#,
        "0.21291890726713458",
        r#"{"z":1,"a":2,"z":3}"#,
        "[1e999, 1.0, -0, 123456789012345678901234567890]",
        r#"{"$serde_json::private::RawValue":"x"}"#,
    ];
    let deep = [130, 100_000].map(|depth| "[".repeat(depth) + &"]".repeat(depth));
    texts.map(String::from).into_iter().chain(deep).collect()
}

fn frontend(name: &str, backend: SocketAddr) -> Frontend {
    Frontend {
        name: name.into(),
        entrance: port(&[], None),
        protocol: Protocol::Http,
        path: String::new(),
        guard: None,
        backends: vec![backend],
    }
}

fn port(hostnames: &[&str], tls: Option<Tls>) -> Bind {
    let hostnames = hostnames.iter().map(ToString::to_string).collect();
    Bind::Port { address: ANY_PORT.parse().unwrap(), hostnames, tls }
}

/// The address is the first frontend's.
async fn open(settings: Settings, frontends: &[Frontend]) -> (Gateway, SocketAddr) {
    let mut gateway = Gateway::new(settings);
    match &gateway.apply(frontends).await[&frontends[0].name] {
        Outcome::Listening(address) => (gateway, *address),
        other => panic!("{other:?}"),
    }
}

/// Turns a hang into a failure.
async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(20), work).await.expect("it did not happen")
}
