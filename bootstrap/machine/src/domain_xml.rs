//! A machine as libvirt's domain XML. It has only the devices that are used, and so starts sooner.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::{Error, Format, Link, Log, Machine, PciAddress, Platform, VirtType};

pub(crate) const METADATA_NAMESPACE: &str = "https://nodeboot.dev/domain/v1";

/// What a domain has beyond its [`Machine`].
#[derive(Default)]
pub struct DomainOptions<'a> {
    /// The one that it had, so that its guest sees the same hardware after QEMU has been upgraded.
    /// One that QEMU has dropped gives way to the newest.
    pub machine_type: Option<&'a str>,
    pub cpu_model: Option<&'a str>,
    pub secure_boot: bool,
    pub tpm: bool,
    pub devices: &'a [PciAddress],
}

/// An element's attributes are the keys that start with `@`, and its text is `$text`.
pub(crate) fn render(
    machine: &Machine,
    platform: &Platform,
    options: &DomainOptions,
) -> Result<String, Error> {
    let Machine { identity, folder, .. } = machine;
    let emulated = platform.virt_type == VirtType::Qemu;
    let kept = options.machine_type.filter(|kept| platform.machines.iter().any(|one| one == kept));
    let machine_type = kept.unwrap_or(&platform.machine);
    let mut domain = json!({
        "@type": platform.virt_type.to_string(),
        "name": identity.domain(),
        "uuid": identity.uuid().to_string(),
        "metadata": {"nodeboot:instance": {
            "@xmlns:nodeboot": METADATA_NAMESPACE,
            "@site": identity.site,
            "@namespace": identity.namespace,
            "@name": identity.name,
            "@folder": text(folder.0.clone()),
        }},
        "memory": {"@unit": "KiB", "$text": machine.memory / 1024},
        "vcpu": machine.cpus,
        "os": {
            "type": {"@arch": platform.architecture, "@machine": machine_type, "$text": "hvm"},
            "boot": {"@dev": "hd"},
        },
        "features": {"acpi": {}},
        // Recent distributions need more than QEMU's default model has.
        "cpu": {"@mode": if emulated { "maximum" } else { "host-passthrough" }},
        "clock": {"@offset": "utc"},
        "on_crash": "destroy",
        "devices": devices(machine, platform, options),
    });
    if let Some(model) = options.cpu_model {
        domain["cpu"] = json!({"@mode": "custom", "@match": "exact", "model": {"@fallback": "forbid", "$text": model}});
    }
    if folder.nvram().exists() {
        domain["os"]["nvram"] = text(folder.nvram()).into();
    }
    if platform.boots_uefi(machine.uefi)? {
        domain["os"]["@firmware"] = "efi".into();
        // Left to libvirt, Secure Boot may be on, and refuse an image that is not signed.
        domain["os"]["firmware"] = json!({"feature": {"@enabled": "no", "@name": "secure-boot"}});
    }
    if options.secure_boot {
        // With no keys enrolled, the firmware would check nothing.
        let features =
            ["secure-boot", "enrolled-keys"].map(|name| json!({"@enabled": "yes", "@name": name}));
        domain["os"]["firmware"] = json!({"feature": features});
    }
    if machine.ignition {
        let entry = |name| json!({"@name": name, "@file": text(folder.ignition())});
        let entries = ["opt/com.coreos/config", "opt/org.flatcar-linux/config"].map(entry);
        domain["sysinfo"] = json!({"@type": "fwcfg", "entry": entries});
    }
    quick_xml::se::to_string_with_root("domain", &domain)
        .map_err(|error| Error::Host(error.to_string()))
}

fn devices(machine: &Machine, platform: &Platform, options: &DomainOptions) -> Value {
    let log = |log| text(machine.folder.log(log));
    let virtio = |name| json!({"@type": "virtio", "@name": name});
    let to_file = |name, path| json!({"@type": "file", "source": {"@path": path, "@append": "on"}, "target": virtio(name)});
    let interfaces = machine.interfaces.iter().map(|interface| {
        let (kind, name) = match &interface.link {
            Link::Network(name) => ("network", name),
            Link::Bridge(bridge) | Link::Filtered { bridge, .. } => ("bridge", bridge),
        };
        let mut element = json!({
            "@type": kind,
            "source": {format!("@{kind}"): name},
            "mac": {"@address": interface.mac_text()},
            "model": {"@type": "virtio"},
            "rom": {"@enabled": "no"},
        });
        if let Link::Filtered { tap, .. } = &interface.link {
            element["target"] = json!({"@dev": tap});
        }
        if let Some(mtu) = interface.mtu {
            element["mtu"] = json!({"@size": mtu});
        }
        element
    });
    let mut devices = json!({
        "disk": disks(machine),
        "interface": interfaces.collect::<Vec<_>>(),
        // Some cloud images panic without one.
        "serial": {"@type": "pty", "log": {"@file": log(Log::Console), "@append": "on"}},
        "channel": [
            to_file("nodeboot.report", log(Log::Report)),
            to_file("nodeboot.log", log(Log::Init)),
            {"@type": "unix", "target": virtio("org.qemu.guest_agent.0")},
        ],
        "rng": {"@model": "virtio", "backend": {"@model": "random", "$text": "/dev/urandom"}},
        "controller": {"@type": "usb", "@model": "none"},
        "memballoon": {"@model": "none"},
    });
    if platform.is_pc() {
        // GRUB in several cloud images resets the machine when it finds no display.
        devices["video"] = json!({"model": {"@type": "vga", "@vram": 1024}});
        devices["panic"] = json!({"@model": "isa"});
    }
    if options.tpm {
        let model = if platform.is_pc() { "tpm-crb" } else { "tpm-tis" };
        devices["tpm"] =
            json!({"@model": model, "backend": {"@type": "emulator", "@version": "2.0"}});
    }
    let host_devices = options.devices.iter().map(|PciAddress { domain, bus, slot, function }| {
        let address = json!({"@domain": domain, "@bus": bus, "@slot": slot, "@function": function});
        json!({"@mode": "subsystem", "@type": "pci", "@managed": "yes", "source": {"address": address}})
    });
    devices["hostdev"] = host_devices.collect();
    devices
}

