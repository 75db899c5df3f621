//! What a relay and a subscriber say to each other.
//!
//! A subscriber proves its did:key and opens a WebSocket. In JSON mode, which every relay speaks,
//! [`Frame`]s follow. If the request carries [`MODE`] and the 101 repeats it, the connection
//! instead turns into HTTP/2 with the relay as the client: each caller's request is a stream, and
//! a WebSocket is a `CONNECT` stream with HTTP/1.1 inside.

mod address;
mod frame;
mod raw_frame;
mod registration;
mod subscriptions;

use std::time::Duration;

pub use address::RelayAddress;
pub use frame::{Fields, Frame, RequestFrame, ResponseFrame, SubscribeFrame};
use http::{HeaderName, HeaderValue};
pub use raw_frame::{MalformedFrame, RawFrame, RawJson};
pub use registration::{Nonce, Registration};
pub use subscriptions::{LONGEST_MESSAGE, Subscriptions, bridge};

pub const GET_NONCE: &str = "com.fedproxy.temp.xrpc.getRegistrationNonce";
pub const SUBSCRIBE: &str = "com.fedproxy.temp.xrpc.subscribe";
pub const TUNNEL_PATH: &str = "/xrpc/com.fedproxy.temp.xrpc.tunnel";
pub const KEEPALIVE_PATH: &str = "/xrpc/com.publicdomainrelay.temp.keepalive.ping";
pub const HEALTH_PATH: &str = "/xrpc/_health";

/// How often relays ask whether a subscriber is there.
pub const KEEPALIVE: Duration = Duration::from_secs(5);
/// Three missed keepalives.
pub const SILENCE: Duration = Duration::from_secs(15);
/// JSON mode holds a body in memory, and must send it between two keepalives.
pub const LONGEST_BODY: usize = 8 << 20;

pub const MODE: HeaderName = HeaderName::from_static("x-nodeboot-relay-mode");
pub const BINARY: HeaderValue = HeaderValue::from_static("h2");
/// Binary mode's close frame: a request with `CODE REASON` in this header.
pub const CLOSE: HeaderName = HeaderName::from_static("x-nodeboot-close");
/// In binary mode, for one subscriber.
pub const STREAMS: u32 = 1024;
/// What a slow reader can make the other end hold. Good for 80 Mbit/s a stream at 50 ms.
pub const STREAM_WINDOW: u32 = 512 << 10;
/// Every stream's window at once, so that stalled streams hold up no other.
pub const LINK_WINDOW: u32 = STREAMS * STREAM_WINDOW;
/// Above HTTP/2's 16 KiB, to save system calls.
pub const DATA_FRAME: u32 = 256 << 10;

/// WebSocket close codes.
pub mod code {
    pub const NORMAL: u16 = 1000;
    pub const STOPPING: u16 = 1001;
    /// Never sent: the connection ended with no close frame.
    pub const LOST: u16 = 1006;
    pub const REFUSED: u16 = 1008;
    pub const TOO_BIG: u16 = 1009;
    pub const FAILED: u16 = 1011;
}
