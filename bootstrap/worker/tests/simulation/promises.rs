//! What must hold after every step. It judges by what users asked for and by what hosts really have.

use std::collections::{BTreeMap, BTreeSet};

use nodeboot_api::*;
use nodeboot_plan::{Snapshot, Write};
use nodeboot_worker::MoveState;

use crate::{
    api_server::ApiServer,
    controller::Request,
    history::Host,
    machine::{Data, Effect, RootDisk, Vm, size_of_shape},
};

#[derive(Default)]
pub struct Promises {
    /// The instances whose volume a user has asked to lose, and can no longer get back.
    may_lose_data: BTreeSet<Key>,
    /// The UIDs of instances that were given up with their hosts, and those whose hosts know it.
    given_up: BTreeSet<String>,
    known_as_given_up: BTreeSet<String>,
    /// The hosts and instances that have been told to stop.
    told_to_stop: BTreeSet<(&'static str, String)>,
    /// By a restart's UID, the boot that it has ended.
    restarted: BTreeMap<String, u32>,
    /// The instances whose Node the controller knew of when it planned to destroy their VM.
    must_be_drained: BTreeSet<Key>,
    pub purged: BTreeSet<(&'static str, String)>,
    /// By a disk's serial, the writes that a guest has made to it.
    written: BTreeMap<u32, u32>,
    /// The serials of disks that were erased or replaced on request.
    ended: BTreeSet<u32>,
    /// The instances that a user has asked to restore.
    pub to_restore: BTreeSet<String>,
}

fn ends_vm(old: &NodeInstance, new: &NodeInstance) -> bool {
    old.spec.state == State::Present
        && (new.spec.state == State::Absent || new.spec.incarnation > old.spec.incarnation)
}

fn node_of(instance: &NodeInstance) -> Option<&String> {
    Some(&instance.spec.vm.as_ref()?.join.as_ref()?.node)
}

/// Its replacement is asked for, and is on the host, verified.
fn is_replaceable(root: &RootDisk, assigned: &NodeInstance, host: &Host) -> bool {
    let is_adopted = Some(&root.owner) != assigned.metadata.uid.as_ref();
    let is_newer = assigned.spec.incarnation > if is_adopted { 1 } else { root.incarnation };
    let revision = &assigned.spec.vm.as_ref().unwrap().revision;
    is_newer && host.machine.borrow().cache.contains(revision)
}

impl Promises {
    /// Whether another copy has all that was written to it, or nobody wants it any more.
    fn is_spare(&self, Data { serial, .. }: Data, hosts: &[Host]) -> bool {
        let written = self.written.get(&serial).copied().unwrap_or_default();
        let has_it = |host: &Host| {
            let machine = host.machine.borrow();
            let roots = machine.vms.values().flat_map(|vm| &vm.root).map(|root| root.data);
            let mut all = roots.chain(machine.volumes.values().map(|volume| volume.data));
            all.any(|other| other.serial == serial && other.writes >= written)
        };
        self.ended.contains(&serial) || hosts.iter().any(has_it)
    }

    pub fn user_deleted_volume(&mut self, volume: &NodeVolume) {
        self.may_lose_data.insert(volume.id().instance);
    }

    /// `view` is what the plan was made from: a user's change counts once the controller has seen it.
    pub fn check_plan(
        &mut self,
        view: &Snapshot,
        requests: &[(nodeboot_plan::Target, Request)],
        hosts: &[Host],
    ) {
        let is_surplus = |config: &NodeConfig, instance: &NodeInstance| {
            config.metadata.deletion_timestamp.is_some()
                || instance.spec.ordinal >= config.settings().replicas.0
        };
        let config_of =
            |one: &NodeInstance| view.objects.configs.get(&Key::parse(&one.spec.config));
        for (key, instance) in &view.objects.instances {
            let Some(config) = config_of(instance).filter(|config| is_surplus(config, instance))
            else {
                continue;
            };
            let has_a_vm = |host: &Host| {
                let seen = view.objects.hosts.get(&Key::global(host.name));
                let mut stale = seen.into_iter().flat_map(|one| &one.spec.stale_copies);
                host.machine.borrow().vms.get(&key.name).is_some_and(|vm| vm.root.is_some())
                    && (host.name == instance.spec.host || !stale.any(|copy| copy.instance == *key))
            };
            if config.settings().volumes.iter().any(|one| one.reclaim == Reclaim::Delete)
                && !hosts.iter().any(has_a_vm)
            {
                self.may_lose_data.insert(key.clone());
            }
        }
        for (_, request) in requests {
            let Request::Write(Write::Update(Object::NodeInstance(new))) = request else {
                continue;
            };
            let key = Key::of(&**new);
            let old = &view.objects.instances[&key];
            self.must_be_drained.remove(&key);
            if !ends_vm(old, new) {
                continue;
            }
            let is_drained = view.objects.hosts[&Key::global(&old.spec.host)].spec.availability
                == Availability::Drained;
            let is_asked = match new.spec.state {
                State::Absent => {
                    old.metadata.deletion_timestamp.is_some()
                        || is_drained
                        || config_of(old).is_some_and(|config| is_surplus(config, old))
                }
                _ if config_of(old).is_some_and(NodeConfig::is_a_bake) => true,
                _ => {
                    new.spec.vm.as_ref().map(|vm| &vm.revision)
                        != old.spec.vm.as_ref().map(|vm| &vm.revision)
                }
            };
            assert!(is_asked, "the VM of {key} is to go, and nobody asked for that");
            if node_of(old).is_some_and(|node| view.kubernetes.nodes.contains_key(node)) {
                self.must_be_drained.insert(key);
            }
        }
    }

    /// For a write that the API server has taken.
    pub fn check_write(&mut self, write: &Write, api: &ApiServer) {
        match write.object() {
            Object::NodeInstance(instance) => {
                let key = Key::of(&**instance);
                if matches!(write, Write::Update(_)) && self.must_be_drained.remove(&key) {
                    assert!(
                        node_of(instance).is_none_or(|node| !api.pods.contains(node)),
                        "{key} goes with pods on its Node"
                    );
                }
                let neighbours = api
                    .objects
                    .instances
                    .values()
                    .filter(|one| one.spec.host == instance.spec.host);
                let shapes = neighbours.flat_map(|one| &one.spec.vm).map(|vm| &vm.shape);
                let memory: u64 = shapes.clone().map(|shape| shape.memory.0).sum();
                let devices: usize = shapes.map(|shape| shape.devices.len()).sum();
                let host = api.objects.hosts.get(&Key::global(&instance.spec.host));
                let capacity = host
                    .and_then(|host| host.status.as_ref())
                    .map_or(0, |now| now.capacity.memory.0);
                assert!(memory <= capacity, "{} is overbooked", instance.spec.host);
                let has =
                    host.iter().flat_map(|host| &host.status).map(|now| now.devices.len()).sum();
                assert!(devices <= has, "a device of {} is given twice", instance.spec.host);
                let vms = api.objects.instances.values().flat_map(|one| &one.spec.vm);
                let cpus: u64 = vms.map(|vm| u64::from(vm.shape.cpus)).sum();
                let mut limits = api.kubernetes.quotas.values().flat_map(|quota| quota.cpus);
                assert!(limits.all(|limit| cpus <= limit), "the quota is exceeded");
            }
            Object::NodeHost(host) => {
                for tombstone in &host.spec.tombstones {
                    assert!(
                        tombstone.instance.name.starts_with("web"),
                        "an instance with data was given up"
                    );
                    self.given_up.insert(tombstone.uid.clone());
                }
            }
            _ => {}
        }
    }

    /// `assigned` is the object that the worker had, where it was a worker that acted.
    pub fn check_effects(
        &mut self,
        name: &str,
        assigned: Option<&NodeInstance>,
        host: &Host,
        hosts: &[Host],
        api: &ApiServer,
    ) {
        let place = (host.name, name.to_owned());
        let operation = assigned.and_then(|one| one.spec.operation.as_ref());
        if operation.is_some_and(|one| one.action == OperationAction::Stop) {
            // A stopped VM stays so when it moves.
            self.told_to_stop.extend(hosts.iter().map(|host| (host.name, name.to_owned())));
        }
        let record = host.machine.borrow().vms.get(name).and_then(|vm| {
            vm.record.as_ref().map(|one| (one.move_state(), one.operation.is_some()))
        });
        let (move_state, has_operation) = record.unwrap_or_default();
        let may_erase = |root: &RootDisk| {
            root.is_a_bake && self.given_up.contains(&root.owner)
                || assigned.is_some_and(|one| {
                    one.spec.state == State::Absent || is_replaceable(root, one, host)
                })
        };
        let effects = std::mem::take(&mut host.machine.borrow_mut().effects);
        for effect in effects {
            match effect {
                Effect::Started => {
                    let uid = assigned
                        .and_then(|one| one.metadata.uid.as_ref())
                        .expect("an orphan was started");
                    assert!(
                        !self.known_as_given_up.contains(uid),
                        "{name} was started after it was given up"
                    );
                    let is_deleted = |one: &NodeVolume| {
                        one.spec.instance == name && one.metadata.deletion_timestamp.is_some()
                    };
                    if !api.objects.volumes.values().any(is_deleted) {
                        self.may_lose_data.remove(&Key::parse(name));
                    }
                }
                Effect::Stopped { root, shape, boot } => {
                    let machine = host.machine.borrow();
                    let built = machine.vms[name].record.iter().flat_map(|record| &record.built);
                    let is_to_restore = self.to_restore.contains(name)
                        && (has_operation
                            || operation.is_some_and(|one| one.action == OperationAction::Restore));
                    let is_due = may_erase(&root)
                        || root.is_a_bake
                        || is_to_restore
                        || move_state.is_some_and(|state| {
                            state != MoveState::Arrived && state != MoveState::Failed
                        })
                        || operation.is_some_and(|one| one.action == OperationAction::Move)
                        || machine.vms[name].root.is_none() && self.is_spare(root.data, hosts)
                        || assigned.is_some_and(|one| {
                            size_of_shape(&one.spec.vm.as_ref().unwrap().shape) != shape
                        })
                        || machine.is_in_maintenance
                        || self.told_to_stop.contains(&place)
                        || built
                            .map(|built| &built.owner)
                            .chain([&root.owner])
                            .any(|uid| self.given_up.contains(uid));
                    if !is_due {
                        let restart =
                            operation.filter(|one| one.action == OperationAction::Restart);
                        let restart =
                            restart.unwrap_or_else(|| panic!("{name} was stopped for no reason"));
                        let first = *self.restarted.entry(restart.uid.clone()).or_insert(boot);
                        assert!(
                            first == boot || machine.has_failed_a_save,
                            "one operation restarted {name} twice"
                        );
                    }
                }
                Effect::RootErased(root) if may_erase(&root) || self.purged.contains(&place) => {
                    _ = self.ended.insert(root.data.serial)
                }
                Effect::RootErased(root) => {
                    assert!(self.is_spare(root.data, hosts), "{name} lost its root disk")
                }
                Effect::Restored(old) => {
                    assert!(self.to_restore.contains(name), "{name} was restored unasked");
                    self.ended.extend(old.map(|data| data.serial));
                }
                Effect::VolumeCreated(id) => {
                    let has_data = |other: &Host| {
                        other.machine.borrow().volumes.get(&id).is_some_and(|one| {
                            one.has_data && !self.ended.contains(&one.data.serial)
                        })
                    };
                    assert!(
                        self.may_lose_data.contains(&id.instance)
                            || !hosts.iter().filter(|other| other.name != host.name).any(has_data),
                        "{name} got an empty volume, and its data is on another host"
                    );
                }
                // A discard comes from the daemon, and a move's copy is dropped by its worker.
                Effect::DataErased(id, data) if name.is_empty() => {
                    assert!(
                        self.may_lose_data.contains(&id.instance),
                        "the data of {} was erased",
                        id.instance
                    );
                    self.ended.insert(data.serial);
                }
                Effect::DataErased(id, data) => {
                    assert!(self.is_spare(data, hosts), "{} lost its only whole copy", id.key())
                }
            }
        }
        let reported = api.objects.hosts[&Key::global(host.name)]
            .status
            .iter()
            .flat_map(|status| &status.heeded);
        self.known_as_given_up.extend(reported.cloned());
    }

    /// Only a VM that was given up with its host may run beside the one that took its place, and
    /// not with its address.
    pub fn check_copies(&mut self, hosts: &[Host]) {
        let (mut running, mut addresses) = (BTreeSet::new(), BTreeSet::new());
        for host in hosts {
            let machine = host.machine.borrow();
            for ((of, _), _) in machine.ports.iter().filter(|(_, port)| port.is_err()) {
                // Either end of a move may see the lease change before or after its instance does.
                let is_moving = |vm: &Vm| {
                    vm.sent.is_some() || vm.record.iter().any(|one| one.move_state().is_some())
                };
                let is_harmless =
                    machine.vms.get(&of.name).is_some_and(|vm| is_moving(vm) && !vm.runs());
                assert!(is_harmless, "{} on {} is cut off", of.name, host.name);
            }
            for (name, vm) in machine.vms.iter().filter(|(_, vm)| vm.runs()) {
                for Data { serial, writes } in machine.data_of(vm) {
                    let written = self.written.insert(serial, writes).unwrap_or_default();
                    assert!(
                        writes >= written,
                        "{name} runs on {} without writes that it has made",
                        host.name
                    );
                }
                if let Some(lease) = vm.root.as_ref().and_then(|root| root.lease.as_ref()) {
                    assert!(addresses.insert(lease.address), "{name} shares {}", lease.address);
                }
                let owner =
                    vm.record.as_ref().and_then(|record| Some(&record.built.as_ref()?.owner));
                let is_given_up = owner.is_some_and(|uid| self.given_up.contains(uid));
                assert!(is_given_up || running.insert(name.clone()), "{name} runs twice");
            }
        }
    }
}
