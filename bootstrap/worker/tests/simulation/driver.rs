//! A worker's driver on a [`Machine`].

use std::{
    cell::{RefCell, RefMut},
    collections::BTreeMap,
    net::IpAddr,
    rc::Rc,
    time::Instant,
};

use jiff::Timestamp;
use nodeboot_api::{
    self as api, ArtifactStatus, Attachment, Cause, Digest, InitFormat, LeasedAddress, NextStatus,
    NodeInstance, PeerAddresses, Reason, Size, Sources, VolumeId,
};
use nodeboot_machine::{Format, GuestReport, Hardware, InitResult, Log, Power};
use nodeboot_worker::{
    Clock, Disks, Domain, Download, Driver, Fetcher, Guest, Job, JobStatus, Jobs, ProbeTargets,
    Record, Report, StoredVm,
};

use crate::{
    jobs::Process,
    machine::{self, Effect, Machine, RootDisk, Vm, Volume},
};

const ADDRESS: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(192, 168, 122, 2));

pub struct FakeDriver {
    machine: Rc<RefCell<Machine>>,
    name: String,
    /// Each revision that is being fetched, and whether this daemon has verified it yet.
    fetches: Vec<(String, bool)>,
    probes: ProbeTargets,
}

impl FakeDriver {
    pub fn new(machine: Rc<RefCell<Machine>>, name: &str) -> Self {
        machine.borrow_mut().vms.entry(name.into()).or_default();
        Self { machine, name: name.into(), fetches: Vec::new(), probes: ProbeTargets::default() }
    }

    fn vm(&self) -> RefMut<'_, Vm> {
        RefMut::map(self.machine.borrow_mut(), |machine| machine.vms.get_mut(&self.name).unwrap())
    }

    /// For one effect, unless a fault strikes first.
    fn change(&self) -> Result<RefMut<'_, Vm>, Cause> {
        self.machine.borrow_mut().permit()?;
        Ok(self.vm())
    }

    fn note(&self, effect: Effect) {
        self.machine.borrow_mut().effects.push(effect);
    }

    fn volume_id(&self, volume: &Attachment) -> VolumeId {
        machine::volume_id(&self.name, volume)
    }

    fn stop(&mut self, how: impl FnOnce(&mut Vm)) -> Result<(), Cause> {
        let mut vm = self.change()?;
        let (root, shape) = (vm.root.clone().unwrap(), vm.domain.as_ref().unwrap().shape);
        let effect = Effect::Stopped { root, shape, boot: vm.boots };
        how(&mut vm);
        drop(vm);
        self.note(effect);
        Ok(())
    }
}

impl Driver for FakeDriver {
    fn publish(&mut self, report: Report) {
        self.machine.borrow_mut().reports.insert(self.name.clone(), report);
    }

    fn port(&self, lease: &LeasedAddress) -> Option<Result<String, Cause>> {
        let machine = self.machine.borrow();
        let mut ports = machine.ports.iter();
        let (_, port) = ports.find(|((of, its), _)| of.name == self.name && its == lease)?;
        Some(port.clone().map(|port| port.uid))
    }
}

impl Clock for FakeDriver {
    fn now(&self) -> Instant {
        self.machine.borrow().now.0
    }

    fn timestamp(&self) -> Timestamp {
        self.machine.borrow().now.1
    }
}

impl Domain for FakeDriver {
    fn power(&self) -> Result<Option<Power>, Cause> {
        Ok(self.change()?.domain.as_ref().map(|domain| domain.power))
    }

    fn is_saved(&self) -> Result<bool, Cause> {
        Ok(false)
    }

    fn hardware(&self) -> Result<Hardware, Cause> {
        Ok(Hardware { machine_type: "model".into(), disks: Vec::new() })
    }

    fn check_devices(&self, _: &[String]) -> Result<(), Cause> {
        Ok(())
    }

    fn define(&mut self, built: &StoredVm) -> Result<(), Cause> {
        let mut vm = self.change()?;
        assert!(!vm.is_up(), "a running domain was defined anew");
        let autostart = vm.domain.as_ref().is_some_and(|domain| domain.autostart);
        vm.domain = Some(machine::Domain { autostart, ..machine::Domain::of(&self.name, built) });
        Ok(())
    }

    fn undefine(&mut self, _: &[&str]) -> Result<(), Cause> {
        let mut vm = self.change()?;
        assert!(!vm.is_up(), "a running domain was undefined");
        vm.domain = None;
        Ok(())
    }

    fn start(&mut self, built: &StoredVm) -> Result<(), Cause> {
        let mut vm = self.change()?;
        let root =
            vm.root.as_mut().ok_or_else(|| Cause::new(Reason::HostError, "it has no disk"))?;
        assert!(
            !(root.is_a_bake && root.init_is_done),
            "a bake VM was booted from its cleaned disk"
        );
        root.has_run = true;
        vm.set_power(Power::On);
        drop(vm);
        for volume in &built.vm.shape.volumes {
            self.machine.borrow_mut().volumes.get_mut(&self.volume_id(volume)).unwrap().has_data =
                true;
        }
        self.note(Effect::Started);
        Ok(())
    }

