//! Gets and checks all that a VM needs, before any VM is given up for it.

use std::fs;

use nodeboot_api::{Cause, InitFormat, Payload, Reason, Settings, Size, Sources, Vm};
use nodeboot_machine::{Format, GuestTools, Identity, Init, Provisioning, Seed};

use super::{
    containers, init,
    machine::{check_hardware, format_of, interfaces},
};
use crate::{
    cause::cause_of,
    context::HostContext,
    fetch::{Fetcher, Files, Progress, open_payload},
};

pub struct Prepared {
    pub files: Files,
    pub format: Format,
    pub disk: Size,
    init: Option<Init>,
    payload: Payload,
    /// Present if it has containers.
    tools: Option<GuestTools>,
}

impl AsRef<Files> for Prepared {
    fn as_ref(&self) -> &Files {
        &self.files
    }
}

pub fn prepare(
    host: &HostContext,
    identity: &Identity,
    vm: &Vm,
    sources: Option<&Sources>,
    progress: Progress,
) -> Result<Prepared, Cause> {
    // What is quick to find wrong comes before the long download.
    let payload = open_payload(host, &identity.namespace, &vm.sealed)?;
    check_hardware(host, identity, vm)?;
    let links = interfaces(identity, vm);
    host.hypervisor
        .check_links(&links)
        .and_then(|()| host.hypervisor.check_owners(identity, &links))
        .map_err(cause_of)?;
    // Skip new volumes that have `restore`: a job fills those meanwhile.
    let volumes = vm.shape.volumes.iter().filter(|one| one.exists || one.restore.is_none());
    host.volumes.check(identity, &Vec::from_iter(volumes.cloned()))?;
    let tools = containers::find_tools(vm)?;

    let authority = host.authority(&identity.site);
    let fetcher = Fetcher { host, authority, payload: &payload, sources, progress };
    let init_file = fetcher.init_file(vm.init_file.as_ref())?;
    let bytes = match &init_file {
        Some(pulled) => Some(fs::read(pulled.entry.path())?),
        None => payload.init_file.clone().map(|bytes| bytes.0),
    };
    let init = bytes.map(|bytes| init::parse(&bytes, vm.init_format)).transpose();
    let init = init.map_err(|cause| {
        if payload.init_file_is_secret { init::without_quotes(cause) } else { cause }
    })?;

    let containers = fetcher.containers(vm.containers.iter().map(|one| &one.image))?;
    let image = fetcher.image(&vm.image)?;
    let base =
        image.entry.disk().ok_or_else(|| Cause::new(Reason::ImageRefused, "it is no disk"))?;
    let format = format_of(base);
    let disk = disk_size(vm.shape.disk, Size(base.virtual_size))?;
    let files = Files { image, init_file, containers };
    let prepared = Prepared { files, format, disk, init, payload, tools };
    prepared.seed(host, identity, vm, 0, String::new())?;
    Ok(prepared)
}

fn disk_size(asked: Option<Size>, image: Size) -> Result<Size, Cause> {
    match asked {
        Some(asked) if asked < image => Err(Cause::new(
            Reason::DiskTooSmall,
            format!("spec.disk is {asked} and the image needs {image}"),
        )),
        asked => Ok(asked.unwrap_or(image.max(Settings::DEFAULT_DISK))),
    }
}

impl Prepared {
    pub fn has_init(&self) -> bool {
        self.init.as_ref().is_some_and(init::reports) || !self.files.containers.is_empty()
    }

    pub fn seed(
        &self,
        host: &HostContext,
        identity: &Identity,
        vm: &Vm,
        ordinal: u32,
        instance_id: String,
    ) -> Result<Seed, Cause> {
        let ordinal = ordinal.to_string();
        let built_in = [
            ("NODEBOOT_NAME", identity.name.as_str()),
            ("NODEBOOT_NAMESPACE", &identity.namespace),
            ("NODEBOOT_ORDINAL", &ordinal),
            ("NODEBOOT_HOST", &host.identity.name),
        ];
        let given =
            self.payload.variables.iter().map(|one| (one.name.as_str(), one.value.as_str()));
        // Whatever a bake VM is given could end up in every replica.
        let is_a_bake = vm.init_format == InitFormat::Bake;
        let hosts_keys = if is_a_bake { Vec::new() } else { host.ssh_keys()? };
        let provisioning = Provisioning {
            identity,
            instance_id,
            init: self.init.as_ref(),
            variables: built_in.into_iter().chain(given).filter(|_| !is_a_bake).collect(),
            interfaces: &interfaces(identity, vm),
            ssh_keys: hosts_keys
                .iter()
                .chain(&vm.ssh_authorized_keys)
                .map(String::as_str)
                .collect(),
        };
        let Some(tools) = &self.tools else { return provisioning.seed().map_err(cause_of) };
        let containers = containers::describe(vm, &self.payload, &self.files.containers)?;
        provisioning.seed_with_containers(tools, &containers).map_err(cause_of)
    }
}
