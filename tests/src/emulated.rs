//! A host as users have one: Debian 13 in an emulated machine, with its own kernel, systemd, KVM,
//! AppArmor and page cache.

use std::{fs, path::PathBuf, process::Command};

use nodeboot_api::{Exposure, NodeInstance};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Process, Ran, Run, Site, eventually, eventually_some, programs, repository, sha256};

pub struct EmulatedHost<'a> {
    site: &'a Site,
    name: String,
    number: u8,
    /// What `tests/lab/emulated/build` made.
    image: PathBuf,
    /// It has an IOMMU and spare network cards, as `tests/lab/emulated/boot` lists them.
    has_pci_devices: bool,
    /// Absent while it is off.
    qemu: Option<Process>,
}

impl<'a> EmulatedHost<'a> {
    pub(crate) fn new(site: &'a Site, name: &str, number: u8, has_pci_devices: bool) -> Self {
        let mut build = Command::new(repository().join("tests/lab/emulated/build"));
        let image = build.arg(programs::lab_folder()).run().ok().into();
        fs::create_dir(site.path(name)).unwrap();
        let mut host = Self { site, name: name.into(), number, image, has_pci_devices, qemu: None };
        host.boot();
        host
    }

    pub fn address(&self) -> String {
        format!("10.77.0.{}", self.number)
    }

    /// Returns once it takes commands. Some of its services may still be starting.
    pub fn boot(&mut self) {
        let (script, name) = (repository().join("tests/lab/emulated/boot"), &self.name);
        let (image, pci) = (self.image.display(), if self.has_pci_devices { "pci" } else { "" });
        let boot = format!("{} {image} {name} {name} {} {pci}", script.display(), self.number);
        self.qemu = Some(self.site.spawn(name, &boot));
        eventually("the emulated host to boot", || {
            assert!(!self.qemu.as_mut().unwrap().has_ended(), "its QEMU ended");
            self.sh("true").succeeded()
        });
    }

    /// Kills its QEMU, so all that it has not synced is lost.
    pub fn cut_power(&mut self) {
        self.qemu = None;
    }

    /// Shuts it down as its operator would, and returns once it is off.
    pub fn shut_down(&mut self) {
        // The connection may close before the command's result has come.
        self.sh("systemctl poweroff");
        eventually("the emulated host to power off", || self.qemu.as_mut().unwrap().has_ended());
        self.qemu = None;
    }

    /// Runs a script as root.
    pub fn sh(&self, script: &str) -> Ran {
        self.sh_as("root", script)
    }

    /// The user `member` is in the libvirt group, and `outsider` is not.
    pub fn sh_as(&self, user: &str, script: &str) -> Ran {
        let boot = &self.qemu.as_ref().expect("it is off").pid;
        let options = [
            "BatchMode=yes",
            "ConnectTimeout=60",
            "LogLevel=ERROR",
            "StrictHostKeyChecking=no",
            "UserKnownHostsFile=/dev/null",
            // A login takes seconds, so each user's commands share one for each boot.
            "ControlMaster=auto",
            "ControlPersist=yes",
            &format!("ControlPath={}/ssh.{user}.{boot}", self.name),
        ];
        let timeout = crate::run::patience().as_secs();
        let mut ssh = self.site.command("timeout");
        ssh.arg((2 * timeout).to_string()).args(["ssh", "-F", "none", "-i"]);
        ssh.arg(self.image.join("key")).args(options.map(|option| format!("-o{option}")));
        ssh.arg(format!("{user}@{}", self.address()));
        ssh.arg(format!("set -euo pipefail; export NODEBOOT_TIMEOUT={timeout}s\n{script}")).run()
    }

    /// Copies a file to it from the site's origin, which is faster than SSH.
    pub fn write(&self, path: &str, content: impl Into<Vec<u8>>) {
        let url = self.site.origin.publish(&sha256(path), content);
        self.sh(&format!("busybox wget -qO {path} {url}")).ok();
    }

    /// Builds the packages from the programs under test, and installs `nodeboot` and
    /// `nodeboot-images`. Their files stay in /tmp until the next boot.
    pub fn install_packages(&self) {
        let (build, programs) = (repository().join("deploy/package/build"), programs::built());
        let (build, programs) = (build.display(), programs.display());
        self.site.sh(&format!("DPKG_DEB_COMPRESSOR_TYPE=none {build} {programs} debs")).ok();
        for name in ["nodeboot", "nodeboot-images"] {
            let package = self.site.sh(&format!("ls debs/{name}_*")).ok();
            self.write(&format!("/tmp/{name}.deb"), fs::read(self.site.path(&package)).unwrap());
        }
        self.sh("dpkg --install /tmp/nodeboot.deb /tmp/nodeboot-images.deb; sync").ok();
    }

    /// Runs `nodeboot` as a member of the libvirt group.
    pub fn nodeboot(&self, arguments: &str) -> Ran {
        self.sh_as("member", &format!("nodeboot {arguments}"))
    }

    pub fn up(&self, objects: &[Value], flags: &str) -> Ran {
        let documents: Vec<_> = objects.iter().map(Value::to_string).collect();
        self.write("/tmp/manifest.yaml", documents.join("\n---\n"));
        self.nodeboot(&format!("up -f /tmp/manifest.yaml {flags}"))
    }

    pub fn get<T: DeserializeOwned>(&self, what: &str) -> Vec<T> {
        let mut list: Value =
            serde_json::from_str(&self.nodeboot(&format!("get {what} -o json")).ok()).unwrap();
        serde_json::from_value(list["items"].take()).unwrap()
    }

    pub fn instance(&self, name: &str) -> NodeInstance {
        self.get(&format!("instances {name}")).remove(0)
    }

    /// Gives the URL of a NodeConfig's service, once its Exposure is Ready.
    #[track_caller]
    pub fn url(&self, config: &str) -> String {
        eventually_some("an Exposure", || {
            let of_config =
                |one: &Exposure| one.spec.service().is_some_and(|(of, _)| of.name == config);
            let status = self.get::<Exposure>("exposures").into_iter().find(of_config)?.status?;
            status.ready.then_some(status.address)
        })
    }
}

impl Drop for EmulatedHost<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.site.log(&self.name));
            if self.qemu.is_some() {
                let state = "journalctl -n 100 -u 'nodeboot*'; timeout 60 nodeboot get";
                eprintln!("{}", self.sh(state).stdout);
            }
        }
    }
}
