//! What VMs take of a host, and whether it has that left.

use std::{collections::BTreeMap, ops::AddAssign};

use nodeboot_api::{Key, NodeHostStatus, Resources, Settings, Shape, VolumeId};

use crate::Snapshot;

#[derive(Clone, Default)]
pub(crate) struct Load {
    cpus: u64,
    pub memory: u64,
    disk: u64,
    pools: BTreeMap<String, u64>,
    /// How many of each name.
    devices: BTreeMap<String, u64>,
}

/// Why a host is no place for a VM: some words, and a name that they may end in.
pub(crate) type Refusal<'a> = (&'static str, &'a str);

impl Load {
    pub fn of_resources(Resources { cpus, memory }: Resources) -> Self {
        Self { cpus: cpus.into(), memory: memory.0, ..Self::default() }
    }

    pub fn of_volume(pool: &Option<String>, size: u64) -> Self {
        match pool {
            Some(pool) => Self { pools: [(pool.clone(), size)].into(), ..Self::default() },
            None => Self { disk: size, ..Self::default() },
        }
    }

    /// Leaves out as much of its volumes as their NodeVolumes account for.
    pub fn of_vm(snapshot: &Snapshot, instance: &Key, shape: &Shape) -> Self {
        let mut load = Self::of_resources(Resources { cpus: shape.cpus, memory: shape.memory });
        load.disk = shape.disk.unwrap_or(Settings::DEFAULT_DISK).0;
        shape.devices.iter().for_each(|name| *load.devices.entry(name.clone()).or_default() += 1);
        for volume in &shape.volumes {
            let id = VolumeId {
                site: String::new(),
                instance: instance.clone(),
                name: volume.name.clone(),
            };
            let recorded =
                snapshot.objects.volumes.get(&id.key()).map_or(0, |record| record.spec.size.0);
            load += &Self::of_volume(&volume.pool, volume.size.0.saturating_sub(recorded));
        }
        load
    }

    /// What [`Self::of_vm`] leaves out.
    pub fn of_recorded_volumes(snapshot: &Snapshot, instance: &Key, shape: &Shape) -> Self {
        let mut load = Self::default();
        for record in shape.volumes.iter().filter_map(|one| snapshot.volume(instance, &one.name)) {
            load += &Self::of_volume(&record.spec.pool, record.spec.size.0);
        }
        load
    }

    /// How much more this is than `other`, in each thing where it is more.
    pub fn beyond(mut self, other: &Self) -> Self {
        self.cpus = self.cpus.saturating_sub(other.cpus);
        self.memory = self.memory.saturating_sub(other.memory);
        self.disk = self.disk.saturating_sub(other.disk);
        for (name, size) in &mut self.pools {
            *size = size.saturating_sub(other.in_pool(name));
        }
        for (name, count) in &mut self.devices {
            *count = count.saturating_sub(other.devices_named(name));
        }
        self
    }

    fn devices_named(&self, name: &str) -> u64 {
        self.devices.get(name).copied().unwrap_or_default()
    }

    fn in_pool(&self, name: &str) -> u64 {
        self.pools.get(name).copied().unwrap_or_default()
    }

    /// What a host that has `booked` lacks for this.
    pub fn shortage(&self, host: &NodeHostStatus, booked: &Self) -> Option<Refusal<'_>> {
        let exceeds = |wanted: u64, booked: u64, most: u64| wanted > most.saturating_sub(booked);
        if exceeds(self.memory, booked.memory, host.capacity.memory.0) {
            return Some(("short of memory", ""));
        }
        for (name, count) in self.devices.iter().filter(|(_, count)| **count > 0) {
            let named = || host.devices.iter().filter(|device| device.name == *name);
            let usable = || named().filter(|device| device.fault.is_none());
            let free = usable().filter(|device| !device.taken).count() as u64;
            if exceeds(*count, booked.devices_named(name), free) {
                let why = match (named().next(), usable().next()) {
                    (None, _) => "with no device ",
                    (_, None) => "with a fault (see its status.devices) in device ",
                    _ => "short of device ",
                };
                return Some((why, name));
            }
        }
        let room = host.room.as_ref()?;
        if exceeds(self.cpus, booked.cpus, room.cpus.into()) {
            return Some(("short of CPUs", ""));
        }
        if exceeds(self.disk, booked.disk, if room.disk_is_full { 0 } else { room.disk.0 }) {
            return Some(("short of disk", ""));
        }
        self.pools.iter().find_map(|(name, size)| match room.pools.get(name) {
            None => Some(("with no pool ", name.as_str())),
            Some(most) => exceeds(*size, booked.in_pool(name), most.0)
                .then_some(("short of room in pool ", name)),
        })
    }
}

impl AddAssign<&Self> for Load {
    fn add_assign(&mut self, more: &Self) {
        self.cpus = self.cpus.saturating_add(more.cpus);
        self.memory = self.memory.saturating_add(more.memory);
        self.disk = self.disk.saturating_add(more.disk);
        for (name, size) in &more.pools {
            self.pools.insert(name.clone(), self.in_pool(name).saturating_add(*size));
        }
        for (name, count) in &more.devices {
            *self.devices.entry(name.clone()).or_default() += count;
        }
    }
}