    fn resume(&mut self) -> Result<(), Cause> {
        self.change()?.domain.iter_mut().for_each(|domain| domain.power = Power::On);
        Ok(())
    }

    fn press_power_button(&mut self) -> Result<(), Cause> {
        // A guest that is still booting misses it.
        self.stop(|vm| vm.domain.iter_mut().for_each(|one| one.is_shutting_down = one.has_booted))
    }

    fn cut_power(&mut self) -> Result<(), Cause> {
        self.stop(|vm| vm.set_power(Power::Off))
    }

    fn enable_autostart(&mut self, _: &StoredVm) -> Result<(), Cause> {
        self.change()?.domain.iter_mut().for_each(|domain| domain.autostart = true);
        Ok(())
    }

    fn disable_autostart(&mut self) -> Result<(), Cause> {
        self.change()?.domain.iter_mut().for_each(|domain| domain.autostart = false);
        Ok(())
    }
}

impl Disks for FakeDriver {
    fn has_record(&self) -> bool {
        self.vm().record.is_some()
    }

    fn write_record(&mut self, record: Option<&Record>) -> Result<(), Cause> {
        let written = self.change().map(|mut vm| vm.record = record.cloned());
        let mut machine = self.machine.borrow_mut();
        machine.has_failed_a_save |= written.is_err() && !machine.is_killed();
        written
    }

    fn has_files(&self) -> bool {
        self.vm().root.is_some()
    }

    fn create(
        &mut self,
        instance: &NodeInstance,
        volumes: Vec<Attachment>,
    ) -> Result<StoredVm, Cause> {
        let mut vm = instance.spec.vm.clone().unwrap();
        assert!(
            self.machine.borrow().cache.contains(&vm.revision),
            "a VM was made of unverified files"
        );
        let files = self.download(&vm).unwrap().status;
        vm.shape.volumes = volumes;
        let built = StoredVm { has_init: true, ..StoredVm::new(instance, vm, files, Format::Raw) };
        self.define(&built)?;
        self.remove_files()?;
        let data = self.machine.borrow_mut().new_data();
        self.change()?.root = Some(RootDisk {
            data,
            owner: built.owner.clone(),
            incarnation: built.incarnation,
            revision: built.vm.revision.clone(),
            node: built.vm.join.as_ref().map(|join| join.node.clone()),
            lease: built.vm.leases().next().cloned(),
            is_a_bake: built.vm.init_format == InitFormat::Bake,
            has_run: false,
            init_is_done: false,
            is_booting: false,
        });
        Ok(built)
    }

    fn grow_root(&mut self, _: Size) -> Result<(), Cause> {
        self.change().map(drop)
    }

    fn capture(&mut self, _: &StoredVm) -> Result<Digest, Cause> {
        let root = self.change()?.root.clone().unwrap();
        assert!(!self.vm().is_up() && root.init_is_done, "half a bake became an image");
        let digest: Digest = format!("{:064x}", root.data.serial).parse().unwrap();
        self.machine.borrow_mut().images.cached.insert(digest.clone());
        self.hold(vec![digest.clone()]).map(|()| digest)
    }

    fn keep_logs(&mut self, _: &StoredVm) -> Result<(), Cause> {
        self.change().map(drop)
    }

    fn remove_files(&mut self) -> Result<(), Cause> {
        assert!(!self.vm().is_up(), "a running VM's disk was erased");
        let erased = self.change()?.root.take();
        erased
            .into_iter()
            .filter(|root| root.has_run)
            .for_each(|root| self.note(Effect::RootErased(root)));
        Ok(())
    }

    fn has_volume(&self, volume: &Attachment) -> bool {
        self.machine.borrow().volumes.contains_key(&self.volume_id(volume))
    }

    fn swap_volumes(&mut self) -> Result<(), Cause> {
        assert!(!self.vm().is_up(), "a running VM's volume was replaced");
        loop {
            let Some((id, data)) = self.change()?.restored.pop_first() else { return Ok(()) };
            let volume = Volume {
                data: data.expect("half a volume was put in place"),
                size: Size::gib(1),
                has_data: true,
            };
            let old = self.machine.borrow_mut().volumes.insert(id, volume);
            self.note(Effect::Restored(old.map(|old| old.data)));
        }
    }

    fn has_volumes_to_swap(&self) -> bool {
        !self.vm().restored.is_empty()
    }

    fn erase_volumes(&mut self, volumes: &[Attachment]) -> Result<(), Cause> {
        for id in volumes.iter().map(|one| self.volume_id(one)) {
            let mut machine = self.machine.borrow_mut();
            machine.permit()?;
            let erased = machine.volumes.remove(&id).filter(|one| one.has_data);
            machine.effects.extend(erased.map(|one| Effect::DataErased(id, one.data)));
        }
        Ok(())
    }

    fn check_volumes(&self, volumes: &[Attachment]) -> Result<(), Cause> {
        let is_lost = |one: &Attachment| {
            one.exists && !self.machine.borrow().volumes.contains_key(&self.volume_id(one))
        };
        if volumes.iter().any(is_lost) { Err(Reason::VolumeLost.into()) } else { Ok(()) }
    }

