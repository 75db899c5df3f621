//! The reference pages' commands for a host with no cluster.

use std::fs;

use nodeboot_api::Exposure;
use nodeboot_tests::{
    AS_DOCKER_HUB, COUNT_ON_VOLUME, Guest, Registry, Site, backup_secret, backup_to, commands_in,
    documents, eventually_some, repository, serving, sha256,
};
use serde_json::json;

use super::{BACKUP_ID, backup_id, confirming};

#[test]
fn the_examples_are_run_and_baked() {
    let site = Site::default();
    let (registry, host) = (Registry::new(&site), site.host("a"));
    let run = |commands: &str| host.sh(&format!("cd {}\n{commands}", site.path("").display()));

    registry.push_those_of_the_example();
    let example = "deploy/examples/application.yaml";
    site.write(example, fs::read(repository().join(example)).unwrap());
    let image = site.small_image();
    let variables = format!("URL={} HASH={}", image["url"], image["hash"]);
    let commands =
        commands_in("applications.md")[0].replacen('\n', &format!(" {AS_DOCKER_HUB}\n"), 1);
    run(&format!("{variables}\n{commands}")).says(&["2/2", "Application shop removed"]).ok();

    let web = json!({"initFile": serving("echo its init"), "spec": {"replicas": 2}});
    site.write("deploy/examples/web.yaml", documents(&[site.config("web", web)]));
    run(&commands_in("getting-started.md")[1]).says(&["web-1", "its init", "removed"]).ok();
    host.assert_empty();

    host.bridge_the_uplink();
    let mut workers = site.example("cluster/workers.yaml");
    (workers[1]["osImage"], workers[1]["spec"]["memory"]) = (image, "128Mi".into());
    workers[1]["spec"]["bake"]["script"] = "#!/bin/sh\necho baked >/baked".into();
    site.write("deploy/examples/cluster/workers.yaml", documents(&workers));
    run(&commands_in("baking.md")[0]).ok();
    site.sh("sha256sum -c SHA256SUMS").says(&["worker.qcow2: OK"]).ok();

    run(&commands_in("hardware.md")[0]).says(&["device: no VM can have gpu"]).ok();
}

#[test]
fn a_cache_is_filled_with_no_network() {
    let site = Site::default();
    let (host, image) = (site.host("a"), fs::read(Guest::Small.image()).unwrap());
    let pinned = json!({"url": "https://cloud.debian.org/debian.qcow2", "hash": sha256(&image)});
    let config =
        site.write("web.yaml", documents(&[site.config("web", json!({"osImage": pinned}))]));
    let stick = site.write("debian.qcow2", image);
    host.sh(&format!(
        "mount -t tmpfs stick /mnt; mkdir /mnt/usb manifests; cp {stick} /mnt/usb; cp {config} manifests
{}umount /mnt",
        commands_in("operating.md")[2]
    ))
    .ok();
    host.up("manifests").ok();
    assert_eq!(host.page("web", ""), "hello");
}

#[test]
fn a_volume_is_backed_up_restored_and_read_by_restic() {
    let site = Site::default();
    let (host, commands) = (site.host("a"), commands_in("data.md"));
    let folder = site.path("backups").display().to_string();
    let spec = json!({"volumes": [{"name": "data", "size": "8Mi"}], "backup": backup_to(&folder)});
    let db = site.config("db", json!({"initFile": serving(COUNT_ON_VOLUME), "spec": spec}));
    host.up(&site.write("db.yaml", documents(&[backup_secret("sesame"), db]))).ok();

    let listing = host.sh(&commands[0]).ok();
    let restored = confirming(&host, &commands[1].replace(BACKUP_ID, backup_id(&listing))).ok();
    assert_eq!(restored.matches("those of backup").count(), 2, "{restored}");
    let variables = format!("export RESTIC_PASSWORD=sesame REPOSITORY={folder}");
    site.sh(&format!("{variables}\n{}", commands[2])).says(&["no errors were found"]).ok();
    assert_eq!(site.sh("stat -c %s data.raw").ok(), (8 << 20).to_string());
}

#[test]
fn a_token_and_ssh_pass_a_relay_with_tls() {
    let site = Site::default();
    let (host, commands) = (site.host("a"), commands_in("exposures.md"));
    let (new_did, call) = commands[0].split_once('\n').unwrap();
    let did = site.sh(new_did).ok();
    let expose = json!({"mode": "ingress", "ingressAddress": "relay.example.com", "ingressDial": "10.77.0.1", "auth": {"allowedDIDs": [did]}});
    let service = |name, port, protocol| json!({"name": name, "port": port, "protocol": protocol, "expose": expose});
    let spec = json!({
        "memory": "512Mi", "initTimeout": "1h",
        "sshAuthorizedKeys": [site.sh("ssh-keygen -q -t ed25519 -N '' -f key; cat key.pub").ok()],
        "services": [service("http", 80, "http"), service("ssh", 22, "tcp")],
    });
    let init =
        "#!/bin/sh\necho hello >/srv/index.html; systemd-run python3 -m http.server -d /srv 80";
    let image = json!({"url": Guest::Debian.image(), "hash": null});
    let manifest = site.manifest("web", json!({"osImage": image, "initFile": init, "spec": spec}));
    site.certificate("relay", "DNS:relay.example.com,DNS:*.relay.example.com");
    site.sh("mv relay.crt chain.pem; mv relay.key key.pem").ok();
    let authority = site.path("ca.crt").display().to_string();
    let _daemon = host.daemon(&format!("--ca-file {authority}"));
    host.up(&format!("{manifest} --wait running")).ok();

    let ssh = "ssh() { command ssh -i key -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null \"$@\" hostname; }";
    for (index, (commands, answer)) in
        [(call, "hello"), (&commands[2], "web-0")].into_iter().enumerate()
    {
        let status = || host.get::<Exposure>("exposures").into_iter().nth(index)?.status;
        let ingress = eventually_some("its DID", || status()?.ingress);
        let relay = site.write("relay", format!("exec {}", commands_in("exposures.md")[1]));
        let _relay = site.spawn("relay", &format!("DID={} bash {relay}", ingress.did));
        let status = eventually_some("the relay", || status().filter(|now| now.ready));
        let hosts = site.write("hosts", format!("10.77.0.1 {}\n", ingress.host));
        let variables = format!(
            "export SSL_CERT_FILE={authority} ADDRESS={} AUDIENCE={} INGRESS_HOST={}",
            status.address, status.audience, ingress.host
        );
        let ran =
            site.sh(&format!("mount --bind {hosts} /etc/hosts; {variables}; {ssh}\n{commands}"));
        assert_eq!(ran.ok(), answer);
    }
}
