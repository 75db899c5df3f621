//! A subscriber that is not ours, against our relay on loopback.

use std::time::{Duration, SystemTime};

use futures::{SinkExt, StreamExt};
use http::Request;
use nodeboot_proxy::{
    DialError, Dialer, Target, full,
    websocket::{self, Socket},
};
use nodeboot_relay::{
    Relay, RelaySettings,
    protocol::{Fields, Frame, GET_NONCE, Registration, SUBSCRIBE},
};
use nodeboot_trust::{AllowList, Claims, Curve, DidKey};
use serde_json::json;
use tokio_tungstenite::tungstenite::{Message, protocol::Role};

const LONGEST_FRAME: usize = 1024;

fn token(key: &DidKey, method: &str) -> String {
    let claims =
        Claims::new(key.did(), "did:web:relay.test", SystemTime::now(), Duration::from_secs(60));
    claims.for_method(method).sign(key).unwrap()
}

async fn subscribe(relay: &Target, query: [(&str, &str); 3]) -> Result<Socket, DialError> {
    let query = Fields(query.map(|(name, value)| (name.into(), value.into())).into()).to_query();
    let request = Request::get(format!("/xrpc/{SUBSCRIBE}?{query}"));
    let (_, connection) = Dialer::default().upgrade(relay, request).await?;
    Ok(websocket::open(connection, Role::Client, LONGEST_FRAME).await)
}

async fn close_code(mut socket: Socket) -> u16 {
    match socket.next().await {
        Some(Ok(Message::Close(Some(frame)))) => frame.code.into(),
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn one_did_registers_once_with_a_nonce_and_keeps_to_the_frame_limit() {
    let usual =
        RelaySettings::new("127.0.0.1:0".parse().unwrap(), "relay.test", AllowList::anybody());
    let relay = Relay::start(RelaySettings { longest_frame: LONGEST_FRAME, ..usual }).unwrap();
    let (target, _) = Target::of_url(&format!("http://{}", relay.address())).unwrap();
    let [key, other] = [(); 2].map(|()| DidKey::generate(Curve::P256).unwrap());
    let request = Request::post(format!("/xrpc/{GET_NONCE}"))
        .header("authorization", format!("Bearer {}", token(&key, GET_NONCE)));
    let body = full(json!({"key": key.did()}).to_string());
    let nonce = Dialer::default().fetch(&target, request, body).await.unwrap();
    let registration = Registration::sign(&key, serde_json::from_slice(&nonce).unwrap()).unwrap();
    let (registration, did) = (json!(registration).to_string(), key.did());
    let with = async |token: String| {
        let query =
            [("registration", &*registration), ("did", did.as_str()), ("service_auth", &token)];
        subscribe(&target, query).await
    };

    let wrong_method = with(token(&key, GET_NONCE)).await;
    assert!(matches!(wrong_method, Err(DialError::Status(status, _)) if status == 401));
    assert_eq!(close_code(with(token(&other, SUBSCRIBE)).await.unwrap()).await, 1008);
    let mut socket = with(token(&key, SUBSCRIBE)).await.unwrap();
    let greeting = Frame::parse(&socket.next().await.unwrap().unwrap());
    assert!(matches!(greeting, Some(Frame::Registered { .. })));
    assert_eq!(close_code(with(token(&key, SUBSCRIBE)).await.unwrap()).await, 1008);
    socket.send(Message::text("x".repeat(LONGEST_FRAME + 1))).await.unwrap();
    assert_eq!(close_code(socket).await, 1009);
}
