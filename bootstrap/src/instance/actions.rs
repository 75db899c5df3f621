//! The steps, carried out.

use std::{
    fs::{self, DirBuilder},
    os::unix::fs::DirBuilderExt,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use kube::ResourceExt;
use nodeboot_api::{Cause, Reason, Shape};
use nodeboot_machine::{Base, Error, Log, Power};

use super::{
    machine::{cause_of, describe},
    record::StoredVm,
    step::{DesiredState, Drift, Step},
    worker::Worker,
};
use crate::fetch::status_of;

/// A guest that is still booting does not hear the first press.
const PRESS_AGAIN: Duration = Duration::from_secs(2);
/// For an orphan, which has no spec to say.
const STOP_TIMEOUT: Duration = Duration::from_secs(120);
const RESUME_EVERY: Duration = Duration::from_secs(5);
/// Of each log of a replaced VM. Libvirt's log daemon keeps no more by default.
const KEPT_LOG: u64 = 8 << 20;

impl Worker {
    pub(super) fn take(&mut self, step: Step) -> Result<(), Cause> {
        if step != Step::Stop || self.stopping_since.is_none() {
            self.log(&format_args!("{step:?}"));
        }
        match step {
            Step::Create => self.create(),
            Step::Define => self.define(self.built()?),
            Step::Start => self.start(),
            Step::Restore => self.restore(),
            Step::Resume => {
                self.start_at = Some(Instant::now() + RESUME_EVERY);
                self.host.hypervisor.resume(&self.record.identity).map_err(cause_of)
            }
            Step::Stop => self.stop(),
            Step::Reshape => self.reshape(),
            Step::Remove => self.remove(),
        }
    }

    fn built(&self) -> Result<&StoredVm, Cause> {
        self.record.built.as_ref().ok_or_else(no_vm)
    }

    fn define(&self, built: &StoredVm) -> Result<(), Cause> {
        let machine = describe(&self.host, &self.record.identity, built)?;
        self.host.hypervisor.define(&machine).map_err(cause_of)
    }

    /// Puts `built` on record, or leaves the record as it was.
    fn commit(&mut self, built: StoredVm) -> Result<(), Cause> {
        let before = self.record.built.replace(built);
        self.save().inspect_err(|_| self.record.built = before)
    }

    fn create(&mut self) -> Result<(), Cause> {
        // A domain without a record would be taken for somebody's orphan.
        self.save()?;
        let (host, identity) = (&*self.host, &self.record.identity);
        let prepared = self.fetch(false).and_then(|fetch| fetch.result.as_ref());
        let (instance, prepared) = self.record.owner().zip(prepared).ok_or_else(no_vm)?;
        let mut vm = instance.spec.vm.clone().ok_or_else(no_vm)?;
        vm.shape.disk = Some(prepared.disk);
        let seed = prepared.seed(
            host,
            identity,
            &vm,
            instance.spec.ordinal,
            uuid::Uuid::new_v4().to_string(),
        )?;
        host.volumes.provide(identity, &mut vm.shape.volumes, &host.store)?;
        let mut built = StoredVm {
            owner: instance.uid().unwrap_or_default(),
            incarnation: instance.spec.incarnation,
            vm,
            base_format: prepared.format,
            image: status_of(&prepared.files.image),
            init_file: prepared.files.init_file.as_ref().map(status_of),
            containers: prepared.files.containers.iter().map(status_of).collect(),
            has_init: prepared.has_init(),
            ignition: seed.is_ignition(),
            ssh_user: seed.ssh_user.map(Into::into),
            waiting_since: None,
            result: None,
            meant_to_run: false,
            restarts: 0,
            stale_leases: 0,
            autostart: false,
        };
        let machine = describe(host, identity, &built)?;
        let qemu_group = host.hypervisor.platform().map_err(cause_of)?.qemu_group;
        let base = Base { path: &prepared.files.image.entry.path(), format: prepared.format };
        let (defined, written) = std::thread::scope(|scope| {
            let defined = scope.spawn(|| {
                host.hypervisor.define(&machine)?;
                // A network that is not started has no leases.
                let leases = machine
                    .interfaces
                    .iter()
                    .flat_map(|one| host.hypervisor.leases(one).unwrap_or_default());
                Ok(leases.map(|lease| lease.expires).max())
            });
            let disks: Vec<_> =
                prepared.files.containers.iter().map(|image| image.entry.path()).collect();
            let written = machine.folder.create(base, prepared.disk.0, &seed, qemu_group);
            let written = written.and_then(|()| {
                if disks.is_empty() { Ok(()) } else { machine.folder.add_containers(&disks) }
            });
            (defined.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), written)
        });
        built.stale_leases = written.and(defined).map_err(cause_of)?.unwrap_or_default();
        (self.start_at, self.told_peers) = (None, None);
        self.commit(built)
    }

    fn start(&mut self) -> Result<(), Cause> {
        let (host, identity, built) = (&self.host, &self.record.identity, self.built()?);
        if !built.vm.shape.volumes.is_empty() {
            host.volumes.publish(&host.store);
            host.volumes.check(identity, &built.vm.shape.volumes)?;
        }
        super::containers::format_volumes(host, identity, built)?;
        host.hypervisor.start(&describe(host, identity, built)?).map_err(
            |error| match cause_of(error) {
                Cause { reason, message } if message.contains("Permission denied") => {
                    Cause::new(reason, format!("{message}\nhint: run `nodeboot doctor`"))
                }
                cause => cause,
            },
        )?;
        let built = self.record.built.as_mut().ok_or_else(no_vm)?;
        built.restarts = built.restarts.saturating_add(built.meant_to_run.into());
        if !built.meant_to_run || built.waiting_since.is_none() {
            built.waiting_since = Some(Timestamp::now());
        }
        (built.meant_to_run, self.start_at) = (true, None);
        Ok(())
    }

    fn restore(&mut self) -> Result<(), Cause> {
        let identity = &self.record.identity;
        self.host.hypervisor.start(&describe(&self.host, identity, self.built()?)?).map_err(
            |error| {
                let hint = format!(
                    "hint: `virsh managedsave-remove {}` drops its saved memory",
                    identity.domain()
                );
                let Cause { reason, message } = cause_of(error);
                Cause::new(reason, format!("{message}\n{hint}"))
            },
        )
    }

    fn stop(&mut self) -> Result<(), Cause> {
        let restarts = self.desired() == DesiredState::Running
            && self.record.drift() == Some(Drift::NeedsRestart);
        if let Some(vm) =
            self.record.owner().and_then(|one| one.spec.vm.as_ref()).filter(|_| restarts)
        {
            // It is not stopped for a shape that it could not start in.
            self.host.volumes.check(&self.record.identity, &vm.shape.volumes)?;
        }
        let since = *self.stopping_since.get_or_insert_with(Instant::now);
        let patience =
            self.record.owner().map_or(STOP_TIMEOUT, |instance| instance.spec.stop_timeout.0);
        let for_good = self.desired() == DesiredState::Absent || self.inputs().prepared;
        // Init never started and there are no volumes, so skip the graceful shutdown.
        let never_began = self.record.built.as_ref().is_some_and(|built| {
            built.awaits_init() && !self.guest.started && built.vm.shape.volumes.is_empty()
        });
        if let Some(built) = &mut self.record.built {
            built.meant_to_run = false;
        }
        // On a full disk the stop goes ahead, since it may be what makes room.
        let _ = self.save();
        let (hypervisor, identity) = (&self.host.hypervisor, &self.record.identity);
        if since.elapsed() >= patience
            || for_good && never_began
            || self.power != Some(Some(Power::On))
        {
            return hypervisor.cut_power(identity).map_err(cause_of);
        }
        hypervisor.press_power_button(identity).map_err(cause_of)?;
        self.wake_in(PRESS_AGAIN.min(patience.saturating_sub(since.elapsed())));
        Ok(())
    }

    fn reshape(&mut self) -> Result<(), Cause> {
        let wanted =
            self.record.owner().and_then(|instance| instance.spec.vm.as_ref()).ok_or_else(no_vm)?;
        let mut built = self.built()?.clone();
        let had = std::mem::replace(&mut built.vm.shape, wanted.shape.clone());
        let Shape { disk, volumes, .. } = &mut built.vm.shape;
        for volume in volumes.iter_mut() {
            volume.exists |= had.volumes.iter().any(|had| had.name == volume.name);
        }
        self.host.volumes.provide(&self.record.identity, volumes, &self.host.store)?;
        *disk = had.disk.max(*disk);
        if let Some(larger) = disk.filter(|_| *disk > had.disk) {
            self.dir.vm().grow_root(larger.0).map_err(cause_of)?;
        }
        self.define(&built)?;
        self.commit(built)
    }

    fn remove(&mut self) -> Result<(), Cause> {
        match self.host.hypervisor.undefine(&self.record.identity) {
            Ok(()) | Err(Error::NameTaken(_)) => {}
            Err(error) => return Err(cause_of(error)),
        }
        let next = self.record.to_fetch()[0].into_iter().flat_map(|vm| &vm.interfaces);
        let wanted: Vec<&str> = next.map(|interface| interface.link.as_str()).collect();
        if let Err(error) = self.host.hypervisor.remove_unused_networks(&wanted) {
            self.log(&error);
        }
        let is_replaced = self.desired() != DesiredState::Absent && self.record.built.is_some();
        if is_replaced && let Err(error) = self.keep_logs() {
            self.log(&format_args!("its logs cannot be kept: {error}"));
        }
        self.dir.vm().remove().map_err(cause_of)?;
        if let Some(built) = self.record.built.take() {
            let next = self.record.to_fetch()[0].map(|vm| &vm.revision);
            if next != Some(&built.vm.revision) {
                self.record.previous = built.digests().collect();
            }
        }
        (self.unrecorded, self.power) = (false, Some(None));
        self.guest = super::guest::Guest::default();
        self.save()
            .or_else(|cause| if cause.reason == Reason::DiskFull { Ok(()) } else { Err(cause) })
    }

    fn keep_logs(&self) -> Result<(), Cause> {
        let (vm, previous, mask) = (self.dir.vm(), self.dir.previous(), self.mask()?);
        DirBuilder::new().recursive(true).mode(0o700).create(&previous.0)?;
        let logs = [Log::Console, Log::Init].into_iter().filter(|log| vm.log(*log).exists());
        logs.map(|log| (previous.log(log), mask.apply(&vm.log_tail(log, KEPT_LOG))))
            .try_for_each(|(path, text)| fs::write(path, text))
            .map_err(Cause::from)
    }

    /// No worker restarts an orphan, so libvirt is asked to bring it back when the host boots.
    /// One that is off stays off: its instance may run on another host by now.
    pub(super) fn follow_orphanhood(&mut self) -> Result<(), Cause> {
        let is_orphan = self.desired() == DesiredState::Orphaned;
        let Some(built) = self.record.built.as_mut().filter(|_| self.power.flatten().is_some())
        else {
            return Ok(());
        };
        let autostart = is_orphan && (self.power != Some(Some(Power::Off)) || self.is_saved);
        if built.autostart != autostart {
            let machine = describe(&self.host, &self.record.identity, built)?;
            self.host.hypervisor.set_autostart(&machine, autostart).map_err(cause_of)?;
            built.autostart = autostart;
        }
        Ok(())
    }
}

fn no_vm() -> Cause {
    Cause::new(Reason::HostError, "a step was due for a VM that is not there")
}