/// Every format is spelled out, so nothing that a guest writes is ever probed.
fn disks(machine: &Machine) -> Vec<Value> {
    let folder = &machine.folder;
    let disk = |format: Format, path| {
        json!({
            "@type": "file",
            "@device": "disk",
            "driver": {"@name": "qemu", "@type": format.name(), "@discard": "unmap"},
            "source": {"@file": text(path)},
        })
    };
    let mut root = disk(Format::Qcow2, folder.root());
    root["backingStore"] = json!({
        "@type": "file",
        "format": {"@type": machine.base_format.name()},
        // The file is the cache's too. Handed to QEMU's user, one guest's escape could change it.
        "source": {"@file": text(folder.base(machine.base_format)), "seclabel": {"@model": "dac", "@relabel": "no"}},
        "backingStore": {},
    });
    let mut seed = disk(Format::Raw, folder.seed());
    seed["readonly"] = json!({});
    if machine.containers > 0 {
        // The container runtime is on it.
        seed["serial"] = "nodeboot.seed".into();
    }
    let volumes = machine.volumes.iter().map(|volume| {
        let mut element = disk(Format::Raw, volume.path.clone());
        element["serial"] = volume.name.as_str().into();
        element
    });
    let containers =
        (0..machine.containers).map(|index| (index.to_string(), folder.container(index)));
    let peers = (machine.containers > 0).then(|| ("peers".into(), folder.peers()));
    let for_containers = containers.chain(peers).map(|(name, path)| {
        let mut element = disk(Format::Raw, path);
        // A volume's name has no dot.
        (element["serial"], element["readonly"]) = (format!("nodeboot.{name}").into(), json!({}));
        element["source"]["seclabel"] = json!({"@model": "dac", "@relabel": "no"});
        element
    });
    let letters = ["", "a"]
        .into_iter()
        .flat_map(|first| ('a'..='z').map(move |last| format!("{first}{last}")));
    let all = [root, seed].into_iter().chain(volumes).chain(for_containers).zip(letters);
    let with_target = |(mut disk, letters): (Value, String)| {
        disk["target"] = json!({"@dev": format!("vd{letters}"), "@bus": "virtio"});
        disk
    };
    all.map(with_target).collect()
}

fn text(path: PathBuf) -> String {
    path.to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Folder, Identity, Volume};

    fn xml(architecture: &str, machine_type: &str, virt_type: VirtType) -> String {
        let machine = Machine {
            identity: Identity { site: "s\"/><x".into(), namespace: "n".into(), name: "a".into() },
            folder: Folder("/d & <e>".into()),
            base_format: Format::Raw,
            cpus: 1,
            memory: 1 << 30,
            uefi: false,
            ignition: false,
            interfaces: Vec::new(),
            volumes: vec![Volume { name: "data".into(), path: "/v".into() }],
            containers: 0,
        };
        let platform = Platform {
            architecture: architecture.into(),
            machine: machine_type.into(),
            machines: Vec::new(),
            virt_type,
            why_emulated: None,
            uefi: true,
            secure_boot: false,
            tpm: false,
            cpus: 1,
            memory: 1,
            qemu_group: None,
            qemu_user: None,
            security_models: Vec::new(),
            cpu: String::new(),
            cpu_models: Vec::new(),
        };
        render(&machine, &platform, &DomainOptions::default()).unwrap()
    }

    #[test]
    fn text_stays_text() {
        let xml = xml("x86_64", "q35", VirtType::Qemu);
        assert!(xml.contains(r#"file="/d &amp; &lt;e&gt;/root.qcow2""#), "{xml}");
        assert!(!xml.contains("<x"), "{xml}");
    }

    #[test]
    fn the_platform_decides_cpu_firmware_and_devices() {
        let (pc, arm) =
            (xml("x86_64", "q35", VirtType::Qemu), xml("aarch64", "virt", VirtType::Kvm));
        assert!(pc.contains(r#"mode="maximum""#) && !pc.contains("efi") && pc.contains("<video>"));
        assert!(arm.contains(r#"mode="host-passthrough""#) && arm.contains(r#"firmware="efi""#));
        assert!(
            arm.contains(r#"machine="virt""#) && !arm.contains("<video>") && !arm.contains("isa")
        );
    }
}
