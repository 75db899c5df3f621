//! Accepts, dials and forwards connections, for the relay and for a host's Exposures.

mod accept;
mod body;
mod dial;
mod drain;
mod hop;
mod idle_timeout;
mod limiter;
mod limits;
mod serve;
mod tls;
pub mod websocket;

pub use accept::{Peer, accept, listen, tune};
pub use body::{Body, boxed, full, holding, json, refusal};
pub use dial::host_and_port;
pub use dial::{Admits, DialError, Dialer, Target};
pub use drain::{Drain, Tasks};
pub use hop::{
    FORWARDED_FOR, FORWARDED_HOST, FORWARDED_PROTO, Hop, bearer, drop_claims, drop_hop_by_hop,
    host_of, omits_host, splice,
};
pub use idle_timeout::IdleTimeoutStream;
pub use limiter::{ConnectionLimiter, Permit};
pub use limits::{LONGEST_HEAD, Limits, raise_descriptor_limit};
pub use serve::{serve_http, serve_http_preserving_case};
pub use tls::{TlsError, certificates, provider, server_config};

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::io::{AsyncRead, AsyncWrite};

/// Any connection.
pub trait Io: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Io for T {}

/// For tables that are whole between any two calls, so that poisoning means nothing.
pub fn lock<T>(table: &Mutex<T>) -> MutexGuard<'_, T> {
    table.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An error and its causes, on one line.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}
