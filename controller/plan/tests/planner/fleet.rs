use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use jiff::Timestamp;
use nodeboot_api::*;
use nodeboot_plan::{Objects, Plan, SiteSettings, Snapshot, Stamp, Write, reconcile};

use crate::{crypto::RepeatableCrypto, incremental::CrossCheck};

pub const HASH: &str = "sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";

pub struct Fleet {
    pub snapshot: Snapshot,
    pub now: Timestamp,
    uids: u32,
    pub crypto: RepeatableCrypto,
    cross_check: RefCell<CrossCheck>,
    /// What a URL with no hash leads to today.
    pub latest: Digest,
    /// VMs of this revision fail their init.
    pub broken: Option<String>,
    /// VMs that exist already do not answer on the declared ports.
    pub old_vms_are_deaf: bool,
    /// Hosts that hear nothing and say nothing.
    pub cut_off: BTreeSet<String>,
    /// Instances whose service has answered, and died.
    pub dead: BTreeSet<u32>,
}

/// A NodeConfig named `web`. `fields` is YAML, and may replace the image.
pub fn web(fields: &str) -> String {
    let image = if fields.contains("osImage") {
        String::new()
    } else {
        format!("osImage: {{url: /a, hash: '{HASH}'}}")
    };
    format!(
        "apiVersion: bundleext.gke.io/v1alpha1\nkind: NodeConfig\nmetadata: {{name: web}}\n{image}\n{fields}\n"
    )
}

impl Fleet {
    pub fn of(hosts: &[&str]) -> Self {
        let snapshot = Snapshot::new(SiteSettings { site: "site".into(), ..<_>::default() });
        let mut fleet = Self {
            snapshot,
            now: Timestamp::UNIX_EPOCH,
            uids: 0,
            crypto: <_>::default(),
            cross_check: <_>::default(),
            latest: HASH.parse().unwrap(),
            broken: None,
            old_vms_are_deaf: false,
            cut_off: BTreeSet::new(),
            dead: BTreeSet::new(),
        };
        for name in hosts {
            let capacity = Resources { cpus: 4, memory: Size::gib(8) };
            let status =
                Some(NodeHostStatus { public_key: name.to_string(), capacity, ..<_>::default() });
            fleet.write(Write::Create(
                NodeHost { status, ..NodeHost::new(name, <_>::default()) }.into(),
            ));
        }
        fleet
    }

    fn stamped(&mut self, change: impl FnOnce(&mut Snapshot, &mut Stamp)) {
        let mut new_uid = || {
            self.uids += 1;
            self.uids.to_string()
        };
        change(&mut self.snapshot, &mut Stamp { now: self.now, new_uid: &mut new_uid });
    }

    pub fn write(&mut self, write: Write) {
        self.stamped(|snapshot, stamp| snapshot.objects.apply(write, stamp));
    }

    pub fn declare(&mut self, yaml: &str) -> &mut Self {
        for object in manifest::parse("test", yaml).unwrap().objects {
            self.stamped(|snapshot, stamp| snapshot.objects.declare(object, stamp));
        }
        self
    }

    pub fn delete(&mut self, kind: Kind, name: &str) -> &mut Self {
        let found = self
            .snapshot
            .objects
            .all()
            .find(|object| object.kind() == kind && object.key().name == name);
        found.into_iter().for_each(|object| self.write(Write::Delete(object)));
        self
    }

    pub fn next_plan(&self) -> Plan {
        let plan = reconcile(&self.snapshot, self.now, &self.crypto);
        self.cross_check.borrow_mut().check(&self.snapshot, self.now, &self.crypto, &plan);
        plan
    }

    pub fn writes(&self) -> Vec<Write> {
        self.next_plan().writes
    }

    /// Plans and writes, while the hosts stay silent.
    pub fn plan(&mut self) -> &mut Self {
        for _ in 0..20 {
            match self.writes() {
                writes if writes.is_empty() => return self,
                writes => writes.into_iter().for_each(|write| self.write(write)),
            }
        }
        panic!("planning does not end: {:?}", self.writes());
    }

