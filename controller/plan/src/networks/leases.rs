//! Which instance has each address of one network.
//!
//! ```text
//!  free ──> Reserved ──> Bound <──> Serving
//!   ^                      │
//!   └─────── Held <────────┘ its instance has let it go
//!   its host says that no VM has it
//! ```

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr},
};

use kube::ResourceExt;
use nodeboot_api::{
    AddressLease, AddressRange, Cause, Key, Kind, LeaseState, NodeHost, NodeNetwork, Reason,
    Segment, digest_of,
};

use super::{
    claims::{Claim, Claimant, Request, Usage},
    overlap::LanUsage,
    segment::number_of,
};
use crate::{builder::PlanBuilder, liveness, model::heartbeats::WATCH_STALE_AFTER};

pub(super) struct Leases<'a> {
    network: &'a NodeNetwork,
    usage: &'a Usage<'a>,
    recorded: BTreeMap<Ipv4Addr, &'a AddressLease>,
    taken: BTreeMap<Ipv4Addr, AddressLease>,
    /// By instance, the recorded addresses that no VM has.
    free_again: BTreeMap<&'a str, Vec<Ipv4Addr>>,
    trouble: Option<Cause>,
}

impl<'a> Leases<'a> {
    /// Starts from the addresses that VMs have, or may have.
    pub fn of(builder: &mut PlanBuilder, network: &'a NodeNetwork, usage: &'a Usage) -> Self {
        let mut leases = Self {
            network,
            usage,
            recorded: network.leases().iter().map(|lease| (lease.address, lease)).collect(),
            taken: BTreeMap::new(),
            free_again: BTreeMap::new(),
            trouble: None,
        };
        // Two VMs can have one address only after etcd was restored. Hosts cut the loser off.
        let mut claims = Vec::from_iter(&usage.claims);
        claims.sort_by_cached_key(|claim| (!claim.has_vm, !leases.is_recorded(claim)));
        claims.into_iter().for_each(|claim| leases.take(claim));

        let (snapshot, key) = (builder.snapshot, Key::of(network));
        for old in network.leases() {
            if leases.taken.contains_key(&old.address) {
                continue;
            }
            let is_unreadable =
                |kind, name: &str| snapshot.objects.unreadable.contains(&(kind, key.sibling(name)));
            if is_unreadable(Kind::NodeInstance, &old.instance)
                || is_unreadable(Kind::NodeConfig, &old.config)
            {
                leases.taken.insert(old.address, old.clone());
            } else if may_have_a_vm(builder, old) {
                let held = AddressLease { state: LeaseState::Held, ..old.clone() };
                leases.taken.insert(old.address, held);
            } else {
                leases.free_again.entry(&old.instance).or_default().push(old.address);
            }
        }
        for lease in leases.taken.values_mut() {
            if lease.state == LeaseState::Held && lease.release_id.is_empty() {
                let parts = [key.to_string(), lease.address.to_string(), builder.now.to_string()];
                lease.release_id = digest_of(parts)[..16].to_owned();
            }
        }
        leases
    }

    fn is_recorded(&self, claim: &Claim) -> bool {
        self.recorded.get(&claim.address.addr()).is_some_and(|old| claim.is_for(old))
    }

    fn take(&mut self, claim: &Claim) {
        let address = claim.address.addr();
        let old = self.recorded.get(&address);
        // A host that is silent, or has yet to report, may have a VM with it.
        let is_anothers = old.is_some_and(|old| {
            let has_moved = old.state != LeaseState::Held && old.uid == claim.lease().uid;
            !old.host.is_empty() && !claim.is_for(old) && !has_moved
        });
        match self.taken.get(&address) {
            None if is_anothers && !claim.has_vm => {}
            None => {
                let mut lease = claim.lease();
                if lease.state == LeaseState::Held && self.is_recorded(claim) {
                    lease.release_id = old.map(|old| old.release_id.clone()).unwrap_or_default();
                }
                self.taken.insert(address, lease);
            }
            Some(winner) if claim.has_vm && !claim.is_for(winner) => {
                let (Claim { instance, host, .. }, holder) = (claim, &winner.instance);
                let hint = "hint: delete its NodeInstance, or purge it if it is an orphan";
                let message = format!(
                    "the VM of {instance} on {host} is cut off, as {address} is leased to {holder} on {}\n{hint}",
                    winner.host
                );
                self.trouble.get_or_insert(Cause::new(Reason::AddressTaken, message));
            }
            Some(_) => {}
        }
    }

