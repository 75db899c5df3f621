//! Tests of cloud-init's forms, which the everyday set runs on Debian 12 and the slow set on 13.
//! Each boot takes minutes, so each proves much.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use nodeboot_api::Exposure;
use nodeboot_tests::{Guest, Run, Site, eventually, eventually_some, program};
use serde_json::{Value, json};

pub const AWKWARD: &str =
    " a  'b' \"c\" $HOME `touch /srv/ran` $(touch /srv/ran) # \\n\nEND_OF_FILE\nnaïve ☃\r\n\n";

/// The manifest of `node`, which has the variable VALUE.
pub fn node_manifest(site: &Site, guest: Guest, init: &str, mut spec: Value) -> String {
    spec["memory"] = json!("512Mi");
    spec["initTimeout"] = json!("1h");
    let image = json!({"url": guest.image(), "hash": null});
    site.manifest("node", json!({"osImage": image, "initFile": init, "envVars": [{"name": "VALUE", "value": AWKWARD}], "spec": spec}))
}

pub fn cloud_config_sees_the_variables_and_its_failure_can_be_debugged(guest: Guest) {
    let site = Site::default();
    let host = site.host("a");
    host.sh("ssh-keygen -q -t ed25519 -N '' -f key").ok();
    let config = "#cloud-config\nwrite_files: [{path: /etc/written, content: by cloud-init}]\nruncmd:\n- printf %s \"$VALUE\" >/value\n- echo giving up\n- exit 3\n";
    let network = json!({"network": "default", "addresses": ["192.168.122.200/24"], "gateway": "192.168.122.1", "mtu": 1400});
    let manifest = node_manifest(
        &site,
        guest,
        config,
        json!({"services": [], "disk": "2Gi", "networks": [network], "volumes": [{"name": "data", "size": "8Mi"}]}),
    );
    host.up(&format!("{manifest} --ssh-authorized-keys key.pub")).fails(&[
        "InitFailed",
        "exit code 3",
        "giving up",
        "cloud-init failed in module scripts",
        "ssh root@192.168.122.200",
    ]);
    host.nodeboot("logs node-0").says(&["giving up"]).ok();

    let exec = |script: &str| {
        host.command(program("nodeboot")).args(["exec", "node-0", "--", "sh", "-c", script]).run()
    };
    let ended = exec("cat /value; echo oh >&2; exit 7");
    assert_eq!(
        (ended.code, ended.stdout.as_str(), ended.stderr.as_str()),
        (Some(7), AWKWARD, "oh\n")
    );
    let facts = "cat /etc/written /sys/class/net/eth0/mtu; ls /dev/disk/by-id; ip route; df -BG --output=size /; hostname";
    exec(facts)
        .says(&["by cloud-init1400", "virtio-data", "default via 192.168.122.1", "2G", "node-0"])
        .ok();
    let ssh = "ssh -i key -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null root@192.168.122.200 id -u";
    assert_eq!(host.sh(ssh).ok(), "0");
}

pub fn gzipped_multi_part_user_data_runs_once_and_ssh_passes_a_relay(guest: Guest) {
    let site = Site::default();
    let host = site.host("a");
    let parts = "Content-Type: multipart/mixed; boundary=cut\nMIME-Version: 1.0\n\n\
        --cut\nContent-Type: text/cloud-config\n\nruncmd: ['echo config $NODEBOOT_NAME >>/runs']\n\
        --cut\nContent-Type: text/x-shellscript\n\n#!/usr/bin/python3\nimport os\nprint('script', os.environ['NODEBOOT_ORDINAL'], file=open('/runs', 'a'))\n\
        --cut--\n";
    site.sh(&format!("gzip {}", site.write("parts", parts))).ok();
    let _relay = site
        .spawn("relay", "nodeboot-controller relay --listen 10.77.0.1:8080 --domain relay.test");
    let did = site.sh("ssh-keygen -q -t ed25519 -N '' -f key; nodeboot did new --key caller").ok();
    let expose = json!({"mode": "ingress", "ingressRef": "edge", "ingressDial": "10.77.0.1", "auth": {"allowedDIDs": [did]}});
    let spec = json!({
        "sshAuthorizedKeys": [site.sh("cat key.pub").ok()],
        "services": [{"name": "ssh", "port": 22, "protocol": "tcp", "expose": expose}],
    });
    let manifest = node_manifest(
        &site,
        guest,
        &BASE64_STANDARD.encode(fs::read(site.path("parts.gz")).unwrap()),
        spec,
    );
    host.up(&format!("{manifest} --relay edge=relay.test:8080"))
        .says(&["http://did-key-", ".relay.test:8080", "audience did:key:"])
        .ok();
    let status = eventually_some("the relay", || {
        host.get::<Exposure>("exposures").pop()?.status.filter(|now| now.ready)
    });
    let ssh = |login: &str| {
        site.sh(&format!(
"ssh -i key -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null \
 -o 'ProxyCommand nodeboot tunnel http://%h:8080 --dial 10.77.0.1 {login}' root@{} hostname",
status.ingress.as_ref().unwrap().host
))
    };
    assert_eq!(ssh(&format!("--key caller --audience {}", status.audience)).ok(), "node-0");
    assert!(!ssh("").says(&["401"]).succeeded());

    host.nodeboot("stop node-0").ok();
    assert_eq!(
        host.sh("virsh domstate --reason $(virsh list --all --name)").ok(),
        "shut off (shutdown)"
    );
    host.sh(": >data/instances/$(virsh list --all --name)/vm/report.log").ok();
    host.nodeboot("start node-0").ok();
    eventually("the result again", || {
        host.sh("grep -q 'finished 0' data/instances/*/vm/report.log").succeeded()
    });
    eventually("cloud-init", || {
        host.nodeboot("exec node-0 -- test -e /run/cloud-init/result.json").succeeded()
    });
    assert_eq!(host.nodeboot("exec node-0 -- cat /runs").ok(), "script 0\nconfig node-0");
}
