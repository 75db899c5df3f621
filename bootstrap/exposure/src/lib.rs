//! Frontends that carry callers to guests, from a port on this host or through a relay.

mod backends;
mod deprecated;
mod frontend;
mod gateway;
mod guard;
mod ingress;
mod listener;
mod local;
mod path;
mod remote;
mod service;

#[allow(deprecated)]
pub use deprecated::*;
pub use frontend::{Bind, Fault, Frontend, Guard, OnRefusal, Outcome, Protocol, Settings, Tls};
pub use gateway::Gateway;
pub use guard::CALLER_DID;
pub use ingress::{Ingress, SubscriberState, SubscriberStatus};
pub use listener::{Listener, connect};
pub use nodeboot_proxy::{Dialer, Limits};
pub use nodeboot_relay::RelayAddress;
pub use remote::Remote;
