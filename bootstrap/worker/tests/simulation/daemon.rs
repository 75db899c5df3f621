//! What the daemon does around its workers: it hands them objects, and writes their status.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::{Rc, Weak},
    sync::{Arc, Mutex},
    time::Instant,
};

use nodeboot_api::*;
use nodeboot_machine::Identity;
use nodeboot_network::{Layout, View, Views, VmLeases};
use nodeboot_plan::Write;
use nodeboot_worker::{Command, Message, Record, Worker};

use crate::{
    api_server::ApiServer,
    controller::SITE,
    driver::FakeDriver,
    machine::{Effect, Machine},
};

pub struct Daemon {
    name: String,
    machine: Rc<RefCell<Machine>>,
    pub workers: BTreeMap<String, Handle>,
    /// As last watched.
    host: Option<NodeHost>,
    instances: Option<Vec<NodeInstance>>,
    heeded: Arc<Mutex<Vec<String>>>,
    superseded: BTreeSet<String>,
    discarded: Vec<String>,
    networks: Views,
    released_leases: Vec<String>,
    /// For each ticket, its sender's connection.
    pub sessions: BTreeMap<String, Weak<()>>,
}

pub struct Handle {
    worker: Worker<FakeDriver>,
    inbox: Vec<Message>,
    wake_at: Instant,
    /// What it was last given, or found in its record.
    pub assigned: Option<Arc<NodeInstance>>,
}

fn identity(name: &str) -> Identity {
    Identity { site: SITE.into(), namespace: Key::DEFAULT_NAMESPACE.into(), name: name.into() }
}

impl Daemon {
    /// It has looked at no VM yet.
    pub fn start(name: &str, machine: Rc<RefCell<Machine>>) -> Self {
        let stored = Vec::from_iter(
            machine
                .borrow()
                .vms
                .iter()
                .filter(|(_, vm)| vm.record.is_some() || vm.domain.is_some())
                .map(|(name, vm)| (name.clone(), vm.record.clone())),
        );
        let mut daemon = Self {
            name: name.into(),
            machine,
            workers: BTreeMap::new(),
            host: None,
            instances: None,
            heeded: Arc::default(),
            superseded: BTreeSet::new(),
            discarded: Vec::new(),
            networks: Views::new(),
            released_leases: Vec::new(),
            sessions: BTreeMap::new(),
        };
        stored.into_iter().for_each(|(name, record)| daemon.spawn_worker(&name, record));
        daemon
    }

    fn spawn_worker(&mut self, name: &str, record: Option<Record>) {
        let driver = FakeDriver::new(self.machine.clone(), name);
        let Machine { is_in_maintenance, now: (wake_at, _), .. } = *self.machine.borrow();
        let assigned = record.as_ref().and_then(|record| record.instance.clone());
        let worker = Worker::new(driver, identity(name), record, is_in_maintenance);
        self.workers.insert(name.into(), Handle { worker, inbox: Vec::new(), wake_at, assigned });
    }

    /// As the real one, it speaks to the cluster only once each worker has reported.
    fn has_started(&self) -> bool {
        self.instances.is_some()
            || self.workers.keys().all(|name| self.machine.borrow().reports.contains_key(name))
    }

    pub fn watch_instances(&mut self, api: &ApiServer) {
        if self.host.is_none() {
            return;
        }
        let is_given = |one: &&NodeInstance| {
            let assigned =
                self.workers.get(&Key::of(*one).name).and_then(|it| it.assigned.as_ref());
            let is_superseded =
                one.metadata.uid.as_ref().is_some_and(|uid| self.superseded.contains(uid));
            one.spec.host == self.name
                && (!is_superseded
                    || assigned.is_some_and(|it| it.metadata.uid == one.metadata.uid))
        };
        let own = Vec::from_iter(api.objects.instances.values().filter(is_given).cloned());
        for name in own.iter().map(|one| Key::of(one).name) {
            if !self.workers.contains_key(&name) {
                self.spawn_worker(&name, None);
            }
        }
        let version = |one: &NodeInstance| (one.metadata.uid.clone(), one.metadata.generation);
        for (name, handle) in &mut self.workers {
            let new = own.iter().find(|one| one.metadata.name.as_ref() == Some(name));
            if new.map(version) != handle.assigned.as_deref().map(version) {
                handle.assigned =
                    new.map(|one| Arc::new(NodeInstance { status: None, ..one.clone() }));
                handle.inbox.push(Message::Assign(handle.assigned.clone()));
            }
        }
        self.instances = Some(own);
    }

