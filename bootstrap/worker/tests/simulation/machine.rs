//! What a host has that outlasts its daemon: disks, domains and guests.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use jiff::Timestamp;
use nodeboot_api::{Attachment, Cause, Key, LeasedAddress, Reason, Shape, Size, VolumeId};
use nodeboot_machine::{Identity, Power};
use nodeboot_network::{Port, Views};
use nodeboot_worker::{Record, Report, StoredVm};

use crate::{controller::SITE, images::BakedImages, jobs::Process};

pub struct Machine {
    pub memory: Size,
    pub devices: usize,
    /// By instance.
    pub vms: BTreeMap<String, Vm>,
    pub volumes: BTreeMap<VolumeId, Volume>,
    /// The revisions whose files are cached and verified.
    pub cache: BTreeSet<String>,
    pub downloading: BTreeSet<String>,
    pub images: BakedImages,
    pub is_in_maintenance: bool,
    pub networks: Views,
    /// The daemon's memory, which ends with it, as does the next.
    pub reports: BTreeMap<String, Report>,
    pub ports: BTreeMap<(Identity, LeasedAddress), Result<Port, Cause>>,
    pub fault: Option<Fault>,
    pub has_failed_a_save: bool,
    pub effects: Vec<Effect>,
    pub now: (Instant, Timestamp),
    last_serial: u32,
}

/// What is on a disk. Its copies have the same serial.
#[derive(Clone, Copy, Debug)]
pub struct Data {
    pub serial: u32,
    pub writes: u32,
}

pub fn volume_id(instance: &str, volume: &Attachment) -> VolumeId {
    VolumeId { site: SITE.into(), instance: Key::parse(instance), name: volume.name.clone() }
}

#[derive(Default)]
pub struct Vm {
    pub record: Option<Record>,
    pub root: Option<RootDisk>,
    pub domain: Option<Domain>,
    /// Tells its boots apart.
    pub boots: u32,
    /// Something has happened that would wake its worker.
    pub has_changed: bool,
    /// It ends with the daemon.
    pub job: Option<Process>,
    pub is_frozen: bool,
    /// Each has its data once it is whole.
    pub restored: BTreeMap<VolumeId, Option<Data>>,
    /// The move that has passed its point of no return, and the one that its paused domain waits for.
    pub sent: Option<String>,
    pub incoming: Option<String>,
}

#[derive(Clone, Debug)]
pub struct RootDisk {
    pub data: Data,
    pub owner: String,
    pub incarnation: u32,
    pub revision: String,
    pub node: Option<String>,
    pub lease: Option<LeasedAddress>,
    pub is_a_bake: bool,
    pub has_run: bool,
    pub init_is_done: bool,
    pub is_booting: bool,
}

pub struct Domain {
    pub power: Power,
    /// Its CPUs and devices.
    pub shape: (u32, usize),
    pub autostart: bool,
    pub has_booted: bool,
    pub is_shutting_down: bool,
    pub volumes: Vec<VolumeId>,
}

pub fn size_of_shape(shape: &Shape) -> (u32, usize) {
    (shape.cpus, shape.devices.len())
}

impl Domain {
    pub fn of(name: &str, built: &StoredVm) -> Self {
        let volumes = built.vm.shape.volumes.iter().map(|one| volume_id(name, one)).collect();
        Self {
            power: Power::Off,
            shape: size_of_shape(&built.vm.shape),
            autostart: false,
            has_booted: false,
            is_shutting_down: false,
            volumes,
        }
    }
}

pub struct Volume {
    pub data: Data,
    pub size: Size,
    pub has_data: bool,
}

/// Strikes after so many more effects.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Kill(u8),
    Error(u8),
}

#[derive(Debug)]
pub enum Effect {
    Started,
    Stopped {
        root: RootDisk,
        shape: (u32, usize),
        boot: u32,
    },
    RootErased(RootDisk),
    VolumeCreated(VolumeId),
    DataErased(VolumeId, Data),
    /// With what it had before.
    Restored(Option<Data>),
}

