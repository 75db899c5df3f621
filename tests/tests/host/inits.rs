//! Init files and variables, on the small guest.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use nodeboot_api::{Phase, Reason};
use nodeboot_tests::{Guest, Run, Site, eventually, repository, serving, sha256};
use serde_json::{Value, json};

pub use crate::debian::cloud_init::AWKWARD;

#[test]
fn values_arrive_byte_for_byte_and_secrets_show_nowhere() {
    let site = Site::default();
    let host = site.host("a");
    let script = serving(
        "printf %s \"$AWKWARD\" >/srv/awkward
        env -i sh -c '. /etc/nodeboot/env; printf %s \"$AWKWARD\"' >/srv/sourced
        echo \"$TOKEN $COLOUR $state $(stat -c %a /etc/nodeboot/env) $(id -u) $(hostname) $(ls /srv)\" >/srv/facts
        echo \"token: $TOKEN\" | tee /dev/console",
    );
    let name = format!("a.{}", ["b".repeat(62).as_str(); 4].join("."));
    let config = site.config(&name, json!({
        "initFile": BASE64_STANDARD.encode(format!("\u{feff}{}", script.replace('\n', "\r\n"))),
        "envVars": [
            {"name": "AWKWARD", "value": AWKWARD},
            {"name": "state", "value": "mine"},
            {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "token"}}},
            {"name": "COLOUR", "valueFrom": {"configMapKeyRef": {"name": "look", "key": "colour"}}},
        ],
    }));
    let others = "apiVersion: v1\nkind: Secret\nmetadata: {name: keys}\nstringData: {token: hunter2hunter2}\n---\n\
        apiVersion: v1\nkind: ConfigMap\nmetadata: {name: look}\ndata: {colour: teal}\n";
    let up = host.up(&site.write("all.yaml", format!("{config}\n---\n{others}"))).ok();
    assert_eq!(name.len(), 253);

    let address = up.split_whitespace().last().unwrap();
    for path in ["awkward", "sourced"] {
        assert_eq!(site.curl(&format!("{address}/{path}")).stdout, AWKWARD);
    }
    let facts = host.page(&name, "facts");
    let facts: Vec<&str> = facts.split_whitespace().collect();
    assert_eq!(facts[..5], ["hunter2hunter2", "teal", "mine", "600", "0"]);
    assert!(
        facts[5].len() <= 63 && facts[5].starts_with("a-bbb") && !facts.contains(&"ran"),
        "{facts:?}"
    );

    let shown = format!(
        "nodeboot get -o yaml; nodeboot logs {name}; nodeboot logs {name} --console; cat data/daemon.log
        virsh dumpxml $(virsh list --name); cat /var/log/libvirt/qemu/*.log /proc/[0-9]*/cmdline || true"
    );
    let shown = host.sh(&shown).ok();
    assert_eq!((shown.matches("token: ***").count(), shown.contains("hunter2")), (3, false));
    let private = host.sh("find $PWD/data -type f -not -path '*/cache/*'").ok();
    assert!(private.contains("seed.img") && private.contains("objects.json"));
    for path in private.lines() {
        host.command("runuser")
            .args(["-u", "nobody", "--", "head", "-c1", path])
            .run()
            .fails(&["Permission denied"]);
    }
    host.sh("cp $(which nodeboot) .; runuser -u nobody -- ./nodeboot get")
        .fails(&["libvirt group"]);
    host.sh("runuser -u nobody -g libvirt -- ./nodeboot get").ok();
}

#[test]
fn an_init_that_reboots_or_leaves_a_process_behind_gets_a_true_result() {
    let site = Site::default();
    let host = site.host("a");
    let lingering =
        "#!/bin/awk -f\nBEGIN { system(\"sleep 9999 &\"); print ENVIRON[\"NODEBOOT_NAME\"] }\n";
    host.up(&site.manifest("lingers", json!({"initFile": lingering, "spec": {"services": []}})))
        .ok();
    assert_eq!(host.instance("lingers-0").status.unwrap().init.unwrap().log_tail, "lingers-0\n");

    let rebooting = "echo first half\nsleep 1\nsync\nreboot -f\necho second half";
    host.up(&site.manifest("reboots", json!({"initFile": rebooting})))
        .fails(&["InitInterrupted", "first half"]);
    assert_eq!(host.nodeboot("logs reboots-0").ok(), "first half");
}

