//! Translates between the API's types and those of the machine library, which knows no Kubernetes.

use nodeboot_api::{Cause, Firmware, Mac, Reason, Vm};
use nodeboot_machine::{DomainOptions, Format, Identity, Interface, Link, Machine, Volume};
use nodeboot_network::{bridge_name, tap_name};
use nodeboot_worker::StoredVm;

use crate::{
    cause::cause_of,
    context::{HostContext, InstanceDir},
};

pub fn format_of(disk: nodeboot_images::Disk) -> Format {
    match disk.format {
        nodeboot_images::Format::Raw => Format::Raw,
        nodeboot_images::Format::Qcow2 => Format::Qcow2,
    }
}

/// With the machine type that is on record.
pub fn define(host: &HostContext, identity: &Identity, built: &StoredVm) -> Result<Machine, Cause> {
    let machine = describe(host, identity, built)?;
    let (vm, hardware) = (&built.vm, built.hardware.as_ref());
    host.with_devices(identity, &vm.shape.devices, |devices| {
        let options = DomainOptions {
            machine_type: hardware.map(|hardware| hardware.machine_type.as_str()),
            cpu_model: vm.shape.cpu_model.as_deref(),
            secure_boot: vm.firmware == Firmware::UefiSecure,
            tpm: vm.tpm,
            devices,
        };
        host.hypervisor.define_as(&machine, &options)
    })?;
    host.publish_devices();
    Ok(machine)
}

/// Fails if the host lacks the firmware, CPU, TPM or devices that the VM asks for.
pub fn check_hardware(host: &HostContext, identity: &Identity, vm: &Vm) -> Result<(), Cause> {
    let platform = host.hypervisor.platform().map_err(cause_of)?;
    platform.boots_uefi(vm.firmware.is_uefi()).map_err(cause_of)?;
    let refuse = |what: &str, hint| {
        Err(Cause::new(Reason::HostError, format!("this host {what}\nhint: {hint}")))
    };
    match &vm.shape.cpu_model {
        Some(model) if !platform.cpu_models.contains(model) => refuse(
            &format!("cannot run the cpuModel {model}"),
            "`virsh domcapabilities` lists those that are usable",
        ),
        _ if vm.firmware == Firmware::UefiSecure && !platform.secure_boot => {
            refuse("has no firmware for Secure Boot", "install OVMF, and restart the daemon")
        }
        _ if vm.tpm && !platform.tpm => {
            refuse("cannot emulate a TPM", "install swtpm and swtpm-tools, and restart the daemon")
        }
        _ => host.check_devices(identity, &vm.shape.devices),
    }
}

pub fn interfaces(identity: &Identity, vm: &Vm) -> Vec<Interface> {
    let translate = |(index, one): (usize, &nodeboot_api::Interface)| Interface {
        link: match &one.lease {
            Some(lease) => Link::Filtered {
                bridge: bridge_name(identity, lease),
                tap: tap_name(identity, &lease.network),
            },
            None if one.bridged => Link::Bridge(one.link.clone()),
            None => Link::Network(one.link.clone()),
        },
        prefix: one.prefix,
        mac: one
            .lease
            .as_ref()
            .map(|lease| Mac::of_address(lease.address.addr()))
            .or(one.mac)
            .map_or_else(|| identity.mac(index), |mac| mac.0),
        address: one.address,
        gateway: one.gateway,
        nameservers: one.nameservers.clone(),
        search_domains: one.search_domains.clone(),
        mtu: one.mtu,
    };
    vm.interfaces.iter().enumerate().map(translate).collect()
}

pub fn describe(
    host: &HostContext,
    identity: &Identity,
    built: &StoredVm,
) -> Result<Machine, Cause> {
    let volumes = built.vm.shape.volumes.iter().map(|attachment| {
        Ok(Volume { name: attachment.name.clone(), path: host.volumes.path(identity, attachment)? })
    });
    Ok(Machine {
        identity: identity.clone(),
        folder: InstanceDir::of(&host.data_dir, identity).vm(),
        base_format: built.base_format,
        cpus: built.vm.shape.cpus,
        memory: built.vm.shape.memory.0,
        uefi: built.vm.firmware.is_uefi(),
        ignition: built.ignition,
        interfaces: interfaces(identity, &built.vm),
        volumes: volumes.collect::<Result<_, Cause>>()?,
        containers: built.vm.containers.len(),
    })
}
