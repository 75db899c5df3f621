//! `doctor`

mod daemon;
mod services;

use std::{fs, os::unix::fs::MetadataExt, path::Path, process::Command};

use anyhow::ensure;
use nodeboot_api::Size;
use nodeboot_images::Cache;
use nodeboot_machine::{ContainerRuntime, Hypervisor, Platform, VirtType};
use services::LibvirtDaemons;

use super::print;
use crate::{context::device_groups, options::HostOptions, status_store::DeviceGroup};

/// Room for a typical cloud image and the first writes of a few VMs.
const ENOUGH_SPACE: Size = Size::gib(5);
const LEAST_SPACE: Size = Size::mib(256);

enum Finding {
    Fine(String),
    /// It works, with a drawback. Both this and `Unfit` carry the remedy second.
    Poor(String, String),
    Unfit(String, String),
}

use Finding::{Fine, Poor, Unfit};

pub fn run(data_dir: &Path, options: &HostOptions) -> anyhow::Result<()> {
    let data_dir = &std::path::absolute(data_dir)?;
    let existing =
        data_dir.ancestors().find_map(|path| path.canonicalize().ok()).unwrap_or_default();
    let hypervisor = options.hypervisor();
    let mut findings = Vec::new();
    match hypervisor.platform() {
        Ok(platform) => findings.extend([
            ("libvirt", Fine(format!("{}, {}", options.connect, platform.architecture))),
            ("KVM", kvm(platform)),
            ("network", network(&hypervisor)),
            ("firmware", firmware(platform)),
            ("permissions", reachable_by_qemu(&existing, platform)),
            ("confinement", confinement(data_dir, &existing, platform)),
        ]),
        Err(error) => {
            let remedy = format!(
                "install libvirt and QEMU, run `{}`, and be root or in the libvirt group",
                LibvirtDaemons::of_this_host().start_command()
            );
            findings.push(("libvirt", Unfit(error.to_string(), remedy)));
        }
    }
    findings.extend(devices(options, &hypervisor).map(|finding| ("device", finding)));
    findings.extend([
        ("qemu-img", qemu_img()),
        ("space", space(data_dir)),
        ("containers", container_runtime()),
        ("shutdown", services::shutdown()),
    ]);
    findings.extend(services::firewall().map(|finding| ("firewall", finding)));
    findings.extend(daemon::check(data_dir, &existing));
    for (name, finding) in &findings {
        print(&match finding {
            Fine(what) => format!("ok    {name}: {what}"),
            Poor(what, remedy) => format!("warn  {name}: {what}\n      hint: {remedy}"),
            Unfit(what, remedy) => format!("FAIL  {name}: {what}\n      hint: {remedy}"),
        })?;
    }
    ensure!(
        !findings.iter().any(|(_, finding)| matches!(finding, Unfit(..))),
        "this host is not fit to run VMs"
    );
    Ok(())
}

fn kvm(platform: &Platform) -> Finding {
    let remedy = "turn on virtualisation in the firmware, or nested virtualisation in the outer host, and load the kvm module";
    match (platform.virt_type, platform.why_emulated) {
        (VirtType::Kvm, _) => Fine("in use".into()),
        (_, Some(why)) => {
            Poor(format!("VMs are emulated, which is slow, because {why}"), remedy.into())
        }
        (_, None) => Fine("not in use, as --virt-type asks".into()),
    }
}

fn network(hypervisor: &Hypervisor) -> Finding {
    let has_dnsmasq = ["/usr/sbin/dnsmasq", "/sbin/dnsmasq", "/usr/bin/dnsmasq"]
        .iter()
        .any(|path| Path::new(path).exists());
    match hypervisor.network_is_active("default") {
        Ok(true) => Fine("`default` is up".into()),
        Ok(false) if has_dnsmasq => Fine("`default` will be started with the first VM".into()),
        Ok(false) => Unfit("`default` cannot start without dnsmasq".into(), "install dnsmasq-base".into()),
        // With modular daemons, the one for networks can be down by itself.
        Err(error) if hypervisor.networks().is_err() => Unfit(
            error.to_string(),
            format!("run `{}`", LibvirtDaemons::of_this_host().start_command()),
        ),
        Err(error) => Poor(
            error.to_string(),
            "run `virsh net-define /usr/share/libvirt/networks/default.xml`, or name another in spec.networks".into(),
        ),
    }
}

fn devices(options: &HostOptions, hypervisor: &Hypervisor) -> impl Iterator<Item = Finding> {
    let groups = device_groups(&options.devices, hypervisor).unwrap_or_default();
    groups.into_iter().map(|DeviceGroup { name, addresses, fault, domains }| {
        let addresses = Vec::from_iter(addresses.iter().map(ToString::to_string)).join(", ");
        match (fault, domains.first()) {
            (Some(fault), _) => Poor(format!("no VM can have {name}"), fault),
            (None, Some(domain)) => Fine(format!("{name} ({addresses}) is given to {domain}")),
            (None, None) => Fine(format!("{name} ({addresses}) is free")),
        }
    })
}