    /// Every host carries out and reports all that it has been told.
    pub fn act(&mut self) -> &mut Self {
        self.report_hosts();
        self.keep_volumes();
        for instance in self
            .snapshot
            .objects
            .instances
            .values_mut()
            .filter(|one| !self.cut_off.contains(&one.spec.host))
        {
            let (spec, old) = (&instance.spec, instance.status.clone().unwrap_or_default());
            let Some(vm) = &spec.vm else { continue };
            let fetch = |file: &Pinned| ArtifactStatus {
                digest: file.known_digest().or(Some(self.latest.clone())),
                ..<_>::default()
            };
            let resolve = |vm: &Vm| Some(fetch(&vm.image));
            let containers = |vm: &Vm| vm.containers.iter().map(|one| fetch(&one.image)).collect();
            let kept = old.vm.filter(|built| built.incarnation == spec.incarnation);
            let is_ready =
                spec.state == State::Present && self.broken.as_ref() != Some(&vm.revision);
            let mut conditions =
                if kept.is_some() { old.conditions } else { Conditions::default() };
            let reason = if is_ready { Reason::Ready } else { Reason::InitFailed };
            conditions.set(ConditionType::Ready, is_ready, reason, self.now);
            let is_dead = self.dead.contains(&spec.ordinal);
            conditions.set(
                ConditionType::Serving,
                is_ready && !is_dead && (kept.is_none() || !self.old_vms_are_deaf),
                if is_dead { Reason::ProbeFailed } else { reason },
                self.now,
            );
            conditions.set(ConditionType::Destroyed, spec.state == State::Absent, reason, self.now);
            instance.status = Some(NodeInstanceStatus {
                observed_generation: instance.metadata.generation,
                phase: if is_ready { Phase::Ready } else { Phase::Failed },
                image: if kept.is_some() { old.image } else { resolve(vm) },
                containers: if kept.is_some() { old.containers } else { containers(vm) },
                addresses: vec![
                    [192, 168, vm.containers.len() as u8, spec.ordinal as u8].into();
                    vm.interfaces.len()
                ],
                vm: Some(VmStatus {
                    incarnation: spec.incarnation,
                    revision: vm.revision.clone(),
                    ssh_keys: kept.as_ref().map_or_else(
                        || Some(VmStatus::digest_of_keys(&vm.ssh_authorized_keys)),
                        |built| built.ssh_keys.clone(),
                    ),
                    values: kept.map_or(vm.sealed.values.clone(), |built| built.values),
                    shape: vm.shape.clone(),
                    leases: vm.leases().cloned().collect(),
                    ..<_>::default()
                }),
                next: spec.next.as_deref().map(|next| {
                    Box::new(NextStatus {
                        ready: true,
                        image: resolve(next),
                        containers: containers(next),
                        ..<_>::default()
                    })
                }),
                baked: (is_ready && vm.init_format == InitFormat::Bake)
                    .then(|| digest_of(&instance.metadata.uid).parse().unwrap()),
                conditions,
                ..<_>::default()
            });
            instance
                .status
                .iter_mut()
                .for_each(|status| _ = status.vm.take_if(|_| spec.state == State::Absent));
        }
        self
    }

    /// Hosts make the volumes that their VMs have, and erase those that they are told to.
    fn keep_volumes(&mut self) {
        let Objects { hosts, instances, .. } = &mut self.snapshot.objects;
        for (key, host) in hosts.iter_mut().filter(|(key, _)| !self.cut_off.contains(&key.name)) {
            let (discards, status) = (&host.spec.discards, host.status.as_mut().unwrap());
            status.volumes.retain(|stored| discards.iter().all(|order| order.volume != stored.id));
            status.discarded = discards.iter().map(|order| order.uid.clone()).collect();
            let here =
                instances.iter().filter(|(_, one)| one.spec.host == key.name && !one.is_leaving());
            for (instance, one) in here {
                for volume in one.spec.vm.iter().flat_map(|vm| &vm.shape.volumes) {
                    let (site, name) = (one.spec.site.clone(), volume.name.clone());
                    let id = VolumeId { site, instance: instance.clone(), name };
                    if status.volumes.iter().all(|stored| stored.id != id) {
                        status.volumes.push(StoredVolume { id, size: volume.size, claimed: false });
                    }
                }
            }
        }
    }

    pub fn settle(&mut self) -> &mut Self {
        for _ in 0..50 {
            let before = self.snapshot.clone();
            if self.plan().act().snapshot == before {
                return self;
            }
        }
        panic!("the fleet does not settle");
    }

    pub fn each<T>(&self, of: impl Fn(&NodeInstance) -> T) -> Vec<T> {
        let by_ordinal: BTreeMap<_, _> = self
            .snapshot
            .objects
            .instances
            .values()
            .filter(|one| !one.spec.config.contains("-bake-"))
            .map(|one| (one.spec.ordinal, of(one)))
            .collect();
        by_ordinal.into_values().collect()
    }

    pub fn incarnations(&self) -> Vec<u32> {
        self.each(|instance| instance.spec.incarnation)
    }

    pub fn conditions(&self) -> &Conditions {
        &self.snapshot.objects.configs[&Key::parse("web")].status.as_ref().unwrap().conditions
    }

    /// The cause of one of the NodeConfig's conditions, or nothing if it is absent.
    pub fn says(&self, kind: ConditionType) -> String {
        self.conditions().cause(kind).map(|cause| cause.to_string()).unwrap_or_default()
    }

    pub fn reason(&self) -> Reason {
        self.conditions().cause(ConditionType::Ready).unwrap().reason
    }
}
