//! WebSockets over hyper's upgrades.

use http::{
    HeaderMap, HeaderValue, Request, Response, StatusCode,
    header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, UPGRADE},
};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message,
        handshake::derive_accept_key,
        protocol::{CloseFrame, Role, WebSocketConfig, frame::coding::CloseCode},
    },
};

use crate::Body;

/// What fits in a control frame beside the code.
const LONGEST_REASON: usize = 123;
/// The library's 128 KiB would be most of what an idle connection costs.
const READ_BUFFER: usize = 16 << 10;

pub type Socket = WebSocketStream<TokioIo<Upgraded>>;

pub fn is_asked(headers: &HeaderMap) -> bool {
    headers.get(UPGRADE).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

pub fn ask(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// The 101 for a request that asks for a WebSocket, and the connection once that is sent.
pub fn agree(request: &mut Request<Body>) -> Option<(Response<Body>, OnUpgrade)> {
    let key = request.headers().get(SEC_WEBSOCKET_KEY).filter(|_| is_asked(request.headers()))?;
    let mut response = Response::builder()
        .status(StatusCode::SWITCHING_PROTOCOLS)
        .header(SEC_WEBSOCKET_ACCEPT, derive_accept_key(key.as_bytes()))
        .body(Body::default())
        .ok()?;
    ask(response.headers_mut());
    Some((response, hyper::upgrade::on(request)))
}

pub fn config(longest_message: usize) -> WebSocketConfig {
    WebSocketConfig::default()
        .read_buffer_size(READ_BUFFER)
        .max_message_size(Some(longest_message))
        .max_frame_size(Some(longest_message))
}

pub async fn open(connection: Upgraded, role: Role, longest_message: usize) -> Socket {
    Socket::from_raw_socket(TokioIo::new(connection), role, Some(config(longest_message))).await
}

/// A code that may be sent, and a reason that fits.
pub fn sendable(code: u16, reason: &str) -> (u16, &str) {
    let code = if CloseCode::from(code).is_allowed() { code } else { CloseCode::Error.into() };
    (code, &reason[..reason.floor_char_boundary(LONGEST_REASON)])
}

pub fn close(code: u16, reason: &str) -> Message {
    let (code, reason) = sendable(code, reason);
    Message::Close(Some(CloseFrame { code: code.into(), reason: reason.into() }))
}
