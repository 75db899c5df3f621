//! Moves that are cut short at each of their main steps, and those that cannot be live.

use nodeboot_tests::{Cluster, Database, Host, Moment, Process, Site, Tripwire, eventually};
use serde_json::json;

/// Of libvirt's remote protocol.
const PERFORM: u32 = 305;
const FINISH: u32 = 306;

/// `db` moves between the first two hosts, and the third has its writer.
struct Scene<'a> {
    cluster: &'a Cluster<'a>,
    hosts: [Host<'a>; 3],
    tripwires: [Tripwire; 2],
    daemons: [Option<Process>; 3],
    controller: Option<Process>,
    flags: &'a str,
    db: Database<'a>,
    moves: u32,
}

#[derive(Clone, Copy, Debug)]
enum Side {
    Source,
    Target,
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Cancel,
    Controller,
    Job,
    Link,
    Daemon(Side),
    Libvirtd(Side),
    Power(Side),
}

use Side::{Source, Target};

impl<'a> Scene<'a> {
    fn new(
        site: &'a Site,
        cluster: &'a Cluster,
        flags: &'a str,
        mut spec: serde_json::Value,
    ) -> Self {
        // A speed limit counts holes too.
        spec["volumes"] = json!([{"name": "data", "size": "4Mi"}]);
        let hosts = ["a", "b", "c"].map(|name| site.host(name));
        let tripwires = [&hosts[0], &hosts[1]].map(Tripwire::new);
        let (db, daemons) = (Database { cluster }, <_>::default());
        let mut scene =
            Self { cluster, hosts, tripwires, daemons, controller: None, flags, db, moves: 0 };
        scene.start_what_is_down();
        cluster.wait_for_hosts(3);
        Database::start(site, cluster, spec).assert_takes_writes(&scene.hosts);
        scene
    }

    fn start_what_is_down(&mut self) {
        self.controller.get_or_insert_with(|| self.cluster.controller());
        for (index, daemon) in self.daemons.iter_mut().enumerate() {
            let tripwire = self
                .tripwires
                .get(index)
                .map(|one| format!("--connect {} {}", one.uri, self.flags));
            daemon.get_or_insert_with(|| {
                self.cluster
                    .join(&self.hosts[index], tripwire.as_deref().unwrap_or("--label writer=yes"))
            });
        }
    }

    fn virsh(&self, host: usize, command: &str, rest: &str) -> String {
        self.hosts[host].sh(&format!("virsh {command} $(virsh list --all --name) {rest}")).stdout
    }

    fn boot(&self) -> String {
        self.db.run(&self.hosts, "db", "cat /proc/sys/kernel/random/boot_id").ok()
    }

    fn begin(&mut self, mode: &str) -> String {
        self.moves += 1;
        let name = format!("move-{}", self.moves);
        self.db.ask(&name, "move", json!({"mode": mode}));
        name
    }

    /// Strikes at that call, or else while the VM is being copied. Says whether it has moved, and has rebooted.
    fn interrupt(
        &mut self,
        mode: &str,
        moment: Option<(Side, Moment)>,
        fault: Fault,
    ) -> (bool, bool) {
        eprintln!("{mode}, {fault:?} at {moment:?}");
        let (from, boot) = (self.db.wait_for_one_copy(&self.hosts), self.boot());
        let host = |side| if let Source = side { from } else { 1 - from };
        self.virsh(from, "migrate-setspeed", if moment.is_some() { "10000" } else { "1" });
        moment.inspect(|(side, moment)| self.tripwires[host(*side)].arm(*moment));
        let name = self.begin(mode);
        eventually("the moment", || match moment {
            Some((side, _)) => self.tripwires[host(side)].has_tripped(),
            None => self.virsh(from, "domjobinfo", "").contains("Memory processed"),
        });
        if moment.is_none() {
            // The lab's guests are emulated.
            assert_eq!(self.virsh(from, "domstate --reason", "").trim(), "paused (migrating)");
        }
        match fault {
            Fault::Cancel => _ = self.cluster.kubectl(&format!("delete nodeoperation {name}")).ok(),
            Fault::Controller => {
                self.controller = None;
                self.virsh(from, "migrate-setspeed", "10000");
                eventually("it to run there", || {
                    self.virsh(1 - from, "domstate", "").contains("running")
                });
            }
            Fault::Job => {
                _ = self.hosts[from].sh(&format!("kill -KILL {}", self.hosts[from].job_pid())).ok()
            }
            Fault::Link => {
                self.hosts[1 - from].set_cable(false);
                assert!(!self.db.outcome(&name).0);
                self.hosts[1 - from].set_cable(true);
            }
            Fault::Daemon(side) => self.daemons[host(side)] = None,
            Fault::Libvirtd(side) => {
                self.hosts[host(side)].kill_libvirtd();
                self.hosts[host(side)].start_libvirtd();
            }
            Fault::Power(side) => {
                self.daemons[host(side)] = None;
                self.hosts[host(side)].cut_power();
                self.tripwires[host(side)] = Tripwire::new(&self.hosts[host(side)]);
            }
        }
        self.start_what_is_down();
        eventually("the move to end", || {
            let running =
                (0..2).filter(|host| self.virsh(*host, "domstate", "").contains("running"));
            assert!(running.count() < 2, "it runs twice");
            self.cluster.instances("db")[0].spec.current_move.is_none()
        });
        let has_moved = self.db.wait_for_one_copy(&self.hosts) != from;
        self.db.assert_takes_writes(&self.hosts);
        (has_moved, self.boot() != boot)
    }
}

