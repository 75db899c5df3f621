//! What a NodeNetwork's spec, and a NodeConfig's `networks`, must obey.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use kube::ResourceExt;

use crate::{
    AddressRange, Network, NodeNetwork, NodeNetworkSpec, Problem, is_dns_subdomain,
    names::is_dns_label, validate::Problems,
};

fn is_link_name(name: &str, limit: usize) -> bool {
    (1..=limit).contains(&name.len())
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_.-".contains(&b))
}

fn is_host_in(prefix: Ipv4Net, address: Ipv4Addr) -> bool {
    prefix.network() < address && address < prefix.broadcast()
}

impl NodeNetwork {
    pub fn problems(&self) -> Vec<Problem> {
        let (mut problems, spec) = (Problems::default(), &self.spec);
        problems.require(
            is_dns_label(&self.name_any()),
            "metadata.name",
            "it is part of its VMs' domain; use up to 63 lower-case letters, digits and -",
        );
        if let Some(bridge) = &spec.bridge {
            let message = format_args!("`{bridge}` cannot be a bridge's name");
            problems.require(is_link_name(bridge, 15), "spec.bridge", message);
            let is_whole = spec.prefix.is_some() && spec.range.is_some();
            problems.require(is_whole, "spec", "a bridge needs prefix and range");
        } else {
            let is_bare =
                spec.vlan.is_none() && spec.gateway.is_none() && spec.nameservers.is_empty();
            problems.require(is_bare, "spec", "vlan, gateway and nameservers need a bridge");
        }
        let is_vlan = |id| (1..=4094).contains(&id);
        problems.require(spec.vlan.is_none_or(is_vlan), "spec.vlan", "give 1 to 4094");
        problems.require(spec.mtu.is_none_or(|mtu| mtu >= 576), "spec.mtu", "the least is 576");
        problems.at_most(spec.nameservers.len(), 8, "spec.nameservers");
        match spec.prefix {
            Some(prefix) => check_addresses(spec, prefix, &mut problems),
            None => problems.require(spec.range.is_none(), "spec.range", "it needs a prefix"),
        }
        problems.0
    }
}

fn check_addresses(spec: &NodeNetworkSpec, prefix: Ipv4Net, problems: &mut Problems) {
    let (shortest, longest) = if spec.bridge.is_some() { (8, 30) } else { (20, 29) };
    problems.require(
        (shortest..=longest).contains(&prefix.prefix_len()),
        "spec.prefix",
        format_args!("give one from /{shortest} to /{longest}"),
    );
    let start = prefix.network();
    problems.require(
        !matches!(start.octets()[0], 0 | 127 | 224..) && !start.is_link_local(),
        "spec.prefix",
        format_args!("{prefix} is not for machines on a network; use one such as 10.1.0.0/24"),
    );
    if let Some(range @ AddressRange { first, last }) = spec.range {
        problems.require(first <= last, "spec.range", "give the lower address first");
        problems.require(
            is_host_in(prefix, first) && is_host_in(prefix, last),
            "spec.range",
            format_args!("{range} is not within {prefix}; change the range or the prefix"),
        );
    }
    if let Some(gateway) = spec.gateway {
        let message = format_args!("{gateway} is not within {prefix}");
        problems.require(is_host_in(prefix, gateway), "spec.gateway", message);
    }
}

pub(crate) fn check_network(
    network: &Network,
    field: &str,
    replicas: u32,
    problems: &mut Problems,
) {
    match (&network.network, &network.bridge, &network.node_network) {
        (Some(name), None, None) if is_link_name(name, 64) => {}
        (None, Some(name), None) if is_link_name(name, 15) => {}
        (None, None, Some(name)) if is_dns_label(name) => check_leased(network, field, problems),
        (Some(name), None, None) | (None, Some(name), None) | (None, None, Some(name)) => {
            problems.add(field, format_args!("`{name}` cannot be a network's or bridge's name"));
        }
        _ => problems.add(field, "give one of network, bridge and nodeNetwork"),
    }
    for (what, count) in [("addresses", network.addresses.len()), ("macs", network.macs.len())] {
        problems.require(
            count == 0 || count >= replicas as usize,
            field,
            format_args!("{what} has {count} entries for {replicas} replicas"),
        );
    }
    problems.distinct(network.addresses.iter().map(|address| address.addr()), field);
    if let Some(prefix) = network.address_prefix {
        problems.require(network.bridge.is_none(), field, "a bridge cannot be created");
        problems.require(
            (8..=29).contains(&prefix.prefix_len()),
            field,
            "addressPrefix must be from /8 to /29",
        );
    }
    let routable = network.gateway.is_none() || !network.addresses.is_empty();
    problems.require(routable, field, "a gateway needs addresses");
    problems.require(network.mtu.is_none_or(|mtu| mtu >= 576), field, "the least mtu is 576");
    for domain in &network.search_domains {
        let valid = is_dns_subdomain(domain.trim_end_matches('.'));
        problems.require(valid, field, format_args!("`{domain}` is not a search domain"));
    }
}

fn check_leased(network: &Network, field: &str, problems: &mut Problems) {
    let Network { node_network, addresses, .. } = network.clone();
    problems.require(
        *network == Network { node_network, addresses, ..Network::default() },
        field,
        "nodeNetwork goes only with addresses; the NodeNetwork has the other settings",
    );
    let is_ipv4 = network.addresses.iter().all(|address| address.addr().is_ipv4());
    problems.require(is_ipv4, field, "a NodeNetwork has only IPv4 addresses");
}
