//! Gets and checks all that a VM needs, before any VM is given up for it.

use std::fs;

use nodeboot_api::{
    ArtifactStatus, Cause, Credentials, Firmware, Payload, Pinned, Reason, Settings, Size,
    Transfer, Vm,
};
use nodeboot_images::{Content, Pulled, Request, Requester};
use nodeboot_machine::{Format, Identity, Init, Provisioning, Seed};

use super::machine::{cause_of, interfaces};
use crate::host::Surroundings;

pub struct Prepared {
    pub image: Pulled,
    pub init_file: Option<Pulled>,
    pub format: Format,
    pub disk: Size,
    init: Option<Init>,
    payload: Payload,
}

pub fn status_of(pulled: &Pulled) -> ArtifactStatus {
    ArtifactStatus {
        digest: Some(pulled.entry.digest.clone()),
        verified: pulled.verified,
        progress: None,
    }
}

pub fn open_payload(host: &Surroundings, identity: &Identity, vm: &Vm) -> Result<Payload, Cause> {
    let unusable = |why: String| {
        Cause::new(Reason::HostError, format!("its init and variables cannot be opened: {why}"))
    };
    let plain =
        host.key.open(&vm.sealed.ciphertext).map_err(|error| unusable(error.to_string()))?;
    // The parser's own message could quote a value.
    let payload: Payload =
        serde_json::from_slice(&plain).map_err(|_| unusable("they are malformed".into()))?;
    if payload.namespace != identity.namespace {
        return Err(unusable("they were sealed for another namespace".into()));
    }
    Ok(payload)
}

pub fn prepare(
    host: &Surroundings,
    identity: &Identity,
    vm: &Vm,
    progress: &dyn Fn(Content, Transfer) -> bool,
) -> Result<Prepared, Cause> {
    // What is quick to find wrong comes before the long download.
    let payload = open_payload(host, identity, vm)?;
    let platform = host.hypervisor.platform().map_err(cause_of)?;
    platform.boots_uefi(vm.firmware == Firmware::Uefi).map_err(cause_of)?;
    host.hypervisor.check_links(&interfaces(identity, vm)).map_err(cause_of)?;
    host.volumes.check(identity, &vm.shape.volumes)?;

    let requester = match identity.site == host.site {
        true => Requester::Operator,
        false => Requester::Tenant {
            namespace: identity.namespace.clone(),
            file_roots: host.file_roots.clone(),
        },
    };
    let pull = |content, file: &Pinned, credentials: &Credentials| {
        let request = Request::new(content, &file.from, requester.clone())?;
        let request =
            Request { resolved: file.digest.clone(), credentials: credentials.clone(), ..request };
        let pulled = nodeboot_images::pull(&host.cache, &host.options.fetch, &request, &|now| {
            progress(content, now)
        });
        if pulled
            .as_ref()
            .map_or_else(|cause| cause.reason == Reason::DiskFull, |pulled| pulled.downloaded)
        {
            host.cache_grew.notify_one();
        }
        pulled
    };
    let init_file =
        vm.init_file.as_ref().map(|file| pull(Content::File, file, &payload.init_file_credentials));
    let init_file = init_file.transpose()?;
    let bytes = match &init_file {
        Some(pulled) => Some(
            fs::read(pulled.entry.path()).map_err(|error| Cause::new(Reason::HostError, error))?,
        ),
        None => payload.init_file.clone().map(|bytes| bytes.0),
    };
    let init = bytes.map(|bytes| Init::parse(&bytes)).transpose().map_err(cause_of)?;

    let image = pull(Content::Image, &vm.image, &payload.image_credentials)?;
    let base =
        image.entry.disk().ok_or_else(|| Cause::new(Reason::ImageRefused, "it is no disk"))?;
    let format = match base.format {
        nodeboot_images::Format::Raw => Format::Raw,
        nodeboot_images::Format::Qcow2 => Format::Qcow2,
    };
    let disk = disk_size(vm.shape.disk, Size(base.virtual_size))?;
    let prepared = Prepared { image, init_file, format, disk, init, payload };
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
        self.init.is_some()
    }

    pub fn seed(
        &self,
        host: &Surroundings,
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
            ("NODEBOOT_HOST", &host.name),
        ];
        let given =
            self.payload.variables.iter().map(|one| (one.name.as_str(), one.value.as_str()));
        let hosts_keys = host.ssh_keys()?;
        let provisioning = Provisioning {
            identity,
            instance_id,
            init: self.init.as_ref(),
            variables: built_in.into_iter().chain(given).collect(),
            interfaces: &interfaces(identity, vm),
            ssh_keys: hosts_keys
                .iter()
                .chain(&vm.ssh_authorized_keys)
                .map(String::as_str)
                .collect(),
        };
        provisioning.seed().map_err(cause_of)
    }
}
