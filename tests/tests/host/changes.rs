//! Each change has the effect that `check` says it will.

use nodeboot_api::{NodeHost, Phase, Reason};
use nodeboot_tests::{Site, serving, sha256};
use serde_json::{Value, json};

#[test]
fn a_change_of_shape_restarts_and_any_other_leaves_the_vm_alone() {
    let site = Site::default();
    let host = site.host("a");
    let measure = "echo '#!/bin/sh\necho $(nproc) $(cat /sys/block/vd[ac]/size) >/srv/shape' >/var/lib/cloud/scripts/per-boot/a
        chmod +x /var/lib/cloud/scripts/per-boot/a";
    let web =
        |spec: Value| site.manifest("web", json!({"initFile": serving(measure), "spec": spec}));
    let check = |spec| host.nodeboot(&format!("check -f {}", web(spec)));
    host.up(&web(json!({"disk": "1Gi"}))).ok();
    let domain = host.domain("web-0");
    let pid = host.qemu_pid(&domain);

    let idle = json!({"disk": "1Gi", "initTimeout": "1h", "sshAuthorizedKeys": ["ssh-ed25519 AAAA"], "services": [{"name": "www", "port": 80, "expose": {"port": 8080}}]});
    assert_eq!(check(idle.clone()).ok(), "web-0: unchanged (stale: sshAuthorizedKeys)");
    host.up(&web(idle)).says(&[":8080"]).ok();
    assert_eq!(host.qemu_pid(&domain), pid);
    assert_eq!(
        check(json!({"firmware": "uefi", "networks": []})).ok(),
        "web-0: replace (changed: firmware, networks)"
    );
    check(json!({"disk": "512Mi"})).fails(&["ShrinkRefused", "1Gi", "512Mi"]);

    host.up(&web(json!({"volumes": [{"name": "v", "size": "8Mi", "pool": "typo"}]})))
        .fails(&["no pool typo"]);
    assert_eq!(host.qemu_pid(&domain), pid);

    let hardware = || {
        let stored = host.sh("jq .content.built.hardware data/instances/*/record.json").ok();
        serde_json::from_str::<Value>(&stored).unwrap()
    };
    let defined_type =
        || host.sh(&format!("virsh dumpxml {domain} | grep -o 'pc-q35-[0-9.]*'")).ok();
    assert_eq!(hardware()["machineType"], defined_type());
    // As if an older QEMU had made the VM.
    host.sh("pid=$(cat data/daemon.lock); kill -KILL $pid; tail --pid $pid -s 0.02 -f /dev/null
        sed -i 's/pc-q35-[0-9.]*/pc-q35-6.2/' data/instances/*/record.json")
        .ok();

    let larger = |size| json!({"cpus": 2, "memory": "192Mi", "disk": "2.5G", "volumes": [{"name": "data", "size": size}]});
    assert_eq!(
        check(larger("8Mi")).ok(),
        "web-0: restart, keeping its disks (changed: cpus, memory, disk, volumes)"
    );
    for (size, sectors) in [("8Mi", 16384), ("16Mi", 32768)] {
        host.up(&web(larger(size))).ok();
        assert_eq!(host.page("web", "shape"), format!("2 4882813 {sectors}"));
    }
    assert_eq!(defined_type(), "pc-q35-6.2");
    let files = |disk: &Value| {
        let paths =
            disk["layers"].as_array().unwrap().iter().map(|one| one["path"].as_str().unwrap());
        Vec::from_iter(paths.map(|path| path.rsplit(['/', '.']).nth(1).unwrap())).join(" over ")
    };
    let chains = Vec::from_iter(hardware()["disks"].as_array().unwrap().iter().map(files));
    assert_eq!(chains, ["root over base", "seed", "data"]);
    host.up(&web(larger("8Mi"))).fails(&["ShrinkRefused"]);
    assert_eq!(
        (host.page("web", "runs"), host.instance("web-0").status.unwrap().restart_count),
        ("ran".into(), 0)
    );
}

#[test]
fn an_old_vm_runs_on_until_its_replacement_is_verified() {
    let site = Site::default();
    let host = site.host("a");
    host.up(&site.manifest("web", json!({}))).ok();
    let domain = host.domain("web-0");
    let pid = host.qemu_pid(&domain);
    for (fields, reason) in [
        (json!({"osImage": {"hash": sha256("other")}}), "HashMismatch"),
        (json!({"initFile": "{\"ignition\": {\"version\": \"2.2.0\"}}"}), "InitInvalid"),
        (json!({"spec": {"networks": [{"bridge": "absent"}]}}), "no bridge absent"),
    ] {
        host.replace_with(&site.manifest("web", fields)).fails(&[reason]);
        assert_eq!((host.qemu_pid(&domain), host.page("web", "")), (pid.clone(), "hello".into()));
    }
    host.up(&site.manifest("web", json!({}))).says(&["unchanged"]).ok();
    assert_eq!(host.qemu_pid(&domain), pid);

    host.sh("virsh net-destroy default; virsh net-undefine default").ok();
    host.nodeboot("down web").ok();
    host.assert_empty();
}

#[test]
fn an_orphan_is_left_alone_until_it_is_adopted_or_purged() {
    let site = Site::default();
    let mut host = site.host("a");
    let web = |init: &str| {
        let variables =
            json!([{"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}]);
        let spec = json!({"deletionPolicy": "Orphan", "update": {"onSecretChange": "Replace"}});
        let config = site
            .config("web", json!({"initFile": serving(init), "envVars": variables, "spec": spec}));
        let secret = "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {k: same}}";
        site.write("web.yaml", format!("{config}\n---\n{secret}"))
    };
    host.up(&web("")).ok();
    let domain = host.domain("web-0");
    host.nodeboot("purge web-0").fails(&["no orphan"]);
    host.nodeboot(&format!("down -f {}", web(""))).says(&["orphans"]).ok();
    nodeboot_tests::eventually("the orphan", || host.nodeboot("get").ok().contains(&domain));

    host.cut_power();
    nodeboot_tests::eventually("libvirt to start it", || {
        host.sh("virsh list --name").ok() == domain
    });
    let pid = host.qemu_pid(&domain);
    host.up(&web("true")).fails(&["OrphanConflict", "nodeboot purge"]);
    host.up(&web("")).says(&["adopt"]).ok();
    assert_eq!((host.qemu_pid(&domain), host.page("web", "runs")), (pid, "ran".into()));
    assert_eq!(host.sh("virsh list --autostart --name").ok(), "");

    host.nodeboot("down web").ok();
    host.nodeboot("purge web-0").ok();
    host.assert_empty();
}

#[test]
fn a_vm_whose_record_is_damaged_is_left_alone() {
    let site = Site::default();
    let host = site.host("a");
    let daemon = host.daemon("");
    let manifest = site.manifest("web", json!({}));
    host.up(&manifest).ok();
    let domain = host.domain("web-0");
    host.nodeboot("stop web-0").ok();
    drop(daemon);
    host.sh("truncate -s 10 data/instances/*/record.json").ok();
    let files = host.files();

    let _daemon = host.daemon("");
    assert_eq!(host.wait_for_phase("web-0", Phase::Failed).cause().reason, Reason::OrphanConflict);
    host.nodeboot("down web").ok();
    assert_eq!(host.get::<NodeHost>("hosts")[0].status.as_ref().unwrap().orphans[0].domain, domain);
    assert_eq!(host.files(), files);
    host.nodeboot(&format!("purge {domain}")).ok();
    host.assert_empty();
}
