//! The daemon as a service, and what installing a host asks for.

use std::{io::ErrorKind, os::unix::net::UnixDatagram};

use nodeboot_tests::{Site, eventually, eventually_some, repository};

#[test]
fn commands_and_systemd_wait_for_a_daemon_that_waits_for_libvirt() {
    let site = Site::default();
    let host = site.host("a");
    let path = site.path("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_nonblocking(true).unwrap();
    let mut message = [0; 64];

    host.sh("kill -STOP $(cat /run/libvirtd.pid)").ok();
    let _daemon =
        host.spawn("daemon", &format!("NOTIFY_SOCKET={} nodeboot daemon", path.display()));
    let callers = || host.sh("ss -Hxl | awk '/daemon.sock/ { print $3 }'").ok();
    eventually("the daemon's socket", || callers() == "0");
    std::thread::scope(|scope| {
        let get = scope.spawn(|| host.nodeboot("get"));
        eventually("the command to call", || get.is_finished() || callers() == "1");
        let early = systemd.recv(&mut message).map_err(|error| error.kind());
        host.sh("kill -CONT $(cat /run/libvirtd.pid)").ok();
        assert_eq!(early, Err(ErrorKind::WouldBlock));
        get.join().unwrap().ok();
    });
    let length = eventually_some("a notification", || systemd.recv(&mut message).ok());
    assert_eq!(&message[..length], b"READY=1\n");
}

#[test]
fn a_host_installs_only_what_its_architecture_needs() {
    let site = Site::default();
    // On a machine that has no packages, and where installing does nothing.
    let on = |architecture: &str, command: &str| {
        site.sh(&format!(
            "source {}; dpkg() {{ echo {architecture}; }}; dpkg-query() {{ :; }}; as_root() {{ :; }}; {command}",
            repository().join("deploy/prepare.sh").display()
        ))
    };
    for architecture in ["amd64", "arm64"] {
        let asked = on(architecture, "install_packages dpkg-dev").says(&["libvirt-dev"]).ok();
        assert!(["qemu", "syslinux", "boot"].iter().all(|it| !asked.contains(it)), "{asked}");
    }
    let arm = on("arm64", "host_packages").says(&["qemu-system-arm", "qemu-efi-aarch64"]).ok();
    assert!(!arm.contains("x86"), "{arm}");
    on("arm64", "install_lab_packages").fails(&["x86-64", "getting-started"]);
}
