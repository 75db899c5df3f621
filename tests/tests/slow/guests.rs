//! cloud-init's forms on Debian 13, and on both Debians what takes several boots.

#[path = "../common/cloud_init.rs"]
mod cloud_init;

use std::{collections::BTreeSet, fs};

use cloud_init::node_manifest;
use nodeboot_api::{Phase, Reason};
use nodeboot_tests::{Guest, Site, eventually};
use serde_json::json;

macro_rules! on_both_debians {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn debian_12() {
                super::$test(super::Guest::Debian);
            }

            #[test]
            fn debian_13() {
                super::$test(super::Guest::Debian13);
            }
        }
    )*};
}

on_both_debians!(
    replicas_of_a_baked_image_share_no_identity,
    a_failed_stage_is_reported_while_cloud_init_runs_on,
    cloud_init_carries_on_after_reboots_with_the_variables,
    a_script_that_a_power_cut_ends_is_interrupted,
    a_killed_cloud_init_is_a_failure,
);

#[test]
fn cloud_config_sees_the_variables_and_its_failure_can_be_debugged() {
    cloud_init::cloud_config_sees_the_variables_and_its_failure_can_be_debugged(Guest::Debian13);
}

#[test]
fn gzipped_multi_part_user_data_runs_once_and_ssh_passes_a_relay() {
    cloud_init::gzipped_multi_part_user_data_runs_once_and_ssh_passes_a_relay(Guest::Debian13);
}

#[test]
fn the_readmes_manifest_serves_its_page_again_after_a_power_cut() {
    let site = Site::default();
    let mut host = site.host("a");
    host.up(&site.write("web.yaml", site.readme_manifest())).ok();
    assert_eq!(host.page("web", ""), "hello");

    // The guest's page cache is lost with it, so this also shows that the init's files were synced.
    host.cut_power();
    let _daemon = host.daemon("");
    assert_eq!(host.page("web", ""), "hello");
    host.wait_for_phase("web-0", Phase::Ready);
}

fn a_failed_stage_is_reported_while_cloud_init_runs_on(guest: Guest) {
    let site = Site::default();
    let host = site.host("a");
    // cloud-init never ends, so the result cannot come from its end.
    let config = "#cloud-config\nbootcmd: [echo giving up, 'false']\n\
        runcmd: ['echo runcmd of $NODEBOOT_NAME', sleep infinity]\n";
    host.up(&node_manifest(&site, guest, config, json!({"services": []}))).fails(&[
        "InitFailed",
        "giving up",
        "module bootcmd",
    ]);
    let cause = host.instance("node-0").cause();
    assert!(cause.message.contains("module bootcmd"), "{cause}");
    eventually("runcmd", || host.nodeboot("logs node-0").ok().contains("runcmd of node-0"));
}

fn cloud_init_carries_on_after_reboots_with_the_variables(guest: Guest) {
    let site = Site::default();
    let mut host = site.host("a");
    // The first boot ends in bootcmd, the second in the package module, the third by power_state.
    let config = "#cloud-config
bootcmd:
- echo >>/boots; echo bootcmd $(wc -l </boots); rm -f /etc/apt/sources.list
- test $(wc -l </boots) != 1 || { reboot; sleep 600; }
- touch /run/reboot-required
package_upgrade: true
package_reboot_if_required: true
runcmd:
- echo runcmd of $NODEBOOT_NAME on boot $(wc -l </boots)
- touch /etc/cloud/cloud-init.disabled
power_state: {mode: reboot}";
    let parts = format!(
        "Content-Type: multipart/mixed; boundary=cut\nMIME-Version: 1.0\n\n\
        --cut\nContent-Type: text/cloud-config\n\n{config}\n\
        --cut\nContent-Type: text/x-shellscript\n\n#!/bin/sh\necho script of $NODEBOOT_NAME\n--cut--\n"
    );
    let manifest = node_manifest(&site, guest, &parts, json!({"services": []}));
    host.up(&format!("{manifest} --wait running")).ok();
    // In steps, as three boots may take longer than the lab waits for one thing.
    for boot in ["bootcmd 2", "bootcmd 3"] {
        eventually(boot, || host.nodeboot("logs node-0").stdout.contains(boot));
    }
    host.up(&manifest).ok();
    let output = host.nodeboot("logs node-0").ok();
    for line in ["runcmd of node-0 on boot 3", "script of node-0"] {
        assert_eq!(output.matches(line).count(), 1, "{output}");
    }

    host.cut_power();
    host.sh("truncate -s 0 data/instances/*/vm/report.log").ok();
    let _daemon = host.daemon("");
    eventually("the result, with cloud-init turned off", || {
        host.sh("grep -q 'finished 0' data/instances/*/vm/report.log").succeeded()
    });
}