    fn provide_volumes(&mut self, volumes: &mut [Attachment]) -> Result<(), Cause> {
        self.check_volumes(volumes)?;
        for volume in volumes {
            let (id, mut machine) = (self.volume_id(volume), self.machine.borrow_mut());
            machine.permit()?;
            if !machine.volumes.contains_key(&id) {
                let data = machine.new_data();
                machine
                    .volumes
                    .insert(id.clone(), Volume { data, size: volume.size, has_data: false });
                machine.effects.push(Effect::VolumeCreated(id));
            }
            volume.exists = true;
        }
        Ok(())
    }

    fn prepare_volumes(&mut self, built: &StoredVm) -> Result<(), Cause> {
        self.check_volumes(&built.vm.shape.volumes)
    }
}

impl Fetcher for FakeDriver {
    fn fetch(&mut self, vms: &[&api::Vm], sources: Option<&Sources>) {
        let mut machine = self.machine.borrow_mut();
        for digest in vms.iter().filter_map(|vm| vm.image.baked_digest()) {
            machine.images.fetch(digest, sources);
        }
        self.fetches.retain(|(revision, _)| vms.iter().any(|vm| vm.revision == *revision));
        for revision in vms.iter().map(|vm| &vm.revision) {
            match self.fetches.iter_mut().find(|(of, _)| of == revision) {
                Some((_, is_ready)) => *is_ready |= !machine.downloading.contains(revision),
                None => {
                    machine.downloading.insert(revision.clone());
                    self.fetches.push((revision.clone(), false));
                }
            }
        }
    }

    fn download(&self, vm: &api::Vm) -> Option<Download> {
        let ready = self.fetches.iter().find(|(of, _)| *of == vm.revision)?.1;
        let baked =
            vm.image.baked_digest().map(|digest| self.machine.borrow().images.status(digest));
        let image = Some(ArtifactStatus { digest: vm.image.known_digest(), ..<_>::default() });
        let status = baked.filter(|status| !status.ready).unwrap_or(NextStatus {
            ready,
            image: image.filter(|_| ready),
            ..<_>::default()
        });
        Some(Download { has_failed: status.failure.is_some(), status, retry_at: None })
    }

    fn retry_failed(&mut self) {}

    fn hold(&mut self, digests: Vec<Digest>) -> Result<(), Cause> {
        self.machine.borrow_mut().images.held.insert(self.name.clone(), digests);
        Ok(())
    }
}

impl Jobs for FakeDriver {
    fn start_job(&mut self, job: &Job, record: &Record) -> Result<(), Cause> {
        let status = JobStatus::Running { percent: 0, message: String::new() };
        let (session, answer) = <_>::default();
        self.change()?.job = Some(Process {
            job: job.clone(),
            record: record.clone(),
            status,
            stage: 0,
            session,
            answer,
        });
        Ok(())
    }

    fn job_status(&self) -> JobStatus {
        self.vm().job.as_ref().map_or(JobStatus::Killed, |job| job.status.clone())
    }

    fn stop_job(&mut self) {
        self.vm().job = None;
    }

    fn clean_up_jobs(&mut self) -> Result<(), Cause> {
        self.change()?.restored.clear();
        self.change().map(|mut vm| vm.is_frozen = false)
    }

    fn settle_move(&mut self, id: &str) -> Result<bool, Cause> {
        let mut vm = self.change()?;
        let is_sent = vm.sent.as_deref() == Some(id);
        let paused =
            vm.domain.iter_mut().filter(|domain| !is_sent && domain.power == Power::Paused);
        paused.for_each(|domain| domain.power = Power::On);
        Ok(is_sent)
    }
}

impl Guest for FakeDriver {
    fn read_report(&mut self, _: bool) -> GuestReport {
        let vm = self.vm();
        let Some(root) = vm.root.as_ref().filter(|root| root.init_is_done) else {
            return GuestReport::default();
        };
        let result = Some(InitResult { exit_code: Some(0), output: Vec::new() });
        GuestReport { started: true, is_booting: root.is_booting, result, ..<_>::default() }
    }

    fn set_booting(&mut self, is_booting: bool) {
        if let Ok(mut vm) = self.change() {
            vm.root.iter_mut().for_each(|root| root.is_booting = is_booting);
        }
    }

    fn mask(&self, _: &StoredVm, _: &[u8]) -> String {
        String::new()
    }

    fn log_ending(&self, _: &StoredVm, _: Log) -> String {
        String::new()
    }

    fn addresses(&self, _: &StoredVm, _: &GuestReport) -> Vec<IpAddr> {
        Vec::from_iter(self.vm().has_booted().then_some(ADDRESS))
    }

    fn probe(&mut self, targets: ProbeTargets) {
        self.probes = targets;
    }

    fn probe_results(&self) -> BTreeMap<u16, Result<IpAddr, Cause>> {
        self.probes.probes.keys().map(|port| (*port, Ok(ADDRESS))).collect()
    }

    fn tell_peers(&mut self, _: Vec<PeerAddresses>) -> Result<(), Cause> {
        Ok(())
    }
}