    pub fn watch_host(&mut self, api: &ApiServer) {
        self.host =
            api.objects.hosts.get(&Key::global(&self.name)).filter(|_| self.has_started()).cloned();
        let tombstones = self.host.iter().flat_map(|host| &host.spec.tombstones);
        self.superseded.extend(tombstones.map(|one| one.uid.clone()));
    }

    pub fn watch_networks(&mut self, api: &ApiServer) {
        let view = |id: &NetworkId| {
            let NodeNetworkStatus { segment, hosts, leases, .. } =
                api.objects.networks.get(&id.key)?.status.clone()?;
            Some((id.clone(), View { host: self.name.clone(), segment: segment?, hosts, leases }))
        };
        self.networks =
            self.host.iter().flat_map(|host| &host.spec.networks).filter_map(view).collect();
    }

    /// Makes places for the VMs that the workers have reported.
    pub fn connect(&mut self) {
        if !self.has_started() {
            return;
        }
        let machine = &mut *self.machine.borrow_mut();
        let vms = Vec::from_iter(machine.reports.iter().map(|(name, report)| VmLeases {
            identity: identity(name),
            built: report.leases.clone(),
            asked: report.asked_leases.clone(),
        }));
        nodeboot_network::update_views(&mut machine.networks, self.networks.clone(), &vms);
        let Layout { ports, released, .. } = Layout::of(&machine.networks, &vms);
        if ports != machine.ports {
            machine.vms.values_mut().for_each(|vm| vm.has_changed = true);
        }
        (machine.ports, self.released_leases) = (ports, released.into_values().flatten().collect());
    }

    pub fn command(
        &mut self,
        name: &str,
        command: Command,
        on_success: impl FnOnce() + Send + 'static,
    ) {
        self.ask_worker(name, command, |is_done| is_done.then(on_success).unwrap_or_default());
    }

    pub fn ask_worker(
        &mut self,
        name: &str,
        command: Command,
        answer: impl FnOnce(bool) + Send + 'static,
    ) {
        if !self.workers.contains_key(name) {
            self.spawn_worker(name, None);
        }
        let reply = Box::new(|result: Result<(), String>| answer(result.is_ok()));
        self.workers.get_mut(name).unwrap().inbox.push(Message::Command(command, reply));
    }

    pub fn is_connected(&self, id: &str) -> bool {
        self.sessions.get(id).is_some_and(|session| session.strong_count() > 0)
    }

    /// Gives the instance that it acted for, unless nothing was due.
    pub fn turn(&mut self, name: &str) -> Option<Option<Arc<NodeInstance>>> {
        let handle = self.workers.get_mut(name)?;
        let has_changed =
            std::mem::take(&mut self.machine.borrow_mut().vms.get_mut(name)?.has_changed);
        if !has_changed && handle.inbox.is_empty() && handle.wake_at > self.machine.borrow().now.0 {
            return None;
        }
        handle.wake_at = handle.worker.turn(std::mem::take(&mut handle.inbox));
        let assigned = handle.assigned.clone();
        if handle.worker.is_finished() {
            self.workers.remove(name);
            self.machine.borrow_mut().reports.remove(name);
        }
        Some(assigned)
    }

    /// Does what its NodeHost says.
    pub fn follow(&mut self) {
        let Some(spec) = self.host.as_ref().map(|host| host.spec.clone()) else { return };
        let applied = self.heeded.clone();
        let ticket = |one: &MoveTicket| {
            (one.copy.id.clone(), self.sessions.get(&one.copy.id).cloned().unwrap_or_default())
        };
        self.sessions = spec.move_tickets.iter().map(ticket).collect();
        let tombstones = spec
            .tombstones
            .into_iter()
            .map(|one| (one.instance, one.uid.clone(), Command::Supersede(one.uid)));
        let copies = spec
            .stale_copies
            .into_iter()
            .map(|one| (one.instance, one.id.clone(), Command::DropCopy(one.id)));
        let orders = Vec::from_iter(tombstones.chain(copies));
        applied.lock().unwrap().retain(|uid| orders.iter().any(|(_, own, _)| own == uid));
        for (instance, uid, command) in orders {
            let applied = applied.clone();
            if applied.lock().unwrap().contains(&uid) {
                continue;
            }
            let note = move || applied.lock().unwrap().push(uid);
            if self.workers.contains_key(&instance.name) {
                self.command(&instance.name, command, note)
            } else {
                note()
            }
        }

        let mut machine = self.machine.borrow_mut();
        let baked =
            spec.prewarm.iter().filter_map(|one| Some((one.image.baked_digest()?, &one.sources)));
        baked.clone().for_each(|(digest, sources)| machine.images.fetch(digest, sources.as_ref()));
        machine
            .images
            .held
            .insert(String::new(), baked.map(|(digest, _)| digest.clone()).collect());
        self.discarded.retain(|uid| spec.discards.iter().any(|one| one.uid == *uid));
        for Discard { uid, volume } in spec.discards {
            let report = machine.reports.get(&volume.instance.name);
            let is_attached = report.is_some_and(|report| report.attached.contains(&volume.name));
            if !self.discarded.contains(&uid) && !is_attached && machine.permit().is_ok() {
                let erased = machine.volumes.remove(&volume).filter(|one| one.has_data);
                machine.effects.extend(erased.map(|one| Effect::DataErased(volume, one.data)));
                self.discarded.push(uid);
            }
        }

        let is_on = spec.availability == Availability::Maintenance
            || machine.is_in_maintenance && self.instances.is_none();
        if is_on != machine.is_in_maintenance && machine.permit().is_ok() {
            machine.is_in_maintenance = is_on;
            self.workers.values_mut().for_each(|one| one.inbox.push(Message::Maintenance(is_on)));
        }
    }

