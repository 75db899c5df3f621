//! NodeNetworks: their prefixes, the addresses leased on them, and the hosts that they span.
//!
//! A network's status is the one record of its leases, so the API server refuses a lease that was
//! planned from a stale view. Hosts watch it, so a new VM costs no write for each of them.

mod claims;
pub(crate) mod interfaces;
mod leases;
mod overlap;
mod segment;

use std::{cell::LazyCell, collections::BTreeSet, net::IpAddr};

use nodeboot_api::{
    AddressLease, Cause, ConditionType, Key, Kind, LeaseState, NetworkId, NodeNetwork,
    NodeNetworkStatus, Reason,
};

use self::{claims::Usage, leases::Leases, overlap::UsedAddresses};
use crate::{Write, builder::PlanBuilder};

/// Of the instances that keep a network from being deleted.
const MOST_NAMED: usize = 5;

pub(crate) fn plan(builder: &mut PlanBuilder) {
    let networks = builder.selection.of(Kind::NodeNetwork, &builder.snapshot.objects.networks);
    if networks.is_empty() {
        return;
    }
    let usage = claims::by_network(builder.snapshot, builder.selection);
    let (mut taken, unused) = (UsedAddresses::of(builder.snapshot), Usage::default());
    for (key, network) in networks {
        builder.focus_on(Kind::NodeNetwork, key);
        if network.metadata.deletion_timestamp.is_some() || builder.add_finalizer(network) {
            plan_network(builder, network, usage.get(key).unwrap_or(&unused), &mut taken);
        }
    }
}

fn plan_network(
    builder: &mut PlanBuilder,
    network: &NodeNetwork,
    usage: &Usage,
    taken: &mut UsedAddresses,
) {
    let (snapshot, key) = (builder.snapshot, Key::of(network));
    let (segment, refusal) = segment::choose(snapshot, network, usage, taken);
    if refusal.is_some() && taken.has_found_unowned_addresses() {
        // The VMs that may be in its way are not linked to it.
        builder.plan_again();
    }
    let is_deleted = network.metadata.deletion_timestamp.is_some();
    let mut leases = Leases::of(builder, network, usage);
    // Only a recorded prefix has been compared with all that other plans have chosen.
    let is_recorded = segment.as_ref() == network.segment() || !network.leases().is_empty();
    if let Some(segment) = segment.as_ref().filter(|_| is_recorded) {
        let hint = "it is being deleted\nhint: use another, or apply it again once it is gone";
        let closure = is_deleted.then(|| Cause::new(Reason::NetworkInUse, hint));
        let neighbours = LazyCell::new(|| taken.lan_usage(&key, segment));
        let addresses = leases.grant(builder, segment, &neighbours, closure.or(refusal.clone()));
        builder.addresses.insert(key.clone(), addresses);
    }
    let (leases, trouble) = leases.finish();
    if segment.as_ref().is_some_and(|segment| segment.bridge.is_some()) {
        taken.planned.extend(leases.iter().map(|lease| (lease.address, key.clone())));
    }

    // Hosts keep an orphan's network, and report its address for as long as it exists.
    let is_needed = |lease: &&AddressLease| !usage.is_an_orphans(lease);
    let users: BTreeSet<_> =
        leases.iter().filter(is_needed).map(|one| one.instance.as_str()).collect();
    if is_deleted && (users.is_empty() || snapshot.kubernetes.uninstalling) {
        builder.remove_finalizer(network);
    }
    let obstacle = is_deleted.then(|| in_use(&users)).or(refusal).or(trouble);

    let mut status = NodeNetworkStatus {
        observed_generation: network.metadata.generation,
        ..network.status.clone().unwrap_or_default()
    };
    let mut known_hosts = std::mem::take(&mut status.hosts);
    let spans_hosts = segment.as_ref().is_some_and(|segment| segment.vni.is_some());
    let mut hosts = BTreeSet::from_iter(
        leases.iter().flat_map(|lease| [lease.host.as_str(), &lease.moving_to]),
    );
    hosts.remove("");
    // A host whose VM has lost its address must learn that, to cut the VM off.
    let with_a_vm = usage.claims.iter().filter(|claim| claim.has_vm).map(|claim| claim.host);
    // A host reports released addresses only for the networks in its spec. Keep this one there
    // until the release is in the network's status.
    let releasing = network.leases().iter().filter(|lease| lease.state == LeaseState::Held);
    let releasing = releasing.map(|lease| lease.host.as_str()).filter(|host| !host.is_empty());
    for host in BTreeSet::from_iter(with_a_vm.chain(releasing).chain(hosts.iter().copied())) {
        let id = NetworkId { site: snapshot.settings.site.clone(), key: key.clone() };
        builder.host_spec(host).networks.push(id);
    }
    for host in hosts {
        let address = match snapshot.host(host).and_then(|host| host.status.as_ref()?.address) {
            Some(IpAddr::V4(address)) => Some(address),
            Some(IpAddr::V6(_)) => None,
            None => known_hosts.remove(host),
        };
        status.hosts.extend(address.filter(|_| spans_hosts).map(|address| (host.into(), address)));
    }
    (status.segment, status.leases) = (segment, leases);
    let is_ready = obstacle.is_none();
    let cause = obstacle.unwrap_or(Reason::Ready.into());
    status.conditions.set(ConditionType::Ready, is_ready, cause, builder.now);
    status.conditions.observe(network.metadata.generation);
    if network.status.as_ref() != Some(&status) {
        builder.push(Write::Status(NodeNetwork { status: Some(status), ..network.clone() }.into()));
    }
}

fn in_use(instances: &BTreeSet<&str>) -> Cause {
    let (count, names) =
        (instances.len(), Vec::from_iter(instances.iter().copied().take(MOST_NAMED)).join(", "));
    let hint = "hint: remove their NodeConfigs or take the network out of them, and it goes";
    let message = format!("it is deleted, and stays for {count} instances: {names}\n{hint}");
    Cause::new(Reason::NetworkInUse, message)
}
