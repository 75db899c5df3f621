//! A libvirt host at a site.

use std::{
    ops::Deref,
    path::{Path, PathBuf},
};

use nodeboot_api::{Exposure, NodeInstance, Phase};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Machine, Process, Ran, Run, Site, eventually, eventually_some, last_release, program};

pub struct Host<'a> {
    machine: Machine,
    site: &'a Site,
    pub name: String,
    number: u8,
}

impl Deref for Host<'_> {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.machine
    }
}

impl<'a> Host<'a> {
    pub(crate) fn new(site: &'a Site, name: &str, folder: PathBuf, number: u8) -> Self {
        let host =
            Self { machine: Machine::boot("host", &folder, name), site, name: name.into(), number };
        host.plug_in();
        host
    }

    pub fn address(&self) -> String {
        format!("10.77.0.{}", self.number)
    }

    fn plug_in(&self) {
        let (number, network) =
            (self.number, std::fs::File::open(format!("/proc/{}/ns/net", self.pid)).unwrap());
        let pair = format!(
            "ip link add host{number} master site up type veth peer uplink netns /proc/self/fd/0"
        );
        assert!(
            self.site.command("sh").args(["-c", &pair]).stdin(network).status().unwrap().success()
        );
        let address = self.address();
        self.sh(&format!("ip link set uplink address 02:00:00:00:00:{number} up; ip address add {address}/24 dev uplink")).ok();
        self.wait_for_libvirt();
    }

    fn wait_for_libvirt(&self) {
        eventually("libvirtd", || self.sh("virsh capabilities").succeeded());
    }

    /// Ends every process at once, and boots again. The page cache survives, unlike in life.
    pub fn cut_power(&mut self) {
        self.power_off();
        self.power_on();
    }

    pub fn power_off(&mut self) {
        self.site.sh(&format!("ip link delete host{}", self.number)).ok();
        self.machine.halt();
    }

    pub fn power_on(&mut self) {
        self.machine = Machine::boot("host", &self.folder, &self.name);
        self.plug_in();
    }

    /// Takes it off the site's network, or puts it back. Its VMs run on.
    pub fn set_cable(&self, is_in: bool) {
        self.site
            .sh(&format!("ip link set host{} {}", self.number, if is_in { "up" } else { "down" }))
            .ok();
    }

    pub fn running_domains(&self) -> Vec<String> {
        self.sh("virsh list --name").ok().lines().map(Into::into).collect()
    }

    pub fn kill_libvirtd(&self) {
        self.sh(
            "pid=$(cat /run/libvirtd.pid); kill -KILL $pid; tail --pid $pid -s 0.02 -f /dev/null",
        )
        .ok();
    }

    pub fn start_libvirtd(&self) {
        self.sh("libvirtd -d").ok();
        self.wait_for_libvirt();
    }

    /// Runs `nodeboot` with arguments that hold no spaces.
    pub fn nodeboot(&self, arguments: &str) -> Ran {
        self.command(program("nodeboot")).args(arguments.split_whitespace()).run()
    }

    pub fn up(&self, manifest: &str) -> Ran {
        self.nodeboot(&format!("up -f {manifest}"))
    }

    pub fn replace_with(&self, manifest: &str) -> Ran {
        self.up(&format!("{manifest} --replace"))
    }

    /// Starts a daemon and waits until it answers.
    pub fn daemon(&self, arguments: &str) -> Process {
        self.start_daemon(&program("nodeboot"), arguments)
    }

    /// The same, of the last release.
    pub fn released_daemon(&self, arguments: &str) -> Process {
        self.start_daemon(&last_release().join("nodeboot"), arguments)
    }

    fn start_daemon(&self, program: &Path, arguments: &str) -> Process {
        let mut daemon = self.spawn("daemon", &format!("{} daemon {arguments}", program.display()));
        eventually("the daemon", || {
            assert!(!daemon.has_ended(), "the daemon ended");
            self.nodeboot("get").succeeded()
        });
        daemon
    }

    pub fn get<T: DeserializeOwned>(&self, what: &str) -> Vec<T> {
        let mut list: Value =
            serde_json::from_str(&self.nodeboot(&format!("get {what} -o json")).ok()).unwrap();
        serde_json::from_value(list["items"].take()).unwrap()
    }

    pub fn instance(&self, name: &str) -> NodeInstance {
        self.get(&format!("instances {name}")).remove(0)
    }

    #[track_caller]
    pub fn wait_until(&self, name: &str, holds: impl Fn(&NodeInstance) -> bool) -> NodeInstance {
        let is_it = |one: &NodeInstance| one.metadata.name.as_deref() == Some(name) && holds(one);
        eventually_some(name, || self.get::<NodeInstance>("instances").into_iter().find(is_it))
    }

    #[track_caller]
    pub fn wait_for_phase(&self, name: &str, phase: Phase) -> NodeInstance {
        self.wait_until(name, |instance| instance.phase() == phase)
    }

    /// Fetches a path of a NodeConfig's service from the site, once its Exposure is Ready.
    #[track_caller]
    pub fn page(&self, config: &str, path: &str) -> String {
        let page = || {
            let of_config =
                |one: &Exposure| one.spec.service().is_some_and(|(of, _)| of.name == config);
            let status = self.get::<Exposure>("exposures").into_iter().find(of_config)?.status?;
            status
                .ready
                .then(|| self.site.curl(&format!("{}/{path}", status.address)))
                .filter(Ran::succeeded)
        };
        eventually_some("a page", page).ok()
    }

    pub fn domain(&self, instance: &str) -> String {
        self.instance(instance).built().expect("it has a VM").domain.clone()
    }

    /// Changes whenever the VM is started.
    pub fn qemu_pid(&self, domain: &str) -> String {
        self.sh(&format!("cat /run/libvirt/qemu/{domain}.pid")).ok()
    }

    /// Of the one backup, restore or move that is under way.
    pub fn job_pid(&self) -> String {
        self.sh("pgrep -fx 'nodeboot job'").ok()
    }

    pub fn domains(&self) -> Vec<String> {
        self.sh("virsh list --all --name").ok().lines().map(Into::into).collect()
    }

    /// The files that belong to instances and volumes.
    pub fn files(&self) -> Vec<String> {
        let find = "cd data; find instances volumes -mindepth 1 | sort; find /var/lib/libvirt/qemu/nvram -type f";
        self.sh(find).ok().lines().map(Into::into).collect()
    }

    #[track_caller]
    pub fn assert_empty(&self) {
        assert_eq!((self.domains(), self.files()), (vec![], vec![]));
    }
}
