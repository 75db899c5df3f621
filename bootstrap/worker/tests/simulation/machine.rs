//! What a host has that outlasts its daemon: disks, domains and guests.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use jiff::Timestamp;
use nodeboot_api::{Cause, LeasedAddress, Reason, Size, VolumeId};
use nodeboot_machine::{Identity, Power};
use nodeboot_network::{Port, Views};
use nodeboot_worker::{Record, Report};

pub struct Machine {
    pub memory: Size,
    /// By instance.
    pub vms: BTreeMap<String, Vm>,
    pub volumes: BTreeMap<VolumeId, Volume>,
    /// The revisions whose files are cached and verified.
    pub cache: BTreeSet<String>,
    pub downloading: BTreeSet<String>,
    pub is_in_maintenance: bool,
    pub networks: Views,
    /// The daemon's memory, which ends with it, as does the next.
    pub reports: BTreeMap<String, Report>,
    pub ports: BTreeMap<(Identity, LeasedAddress), Result<Port, Cause>>,
    pub fault: Option<Fault>,
    pub has_failed_a_save: bool,
    pub effects: Vec<Effect>,
    pub now: (Instant, Timestamp),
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
}

#[derive(Clone, Debug)]
pub struct RootDisk {
    pub owner: String,
    pub incarnation: u32,
    pub revision: String,
    pub node: Option<String>,
    pub lease: Option<LeasedAddress>,
    pub has_run: bool,
    pub init_is_done: bool,
    pub is_booting: bool,
}

pub struct Domain {
    pub power: Power,
    pub cpus: u32,
    pub autostart: bool,
    pub has_booted: bool,
    pub is_shutting_down: bool,
}

pub struct Volume {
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
    Stopped { root: RootDisk, cpus: u32, boot: u32 },
    RootErased(RootDisk),
    VolumeCreated(VolumeId),
    DataErased(VolumeId),
}

impl Machine {
    pub fn new(now: (Instant, Timestamp)) -> Self {
        Self {
            memory: Size::gib(4),
            vms: BTreeMap::new(),
            volumes: BTreeMap::new(),
            cache: BTreeSet::new(),
            downloading: BTreeSet::new(),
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

    /// Downloads end, and guests finish booting or shutting down.
    pub fn make_progress(&mut self) {
        let has_fetched = !self.downloading.is_empty();
        self.cache.append(&mut self.downloading);
        for vm in self.vms.values_mut() {
            vm.has_changed |= has_fetched;
            match (&mut vm.domain, &mut vm.root) {
                (Some(Domain { is_shutting_down: true, .. }), _) => vm.set_power(Power::Off),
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
        self.has_changed = true;
    }
}
