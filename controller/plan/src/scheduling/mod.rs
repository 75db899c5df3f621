//! Chooses a host for each instance.

mod candidate;
pub(crate) mod groups;
mod home;
mod load;
mod quotas;
mod resizing;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use kube::ResourceExt;
use nodeboot_api::{
    Availability, Cause, Key, NodeConfig, NodeHost, NodeInstance, Reason, Settings, Spread,
    StoredVolume,
};

use self::{
    candidate::{Candidate, Match},
    groups::Group,
    load::{Load, Refusal},
    quotas::Ledger,
};
use crate::{
    Snapshot,
    builder::selection::Selection,
    model::write_tracker::Booking,
    template::{Template, revision},
};

/// The hosts, and what has been promised of each, this plan's own placements included.
pub(crate) struct Scheduler<'a> {
    snapshot: &'a Snapshot,
    hosts: BTreeMap<&'a str, Candidate<'a>>,
    groups: BTreeMap<Key, Group<'a>>,
    /// By namespace, from the first time that its quota is asked about.
    ledgers: BTreeMap<String, Ledger>,
    has_bookings: bool,
    has_read_bookings: bool,
}

/// One VM that needs a host.
struct Request<'r> {
    ordinal: u32,
    wanted: Load,
    /// It takes over an orphan, which has its room already.
    adopts: bool,
    with_image: &'r BTreeSet<&'r str>,
    refusal: &'r dyn Fn(&Candidate) -> Option<&'static str>,
}

/// How many replicas of one NodeConfig each host has.
pub(crate) type Siblings<'a> = BTreeMap<&'a str, u32>;

pub(crate) fn siblings<'a>(instances: &[&'a NodeInstance]) -> Siblings<'a> {
    let mut counts = Siblings::new();
    let hosts = instances.iter().flat_map(|instance| hosts_of(instance));
    hosts.for_each(|host| *counts.entry(host).or_default() += 1);
    counts
}

/// An instance that is moving reserves resources on both.
fn hosts_of(instance: &NodeInstance) -> impl Iterator<Item = &str> {
    [instance.spec.host.as_str()].into_iter().chain(instance.spec.moving_to.as_deref())
}

impl<'a> Scheduler<'a> {
    pub fn new(snapshot: &'a Snapshot, selection: &Selection) -> Self {
        let candidate = |(key, host): (&'a Key, &'a NodeHost)| {
            let status = host.status.as_ref()?;
            let closed = match host.spec.availability {
                Availability::Active => host.is_silent().then_some("silent"),
                Availability::Cordoned => Some("cordoned"),
                Availability::Maintenance => Some("in maintenance"),
                Availability::Drained => Some("drained"),
                Availability::Other(_) => Some("of an unknown availability"),
            };
            let booked = Load::of_resources(status.taken);
            Some((key.name.as_str(), Candidate { host, status, booked, closed }))
        };
        let mut groups = groups::all(snapshot, selection);
        for (_, Booking { config, host, .. }) in snapshot.writes.bookings() {
            let group = snapshot.objects.configs.get(config).and_then(groups::key);
            if let Some(group) = group.and_then(|key| groups.get_mut(&key)) {
                group.host.get_or_insert(host);
            }
        }
        let hosts = snapshot.objects.hosts.iter().filter_map(candidate).collect();
        Self {
            snapshot,
            hosts,
            groups,
            ledgers: BTreeMap::new(),
            has_bookings: false,
            has_read_bookings: false,
        }
    }

    /// Whether a decision since the last call has depended on what other objects take of the hosts.
    pub fn take_has_read_bookings(&mut self) -> bool {
        std::mem::take(&mut self.has_read_bookings)
    }

    /// On first use, which most plans never come to.
    fn load_bookings(&mut self) {
        self.has_read_bookings = true;
        if std::mem::replace(&mut self.has_bookings, true) {
            return;
        }
        let snapshot = self.snapshot;
        for (key, instance) in &snapshot.objects.instances {
            let Some(vm) = &instance.spec.vm else { continue };
            let mut load = Load::of_vm(snapshot, key, &vm.shape);
            // A VM that is to shrink has its old size until it has restarted.
            if let Some(built) = instance.built() {
                load += &Load::of_vm(snapshot, key, &built.shape).beyond(&load);
            }
            hosts_of(instance).for_each(|host| self.book(host, &load));
            if let Some(host) = &instance.spec.moving_to {
                self.book(host, &Load::of_recorded_volumes(snapshot, key, &vm.shape));
            }
        }
        for (key, Booking { host, shape, .. }) in snapshot.writes.bookings() {
            let stored = snapshot
                .objects
                .instances
                .get(key)
                .filter(|one| hosts_of(one).any(|has| has == host));
            let booked = stored.and_then(|one| one.spec.vm.as_ref());
            let booked = booked.map(|vm| Load::of_vm(snapshot, key, &vm.shape)).unwrap_or_default();
            self.book(host, &Load::of_vm(snapshot, key, shape).beyond(&booked));
        }
        for volume in snapshot.objects.volumes.values().map(|volume| &volume.spec) {
            self.book(&volume.host, &Load::of_volume(&volume.pool, volume.size.0));
        }
    }

