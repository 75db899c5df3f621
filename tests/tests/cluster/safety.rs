//! What must never cost a VM, and what a tenant must never gain.

use nodeboot_api::{NodeHost, NodeVolume};
use nodeboot_tests::{Cluster, Guest, Host, Reply, Site, eventually};
use serde_json::json;

use crate::{
    fleet::IMPATIENT,
    spine::{address, wait_for_cause},
};

fn wait_for_an_orphan(host: &Host) {
    eventually("an orphan", || {
        host.get::<NodeHost>("hosts")[0].status.as_ref().unwrap().orphans.len() == 1
    });
}

#[test]
fn a_host_needs_no_api_server_and_an_uninstall_destroys_nothing() {
    let site = Site::default();
    let (mut cluster, mut host) = (Cluster::new(&site), site.host("a"));
    let (controller, _daemon) = (cluster.controller(), cluster.join(&host, ""));
    let config = site.config(
        "web",
        json!({"spec": {"volumes": [{"name": "data", "size": "8Mi", "reclaim": "Delete"}]}}),
    );
    cluster.apply(&config).ok();
    let runs = format!("{}/runs", address(&cluster));

    cluster.stop_api_server();
    host.cut_power();
    let _daemon = cluster.join(&host, "");
    eventually("the service", || site.curl(&runs).stdout == "ran\n");
    let domain = host.domain("web-0");
    let (pid, files) = (host.qemu_pid(&domain), host.files());

    drop(controller);
    cluster.start_api_server();
    let _controller = cluster.controller();
    cluster
        .kubectl("wait --for jsonpath={.status.restartCount}=1 --timeout 5m nodeinstance/web-0")
        .ok();
    site.sh("nodeboot-controller crds | kubectl delete -f -").ok();
    wait_for_an_orphan(&host);
    assert_eq!((host.qemu_pid(&domain), host.files()), (pid.clone(), files));

    site.sh("nodeboot-controller crds | kubectl apply -f -").ok();
    eventually("the definitions", || cluster.apply(&config).succeeded());
    cluster.wait_until_ready("nodeconfig/web");
    assert_eq!(
        (site.curl(&format!("{}/runs", address(&cluster))).ok(), host.qemu_pid(&domain)),
        ("ran".into(), pid)
    );

    cluster.kubectl("delete nodeconfig web").ok();
    eventually("the volume to go", || cluster.list::<NodeVolume>("nodevolumes").is_empty());
    host.assert_empty();
}

#[test]
fn a_daemon_that_has_missed_an_uninstall_makes_orphans_of_its_vms() {
    let site = Site::default();
    let (cluster, host) = (Cluster::new(&site), site.host("a"));
    let (_controller, daemon) = (cluster.controller(), cluster.join(&host, ""));
    cluster.apply(&site.config("web", json!({}))).ok();
    cluster.wait_until_ready("nodeconfig/web");
    let domain = host.domain("web-0");
    let pid = host.qemu_pid(&domain);

    drop(daemon);
    site.sh("nodeboot-controller crds | kubectl delete -f -").ok();
    let _daemon = cluster.join(&host, "");
    wait_for_an_orphan(&host);
    assert_eq!(host.qemu_pid(&domain), pid);
}

#[test]
fn a_tenant_gains_nothing_outside_its_namespace() {
    let site = Site::default();
    let (cluster, host) = (Cluster::new(&site), site.host("a"));
    host.sh("mkdir shared; echo true >shared/init; ln -s /etc/hostname shared/link").ok();
    let _running = (
        cluster.controller(),
        cluster.join(&host, "--file-root shared --overcommit-cpus 99 --overcommit-disk 99"),
    );
    let file = Reply::file(std::fs::read(Guest::Small.image()).unwrap());
    let private =
        site.origin.handle("private", move |request| match request.header("authorization") {
            Some("Bearer sesame") => file.clone(),
            _ => Reply::status(401),
        });
    cluster.kubectl("create namespace owner").ok();
    cluster.kubectl("create secret generic login -n owner --from-literal token=sesame").ok();
    let image = json!({"url": private, "secretRef": {"name": "login"}});
    let spec = json!({"services": [], "volumes": [{"name": "data", "size": "8Mi"}]});
    let fields = json!({"metadata": {"namespace": "owner"}, "osImage": image, "initFile": null, "externalInitFile": {"url": "init"}, "spec": spec});
    cluster.apply(&site.config("theirs", fields)).ok();
    cluster.wait_until_ready("-n owner nodeconfig/theirs");

    let init = |url| json!({"initFile": null, "externalInitFile": {"url": url}});
    for (name, fields, cause) in [
        ("by-digest", json!({"osImage": {"url": private}}), "401"),
        ("by-secret", json!({"osImage": image}), "ReferenceMissing"),
        (
            "by-slash",
            json!({"osImage": {"secretRef": {"name": "owner/login"}}}),
            "not the name of a Secret",
        ),
        ("by-path", init("/etc/hostname"), "--file-root"),
        ("by-dots", init("../daemon.log"), "--file-root"),
        ("by-link", init("link"), "--file-root"),
        (
            "by-bridge",
            json!({"spec": {"networks": [{"bridge": "br0"}]}}),
            "nodeboot.dev/privileged",
        ),
    ] {
        cluster.apply(&site.config(name, fields)).ok();
        wait_for_cause(&cluster, name, &[cause]);
    }
    assert_eq!(host.domains().len(), 1);
    cluster.kubectl("label namespace default nodeboot.dev/privileged=true").ok();
    wait_for_cause(&cluster, "by-bridge", &["no bridge br0"]);
    let warm = format!(
        "KUBECONFIG={} nodeboot-images warm --cluster --data-dir other --file-root shared",
        cluster.kubeconfig
    );
    host.sh(&warm).fails(&["private: ", "init: fetched", "--file-root"]);

    // Teardown needs no Secret, and a retained volume is not swept along with its namespace.
    cluster.kubectl("delete secret login -n owner").ok();
    cluster.kubectl("delete namespace owner").ok();
    assert!(host.domains().is_empty());
    host.nodeboot("get").says(&["owner/theirs-0.data"]).ok();
    host.nodeboot("purge owner/theirs-0.data").ok();
    assert_eq!(host.sh("ls data/volumes").ok(), "");
}

#[test]
fn deleting_the_node_host_of_a_host_that_is_gone_releases_its_instances() {
    let site = Site::default();
    let (cluster, first, second) = (Cluster::new(&site), site.host("a"), site.host("b"));
    let (_controller, daemon) =
        (cluster.controller_with(IMPATIENT), cluster.join(&first, "--label rack=1"));
    cluster
        .apply(
            &site.config("web", json!({"spec": {"hostSelector": {"matchLabels": {"rack": "1"}}}})),
        )
        .ok();
    assert!(address(&cluster).contains(&first.address()));
    drop(daemon);
    drop(first);
    let _daemon = cluster.join(&second, "--label rack=1");
    cluster.kubectl("delete nodehost a").ok();
    eventually("the move", || address(&cluster).contains(&second.address()));
    assert_eq!(site.curl(&address(&cluster)).ok(), "hello");
}
