//! The instance's folder and volumes.

use std::{
    fs::{self, DirBuilder},
    os::unix::fs::DirBuilderExt,
};

use nodeboot_api::{Attachment, Cause, Digest, NodeInstance, Reason, Shape, Size, Vm};
use nodeboot_images::add_baked;
use nodeboot_machine::{Base, FolderFile, Format, Log};
use nodeboot_worker::{Disks, Fetcher, Record, StoredVm};

use super::HostDriver;
use crate::{
    cause::cause_of,
    instance::{containers::format_volumes, define},
};

/// Of each log of a replaced VM. Libvirt's log daemon keeps no more by default.
const KEPT_LOG: u64 = 8 << 20;

impl Disks for HostDriver {
    fn has_record(&self) -> bool {
        self.dir.record().exists()
    }

    fn write_record(&mut self, record: Option<&Record>) -> Result<(), Cause> {
        Ok(record.map_or_else(|| self.dir.remove(), |record| self.dir.write(record))?)
    }

    fn has_files(&self) -> bool {
        self.dir.vm().0.exists()
    }

    fn create(
        &mut self,
        instance: &NodeInstance,
        volumes: Vec<Attachment>,
    ) -> Result<StoredVm, Cause> {
        self.peers = None;
        let (host, unfetched) =
            (&*self.host, || Cause::new(Reason::HostError, "its files are not fetched"));
        let mut fetches = self.fetches.iter();
        let (vm, fetch) =
            fetches.find(|(vm, _)| Some(vm) == instance.spec.vm.as_ref()).ok_or_else(unfetched)?;
        let prepared = fetch.result.as_ref().ok_or_else(unfetched)?;
        let vm = Vm {
            shape: Shape { disk: Some(prepared.disk), volumes, ..vm.shape.clone() },
            ..vm.clone()
        };
        let id = uuid::Uuid::new_v4().to_string();
        let seed = prepared.seed(host, &self.identity, &vm, instance.spec.ordinal, id)?;
        let built = StoredVm {
            has_init: prepared.has_init(),
            ignition: seed.is_ignition(),
            ssh_user: seed.ssh_user.map(Into::into),
            ..StoredVm::new(instance, vm, fetch.status(), prepared.format)
        };

        let machine = self.describe(&built)?;
        let qemu_group = host.hypervisor.platform().map_err(cause_of)?.qemu_group;
        let base = Base { path: &prepared.files.image.entry.path(), format: prepared.format };
        let (defined, written) = std::thread::scope(|scope| {
            let defined = scope.spawn(|| {
                define(host, &self.identity, &built)?;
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
        let stale_leases = written.map_err(cause_of).and(defined)?.unwrap_or_default();
        Ok(StoredVm { stale_leases, ..built })
    }

    fn grow_root(&mut self, size: Size) -> Result<(), Cause> {
        self.dir.vm().grow_root(size.0).map_err(cause_of)
    }

    fn capture(&mut self, built: &StoredVm) -> Result<Digest, Cause> {
        let (host, folder) = (&*self.host, self.dir.vm());
        let requester =
            host.requester(host.authority(&self.identity.site), &self.identity.namespace);
        let [top, base] = [FolderFile::Root, FolderFile::Base(built.base_format)]
            .map(|file| folder.path_of(file));
        let format = match built.base_format {
            Format::Raw => nodeboot_images::Format::Raw,
            Format::Qcow2 => nodeboot_images::Format::Qcow2,
        };
        let added = add_baked(
            &host.images.cache,
            &host.settings.options.fetch,
            &top,
            (&base, format),
            &requester,
        );
        host.images.cache_grew.notify_one();
        let entry = added.map_err(|cause| cause.about("its disk cannot be made an image"))?;
        // While the entry is open, so that no collection comes in between.
        self.hold(built.image.digest.iter().chain([&entry.digest]).cloned().collect())?;
        Ok(entry.digest)
    }

    fn keep_logs(&mut self, built: &StoredVm) -> Result<(), Cause> {
        let (vm, previous, mask) = (self.dir.vm(), self.dir.previous(), self.mask_of(built)?);
        DirBuilder::new().recursive(true).mode(0o700).create(&previous.0)?;
        for log in [Log::Console, Log::Init].into_iter().filter(|log| vm.log(*log).exists()) {
            fs::write(previous.log(log), mask.apply(&vm.log_tail(log, KEPT_LOG)))?;
        }
        Ok(())
    }

    fn remove_files(&mut self) -> Result<(), Cause> {
        self.dir.vm().remove().map_err(cause_of)
    }

    fn has_volume(&self, volume: &Attachment) -> bool {
        self.host.volumes.find(&self.identity, &volume.name).is_some()
    }

    fn swap_volumes(&mut self) -> Result<(), Cause> {
        self.host.volumes.swap_in_restored(&self.identity, &self.host.store)
    }

    fn has_volumes_to_swap(&self) -> bool {
        self.host.volumes.restored(&self.identity).next().is_some()
    }

    fn erase_volumes(&mut self, volumes: &[Attachment]) -> Result<(), Cause> {
        volumes.iter().try_for_each(|volume| {
            self.host.volumes.erase(&self.identity, &volume.name, &self.host.store)
        })
    }

    fn check_volumes(&self, volumes: &[Attachment]) -> Result<(), Cause> {
        self.host.volumes.check(&self.identity, volumes)
    }

    fn provide_volumes(&mut self, volumes: &mut [Attachment]) -> Result<(), Cause> {
        self.host.volumes.provide(&self.identity, volumes, &self.host.store)
    }

    fn prepare_volumes(&mut self, built: &StoredVm) -> Result<(), Cause> {
        if !built.vm.shape.volumes.is_empty() {
            self.host.volumes.publish(&self.host.store);
            self.check_volumes(&built.vm.shape.volumes)?;
        }
        format_volumes(&self.host, &self.identity, built)
    }
}
