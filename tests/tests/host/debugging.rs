//! Stopping, starting, and finding out what is wrong.

use nodeboot_api::{Phase, Reason};
use nodeboot_tests::{Site, eventually, serving};
use serde_json::json;

#[test]
fn a_vm_that_goes_down_comes_back_and_one_that_is_stopped_does_not() {
    let site = Site::default();
    let mut host = site.host("a");
    let _daemon = host.daemon("");
    host.up(&site.manifest("web", json!({}))).ok();
    let domain = host.domain("web-0");
    for (count, blow) in [
        (1, format!("kill -KILL {}", host.qemu_pid(&domain))),
        (2, format!("virsh destroy {domain}; virsh undefine {domain}")),
    ] {
        host.sh(&blow).ok();
        host.wait_until("web-0", |one| {
            one.phase() == Phase::Ready && one.status.as_ref().unwrap().restart_count == count
        });
        assert_eq!(host.page("web", "runs"), "ran");
    }

    // The third time, it waits four seconds. Only the least is checked, which no load can upset.
    let began = std::time::Instant::now();
    host.sh(&format!("virsh destroy {domain}")).ok();
    host.wait_until("web-0", |one| one.status.as_ref().unwrap().restart_count == 3);
    assert!(began.elapsed().as_secs() >= 4);
    host.page("web", "");

    host.nodeboot("stop web-0").ok();
    assert_eq!(host.sh(&format!("virsh domstate --reason {domain}")).ok(), "shut off (shutdown)");
    host.cut_power();
    let _daemon = host.daemon("");
    assert_eq!(host.instance("web-0").cause().reason, Reason::Stopped);
    assert_eq!(host.sh("virsh list --name").ok(), "");
    host.nodeboot("start web-0").ok();
    assert_eq!(
        (host.page("web", "runs"), host.instance("web-0").status.unwrap().restart_count),
        ("ran".into(), 3)
    );
}

#[test]
fn a_guest_that_will_not_shut_down_is_cut_off_and_holds_up_no_other() {
    let site = Site::default();
    let host = site.host("a");
    let deaf = |timeout| {
        site.manifest(
            "deaf",
            json!({"initFile": serving("killall acpid"), "spec": {"stopTimeout": timeout}}),
        )
    };
    host.up(&deaf("1h")).ok();
    let mut stop = host.spawn("stop", "nodeboot stop deaf-0");
    host.wait_until("deaf-0", |one| one.cause().reason == Reason::Stopped);
    host.up(&site.manifest("other", json!({}))).ok();
    assert!(!stop.has_ended());
    host.up(&deaf("1s")).fails(&["Stopped"]);
    eventually("the stop", || stop.has_ended());
    assert_eq!(
        host.sh(&format!("virsh domstate --reason {}", host.domain("deaf-0"))).ok(),
        "shut off (destroyed)"
    );
}

#[test]
fn logs_can_be_followed_and_a_late_service_is_noticed() {
    let site = Site::default();
    let host = site.host("a");
    let init = "echo one\n(nc -l -p 9 -e true; echo two; httpd -p 80 -h /etc) &\n";
    host.up(&format!("{} --wait running", site.manifest("web", json!({"initFile": init})))).ok();
    let _follower = host.spawn("followed", "nodeboot logs -f web-0");
    let address = host.wait_for_phase("web-0", Phase::Ready).status.unwrap().addresses[0];
    eventually("the Exposure to say why", || {
        host.nodeboot("get exposures").ok().contains("ServiceNotAnswering")
    });
    host.nodeboot("exec web-0 -- true").fails(&["qemu-guest-agent"]);
    eventually("the init to be let go", || {
        host.sh(&format!(": </dev/tcp/{address}/9")).succeeded()
    });
    eventually("both lines", || host.log("followed") == "one\ntwo\n");
    assert!(host.page("web", "inittab").contains("sysinit"));
}

#[test]
fn doctor_names_each_fault_and_its_remedy() {
    let site = Site::default();
    let host = site.host("a");
    host.nodeboot("doctor")
        .says(&[
            "ok    libvirt",
            "warn  KVM",
            "ok    firmware",
            "ok    network",
            "ok    permissions",
            "ok    containers",
            "warn  shutdown",
        ])
        .ok();
    host.sh("PATH=$(dirname $(which nodeboot)) nodeboot doctor").fails(&[
        "FAIL  qemu-img",
        "warn  containers",
        "install the package crun",
    ]);
    host.sh("mkdir -m 700 closed; mkdir tiny; mount -t tmpfs -o size=1M tiny tiny; virsh net-undefine default").ok();
    host.nodeboot("doctor --data-dir closed/data").fails(&[
        "FAIL  permissions",
        "chmod o+x",
        "virsh net-define",
    ]);
    host.nodeboot("doctor --data-dir tiny").fails(&["FAIL  space", "nodeboot-images gc"]);
    host.kill_libvirtd();
    host.nodeboot("doctor").fails(&["FAIL  libvirt", "systemctl start libvirtd"]);
    host.up(&site.manifest("web", json!({}))).fails(&[
        "the daemon did not start",
        "cannot reach libvirt",
        "nodeboot doctor",
    ]);
}
