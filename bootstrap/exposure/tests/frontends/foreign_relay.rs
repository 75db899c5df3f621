//! A stand-in for the existing relays, which spells their messages out.

use futures::{SinkExt, StreamExt};
use http::{Request, StatusCode};
use nodeboot_exposure::{Gateway, Limits, Settings, SubscriberState};
use nodeboot_proxy::{Body, Tasks, json, serve_http, websocket};
use nodeboot_relay::protocol::{Fields, Frame};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_tungstenite::tungstenite::{Message, protocol::Role};

use crate::{
    fragile_json, frontend, guest,
    our_relay::{relayed, until},
    soon,
};

pub const P: &str = "com.fedproxy.temp.xrpc";

/// `members` is JSON text.
pub fn raw_frame(kind: &str, members: &str) -> Message {
    Message::text(format!(r#"{{"$type":"{P}.subscribe#{kind}",{members}}}"#))
}

async fn next_text(socket: &mut websocket::Socket) -> String {
    soon(socket.next()).await.unwrap().unwrap().to_text().unwrap().to_owned()
}

async fn ask_raw(socket: &mut websocket::Socket, members: &str) -> Value {
    socket.send(raw_frame("request", &format!(r#"{members},"requestId":"8""#))).await.unwrap();
    let reply: Value = serde_json::from_str(&next_text(socket).await).unwrap();
    assert_eq!(reply["requestId"], "8");
    reply
}

async fn assert_json_passes_unchanged(socket: &mut websocket::Socket) {
    for json in fragile_json().into_iter().chain([r#""a\ud83d""#.into()]) {
        let members = format!(r#""method":"POST","path":"/echo","body":{json}"#);
        let reply = ask_raw(socket, &members).await;
        assert!(reply["status"] == 200 && reply["body"] == json, "{json:.40}");
    }
    let null = r#""method":"POST","path":"/echo","body":null,"rawBody":"null""#;
    assert_eq!(ask_raw(socket, null).await["body"], "null");

    socket.send(frame("subscribe", json!({"subscriptionId": "1", "nsid": "a.b"}))).await.unwrap();
    assert!(next_text(socket).await.contains("#subscriptionOpen"));
    for json in fragile_json().into_iter().chain(["null".into()]) {
        let data = Frame::Data { subscription_id: "1".into(), data: json.clone().into() };
        socket.send(data.to_message()).await.unwrap();
        assert!(next_text(socket).await.contains(&format!(r#""message":{json}"#)), "{json:.40}");
    }
}

async fn assert_malformed_frames_are_answered(socket: &mut websocket::Socket) {
    for members in [
        r#""method":"GET""#,
        r#""method":"GET","path":"/\ud83d""#,
        r#""method":"GET","path":"/","headers":{"a":["b"]}"#,
        r#""method":"GET","path":"/","params":{"\udc00":""}"#,
        r#""method":"POST","path":"/","body":null,"rawBody":"\ud83d""#,
    ] {
        assert_eq!(ask_raw(socket, members).await["status"], 400, "{members}");
    }
    socket.send(raw_frame("subscribe", r#""subscriptionId":"2","nsid":3"#)).await.unwrap();
    let reply: Value = serde_json::from_str(&next_text(socket).await).unwrap();
    assert_eq!((&reply["subscriptionId"], &reply["code"]), (&json!("2"), &json!(1011)));
}

fn frame(kind: &str, mut fields: Value) -> Message {
    fields["$type"] = format!("{P}.subscribe#{kind}").into();
    Message::text(fields.to_string())
}

async fn ask(socket: &mut websocket::Socket, mut fields: Value) -> Value {
    (fields["requestId"], fields["params"]) = ("7".into(), Value::Null);
    socket.send(frame("request", fields)).await.unwrap();
    let reply = soon(socket.next()).await.unwrap().unwrap();
    let reply: Value = serde_json::from_str(reply.to_text().unwrap()).unwrap();
    assert_eq!([&reply["$type"], &reply["requestId"]], [&format!("{P}.subscribe#response"), "7"]);
    reply
}

#[tokio::test]
async fn the_subscriber_speaks_the_existing_protocol() {
    let (arrivals, mut arrived) = mpsc::unbounded_channel();
    let at = guest::server(move |stream| {
        let arrivals = arrivals.clone();
        let answer = move |mut request: Request<Body>| {
            assert_eq!(request.headers()["host"], "relay.test:80");
            std::future::ready(match websocket::agree(&mut request) {
                Some((response, upgrade)) => {
                    arrivals.send((request.uri().clone(), upgrade)).unwrap();
                    response
                }
                None if request.uri().path() == format!("/xrpc/{P}.getRegistrationNonce") => {
                    json(StatusCode::OK, &json!({"nonce": "++//AA==", "signatures": []}))
                }
                None => json(StatusCode::NOT_FOUND, &Value::Null),
            })
        };
        async move { serve_http(stream, None, Limits::default(), &Tasks::default(), answer).await }
    })
    .await;
    let (frontend, _) = relayed("relay.test:80", at, frontend("a", guest::http("a").await.address));
    let mut gateway = Gateway::new(Settings::default());
    until(&mut gateway, &frontend, SubscriberState::Connecting).await;

    let (uri, upgrade) = soon(arrived.recv()).await.unwrap();
    let query = Fields::of_query(uri.query().unwrap()).0;
    let registration: Value = serde_json::from_str(&query["registration"]).unwrap();
    assert_eq!(registration["$type"], format!("{P}.registration"));
    assert_eq!(
        [&registration["nonce"], &registration["signatures"][0]["key"]],
        ["++//AA==", &query["did"]]
    );
    let mut socket = websocket::open(upgrade.await.unwrap(), Role::Server, 1 << 20).await;
    socket.send(frame("registered", json!({"subdomain": "x", "ingressRef": "y"}))).await.unwrap();
    assert_eq!(
        until(&mut gateway, &frontend, SubscriberState::Registered).await.relay_version,
        None
    );

    socket.send(frame("novelty", json!({}))).await.unwrap();
    let ping = json!({"method": "GET", "path": "/xrpc/com.publicdomainrelay.temp.keepalive.ping"});
    assert_eq!(ask(&mut socket, ping).await["body"], "");
    let headers =
        json!({"content-length": "10", "accept-encoding": "gzip", "x-forwarded-for": "192.0.2.1"});
    let post =
        |body: Value| json!({"method": "POST", "path": "/a b", "headers": headers, "body": body});
    let reply = ask(&mut socket, post(json!({"a": 1}))).await;
    let seen: Value = serde_json::from_str(reply["body"].as_str().unwrap()).unwrap();
    assert_eq!([&seen["uri"], &seen["body"]], ["/a%20b", r#"{"a":1}"#]);
    assert!(
        seen["headers"]["accept-encoding"].is_null()
            && seen["headers"]["x-forwarded-for"].is_null()
    );
    assert_eq!(ask(&mut socket, post(Value::Null)).await["status"], 415);
    assert_json_passes_unchanged(&mut socket).await;
    assert_malformed_frames_are_answered(&mut socket).await;

    socket.send(websocket::close(1008, "token expired")).await.unwrap();
    let status = until(&mut gateway, &frontend, SubscriberState::Reconnecting).await;
    assert_eq!(status.close_code, Some(1008));
    assert!(soon(arrived.recv()).await.is_some());
}