fn firmware(platform: &Platform) -> Finding {
    let remedy = "install OVMF (package ovmf), or AAVMF on arm64 (package qemu-efi-aarch64)".into();
    match platform.boots_uefi(false) {
        _ if platform.uefi => Fine("UEFI is available".into()),
        Ok(_) => Poor("BIOS only; `firmware: uefi` will fail".into(), remedy),
        Err(_) => Unfit("there is no UEFI firmware".into(), remedy),
    }
}

fn reachable_by_qemu(folder: &Path, platform: &Platform) -> Finding {
    let may_enter = |path: &&Path| {
        fs::metadata(path).is_ok_and(|about| {
            let bit = match () {
                () if Some(about.uid()) == platform.qemu_user => 0o100,
                () if Some(about.gid()) == platform.qemu_group => 0o010,
                () => 0o001,
            };
            let has_acl =
                rustix::fs::getxattr(*path, "system.posix_acl_access", &mut [0_u8; 0]).is_ok();
            about.mode() & bit != 0 || has_acl || platform.qemu_user.is_none_or(|user| user == 0)
        })
    };
    match folder.ancestors().find(|path| !may_enter(path)) {
        None => Fine("QEMU's user can reach the data folder".into()),
        Some(closed) => Unfit(
            format!("QEMU's user cannot enter {}", closed.display()),
            format!("use another --data-dir, or run `chmod o+x {}`", closed.display()),
        ),
    }
}

fn confinement(data_dir: &Path, existing: &Path, platform: &Platform) -> Finding {
    let mut buffer = [0_u8; 256];
    let length =
        rustix::fs::getxattr(existing, "security.selinux", &mut buffer).unwrap_or_default();
    judge_confinement(
        data_dir,
        &String::from_utf8_lossy(&buffer[..length]),
        &platform.security_models,
    )
}

fn judge_confinement(data_dir: &Path, label: &str, models: &[String]) -> Finding {
    let (folder, has) = (data_dir.display(), |model: &str| models.iter().any(|one| one == model));
    let is_hidden =
        data_dir.components().any(|part| part.as_os_str().as_encoded_bytes().starts_with(b"."));
    let is_system =
        ["/etc", "/usr", "/boot", "/root"].iter().any(|prefix| data_dir.starts_with(prefix));
    if has("selinux") && !label.contains(":virt_var_lib_t:") {
        // Libvirt relabels disks by itself, but its log daemon may create files only under this type.
        let remedy = format!(
            "mkdir -p {folder} && semanage fcontext -a -t virt_var_lib_t '{folder}(/.*)?' && restorecon -R {folder}"
        );
        Unfit(format!("SELinux is on and {folder} is not labelled virt_var_lib_t"), remedy)
    } else if has("apparmor") && (is_hidden || is_system) {
        Unfit(
            format!("AppArmor's helper for libvirt refuses disks in {folder}"),
            "use a --data-dir under /var/lib or /srv".into(),
        )
    } else if has("selinux") || has("apparmor") {
        Fine("the data folder suits it".into())
    } else {
        Fine("libvirt uses neither AppArmor nor SELinux".into())
    }
}

fn qemu_img() -> Finding {
    match Command::new("qemu-img").arg("--version").output() {
        Ok(output) => {
            Fine(String::from_utf8_lossy(&output.stdout).lines().next().unwrap_or_default().into())
        }
        Err(error) => Unfit(
            format!("cannot run it: {error}"),
            "install it (package qemu-utils or qemu-img)".into(),
        ),
    }
}

fn space(data_dir: &Path) -> Finding {
    let remedy = "make room, for one with `nodeboot-images gc`, or use another --data-dir".into();
    let said = |free: Size| format!("{} is free for {}", free.approximate(), data_dir.display());
    match Cache::at(data_dir).free_space() {
        Ok(free) if free >= ENOUGH_SPACE => Fine(said(free)),
        Ok(free) if free >= LEAST_SPACE => Poor(said(free), remedy),
        Ok(free) => Unfit(said(free), remedy),
        Err(error) => Unfit(error.to_string(), remedy),
    }
}

fn container_runtime() -> Finding {
    match ContainerRuntime::find() {
        Ok(runtime) => Fine(format!("they run under {}", runtime.path().display())),
        Err(error) => {
            let said = error.to_string();
            let (what, remedy) = said.split_once("\nhint: ").unwrap_or((&said, "install crun"));
            Poor(what.into(), remedy.into())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_that_a_security_module_would_refuse_is_found() {
        let is_unfit = |folder: &str, label, model: &str| {
            matches!(judge_confinement(Path::new(folder), label, &[model.into()]), Unfit(..))
        };
        assert!(is_unfit("/var/lib/nodeboot", "system_u:object_r:var_lib_t:s0", "selinux"));
        assert!(!is_unfit("/var/lib/nodeboot", "system_u:object_r:virt_var_lib_t:s0", "selinux"));
        assert!(is_unfit("/home/me/.nodeboot", "", "apparmor"));
        assert!(!is_unfit("/var/lib/nodeboot", "", "apparmor"));
    }
}