fn a_script_that_a_power_cut_ends_is_interrupted(guest: Guest) {
    let site = Site::default();
    let mut host = site.host("a");
    let config = "#cloud-config\nruncmd: [echo first half, sleep infinity, echo second half]\n";
    let manifest = node_manifest(&site, guest, config, json!({"services": []}));
    host.up(&format!("{manifest} --wait running")).ok();
    eventually("runcmd", || host.nodeboot("logs node-0").stdout.contains("first half"));

    host.cut_power();
    let _daemon = host.daemon("");
    let instance = host.wait_for_phase("node-0", Phase::Failed);
    assert_eq!(instance.cause().reason, Reason::InitInterrupted);
    let output = instance.status.unwrap().init.unwrap().log_tail;
    assert!(output.contains("script runcmd did not run to its end"), "{output}");
}

fn a_killed_cloud_init_is_a_failure(guest: Guest) {
    let site = Site::default();
    let host = site.host("a");
    let config = "#cloud-config\nbootcmd: ['kill -KILL $PPID']\n";
    host.up(&node_manifest(&site, guest, config, json!({"services": []})))
        .fails(&["InitFailed", ".service loaded failed"]);
}

fn replicas_of_a_baked_image_share_no_identity(guest: Guest) {
    let site = Site::default();
    let host = site.host("a");
    let identity = "echo id $(cat /etc/machine-id)
echo key $(cut -d ' ' -f 2 /etc/ssh/ssh_host_ed25519_key.pub)
echo seed $(sha256sum </var/lib/systemd/random-seed)
echo init $(cat /var/lib/nodeboot-init/id)
echo mac $(cat /sys/class/net/eth0/address)";
    let bake = format!(
        "({identity}) | sed 's/^/baker /' >/srv/baker\nsystemd-run --unit started -p 'ExecStopPost=/bin/touch /srv/stopped' sleep inf"
    );
    let traces = "grep -rlF -e $(awk '$2 == \"mac\" { print $3 }' /srv/baker) -e web-bake- /etc /var/lib/dhcp /var/lib/cloud /var/lib/systemd";
    let init =
        format!("{identity}\ncat /srv/baker; echo traces $({traces} 2>/dev/null); ls /srv/stopped");
    let image = site.artifact("debian.qcow2", fs::read(guest.image()).unwrap());
    let spec = json!({"replicas": 2, "memory": "512Mi", "services": [], "bake": {"script": bake}});
    host.up(&site.manifest("web", json!({"osImage": image, "initFile": init, "spec": spec}))).ok();

    let logs = ["web-0", "web-1"].map(|name| host.nodeboot(&format!("logs {name}")).ok());
    for what in ["id", "key", "seed", "init", "mac"] {
        let value = |log: &str, start: &str| {
            log.lines().find_map(|line| line.strip_prefix(start)).unwrap().to_owned()
        };
        let (own, bakers) = (format!("{what} "), format!("baker {what} "));
        let all = BTreeSet::from([
            value(&logs[0], &own),
            value(&logs[1], &own),
            value(&logs[0], &bakers),
        ]);
        assert_eq!(all.len(), 3, "{what}: {logs:?}");
    }
    assert!(logs[0].lines().any(|line| line == "traces"), "{}", logs[0]);
}