    /// The host's first, and then its instances', whether or not that succeeded.
    pub fn write_statuses(&mut self, api: &mut ApiServer) {
        if let Some(host) = &self.host {
            let status = Some(self.status(host, api));
            if host.status != status
                && api.write(Write::Status(NodeHost { status, ..host.clone() }.into())).is_ok()
            {
                self.watch_host(api);
            }
        }
        for instance in self.instances.iter_mut().flatten() {
            let (key, machine) = (Key::of(instance), self.machine.borrow());
            let status =
                machine.reports.get(&key.name).and_then(|report| report.status_for(instance));
            if status.is_some() && status != instance.status.as_ref() {
                let changed = NodeInstance { status: status.cloned(), ..instance.clone() };
                if api.write(Write::Status(changed.into())).is_ok() {
                    instance.clone_from(&api.objects.instances[&key]);
                }
            }
        }
    }

    fn status(&self, host: &NodeHost, api: &ApiServer) -> NodeHostStatus {
        let machine = self.machine.borrow();
        let route = |route: &Route| RouteStatus {
            exposure: route.exposure.clone(),
            port: route.port,
            listening: true,
            fault: None,
            generation: route.door.as_ref().and_then(|door| door.generation),
            subscriber: None,
        };
        let prewarmed = |one: &Prewarm| PrewarmReport {
            config: one.config.clone(),
            template: one.template.clone(),
            files: match one.image.baked_digest() {
                Some(digest) => machine.images.status(digest),
                None => NextStatus { ready: true, ..<_>::default() },
            },
        };
        let volumes = machine.volumes.iter();
        let mut status = NodeHostStatus {
            public_key: self.name.clone(),
            address: Some([10, 0, 0, self.name.as_bytes()[0]].into()),
            capacity: Resources { cpus: 8, memory: machine.memory },
            orphans: machine.reports.values().filter_map(|report| report.orphan.clone()).collect(),
            orphan_owners: machine
                .reports
                .values()
                .filter_map(|report| report.orphan_owner())
                .collect(),
            orphan_leases: machine.reports.values().filter_map(|one| one.orphan_leases()).collect(),
            released_leases: self.released_leases.clone(),
            volumes: volumes
                .map(|(id, one)| StoredVolume { id: id.clone(), size: one.size, claimed: false })
                .collect(),
            routes: host.spec.routes.iter().map(route).collect(),
            prewarm: host.spec.prewarm.iter().map(prewarmed).collect(),
            images: Vec::from_iter(machine.images.cached.iter().map(|digest| CachedImage {
                digest: digest.clone(),
                namespaces: vec![Key::DEFAULT_NAMESPACE.into()],
            })),
            devices: vec![HostDevice { name: "gpu".into(), ..<_>::default() }; machine.devices],
            discarded: self.discarded.clone(),
            heeded: self.heeded.lock().unwrap().clone(),
            features: vec![
                Feature::Doors,
                Feature::Operations,
                Feature::NodeNetworks,
                Feature::Backups,
                Feature::Moves,
                Feature::LiveMoves,
                Feature::Hardware,
                Feature::Baking,
            ],
            peer: Some(PeerPort { port: Some(1), key: self.name.clone() }),
            arrivals: machine
                .reports
                .values()
                .filter_map(|report| report.arrival.clone())
                .collect(),
            conditions: host.status.as_ref().map(|old| old.conditions.clone()).unwrap_or_default(),
            ..<_>::default()
        };
        status.conditions.set(ConditionType::Ready, true, Reason::Ready, api.now);
        status
    }
}
