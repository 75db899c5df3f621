//! The files from which an overlay's dnsmasq answers.

use std::{collections::BTreeMap, net::Ipv4Addr};

use ipnet::Ipv4Net;
use nodeboot_api::{AddressLease, LeaseState, Mac, is_dns_subdomain};

use crate::View;

/// So many fit a plain DNS answer.
const MOST_REPLICAS: usize = 24;

/// Every address with its MAC, so that no lease changes the file.
pub fn dhcp_hosts(prefix: Ipv4Net) -> String {
    prefix
        .hosts()
        .skip(1)
        .map(|address| format!("{},{address}\n", Mac::of_address(address)))
        .collect()
}

/// `db-0` names an instance. `db` names the replicas that serve, or until one does, all. Orphans,
/// such as those of a restored etcd, keep the names that no instance has.
pub fn names(view: &View) -> String {
    let mut by_name = BTreeMap::<&str, Vec<Ipv4Addr>>::new();
    let mut by_config = BTreeMap::<&str, Vec<&AddressLease>>::new();
    let is_bound =
        |lease: &&AddressLease| matches!(lease.state, LeaseState::Bound | LeaseState::Serving);
    for lease in view.leases.iter().filter(is_bound) {
        by_name.entry(&lease.instance).or_default().push(lease.address);
        by_config.entry(&lease.config).or_default().push(lease);
    }
    for (config, mut replicas) in by_config {
        if replicas.iter().any(|lease| lease.state == LeaseState::Serving) {
            replicas.retain(|lease| lease.state == LeaseState::Serving);
        }
        // Where not all fit, each host starts at its own.
        let own = replicas.iter().position(|lease| lease.host == view.host);
        replicas.rotate_left(own.unwrap_or_default());
        let addresses = replicas.iter().take(MOST_REPLICAS).map(|lease| lease.address);
        by_name.entry(config).or_insert_with(|| addresses.collect());
    }
    let mut of_orphans = BTreeMap::<&str, Vec<Ipv4Addr>>::new();
    for lease in view.leases.iter().filter(|lease| lease.config.is_empty()) {
        let config = lease.instance.rsplit_once('-').map(|(config, _ordinal)| config);
        for name in config.into_iter().chain([lease.instance.as_str()]) {
            of_orphans.entry(name).or_default().push(lease.address);
        }
    }
    for (name, mut addresses) in of_orphans {
        addresses.truncate(MOST_REPLICAS);
        by_name.entry(name).or_insert(addresses);
    }
    let named = by_name.iter().filter(|(name, _)| is_dns_subdomain(name));
    named.flat_map(|(name, all)| all.iter().map(move |one| format!("{one} {name}\n"))).collect()
}