    fn book(&mut self, host: &str, load: &Load) {
        if let Some(candidate) = self.hosts.get_mut(host) {
            candidate.booked += load;
        }
    }

    fn matching(&self, settings: &Settings, siblings: &Siblings) -> Match<'a> {
        // Replicas share one image, and so one architecture.
        let of_siblings = || {
            let host = siblings.keys().find_map(|name| self.hosts.get(name))?;
            Some(host.status.architecture.as_str())
        };
        Match {
            selector: settings.host_selector.clone().and_then(|one| one.try_into().ok()),
            architecture: settings.architecture.map(|one| one.machine()).or_else(of_siblings),
        }
    }

    /// The hosts that match a NodeConfig and are not being emptied.
    pub fn hosts_for(&self, settings: &Settings, siblings: &Siblings) -> Vec<&'a str> {
        let matching = self.matching(settings, siblings);
        let fits = |one: &Candidate| {
            one.host.spec.availability != Availability::Drained && matching.refusal(one).is_none()
        };
        self.hosts.iter().filter(|(_, one)| fits(one)).map(|(name, _)| *name).collect()
    }

    /// Why an instance that was placed before its group changed cannot reach the others.
    pub fn apart(&self, config: &NodeConfig, instance: &NodeInstance) -> Option<Cause> {
        let (own, home) =
            (instance.spec.host.as_str(), self.groups.get(&groups::key(config)?)?.host?);
        let message = || {
            format!(
                "it is on {own}, and its placementGroup on {home}\nhint: delete the NodeInstance, and it is made anew there"
            )
        };
        (own != home && self.is_open(own))
            .then(|| Cause::new(Reason::Unschedulable, message()).about(Key::of(instance)))
    }

    /// Says so if replicas share a host while another has room, and at least two fewer.
    pub fn imbalance(&mut self, template: &Template, siblings: &Siblings) -> Option<Cause> {
        let settings = template.config.settings();
        let placed = siblings.iter().filter(|(name, _)| self.hosts.contains_key(*name));
        let (crowded, most) = placed.max_by_key(|(name, count)| (**count, Reverse(**name)))?;
        if *most < 2 || !settings.placement_group.is_empty() {
            return None;
        }
        let (matching, interfaces) =
            (self.matching(settings, siblings), revision::interfaces(settings, 0));
        let key = template.config.instance_key(0);
        let wanted = Load::of_vm(self.snapshot, &key, &template.shape(self.snapshot, 0));
        let count = |name: &str| siblings.get(name).copied().unwrap_or_default();
        let snapshot = self.snapshot;
        let could_take_one = |(name, one): &(&&str, &Candidate)| {
            count(name) + 2 <= *most
                && one.closed.is_none()
                && matching.refusal(one).is_none()
                && one.lacks(snapshot, template, &interfaces).is_none()
        };
        self.hosts.iter().find(could_take_one)?;
        self.load_bookings();
        let mut emptier = self.hosts.iter().filter(could_take_one);
        let (other, _) =
            emptier.find(|(_, one)| wanted.shortage(one.status, &one.booked).is_none())?;
        let hint = match settings.volumes.is_empty() {
            true => "delete a NodeInstance there, and it is placed anew",
            false => "their volumes keep them there; new replicas are spread",
        };
        let message = format!(
            "{most} replicas are on {crowded}, and {} on {other}\nhint: {hint}",
            count(other)
        );
        Some(Cause::new(Reason::NotSpread, message))
    }

    /// Whether a host still takes new VMs.
    pub fn is_open(&self, host: &str) -> bool {
        self.hosts.get(host).is_some_and(|candidate| candidate.closed.is_none())
    }

    /// Chooses a host and reserves its resources on it.
    pub fn place(
        &mut self,
        template: &Template,
        ordinal: u32,
        siblings: &mut Siblings<'a>,
        with_image: &BTreeSet<&str>,
    ) -> Result<&'a str, Cause> {
        let (key, shape) =
            (template.config.instance_key(ordinal), template.shape(self.snapshot, ordinal));
        let wanted = Load::of_vm(self.snapshot, &key, &shape);
        self.load_bookings();
        let (home, adopts) = match self.orphans_host(&key) {
            Some(host) => (Some(host), true),
            None => (self.volumes_host(template, &key)?, false),
        };
        let refusal = |one: &Candidate| {
            home.is_some_and(|home| home != one.host.name_any()).then_some("without its data")
        };
        let request = Request { ordinal, wanted, adopts, with_image, refusal: &refusal };
        // One that is leaving its host has its quota already, and keeps its size if it gets no more.
        if self.snapshot.objects.instances.get(&key).is_some_and(|one| one.spec.vm.is_some()) {
            return self.choose(template, siblings, &request);
        }
        self.within_quota(&key, &shape, |own| own.choose(template, siblings, &request))
    }

    /// The same for a VM that brings its disks along.
    pub fn place_moved(
        &mut self,
        template: &Template,
        instance: &NodeInstance,
        siblings: &mut Siblings<'a>,
        refusal: &dyn Fn(&NodeHost) -> Option<&'static str>,
    ) -> Result<&'a str, Cause> {
        let (snapshot, key, ordinal) = (self.snapshot, Key::of(instance), instance.spec.ordinal);
        let shape = instance.spec.vm.as_ref().map(|vm| vm.shape.clone()).unwrap_or_default();
        let mut wanted = Load::of_vm(snapshot, &key, &shape);
        wanted += &Load::of_recorded_volumes(snapshot, &key, &shape);
        self.load_bookings();
        let refusal = |one: &Candidate| {
            let is_its = |stored: &StoredVolume| {
                stored.id.instance == key
                    && stored.id.site == snapshot.settings.site
                    && shape.volumes.iter().any(|own| own.name == stored.id.name)
            };
            let has_a_copy =
                one.orphan(snapshot, &key).is_some() || one.status.volumes.iter().any(is_its);
            refusal(one.host).or(has_a_copy.then_some("with an older copy of it"))
        };
        self.choose(
            template,
            siblings,
            &Request {
                ordinal,
                wanted,
                adopts: false,
                with_image: &BTreeSet::new(),
                refusal: &refusal,
            },
        )
    }

    fn choose(
        &mut self,
        template: &Template,
        siblings: &mut Siblings<'a>,
        request: &Request,
    ) -> Result<&'a str, Cause> {
        let &Request { ordinal, ref wanted, adopts, with_image, .. } = request;
        let (key, settings) = (template.config.instance_key(ordinal), template.config.settings());
        let (matching, revision) = (self.matching(settings, siblings), template.revision(ordinal));
        let interfaces = revision::interfaces(settings, ordinal);
        let has_leases = interfaces.iter().any(|one| one.node_network);
        let group_key = groups::key(template.config);
        let group =
            group_key.as_ref().and_then(|key| self.groups.get(key)).copied().unwrap_or_default();
        let mut refusals = BTreeMap::<Refusal, u32>::new();
        let mut best = None;
        for (name, candidate) in &self.hosts {
            let replicas_here = siblings.get(name).copied().unwrap_or_default();
            let superseded = candidate.orphan(self.snapshot, &key).filter(|one| one.superseded);
            // One on a NodeNetwork has an address that is no longer the instance's.
            let holds_superseded_vm = superseded
                .is_some_and(|one| one.revision != revision || has_leases)
                || candidate.host.spec.tombstones.iter().any(|tombstone| tombstone.instance == key);
            let is_crowded = settings.spread == Spread::Required && replicas_here > 0;
            let when = |holds: bool, why| holds.then_some((why, ""));
            let refusal = (request.refusal)(candidate)
                .map(|why| (why, ""))
                .or(candidate.closed.map(|why| (why, "")))
                .or_else(|| matching.refusal(candidate))
                .or_else(|| {
                    let for_a_new_vm = candidate
                        .lacks(self.snapshot, template, &interfaces)
                        .or(when(
                            group.host.is_some_and(|host| host != *name),
                            "without the rest of its placementGroup",
                        ))
                        .or(when(holds_superseded_vm, "holding its superseded VM"))
                        .or(when(
                            candidate.has_stale_copy(&key),
                            "still deleting an older copy of it",
                        ))
                        .or(when(is_crowded, "running another replica"))
                        .or_else(|| wanted.shortage(candidate.status, &candidate.booked));
                    for_a_new_vm.filter(|_| !adopts)
                });
            if let Some(why) = refusal {
                *refusals.entry(why).or_default() += 1;
                continue;
            }
            // A superseded VM would be adopted, with a disk that has fallen behind.
            let free = candidate.status.capacity.memory.0.saturating_sub(candidate.booked.memory);
            let score = (
                superseded.is_none(),
                free >= group.memory,
                Reverse(replicas_here),
                with_image.contains(name),
            );
            best = best.max(Some((score, free, Reverse(*name))));
        }
        let Some((_, _, Reverse(name))) = best else { return Err(unschedulable(&refusals)) };
        self.book(name, wanted);
        group_key
            .and_then(|key| self.groups.get_mut(&key))
            .into_iter()
            .for_each(|group| group.host = Some(name));
        *siblings.entry(name).or_default() += 1;
        Ok(name)
    }
}

fn unschedulable(refusals: &BTreeMap<Refusal, u32>) -> Cause {
    let groups: Vec<String> =
        refusals.iter().map(|((why, name), count)| format!("{count} {why}{name}")).collect();
    let message = if groups.is_empty() {
        "there is no NodeHost; start `nodeboot daemon --kubeconfig FILE` on one".to_owned()
    } else {
        format!("no host fits: {}", groups.join(", "))
    };
    Cause::new(Reason::Unschedulable, message)
}
