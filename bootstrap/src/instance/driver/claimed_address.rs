//! Judges an address that a guest has claimed, in its report or by ARP.
//!
//! The host connects to it for the guest's tenant, and reaches networks that the guest cannot.

use std::net::IpAddr;

use ipnet::IpNet;
use nix::{ifaddrs::getifaddrs, sys::socket::SockaddrStorage};
use nodeboot_machine::{Hypervisor, Interface};

/// False if it is the host's own, or on another of its networks of VMs, or if that is not known.
pub(super) fn may_have(hypervisor: &Hypervisor, link: &Interface, address: IpAddr) -> bool {
    let (Ok(others), Ok(mut all)) = (hypervisor.other_bridges(link), getifaddrs()) else {
        return false;
    };
    let ip = |given: Option<SockaddrStorage>| {
        let v4 = given?.as_sockaddr_in().map(|one| IpAddr::from(one.ip()));
        v4.or(given?.as_sockaddr_in6().map(|one| one.ip().into()))
    };
    !all.any(|one| {
        let subnet = ip(one.address)
            .zip(ip(one.netmask))
            .and_then(|(own, mask)| IpNet::with_netmask(own, mask).ok());
        let address = address.to_canonical();
        subnet.is_some_and(|subnet| {
            subnet.addr() == address
                || others.contains(&one.interface_name) && subnet.contains(&address)
        })
    })
}