    /// Gives each replica an address, and returns those that are on record. With a `closure`,
    /// none that is new.
    pub fn grant(
        &mut self,
        builder: &mut PlanBuilder,
        segment: &Segment,
        neighbours: &LazyCell<LanUsage, impl FnOnce() -> LanUsage>,
        closure: Option<Cause>,
    ) -> BTreeMap<String, Result<Ipv4Addr, Cause>> {
        let (mut granted, mut unserved) = (BTreeMap::new(), Vec::new());
        // Two networks may have reserved one address at the same time.
        for free in self.free_again.values_mut() {
            free.retain(|address| !neighbours.addresses.contains(address));
        }
        let mut by_instance = BTreeMap::<String, Vec<Ipv4Addr>>::new();
        for lease in self.taken.values() {
            by_instance.entry(lease.instance.clone()).or_default().push(lease.address);
        }
        for request in self.usage.requests(&self.network.name_any()) {
            let name = &request.instance.name;
            let own = by_instance.get(name).map(Vec::as_slice).unwrap_or_default();
            if let Some(address) = self.keep(&request, segment, own) {
                let is_on_record = self
                    .recorded
                    .get(&address)
                    .is_some_and(|old| old.instance == *name && old.state != LeaseState::Held);
                granted.extend(is_on_record.then(|| (name.clone(), Ok(address))));
            } else if let Some(cause) = self.awaited_release(builder, &request, own) {
                granted.insert(name.clone(), Err(cause));
            } else {
                unserved.push(request);
            }
        }
        if unserved.is_empty() || closure.is_none() && !hosts_have_reported(builder) {
            return granted;
        }
        let hosts = builder.snapshot.objects.hosts.values();
        let kept: BTreeSet<IpAddr> = hosts
            .filter_map(|host| host.status.as_ref()?.address)
            .chain(neighbours.addresses.iter().copied().chain(segment.gateway).map(IpAddr::from))
            .collect();
        let mut refusal = closure;
        for request in unserved {
            let found = match (&refusal, request.fixed) {
                (Some(cause), _) => Err(cause.clone()),
                (None, Some(address)) => self.check_fixed(address, segment, &kept, neighbours),
                (None, None) => {
                    self.find_free(&request, segment.range, &kept).inspect_err(|cause| {
                        refusal = Some(self.trouble.insert(cause.clone()).clone());
                    })
                }
            };
            match found {
                Ok(address) => self.reserve(&request, address, ""),
                Err(cause) => _ = granted.insert(request.instance.name, Err(cause)),
            }
        }
        granted
    }

    /// The address that a replica has had, if it can have it still.
    fn keep(&mut self, request: &Request, segment: &Segment, own: &[Ipv4Addr]) -> Option<Ipv4Addr> {
        let suits = |address: &Ipv4Addr| request.fixed.is_none_or(|fixed| fixed == *address);
        let own = own.iter().copied().filter(suits).map(|address| &self.taken[&address]);
        let is_built = |lease: &&AddressLease| lease.state != LeaseState::Reserved;
        let (held, bound): (Vec<_>, Vec<_>) = own.partition(|one| one.state == LeaseState::Held);
        if let Some(lease) = bound.into_iter().max_by_key(is_built) {
            return Some(lease.address);
        }
        let is_placed_apart = |orphan: &Claim| {
            let mut claims = self.usage.claims.iter().filter(|one| one.instance == orphan.instance);
            claims.any(|one| {
                matches!(one.claimant, Claimant::Instance { .. }) && one.host != orphan.host
            })
        };
        let is_adoptable = |claim: &&Claim| {
            matches!(claim.claimant, Claimant::Orphan(orphan) if !orphan.superseded)
                && held.iter().any(|lease| claim.is_for(lease))
                && !is_placed_apart(claim)
        };
        let orphan = (!held.is_empty()).then(|| self.usage.orphans().find(is_adoptable)).flatten();
        let (address, host) = match orphan {
            Some(claim) => (claim.address.addr(), claim.host),
            None => {
                let free = self.free_again.get(request.instance.name.as_str())?.iter().copied();
                let is_valid = |address: &Ipv4Addr| {
                    segment.prefix.contains(address) && !self.taken.contains_key(address)
                };
                (free.filter(suits).find(is_valid)?, "")
            }
        };
        self.reserve(request, address, host);
        Some(address)
    }

