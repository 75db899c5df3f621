//! What this host can run, from libvirt's capabilities.

use std::fmt;

use serde::Deserialize;
use virt::connect::Connect;

use crate::{Error, error::Explain};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum VirtType {
    Kvm,
    /// Emulation.
    Qemu,
}

impl fmt::Display for VirtType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Kvm { "kvm" } else { "qemu" })
    }
}

#[derive(Clone, Debug)]
pub struct Platform {
    pub architecture: String,
    pub(crate) machine: String,
    /// Every machine type that its QEMU has.
    pub(crate) machines: Vec<String>,
    pub virt_type: VirtType,
    /// Set where emulation was not asked for.
    pub why_emulated: Option<&'static str>,
    pub uefi: bool,
    pub secure_boot: bool,
    /// It can emulate one.
    pub tpm: bool,
    pub cpus: u32,
    /// In bytes.
    pub memory: u64,
    pub qemu_user: Option<u32>,
    pub qemu_group: Option<u32>,
    /// Such as `apparmor` and `selinux`.
    pub security_models: Vec<String>,
    /// Describes the CPU that guests see by default.
    pub cpu: String,
    /// The named ones that it can run.
    pub cpu_models: Vec<String>,
}

#[derive(Deserialize)]
struct Capabilities {
    host: Host,
    #[serde(default)]
    guest: Vec<Guest>,
}

#[derive(Deserialize)]
struct Host {
    cpu: Cpu,
    #[serde(default)]
    secmodel: Vec<SecurityModel>,
}

#[derive(Deserialize)]
struct Cpu {
    arch: String,
}

#[derive(Deserialize)]
struct SecurityModel {
    model: String,
    #[serde(default)]
    baselabel: Vec<String>,
}

#[derive(Deserialize)]
struct Guest {
    arch: Architecture,
}

#[derive(Deserialize)]
struct Architecture {
    #[serde(rename = "@name")]
    name: String,
    #[serde(default)]
    machine: Vec<String>,
    #[serde(default)]
    domain: Vec<DomainType>,
}

#[derive(Deserialize)]
struct DomainType {
    #[serde(rename = "@type")]
    name: String,
}

impl Platform {
    pub(crate) fn is_pc(&self) -> bool {
        matches!(self.architecture.as_str(), "x86_64" | "i686")
    }

    /// Only a PC has a BIOS. Fails if the firmware that is needed is missing.
    pub fn boots_uefi(&self, asked: bool) -> Result<bool, Error> {
        let needed = asked || !self.is_pc();
        if needed && !self.uefi {
            let hint = "hint: install OVMF, or AAVMF on arm64, and restart the daemon";
            return Err(Error::Host(format!("libvirt has no UEFI firmware\n{hint}")));
        }
        Ok(needed)
    }

    pub(super) fn ask(connect: &Connect, wanted: Option<VirtType>) -> Result<Self, Error> {
        const DOING: &str = "cannot read libvirt's capabilities";
        let cpu_info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let mut platform =
            Self::choose(&connect.get_capabilities().explain(DOING)?, &cpu_info, wanted)?;
        let (architecture, virt_type) =
            (Some(&*platform.architecture), platform.virt_type.to_string());
        let domain = connect.get_domain_capabilities(
            None,
            architecture,
            Some(&platform.machine),
            Some(&virt_type),
            0,
        );
        let domain = domain.explain(DOING)?;
        platform.uefi = domain.contains("<value>efi</value>");
        let between = |start, end| {
            domain
                .split_once(start)
                .and_then(|(_, rest)| rest.split_once(end))
                .unwrap_or_default()
                .0
        };
        platform.secure_boot = between("<enum name='secure'>", "</enum>").contains(">yes<");
        platform.tpm = between("<tpm supported='yes'>", "</tpm>").contains(">emulator<");
        platform.cpu = between("<mode name='host-model'", "</mode>").into();
        let usable = domain.split("<model usable='yes'").skip(1);
        platform.cpu_models =
            usable.filter_map(|rest| Some(rest.split(['>', '<']).nth(1)?.into())).collect();
        let node = connect.get_node_info().explain(DOING)?;
        Ok(Self { cpus: node.cpus, memory: node.memory * 1024, ..platform })
    }