impl Machine {
    pub fn new(name: &str, now: (Instant, Timestamp)) -> Self {
        Self {
            last_serial: u32::from(name.as_bytes()[0]) << 24,
            memory: Size::gib(4),
            devices: 1,
            vms: BTreeMap::new(),
            volumes: BTreeMap::new(),
            cache: BTreeSet::new(),
            downloading: BTreeSet::new(),
            images: BakedImages::default(),
            is_in_maintenance: false,
            networks: Views::new(),
            reports: BTreeMap::new(),
            ports: BTreeMap::new(),
            fault: None,
            has_failed_a_save: false,
            effects: Vec::new(),
            now,
        }
    }

    pub fn new_data(&mut self) -> Data {
        self.last_serial += 1;
        Data { serial: self.last_serial, writes: 0 }
    }

    /// The root disk and the volumes that a VM has.
    pub fn data_of<'a>(&'a self, vm: &'a Vm) -> impl Iterator<Item = Data> + 'a {
        let volumes =
            vm.domain.iter().flat_map(|domain| &domain.volumes).map(|id| self.volumes[id].data);
        vm.root.iter().map(|root| root.data).chain(volumes)
    }

    pub fn is_killed(&self) -> bool {
        matches!(self.fault, Some(Fault::Kill(0)))
    }

    /// Comes before each effect. A daemon that has been killed has no more.
    pub fn permit(&mut self) -> Result<(), Cause> {
        match &mut self.fault {
            None => return Ok(()),
            Some(Fault::Kill(0)) => {}
            Some(Fault::Error(0)) => self.fault = None,
            Some(Fault::Kill(left) | Fault::Error(left)) => {
                *left -= 1;
                return Ok(());
            }
        }
        Err(Cause::new(Reason::HostError, "a fault"))
    }

    pub fn cut_power(&mut self) {
        for vm in self.vms.values_mut() {
            let restarts = vm.domain.as_ref().is_some_and(|domain| domain.autostart);
            vm.set_power(Power::Off);
            if restarts {
                vm.set_power(Power::On);
            }
        }
    }

    /// Downloads end, and guests write, and finish booting or shutting down.
    pub fn make_progress(&mut self) {
        let has_fetched = !self.downloading.is_empty();
        self.cache.append(&mut self.downloading);
        for vm in self.vms.values_mut() {
            vm.has_changed |= has_fetched;
            if let Some(domain) =
                vm.domain.as_ref().filter(|one| one.power == Power::On && !vm.is_frozen)
            {
                vm.root.iter_mut().for_each(|root| root.data.writes += 1);
                domain
                    .volumes
                    .iter()
                    .for_each(|id| self.volumes.get_mut(id).unwrap().data.writes += 1);
            }
            match (&mut vm.domain, &mut vm.root) {
                (Some(Domain { is_shutting_down: true, power: Power::On, .. }), _) => {
                    vm.set_power(Power::Off)
                }
                (Some(domain @ Domain { power: Power::On, has_booted: false, .. }), Some(root)) => {
                    (domain.has_booted, root.init_is_done, root.is_booting) = (true, true, false);
                    vm.has_changed = true;
                }
                _ => {}
            }
        }
    }
}

impl Vm {
    pub fn is_up(&self) -> bool {
        self.domain.as_ref().is_some_and(|domain| domain.power != Power::Off)
    }

    pub fn has_booted(&self) -> bool {
        self.domain.as_ref().is_some_and(|domain| domain.has_booted)
    }

    pub fn set_power(&mut self, power: Power) {
        let Some(domain) = &mut self.domain else { return };
        (domain.power, domain.has_booted, domain.is_shutting_down) = (power, false, false);
        self.boots += u32::from(power == Power::On);
        (self.has_changed, self.is_frozen, self.incoming) = (true, false, None);
    }

    /// A paused one does nothing.
    pub fn runs(&self) -> bool {
        self.domain
            .as_ref()
            .is_some_and(|domain| matches!(domain.power, Power::On | Power::Stalled))
    }
}