#[test]
fn a_live_move_that_is_cut_short_while_it_copies_leaves_the_vm_where_it_was() {
    let site = Site::default();
    let cluster = Cluster::new(&site);
    let mut scene = Scene::new(&site, &cluster, "", json!({}));
    let both =
        [Source, Target].into_iter().flat_map(|side| [Fault::Daemon(side), Fault::Libvirtd(side)]);
    for fault in both.chain([Fault::Cancel, Fault::Job, Fault::Link, Fault::Power(Target)]) {
        assert_eq!(scene.interrupt("Live", None, fault), (false, false));
    }
    assert_eq!(scene.interrupt("Live", None, Fault::Controller), (true, false));
    assert_eq!(scene.interrupt("Live", None, Fault::Power(Source)), (false, true));
}

#[test]
fn a_move_that_is_cut_short_as_the_vm_changes_hosts_leaves_one_copy_with_every_write() {
    let site = Site::default();
    let cluster = Cluster::new(&site);
    let mut scene = Scene::new(&site, &cluster, "", json!({}));
    let (paused, finished) = ((Source, Moment::After(PERFORM)), (Target, Moment::After(FINISH)));
    for (mode, moment, fault, expected) in [
        ("Live", paused, Fault::Daemon(Source), (false, false)),
        ("Live", paused, Fault::Libvirtd(Source), (false, false)),
        ("Live", (Target, Moment::Before(FINISH)), Fault::Daemon(Target), (true, true)),
        ("Live", finished, Fault::Job, (true, false)),
        ("Live", finished, Fault::Power(Source), (true, false)),
        ("Live", finished, Fault::Power(Target), (true, true)),
        ("Cold", (Target, Moment::After(Moment::DEFINE)), Fault::Daemon(Target), (false, true)),
    ] {
        assert_eq!(scene.interrupt(mode, Some(moment), fault), expected);
    }
}

#[test]
fn a_move_that_cannot_be_live_says_why_and_a_cold_one_keeps_the_firmwares_variables() {
    let site = Site::default();
    let cluster = Cluster::new(&site);
    let spec = json!({"firmware": "uefi", "memory": "256Mi", "cpuModel": "qemu64"});
    let mut scene = Scene::new(&site, &cluster, "--live-move-timeout 5s", spec);
    let (from, boot) = (scene.db.wait_for_one_copy(&scene.hosts), scene.boot());
    scene.virsh(from, "migrate-setspeed", "1");
    let name = scene.begin("Live");
    let (has_moved, message) = scene.db.outcome(&name);
    assert!(!has_moved && message.contains("not copied within 5s"), "{message}");
    scene.db.wait_for_one_copy(&scene.hosts);
    // With its streams cut, QEMU would say that it had failed.
    let ended = scene.virsh(from, "qemu-monitor-command", "query-migrate");
    assert!(ended.contains(r#""status":"cancelled""#), "{ended}");
    scene.virsh(from, "migrate-setspeed", "10000");

    (scene.daemons[0], scene.daemons[1], scene.flags) = (None, None, "--live-moves=false");
    scene.start_what_is_down();
    eventually("the hosts to say so", || {
        cluster.kubectl("get nodehosts -o yaml").ok().matches("LiveMoves").count() == 1
    });
    let name = scene.begin("Live");
    let (has_moved, message) = scene.db.outcome(&name);
    assert!(
        !has_moved && message.contains("live moves are off") && scene.boot() == boot,
        "{message}"
    );

    // In the event log, which OVMF does not use. It is the page before the last of the first half.
    let mark =
        "printf mark | dd of=$file bs=1 seek=$(($(stat -c %s $file) / 2 - 6000)) conv=notrunc";
    scene.hosts[from].sh(&format!("file=$(echo /var/lib/libvirt/qemu/nvram/*); {mark}")).ok();
    let name = scene.begin("Auto");
    let (has_moved, message) = scene.db.outcome(&name);
    assert!(has_moved && message.contains("cold, because"), "{message}");
    assert_eq!(scene.db.wait_for_one_copy(&scene.hosts), 1 - from);
    scene.db.assert_takes_writes(&scene.hosts);
    assert_eq!(scene.db.run(&scene.hosts, "db", "cat /srv/runs").ok(), "ran");
    scene.hosts[1 - from].sh("grep -q mark data/instances/*/vm/nvram.fd").ok();
    let xml = scene.virsh(1 - from, "dumpxml", "");
    assert!(xml.contains("vm/nvram.fd</nvram>") && xml.contains(">qemu64</model>"), "{xml}");
    scene.hosts[from].assert_empty();

    (scene.daemons[0], scene.daemons[1], scene.flags) = (None, None, "");
    scene.start_what_is_down();
    eventually("the hosts to say so", || {
        cluster.kubectl("get nodehosts -o yaml").ok().matches("LiveMoves").count() == 3
    });
    let (boot, name) = (scene.boot(), scene.begin("Live"));
    let (has_moved, message) = scene.db.outcome(&name);
    assert!(has_moved && scene.boot() == boot, "{message}");
}
