//! A host's part of NodeNetworks and floating addresses. No packet passes through our process.
//!
//! [`Layout`] works out what the host should have, and [`Networks`] makes it so through `ip`, `nft`
//! and libvirt. Every call blocks.
#![doc(hidden)]

mod command;
mod device_names;
mod layout;

mod dnsmasq;
mod firewall;
mod links;

mod floating;
mod networks;

#[cfg(test)]
mod tests;

pub use device_names::{bridge_name, is_our_device, tap_name};
pub use floating::{FloatingAddresses, Holding};
pub use layout::{Layout, Port, View, Views, VmLeases, network_of, update_views};
pub use links::VXLAN_PORT;
pub use networks::Networks;
