//! The reference pages' commands for a cluster.

use std::fs;

use nodeboot_tests::{
    COUNT_ON_VOLUME, Cluster, Guest, S3Server, Site, backup_secret, backup_to, blocks_in,
    commands_in, eventually, node_network, repository, serving,
};
use serde_json::json;

use super::{BACKUP_ID, backup_id, confirming};

/// Makes `deploy` in the site's folder the repository's.
fn link_deploy(site: &Site) {
    std::os::unix::fs::symlink(repository().join("deploy"), site.path("deploy")).unwrap();
}

#[test]
fn the_add_on_is_installed_in_each_way_and_a_team_gets_a_namespace() {
    let site = Site::default();
    let (cluster, host) = (Cluster::new(&site), site.host("host-1"));
    let (installing, operating) = (commands_in("cluster.md"), commands_in("operating.md"));
    link_deploy(&site);
    // The lab has no Docker.
    let helm = &installing[0][installing[0].find("helm").unwrap()..];
    for commands in [helm, &installing[1]] {
        site.sh("helm uninstall nodeboot -n nodeboot-system --wait").ok();
        site.sh(&format!("REGISTRY=registry.test\n{commands}")).ok();
        let image = concat!("registry.test/nodeboot-controller:", env!("CARGO_PKG_VERSION"));
        cluster.kubectl("get deployments -n nodeboot-system -o wide").says(&[image]).ok();
    }
    let (definitions, run) = installing[2].split_once('\n').unwrap();
    site.sh(definitions).ok();
    let _controller = site.spawn("controller", run);
    site.sh(&installing[3]).ok();
    let _daemon = cluster.join(&host, "");
    cluster.wait_for_hosts(1);

    site.sh(&[commands_in("teams.md").last().unwrap(), &commands_in("hardware.md")[1]]
        .map(String::as_str)
        .concat())
        .ok();
    let config =
        site.write("shop.json", site.config("web", json!({"spec": {"cpus": 17}})).to_string());
    cluster.kubectl(&format!("--as member --as-group shop apply -n shop -f {config}")).ok();
    cluster.wait_to_see("get nodeconfig web -n shop -o yaml", &["QuotaExceeded"]);

    cluster
        .apply(&site.config("web", json!({"spec": {"volumes": [{"name": "data", "size": "8Mi"}]}})))
        .ok();
    cluster.wait_until_ready("nodeconfig/web");
    site.write("restart.yaml", &blocks_in("docs/operating.md", "yaml")[0]);
    let qemu = || host.qemu_pid(&host.domain("web-0"));
    let before = qemu();
    site.sh(&operating[0]).ok();
    assert_ne!(qemu(), before);

    cluster.kubectl("delete nodevolume web-0.data --wait=false").ok();
    cluster.wait_to_see("get nodeconfig web -o yaml", &["VolumeDeletionPending"]);
    let time =
        cluster.kubectl("get nodevolume web-0.data -o jsonpath={.metadata.deletionTimestamp}").ok();
    site.sh(&commands_in("nodeconfig.md")[0].replace("2027-01-31T12:00:00Z", &time)).ok();
    eventually("the volume to be kept", || {
        !cluster.kubectl("get nodeconfig web -o yaml").ok().contains("VolumeDeletionPending")
    });

    site.sh(&operating[1]).ok();
    assert!(host.running_domains().is_empty());

    site.sh("kubectl create namespace argocd; kubectl create configmap argocd-cm -n argocd").ok();
    site.sh(&operating[3]).ok();
    cluster.kubectl("get configmap argocd-cm -n argocd -o yaml").says(&["NodeConfig"]).ok();
}

#[test]
fn vms_are_debugged_rolled_back_and_operated_from_a_workstation() {
    let site = Site::default();
    let (cluster, hosts, _s3) =
        (Cluster::new(&site), ["a", "b"].map(|name| site.host(name)), S3Server::start(&site));
    let _controller = cluster.controller_with_access(9443, "");
    let _daemons = hosts.each_ref().map(|host| cluster.join(host, ""));
    let [.., debugging, rolling, operating, _] = &commands_in("teams.md")[..] else { panic!() };

    let init = "#!/bin/sh\necho hello >/srv/index.html; systemd-run python3 -m http.server -d /srv 80; echo no luck; exit 3";
    let image = site.artifact("debian.qcow2", fs::read(Guest::Debian.image()).unwrap());
    let spec = json!({"memory": "512Mi", "initTimeout": "1h"});
    cluster
        .apply(&site.config("web", json!({"osImage": image, "initFile": init, "spec": spec})))
        .ok();
    let [status, logs, boot, exec, console, forward] = Vec::from_iter(debugging.lines())[..] else {
        panic!()
    };
    site.sh(status).fails(&["InitFailed", "exit code 3"]);
    site.sh(logs).says(&["no luck"]).ok();
    site.sh(boot).says(&["Cloud-init"]).ok();
    site.sh(exec).says(&["systemd[1]"]).ok();
    site.sh(&format!("printf '\\035' | {console}")).says(&["Connected to web-0"]).ok();
    let _forward = site.spawn("forward", forward);
    eventually("the page", || site.curl("127.0.0.1:8080").stdout.trim() == "hello");

    for revision in ["first", "second"] {
        let init = serving(&format!("echo the {revision}"));
        cluster.apply(&site.config("web", json!({"initFile": init}))).ok();
        cluster.kubectl("nodeboot rollout status web").ok();
    }
    site.sh(rolling).ok();
    site.sh("kubectl nodeboot rollout status web; kubectl nodeboot logs web")
        .says(&["the first"])
        .ok();

    cluster.apply(&backup_secret("sesame")).ok();
    cluster.apply(&node_network("default", "inside", json!({}))).ok();
    let spec = json!({
        "volumes": [{"name": "data", "size": "8Mi"}], "backup": backup_to(S3Server::REPOSITORY),
        "networks": [{"nodeNetwork": "inside"}],
    });
    cluster
        .apply(&site.config("db", json!({"initFile": serving(COUNT_ON_VOLUME), "spec": spec})))
        .ok();
    site.sh("kubectl nodeboot rollout status db; kubectl nodeboot backup db").ok();
    let listing = cluster.kubectl("nodeboot backups db").ok();
    confirming(&site, &operating.replace(BACKUP_ID, backup_id(&listing)))
        .says(&["web-0 restarted", "data (8Mi)", "those of backup", "it has moved from"])
        .ok();
}
