//! Holds each namespace to its ResourceQuotas. Only what would use more is refused.

use std::collections::BTreeMap;

use nodeboot_api::{
    Cause, Key, NodeHost, Orphan, Reason, Resources, Settings, Shape, Size, StoredVolume,
};

use super::Scheduler;
use crate::{
    Quota, Snapshot,
    model::{quota::QuotaResource, snapshot::in_namespace},
    template::Template,
};

/// Memory and storage are in bytes.
type Amounts = BTreeMap<QuotaResource, u64>;

/// What one instance has, or has been promised. Each part is the most that any source gives for it.
#[derive(Clone, Default)]
struct Usage {
    cpus: u64,
    memory: u64,
    disk: u64,
    volumes: BTreeMap<String, u64>,
    devices: BTreeMap<String, u64>,
}

impl Usage {
    fn cover_resources(&mut self, Resources { cpus, memory }: Resources) {
        (self.cpus, self.memory) = (self.cpus.max(cpus.into()), self.memory.max(memory.0));
    }

    fn cover_volume(&mut self, name: &str, size: Size) {
        let known = self.volumes.entry(name.into()).or_default();
        *known = size.0.max(*known);
    }

    fn cover_devices(&mut self, names: &[String]) {
        for name in names {
            let known = self.devices.entry(name.clone()).or_default();
            *known = (names.iter().filter(|other| *other == name).count() as u64).max(*known);
        }
    }

    fn cover(&mut self, shape: &Shape) {
        self.cover_devices(&shape.devices);
        self.cover_resources(Resources { cpus: shape.cpus, memory: shape.memory });
        self.disk = self.disk.max(shape.disk.unwrap_or(Settings::DEFAULT_DISK).0);
        shape.volumes.iter().for_each(|volume| self.cover_volume(&volume.name, volume.size));
    }

    fn amounts(&self) -> Amounts {
        use QuotaResource::{Cpus, Devices, DevicesNamed, Memory, Storage};
        let storage = self.volumes.values().fold(self.disk, |sum, size| sum.saturating_add(*size));
        let devices = self.devices.values().sum();
        let named = self.devices.iter().map(|(name, count)| (DevicesNamed(name.clone()), *count));
        let fixed =
            [(Cpus, self.cpus), (Memory, self.memory), (Storage, storage), (Devices, devices)];
        fixed.into_iter().chain(named).collect()
    }
}

/// One namespace's usage.
pub(super) struct Ledger {
    by_instance: BTreeMap<String, Usage>,
    total: Amounts,
    /// A host has yet to list VMs that were let go there, so the total is too low.
    awaits_orphans: bool,
}

pub(super) fn has_any(snapshot: &Snapshot, namespace: &str) -> bool {
    in_namespace(&snapshot.kubernetes.quotas, namespace)
        .any(|(_, quota)| *quota != Quota::default())
}

/// Whether it has given more memory to VMs than its instances and its orphans account for.
fn has_unlisted_vms(snapshot: &Snapshot, name: &str, host: &NodeHost) -> bool {
    let seen = snapshot
        .objects
        .instances
        .values()
        .filter(|one| one.spec.host == name && one.status.is_some());
    let shapes = seen.filter_map(|one| {
        one.built().map(|vm| &vm.shape).or(one.spec.vm.as_ref().map(|vm| &vm.shape))
    });
    let known = shapes.fold(0, |sum: u64, shape| sum.saturating_add(shape.memory.0));
    host.status
        .iter()
        .any(|status| status.allocated.memory.0.saturating_sub(status.taken.memory.0) > known)
}

/// Leaves out those that a tombstone has stopped or is about to, as their quota has been given to others.
fn lasting_orphans(host: &NodeHost) -> impl Iterator<Item = &Orphan> {
    let has_tombstone =
        |orphan: &Orphan| host.spec.tombstones.iter().any(|one| one.instance == orphan.instance);
    let orphans = host.status.iter().flat_map(|status| &status.orphans);
    orphans.filter(move |one| !one.superseded && !has_tombstone(one))
}

fn sum(mut one: Amounts, other: Amounts) -> Amounts {
    for (what, more) in other {
        let amount = one.entry(what).or_default();
        *amount = amount.saturating_add(more);
    }
    one
}

/// Has only what `one` has more of.
fn difference(mut one: Amounts, other: &Amounts) -> Amounts {
    one.retain(|what, amount| {
        *amount = amount.saturating_sub(other.get(what).copied().unwrap_or_default());
        *amount > 0
    });
    one
}

