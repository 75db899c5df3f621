//! What the host's other services do to VMs.

use std::{collections::BTreeSet, sync::Mutex};

use nodeboot_tests::{DEFAULT_ROUTE, Reply, Site, serving};
use serde_json::json;

/// An init that counts boots in /srv/boots, and has the power button run `handler`.
fn on_power_button(handler: &str) -> String {
    serving(&format!(
        "hook=/var/lib/cloud/scripts/per-boot/count
echo '#!/bin/sh\necho boot >>/srv/boots; sync' >$hook; chmod +x $hook; $hook
echo '#!/bin/sh\n{handler}' >/etc/acpi/PWRF/00000080"
    ))
}

#[test]
fn vms_outlive_the_daemon_and_the_package_and_shut_down_together_with_the_host() {
    let site = Site::default();
    let mut host = site.emulated_host("a");
    host.install_packages();
    host.sh("echo ON_SHUTDOWN=suspend >>/etc/default/libvirt-guests").ok();

    // Neither guest goes down until both have been asked to.
    let asked = Mutex::new(BTreeSet::new());
    let both_asked = site.origin.handle("both-asked", move |request| {
        let mut asked = asked.lock().unwrap();
        asked.insert(request.query.clone());
        Reply::status(if asked.len() == 2 { 200 } else { 404 })
    });
    let pair = on_power_button(&format!(
        "{DEFAULT_ROUTE}
until wget -qO- {both_asked}?$(hostname); do sleep 1; done
echo clean >/srv/shutdown; poweroff"
    ));
    let configs = [
        ("left", pair.clone(), "10m"),
        ("right", pair, "10m"),
        ("deaf", on_power_button("true"), "5s"),
    ]
    .map(|(name, init, timeout)| {
        site.config(name, json!({"initFile": init, "spec": {"stopTimeout": timeout}}))
    });
    host.up(&configs, "").ok();

    let processes = "cat /run/libvirt/qemu/nodeboot-*.pid";
    let before = host.sh(processes).ok();
    host.sh("systemctl restart nodeboot nodeboot-guests
dpkg --install /tmp/nodeboot.deb; dpkg --remove nodeboot; dpkg --install /tmp/nodeboot.deb")
        .ok();
    assert_eq!(host.sh(processes).ok(), before);

    host.sh("systemctl stop nodeboot-guests; systemctl start firewalld").ok();
    let findings = host.sh("nodeboot doctor").says(&["warn  shutdown", "warn  firewall"]).ok();
    let url = host.url("left");
    assert!(!site.curl(&url).succeeded());
    for remedy in findings.split("hint: run `").skip(1) {
        host.sh(remedy.split('`').next().unwrap()).ok();
    }
    host.sh("nodeboot doctor").says(&["ok    shutdown", "ok    firewall"]).ok();
    assert_eq!(site.curl(&url).ok(), "hello");

    let paused = host.instance("right-0").built().unwrap().domain.clone();
    host.sh(&format!("virsh suspend {paused}")).ok();
    host.shut_down();
    host.boot();
    for name in ["left", "right", "deaf"] {
        let url = host.url(name);
        let page = |path| site.curl(&format!("{url}/{path}")).stdout;
        let shutdown = if name == "deaf" { "" } else { "clean\n" };
        assert_eq!(["runs", "boots", "shutdown"].map(page), ["ran\n", "boot\nboot\n", shutdown]);
    }
}