#[test]
fn what_a_guest_reports_is_bounded() {
    let site = Site::default();
    let host = site.host("a");
    let flood =
        "port=/dev/$(basename $(dirname $(grep -l nodeboot.report /sys/class/virtio-ports/*/name)))
        yes \"finished $(seq -s '' 999)\" | head -c 12000000 >$port
        yes \"$(printf '\\033[2J'; seq -s '' 999)\" | head -c 12000000
        exit 4";
    host.up(&site.manifest("web", json!({"initFile": flood}))).fails(&["exit code 4"]);
    let tail = host.instance("web-0").status.unwrap().init.unwrap().log_tail;
    assert!(tail.len() <= 4096 && !tail.contains('\x1b'));
    let largest = host.sh("for log in init report; do cat data/instances/*/vm/$log.log* | wc -c; done | sort -n | tail -1").ok();
    assert!(largest.parse::<u64>().unwrap() <= 8 << 20, "{largest}");
}

#[test]
fn an_ignition_config_reaches_the_guest_with_our_part_merged_in() {
    let site = Site::default();
    let host = site.host("a");
    let ignition = json!({
        "ignition": {"version": "3.3.0"},
        "storage": {"files": [{"path": "/etc/motd", "contents": {"source": "data:,hi"}}]},
        "systemd": {"units": [{"name": "mine.service", "enabled": true}]},
    });
    let spec = json!({"sshAuthorizedKeys": ["ssh-ed25519 AAAA me"]});
    let fields = json!({"initFile": ignition.to_string(), "envVars": [{"name": "A", "value": "it's"}], "spec": spec});
    host.up(&format!("{} --wait running", site.manifest("web", fields))).ok();
    eventually("the shell", || host.nodeboot("logs web-0 --console").ok().contains("/ #"));

    let typed = "base64 /sys/firmware/qemu_fw_cfg/by_name/opt/com.coreos/config/raw | sed s/^/@/; echo the' 'end";
    let keys = site.write("keys", format!("{typed}\n"));
    let mut console = host.spawn("console", &format!("nodeboot console web-0 < <(tail -f {keys})"));
    eventually("the guest to answer", || host.log("console").contains("the end"));
    host.sh(&format!("printf '\\035' >>{keys}")).ok();
    eventually("Ctrl-] to leave", || console.has_ended());
    let seen = host.log("console");
    let encoded: String = seen.lines().filter_map(|line| line.trim().strip_prefix('@')).collect();
    let read_back = BASE64_STANDARD.decode(encoded).unwrap();
    site.sh(&format!("ignition-validate {}", site.write("read-back.ign", &read_back))).ok();

    let config: Value = serde_json::from_slice(&read_back).unwrap();
    let files = config["storage"]["files"].as_array().unwrap();
    let env = files.iter().find(|file| file["path"] == "/etc/nodeboot/env").unwrap();
    let content = BASE64_STANDARD
        .decode(env["contents"]["source"].as_str().unwrap().rsplit(',').next().unwrap());
    assert!(env["mode"] == 0o600 && content.unwrap().ends_with(b"A='it'\\''s'\n"));
    assert_eq!(files[0], ignition["storage"]["files"][0]);
    assert_eq!(config["systemd"]["units"][1]["name"], "nodeboot-init.service");
    assert_eq!(
        config["passwd"]["users"][0],
        json!({"name": "core", "sshAuthorizedKeys": ["ssh-ed25519 AAAA me"]})
    );
    let instance = host.instance("web-0");
    assert_eq!(
        (instance.phase(), instance.cause().reason),
        (Phase::Initializing, Reason::Initializing)
    );
}

#[test]
fn neither_an_image_of_an_earlier_vm_nor_a_full_guest_disk_hides_the_result() {
    let site = Site::default();
    let host = site.host("a");
    host.up(&site.manifest("first", json!({}))).ok();
    host.nodeboot("stop first-0").ok();
    let image = site.path("golden.qcow2");
    host.sh(&format!(
        "qemu-img convert -O qcow2 data/instances/*/vm/root.qcow2 {}",
        image.display()
    ))
    .ok();
    let init = "cat /dev/zero >/filler; for n in $(seq 99); do echo >/filler$n; done; exit 5";
    host.up(&site
        .manifest("second", json!({"osImage": {"url": image, "hash": null}, "initFile": init})))
        .fails(&["exit code 5"]);
}

