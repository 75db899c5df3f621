//! Our relay, with a stand-in for the existing subscribers.

use std::time::{Duration, SystemTime};

use futures::{SinkExt, StreamExt};
use http::Request;
use http_body_util::BodyExt;
use nodeboot_proxy::{Dialer, Target, full, websocket::Socket};
use nodeboot_relay::{
    Relay, TunnelEnd,
    protocol::{Fields, Registration},
    tunnel_with_linger,
};
use nodeboot_trust::Claims;
use serde_json::json;
use tokio_tungstenite::tungstenite::protocol::Role;

use crate::{
    caller::*,
    foreign_relay::{P, raw_frame},
    fragile_json,
    our_relay::settings,
    soon,
};

struct Subscriber {
    relay: Relay,
    socket: Socket,
    host: String,
}

fn target(relay: &Relay, host: &str) -> Target {
    let target = Target::of_url(&format!("http://{host}")).unwrap().0;
    target.dialling(&relay.address().to_string()).unwrap()
}

/// The value of a member that is a plain string, found without parsing the frame.
fn member<'a>(frame: &'a str, name: &str) -> &'a str {
    frame.split(&format!(r#""{name}":""#)).nth(1).unwrap().split('"').next().unwrap()
}

impl Subscriber {
    async fn register() -> Self {
        let (relay, key, dialer) =
            (Relay::start(settings(true)).unwrap(), key(), Dialer::default());
        let target = target(&relay, "relay.test");
        let token = |method: &str| {
            let life = Duration::from_secs(300);
            let claims = Claims::new(key.did(), "did:web:relay.test", SystemTime::now(), life);
            claims.for_method(&format!("{P}.{method}")).sign(&key).unwrap()
        };
        let request = Request::post(format!("/xrpc/{P}.getRegistrationNonce"))
            .header("authorization", format!("Bearer {}", token("getRegistrationNonce")));
        let body = full(json!({"key": key.did()}).to_string());
        let nonce = dialer.fetch(&target, request, body).await.unwrap();
        let registration = Registration::sign(&key, serde_json::from_slice(&nonce).unwrap());
        let query = [
            ("registration".into(), json!(registration.unwrap()).to_string()),
            ("did".into(), key.did().to_string()),
            ("service_auth".into(), token("subscribe")),
        ];
        let request =
            Request::get(format!("/xrpc/{P}.subscribe?{}", Fields(query.into()).to_query()));
        let connection = dialer.upgrade(&target, request).await.unwrap().1;
        let socket = nodeboot_proxy::websocket::open(connection, Role::Client, 1 << 20).await;
        let mut subscriber =
            Self { relay, socket, host: format!("{}.relay.test", key.did().label()) };
        assert!(subscriber.next().await.contains("#registered"));
        subscriber
    }

    /// The next frame that is not a keepalive.
    async fn next(&mut self) -> String {
        loop {
            let frame = soon(self.socket.next()).await.unwrap().unwrap().to_string();
            if !frame.contains("keepalive.ping") {
                return frame;
            }
            self.reply(&frame, r#""status":200"#).await;
        }
    }

    async fn reply(&mut self, request: &str, members: &str) {
        let members = format!(r#"{members},"requestId":"{}""#, member(request, "requestId"));
        self.socket.send(raw_frame("response", &members)).await.unwrap();
    }

    /// Posts `body` and answers with `members`. Gives the request's frame and what the caller got.
    async fn exchange(&mut self, body: &str, members: &str) -> (String, u16, String) {
        let request = Request::post("/").header("host", &self.host).body(full(body.to_owned()));
        let calling = send(connect(self.relay.address()).await, request.unwrap());
        let answering = async {
            let frame = self.next().await;
            self.reply(&frame, members).await;
            frame
        };
        let (response, frame) = tokio::join!(calling, answering);
        let status = response.status().as_u16();
        let body = soon(response.into_body().collect()).await.unwrap().to_bytes();
        (frame, status, String::from_utf8(body.into()).unwrap())
    }
}

#[tokio::test]
async fn bodies_and_events_pass_unchanged() {
    let mut subscriber = Subscriber::register().await;
    let mut caller = websocket(subscriber.relay.address(), &subscriber.host, "/xrpc/a.b").await;
    let id = member(&subscriber.next().await, "subscriptionId").to_owned();
    for json in fragile_json().into_iter().chain(["null".into()]) {
        let (frame, status, body) =
            subscriber.exchange(&json, &format!(r#""status":200,"body":{json}"#)).await;
        assert!(frame.contains(&format!(r#""body":{json},"#)), "{json:.40}");
        assert!(status == 200 && body == json, "{json:.40}");

        let members = format!(r#""subscriptionId":"{id}","message":{json}"#);
        subscriber.socket.send(raw_frame("subscriptionEvent", &members)).await.unwrap();
        assert!(soon(caller.next()).await.unwrap().unwrap().into_data() == json, "{json:.40}");
    }

    let members = format!(r#""subscriptionId":"{id}","data":"not base64""#);
    subscriber.socket.send(raw_frame("subscriptionData", &members)).await.unwrap();
    assert!(soon(caller.next()).await.unwrap().unwrap().is_close());
}

#[tokio::test]
async fn every_response_ends_its_request_and_text_stays_text() {
    let mut subscriber = Subscriber::register().await;
    let not_json = r#"1,"method":"DELETE""#;
    for (members, status, expected) in [
        (r#""status":200"#, 200, ""),
        (r#""status":205,"body":null"#, 205, ""),
        (
            r#""status":200,"body":"a\n\ud83d\ud83d\ude00\ud55c\udc00""#,
            200,
            "a\n\u{fffd}😀한\u{fffd}",
        ),
    ] {
        let (frame, got, body) = subscriber.exchange(not_json, members).await;
        assert_eq!((got, body.as_str()), (status, expected));
        let frame: serde_json::Value = serde_json::from_str(&frame).unwrap();
        assert!(
            frame["body"].is_null() && frame["rawBody"] == not_json && frame["method"] == "POST"
        );
    }
    for members in [r#""status":"ok""#, r#""status":200,"headers":{"a":["b"]}"#] {
        assert_eq!(subscriber.exchange("", members).await.1, 502);
    }
}

#[tokio::test]
async fn a_tunnel_ends_though_the_subscriber_ignores_its_half_close() {
    let mut subscriber = Subscriber::register().await;
    let (target, dialer) = (target(&subscriber.relay, &subscriber.host), Dialer::default());
    let (ours, mut user) = tokio::io::duplex(64);
    let (input, output) = tokio::io::split(ours);
    let serving = async {
        let id = member(&subscriber.next().await, "subscriptionId").to_owned();
        let members = format!(r#""subscriptionId":"{id}","data":"aGk=""#);
        subscriber.socket.send(raw_frame("subscriptionData", &members)).await.unwrap();
        let mut greeting = [0; 2];
        tokio::io::AsyncReadExt::read_exact(&mut user, &mut greeting).await.unwrap();
        assert_eq!((&greeting, exchange(user, b"").await), (b"hi", vec![]));
        assert_eq!(member(&subscriber.next().await, "data"), "");
        assert!(subscriber.next().await.contains("#subscriptionCancel"));
    };
    let tunnel =
        tunnel_with_linger(&dialer, &target, None, input, output, Duration::from_millis(20));
    assert_eq!(soon(async { tokio::join!(tunnel, serving) }).await.0.unwrap(), TunnelEnd::TimedOut);
}