impl Ledger {
    pub fn of(snapshot: &Snapshot, namespace: &str) -> Self {
        let (objects, mut all) = (&snapshot.objects, BTreeMap::<String, Usage>::new());
        for (key, instance) in in_namespace(&objects.instances, namespace) {
            let shapes = instance
                .spec
                .vm
                .iter()
                .map(|vm| &vm.shape)
                .chain(instance.built().map(|vm| &vm.shape));
            shapes.for_each(|shape| all.entry(key.name.clone()).or_default().cover(shape));
        }
        for (key, booking) in
            snapshot.writes.bookings().filter(|(key, _)| key.namespace == namespace)
        {
            all.entry(key.name.clone()).or_default().cover(&booking.shape);
        }
        for (_, volume) in in_namespace(&objects.volumes, namespace) {
            let id = volume.id();
            all.entry(id.instance.name).or_default().cover_volume(&id.name, volume.spec.size);
        }
        // A volume's data can outlive its NodeVolume.
        let stored =
            objects.hosts.values().flat_map(|host| &host.status).flat_map(|status| &status.volumes);
        for StoredVolume { id, size, .. } in stored.filter(|one| {
            one.id.instance.namespace == namespace && one.id.site == snapshot.settings.site
        }) {
            all.entry(id.instance.name.clone()).or_default().cover_volume(&id.name, *size);
        }
        // Or `deletionPolicy: Orphan` would free the quota, and leave the VMs running.
        let orphans = objects
            .hosts
            .values()
            .flat_map(|host| lasting_orphans(host).map(move |one| (host, one)));
        for (host, orphan) in orphans.filter(|(_, one)| {
            one.instance.namespace == namespace && one.site == snapshot.settings.site
        }) {
            let usage = all.entry(orphan.instance.name.clone()).or_default();
            usage.cover_resources(orphan.resources);
            let devices = host.status.iter().flat_map(|status| &status.devices);
            let own = devices.filter(|device| device.orphan.as_ref() == Some(&orphan.domain));
            usage.cover_devices(&Vec::from_iter(own.map(|device| device.name.clone())));
        }
        let awaits_orphans = objects.hosts.iter().any(|(key, host)| {
            host.spec.left_behind.iter().any(|key| key.namespace == namespace)
                && !host.is_silent()
                && has_unlisted_vms(snapshot, &key.name, host)
        });
        Self {
            awaits_orphans,
            total: all.values().map(Usage::amounts).fold(Amounts::new(), sum),
            by_instance: all,
        }
    }

    /// The instance's usage with this shape, and how much more that is.
    fn growth(&self, instance: &Key, shape: &Shape) -> (Usage, Amounts) {
        let mut usage = self.by_instance.get(&instance.name).cloned().unwrap_or_default();
        let before = usage.amounts();
        usage.cover(shape);
        let more = difference(usage.amounts(), &before);
        (usage, more)
    }

    pub fn check(&self, snapshot: &Snapshot, instance: &Key, shape: &Shape) -> Result<(), Cause> {
        let (_, more) = self.growth(instance, shape);
        if self.awaits_orphans && !more.is_empty() {
            return Err(Cause::new(
                Reason::Pending,
                "waiting for a host to count the VMs that were let go",
            ));
        }
        for (key, quota) in in_namespace(&snapshot.kubernetes.quotas, &instance.namespace) {
            for (what, limit) in quota.limits() {
                let [more, used] =
                    [&more, &self.total].map(|all| all.get(&what).copied().unwrap_or_default());
                if more <= limit.saturating_sub(used) {
                    continue;
                }
                let [more, used, limit] = [more, used, limit].map(|amount| match what {
                    QuotaResource::Memory | QuotaResource::Storage => Size(amount).to_string(),
                    _ => amount.to_string(),
                });
                let message = format!(
                    "it needs {more} more {what}, and ResourceQuota {} has {used} of {limit} used\nhint: free some, or have requests.nodeboot.dev/{what} raised",
                    key.name
                );
                return Err(Cause::new(Reason::QuotaExceeded, message));
            }
        }
        Ok(())
    }

    /// As it will be once the instance has gone.
    pub fn without(mut self, instance: &Key) -> Self {
        let own = self.by_instance.remove(&instance.name).unwrap_or_default().amounts();
        self.total = difference(self.total, &own);
        self
    }

    pub fn charge(&mut self, instance: &Key, shape: &Shape) {
        let (usage, more) = self.growth(instance, shape);
        self.by_instance.insert(instance.name.clone(), usage);
        self.total = sum(std::mem::take(&mut self.total), more);
    }
}

impl Scheduler<'_> {
    /// Runs `reserve` only if the instance's namespace has quota for this shape, and then charges for it.
    pub fn within_quota<T>(
        &mut self,
        instance: &Key,
        shape: &Shape,
        reserve: impl FnOnce(&mut Self) -> Result<T, Cause>,
    ) -> Result<T, Cause> {
        let (snapshot, namespace) = (self.snapshot, &instance.namespace);
        if has_any(snapshot, namespace) {
            self.has_read_bookings = true;
            let ledger = self
                .ledgers
                .entry(namespace.clone())
                .or_insert_with(|| Ledger::of(snapshot, namespace));
            ledger.check(snapshot, instance, shape)?;
        }
        let reserved = reserve(self)?;
        self.ledgers
            .get_mut(namespace)
            .into_iter()
            .for_each(|ledger| ledger.charge(instance, shape));
        Ok(reserved)
    }

    /// Whether a new instance could take this one's place, which one over a lowered quota cannot.
    pub fn has_quota_to_recreate(&mut self, template: &Template, ordinal: u32) -> bool {
        let (snapshot, key) = (self.snapshot, template.config.instance_key(ordinal));
        self.has_read_bookings = true;
        !has_any(snapshot, &key.namespace)
            || Ledger::of(snapshot, &key.namespace)
                .without(&key)
                .check(snapshot, &key, &template.shape(snapshot, ordinal))
                .is_ok()
    }
}