    fn choose(xml: &str, cpu_info: &str, wanted: Option<VirtType>) -> Result<Self, Error> {
        let Capabilities { host, guest } = quick_xml::de::from_str(xml)
            .map_err(|error| Error::Host(format!("cannot read libvirt's capabilities: {error}")))?;
        let native =
            guest.into_iter().map(|guest| guest.arch).find(|arch| arch.name == host.cpu.arch);
        let no_qemu =
            || Error::Host(format!("libvirt has no QEMU for {}\nhint: install it", host.cpu.arch));
        let native = native.ok_or_else(no_qemu)?;
        let modern = ["q35", "virt"]
            .map(String::from)
            .into_iter()
            .find(|name| native.machine.contains(name));
        let machine = modern.or(native.machine.first().cloned()).ok_or_else(no_qemu)?;

        let offers_kvm = native.domain.iter().any(|domain| domain.name == "kvm");
        // Some sandboxes have a /dev/kvm under which a guest never runs.
        let can_virtualise = native.name != "x86_64"
            || cpu_info.split_ascii_whitespace().any(|flag| matches!(flag, "vmx" | "svm"));
        let (virt_type, why_emulated) = match wanted {
            Some(VirtType::Kvm) if !offers_kvm => {
                return Err(Error::Host(
                    "libvirt does not offer KVM\nhint: use --virt-type auto".into(),
                ));
            }
            Some(wanted) => (wanted, None),
            None if !can_virtualise => {
                (VirtType::Qemu, Some("the CPU has no hardware virtualisation"))
            }
            None if !offers_kvm => (VirtType::Qemu, Some("libvirt does not offer KVM")),
            None => (VirtType::Kvm, None),
        };
        let label = host
            .secmodel
            .iter()
            .find(|one| one.model == "dac")
            .and_then(|dac| dac.baselabel.first());
        let owner = label.and_then(|label| label.split_once(':'));
        Ok(Self {
            architecture: native.name,
            machine,
            machines: native.machine,
            virt_type,
            why_emulated,
            uefi: false,
            secure_boot: false,
            tpm: false,
            cpu: String::new(),
            cpu_models: Vec::new(),
            cpus: 0,
            memory: 0,
            qemu_user: owner.and_then(|(user, _)| user.parse().ok()),
            qemu_group: owner.and_then(|(_, group)| group.parse().ok()),
            security_models: host.secmodel.iter().map(|one| one.model.clone()).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(architecture: &str, domains: &str, flags: &str) -> (String, VirtType) {
        let xml = format!(
            "<capabilities><host><cpu><arch>{architecture}</arch></cpu></host>
            <guest><arch name='x86_64'><machine>pc</machine><machine>q35</machine>{domains}</arch></guest>
            <guest><arch name='aarch64'><machine>akita</machine><machine>virt</machine>{domains}</arch></guest>
            </capabilities>"
        );
        let platform = Platform::choose(&xml, flags, None).unwrap();
        (platform.machine, platform.virt_type)
    }

    #[test]
    fn kvm_needs_both_libvirt_and_the_cpu() {
        let kvm = "<domain type='qemu'/><domain type='kvm'/>";
        assert_eq!(choose("x86_64", kvm, "fpu vmx"), ("q35".into(), VirtType::Kvm));
        assert_eq!(choose("x86_64", kvm, "fpu"), ("q35".into(), VirtType::Qemu));
        assert_eq!(choose("x86_64", "", "fpu svm"), ("q35".into(), VirtType::Qemu));
        assert_eq!(choose("aarch64", kvm, ""), ("virt".into(), VirtType::Kvm));
    }
}
