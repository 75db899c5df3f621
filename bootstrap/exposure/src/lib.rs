//! Doors that carry callers to guests, from a port on this host or through a relay.

mod backends;
mod door;
mod gateway;
mod guard;
mod ingress;
mod listener;
mod local;
mod path;
mod service;

pub use door::{Door, Entrance, Fault, Guard, OnRefusal, Outcome, Protocol, Settings, Tls};
pub use gateway::Gateway;
pub use guard::CALLER_DID;
pub use ingress::{Ingress, SubscriberState, SubscriberStatus};
pub use listener::{Listener, connect};
pub use nodeboot_proxy::{Dialer, Limits};
pub use nodeboot_relay::RelayAddress;
