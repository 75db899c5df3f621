//! The ingress relay: a server with a public address, through which callers reach subscribers
//! that have dialled out to it.

mod deprecated;
pub mod protocol;
mod server;
mod tunnel;

#[allow(deprecated)]
pub use deprecated::*;
pub use nodeboot_proxy::{DialError, Dialer, Limits, Target, TlsError};
pub use protocol::RelayAddress;
pub use server::{Relay, RelayError, RelaySettings};
pub use tunnel::{
    TUNNEL_LINGER, TunnelEnd, TunnelError, serve_tunnel, serve_tunnel_with_query, tunnel,
    tunnel_with_linger,
};