    /// A host that is heard from soon says whether its VM is gone, and the replica then keeps its address.
    fn awaited_release(
        &self,
        builder: &PlanBuilder,
        request: &Request,
        own: &[Ipv4Addr],
    ) -> Option<Cause> {
        let AddressLease { host, address, .. } =
            own.iter().map(|address| &self.taken[address]).find(|lease| {
                lease.state == LeaseState::Held
                    && !self.usage.is_an_orphans(lease)
                    && request.fixed.is_none_or(|fixed| fixed == lease.address)
                    && builder.snapshot.host(&lease.host).is_some_and(|host| !host.is_silent())
            })?;
        let hint = format!("hint: if this lasts, run `nodeboot-controller enroll {host}` again");
        Some(Cause::new(
            Reason::Pending,
            format!("waiting for {host} to release {address}\n{hint}"),
        ))
    }

    fn reserve(&mut self, request: &Request, address: Ipv4Addr, host: &str) {
        let lease = AddressLease {
            address,
            instance: request.instance.name.clone(),
            config: request.config.name_any(),
            state: LeaseState::Reserved,
            host: host.into(),
            moving_to: String::new(),
            uid: String::new(),
            release_id: String::new(),
        };
        self.taken.insert(address, lease);
    }

    fn check_fixed(
        &self,
        address: Ipv4Addr,
        Segment { prefix, .. }: &Segment,
        kept: &BTreeSet<IpAddr>,
        neighbours: &LanUsage,
    ) -> Result<Ipv4Addr, Cause> {
        let refuse = |reason, why: String| {
            Err(Cause::new(reason, format!("{address} {why}\nhint: give another in addresses")))
        };
        if address <= prefix.network() || address >= prefix.broadcast() {
            refuse(Reason::Invalid, format!("is not within {prefix}"))
        } else if kept.contains(&address.into()) {
            refuse(Reason::AddressTaken, "is the gateway's, a host's or another network's".into())
        } else if neighbours
            .ranges
            .iter()
            .any(|range| (range.first..=range.last).contains(&address))
        {
            refuse(Reason::AddressTaken, "is in another NodeNetwork's range".into())
        } else if let Some(lease) = self.taken.get(&address) {
            refuse(Reason::AddressTaken, format!("is leased to {}", lease.instance))
        } else {
            self.check_room().map(|()| address)
        }
    }

    fn check_room(&self) -> Result<(), Cause> {
        let most = NodeNetwork::MOST_LEASES;
        let message = || format!("it has {most} leases, the limit\nhint: use another network too");
        (self.taken.len() < most)
            .then_some(())
            .ok_or_else(|| Cause::new(Reason::PoolExhausted, message()))
    }

    /// Starting from a hash of the name gives the same address again, and seldom one that a VM has
    /// which a restored etcd knows nothing of.
    fn find_free(
        &self,
        request: &Request,
        range: AddressRange,
        kept: &BTreeSet<IpAddr>,
    ) -> Result<Ipv4Addr, Cause> {
        self.check_room()?;
        let (first, last) = (u32::from(range.first), u32::from(range.last));
        let start = first + number_of([&request.instance.name]) % (last.saturating_sub(first) + 1);
        let mut candidates = (start..=last).chain(first..start).map(Ipv4Addr::from);
        let is_free =
            |one: &Ipv4Addr| !self.taken.contains_key(one) && !kept.contains(&(*one).into());
        candidates.find(is_free).ok_or_else(|| {
            let hint = "hint: widen its range, use another network, or run fewer replicas";
            Cause::new(Reason::PoolExhausted, format!("every address of {range} is taken\n{hint}"))
        })
    }

    /// Also what is wrong with the network, if anything is.
    pub fn finish(self) -> (Vec<AddressLease>, Option<Cause>) {
        (self.taken.into_values().collect(), self.trouble)
    }
}

/// False once its host has said that it has none, or has been given up by deleting its NodeHost.
fn may_have_a_vm(builder: &mut PlanBuilder, lease: &AddressLease) -> bool {
    let has_released = |host: &NodeHost| {
        host.status.iter().any(|status| status.released_leases.contains(&lease.release_id))
    };
    !lease.host.is_empty()
        && !builder.snapshot.host(&lease.host).is_some_and(has_released)
        && !liveness::is_gone(builder, &lease.host)
}

/// While the controller was not listening, etcd may have been restored and have lost leases. Hosts
/// report such VMs as orphans after their next heartbeat.
fn hosts_have_reported(builder: &mut PlanBuilder) -> bool {
    let (snapshot, now) = (builder.snapshot, builder.now);
    let Some(cluster) = &snapshot.settings.cluster else { return true };
    builder.plan_again();
    let Some(since) = snapshot.heartbeats.listening_since(now) else {
        builder.wake_at(now + WATCH_STALE_AFTER);
        return false;
    };
    builder.has_passed(since + cluster.silence / 2)
}