#[test]
fn check_refuses_an_inline_init_as_up_does() {
    let site = Site::default();
    let host = site.host("a");
    let fixed = json!({"networks": [{"network": "default", "addresses": ["192.168.122.9/24"]}]});
    let butane = BASE64_STANDARD.encode("variant: fcos\nversion: 1.5.0\n");
    let talos = "version: v1alpha1\nmachine:\n  token: hunter2\n";
    for (init, spec, why) in [
        ("# cloud-config\nwrite_files: []\n", json!({}), "exactly `#cloud-config`"),
        ("#cloud-config\nruncmd: [a\n", json!({}), "is not valid YAML"),
        (&butane, json!({}), "is Butane"),
        (talos, json!({}), "initFormat: Raw"),
        (r#"{"runcmd": []}"#, json!({}), "JSON without `ignition.version`"),
        (r#"{"ignition": {"version": "2.2.0"}}"#, json!({}), "only 3.x"),
        (r#"{"ignition": {"version": "3.3.0"}}"#, fixed, "has no network settings"),
    ] {
        let manifest = site.manifest("web", json!({"initFile": init, "spec": spec}));
        for command in ["check", "up"] {
            let ran = host.nodeboot(&format!("{command} -f {manifest}"));
            assert!(!ran.fails(&["web", "InitInvalid", why]).stderr.contains("hunter2"));
        }
    }
    assert!(host.domains().is_empty());
    for format in ["Raw", "Script"] {
        let fields = json!({"initFile": talos, "spec": {"initFormat": format}});
        host.nodeboot(&format!("check -f {}", site.manifest("web", fields))).ok();
    }
}

#[test]
fn init_format_overrides_what_the_content_suggests() {
    let site = Site::default();
    let host = site.host("a");
    let init = "#cloud-config\necho \"$NODEBOOT_NAME ran under sh\"\n";
    let spec = json!({"initFormat": "Script", "services": []});
    host.up(&site.manifest("script", json!({"initFile": init, "spec": spec}))).ok();
    assert_eq!(host.nodeboot("logs script-0").ok(), "script-0 ran under sh");
    host.nodeboot("down script").ok();

    // The small guest runs `#!` user-data itself. Its failure is no business of ours.
    let init = "#!/bin/sh\ncp /run/seed/user-data /srv\n\
        echo \"[$NODEBOOT_NAME]\" $(ls /etc/nodeboot /var/lib/nodeboot-init) >/srv/ours\n\
        httpd -p 80 -h /srv\nexit 1\n\r\n\n";
    host.up(&site.manifest("raw", json!({"initFile": init, "spec": {"initFormat": "Raw"}}))).ok();
    assert_eq!(host.page("raw", "ours"), "[]");
    let status = host.instance("raw-0").status.unwrap();
    assert_eq!(host.sh(&format!("curl -fsS {}/user-data", status.addresses[0])).stdout, init);
    assert_eq!((status.phase, status.init), (Phase::Ready, None));
}

#[test]
fn the_quickstarts_example_serves_again_after_a_power_cut() {
    let site = Site::default();
    let mut host = site.host("a");
    // Laid out as deploy/quickstart leaves a checkout.
    let image = fs::read(Guest::Small.image()).unwrap();
    let sums = format!("{}  small.qcow2\n", sha256(&image).trim_start_matches("sha256:"));
    site.write("target/lab/SHA256SUMS", sums);
    site.write("target/lab/small.qcow2", image);
    let example = "deploy/examples/hello.yaml";
    host.up(&site.write(example, fs::read(repository().join(example)).unwrap())).ok();
    assert_eq!(host.page("hello", ""), "Hello from hello-0");

    host.cut_power();
    let _daemon = host.daemon("");
    assert_eq!(host.page("hello", ""), "Hello from hello-0");
}

/// For those that need a public image or mirror, and so cannot be booted here.
#[test]
fn no_example_starts_what_a_reboot_would_end() {
    let site = Site::default();
    let places = ["README.md", "docs", "deploy/examples"].map(|path| repository().join(path));
    let for_one_boot = r"[^&]& *$|\b(nohup|setsid|systemd-run) |^ +systemctl start ";
    let found = site.command("grep").args(["-rnE", for_one_boot]).args(places).run();
    assert_eq!((found.code, found.stdout.as_str()), (Some(1), ""));
}
