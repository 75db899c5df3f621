//! The ingress relay: a server with a public address, through which callers reach subscribers
//! that have dialled out to it.

pub mod protocol;
mod server;
pub mod transport;
mod tunnel;

pub use protocol::RelayAddress;
pub use server::{Relay, RelayError, RelaySettings};
pub use transport::{DialError, Dialer, Limits, Target, TlsError};
pub use tunnel::{
    TUNNEL_LINGER, TunnelEnd, TunnelError, serve_tunnel, serve_tunnel_with_query, tunnel,
    tunnel_with_linger,
};
