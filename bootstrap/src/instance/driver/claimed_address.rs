//! Judges an address that a guest has claimed, in its report or by ARP.
//!
//! The host connects to it for the guest's tenant, and reaches networks that the guest cannot.

use std::net::IpAddr;

use ipnet::IpNet;
use nix::{
    ifaddrs::{InterfaceAddress, getifaddrs},
    sys::socket::SockaddrStorage,
};
use nodeboot_machine::{Hypervisor, Interface, Link};

/// False too where that cannot be found out.
pub(super) fn may_have(hypervisor: &Hypervisor, link: &Interface, address: IpAddr) -> bool {
    let (Ok((own, others)), Ok(all)) = (hypervisor.bridges(link), getifaddrs()) else {
        return false;
    };
    let subnets = Vec::from_iter(all.filter_map(|one| Some((subnet(&one)?, one.interface_name))));
    // A bridge needs privilege, and may lead anywhere.
    let own = own.filter(|_| matches!(link.link, Link::Network(_)));
    is_possible(address.to_canonical(), &subnets, own.as_deref(), &others)
}

fn subnet(InterfaceAddress { address, netmask, .. }: &InterfaceAddress) -> Option<IpNet> {
    let ip = |given: SockaddrStorage| {
        let v4 = given.as_sockaddr_in().map(|one| IpAddr::from(one.ip()));
        v4.or(given.as_sockaddr_in6().map(|one| one.ip().into()))
    };
    IpNet::with_netmask(ip((*address)?)?, ip((*netmask)?)?).ok()
}

/// `subnets` has each of the host's addresses, with its device. `own` and `others` are bridges of VMs.
fn is_possible(
    address: IpAddr,
    subnets: &[(IpNet, String)],
    own: Option<&str>,
    others: &[String],
) -> bool {
    let is_foreign = |(subnet, device): &(IpNet, String)| {
        subnet.addr() == address || others.contains(device) && subnet.contains(&address)
    };
    let mut on_link = subnets
        .iter()
        .filter(|(subnet, device)| {
            Some(device.as_str()) == own && subnet.addr().is_ipv4() == address.is_ipv4()
        })
        .peekable();
    !subnets.iter().any(is_foreign)
        && (on_link.peek().is_none() || on_link.any(|(subnet, _)| subnet.contains(&address)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guest_on_a_network_has_an_address_of_it_and_none_has_the_hosts_or_another_networks() {
        let subnets =
            [("10.1.0.1/24", "virbr0"), ("10.2.0.1/24", "overlay"), ("10.3.0.1/24", "docker0")];
        let subnets = subnets.map(|(subnet, device)| (subnet.parse().unwrap(), device.to_owned()));
        let judged = |own| {
            ["10.1.0.9", "10.1.0.1", "10.2.0.9", "10.3.0.9"].map(|address| {
                is_possible(address.parse().unwrap(), &subnets, own, &["overlay".into()])
            })
        };
        assert_eq!(judged(Some("virbr0")), [true, false, false, false]);
        assert_eq!(judged(None), [true, false, false, true]);
    }
}
