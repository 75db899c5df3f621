//! The commands for one VM that `nodeboot` and `kubectl-nodeboot` share, and the sessions that carry them.
//!
//! ```text
//!  kubectl-nodeboot ──> API server ──> controller ──> the host's peer port
//!          └────────────────── one WebSocket ─────────────────┘
//! ```
//!
//! It serves nodeboot's own programs, and is no interface for others.
#![doc(hidden)]

pub mod commands;
mod limiter;
mod request;
pub mod session;
mod usage;

pub use limiter::{SessionLimiter, SessionPermit};
pub use request::{API_GROUP, API_VERSION, LogOptions, SessionRequest, SessionTicket, Subresource};
pub use usage::Usage;
