//! Guesses the address at which other machines reach this one.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};

use nix::{ifaddrs::getifaddrs, net::if_::InterfaceFlags};

/// Kept for documentation, so only a default route leads to it.
const ANYWHERE: IpAddr = IpAddr::V4(Ipv4Addr::new(203, 0, 113, 1));

pub fn own(toward: Option<IpAddr>) -> IpAddr {
    let mut sources = toward.into_iter().chain([ANYWHERE]).filter_map(source_for);
    sources
        .find(|source| !source.is_loopback())
        .or_else(first_interface)
        .unwrap_or(Ipv4Addr::LOCALHOST.into())
}

/// Connecting a UDP socket looks up the route and sends nothing.
fn source_for(peer: IpAddr) -> Option<IpAddr> {
    let socket = UdpSocket::bind(if peer.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    socket.connect((peer, 9)).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

fn first_interface() -> Option<IpAddr> {
    let outward = getifaddrs().ok()?.filter(|interface| {
        interface.flags.contains(InterfaceFlags::IFF_UP)
            && !interface.flags.contains(InterfaceFlags::IFF_LOOPBACK)
            && !interface.interface_name.starts_with("virbr")
            && !nodeboot_network::is_our_device(&interface.interface_name)
    });
    outward.filter_map(|interface| Some(interface.address?.as_sockaddr_in()?.ip().into())).next()
}
