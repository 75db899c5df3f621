//! What an enrolled host may do, and where a cluster's URLs may lead.

use std::net::TcpListener;

use nodeboot_tests::{Cluster, Origin, Reply, Site, eventually};
use serde_json::json;

use crate::spine::wait_for_cause;

#[test]
fn an_enrolled_host_reads_no_secret_and_writes_only_its_own_objects() {
    let site = Site::default();
    let cluster = Cluster::new(&site);
    let (a, b) = (cluster.enroll("a"), cluster.enroll("b"));
    let again = site.sh("nodeboot-controller enroll a").ok();
    assert_eq!(again, std::fs::read_to_string(&a).unwrap());
    site.sh("nodeboot-controller enroll Not_A_Name").fails(&["is not a host's name"]);

    let host = |name, spec| json!({"apiVersion": "nodeboot.dev/v1alpha1", "kind": "NodeHost", "metadata": {"name": name}, "spec": spec});
    let instance = |name| {
        let spec = json!({"site": "s", "config": name, "ordinal": 0, "host": name, "state": "Present", "incarnation": 1, "initTimeout": "1m", "stopTimeout": "1m"});
        json!({"apiVersion": "nodeboot.dev/v1alpha1", "kind": "NodeInstance", "metadata": {"name": name}, "spec": spec})
    };
    let lease = |name| json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name, "namespace": "nodeboot-system"}});
    for object in [instance("a"), instance("b"), host("b", json!({}))] {
        cluster.apply(&object).ok();
    }
    let as_a = |arguments: &str| cluster.kubectl(&format!("--kubeconfig {a} {arguments}"));
    let apply = |object: serde_json::Value| {
        as_a(&format!(
            "apply --server-side --force-conflicts --validate=false -f {}",
            site.write("own.json", object.to_string())
        ))
    };
    let write_status = |path: &str, change: &str| {
        let path = format!("/apis/nodeboot.dev/v1alpha1/{path}");
        site.sh(&format!("kubectl get --raw {path} | jq '{change}' | kubectl --kubeconfig {a} replace --raw {path}/status -f -"))
    };
    let claim = |name| {
        write_status(
            &format!("namespaces/default/nodeinstances/{name}"),
            ".spec.host = \"a\" | .status.phase = \"Ready\"",
        )
    };

    eventually("the policy", || {
        claim("b").stderr.contains("host a may write only its own objects")
    });
    claim("a").ok();
    let left_behind = json!({"leftBehind": [{"namespace": "n", "name": "x"}]});
    apply(host("a", left_behind.clone())).fails(&["may not write a spec"]);
    apply(host("a", json!({}))).ok();
    apply(lease("host.a")).ok();
    as_a("label nodehost a rack=1").ok();
    let status = ".status = {publicKey: \"k\", architecture: \"x\", virtType: \"q\", capacity: {cpus: 1, memory: \"1Gi\"}}";
    write_status("nodehosts/a", status).ok();

    apply(host("a", left_behind)).fails(&["may not write a spec"]);
    apply(host("a", json!({"availability": "Drained"}))).fails(&["may not write a spec"]);
    as_a("label nodehost a restricted.nodeboot.dev/zone=secure")
        .fails(&["restricted.nodeboot.dev/"]);
    as_a("patch nodehost a --type merge -p '{\"metadata\": {\"finalizers\": [\"a.b/c\"]}}'")
        .fails(&["finalizers"]);
    for refused in [
        write_status("nodehosts/b", status),
        apply(host("b", json!({}))),
        apply(host("c", json!({}))),
        apply(instance("a")),
        apply(lease("host.b")),
        apply(lease("nodeboot-controller")),
        as_a("delete nodehost a"),
        as_a("delete nodeinstance a"),
        as_a("get secrets -A"),
        as_a("get secret -n nodeboot-system nodeboot-host.b"),
        as_a("get configmaps"),
        as_a("get nodeconfigs"),
    ] {
        refused.fails(&["forbidden"]);
    }

    cluster.kubectl("delete serviceaccount -n nodeboot-system nodeboot-host.b").ok();
    eventually("the token to be revoked", || {
        cluster.kubectl(&format!("--kubeconfig {b} get nodehost b")).stderr.contains("Unauthorized")
    });
}

#[test]
fn a_clusters_urls_reach_no_loopback_or_link_local_address_unless_allowed() {
    let site = Site::default();
    let (cluster, host) = (Cluster::new(&site), site.host("a"));
    host.sh("ip address add 169.254.7.7/32 dev lo").ok();
    let [loopback, link_local, allowed, mirror] =
        ["127.0.0.1", "169.254.7.7", "127.0.0.2", "127.0.0.3"].map(|address| {
            Origin::new(host.on_network(|| TcpListener::bind((address, 0))).unwrap())
        });
    let arguments = format!(
        "--allow-address 127.0.0.2/32 --mirror http://mirrored.invalid={}",
        mirror.url("open")
    );
    let _running = (cluster.controller(), cluster.join(&host, &arguments));

    let own = loopback.publish("file", "secret");
    let (to_own, by_name) = (own.clone(), own.replace("127.0.0.1", "localhost"));
    let redirect =
        site.origin.handle("redirect", move |_| Reply::status(302).with("location", &to_own));
    cluster
        .kubectl(&format!(
            "create secret generic bucket --from-literal endpoint={}",
            loopback.url("")
        ))
        .ok();
    let refused = "which a cluster's URLs may not reach";
    for (name, image, cause) in [
        ("direct", json!({"url": own}), refused),
        ("by-name", json!({"url": by_name}), refused),
        ("redirected", json!({"url": redirect}), refused),
        ("link-local", json!({"url": link_local.publish("file", "secret")}), refused),
        ("checksums", json!({"hash": own}), refused),
        ("registry", json!({"url": format!("oci://{}/file", loopback.address)}), refused),
        ("bucket", json!({"url": "s3://bucket/file", "secretRef": {"name": "bucket"}}), refused),
        ("beside-the-mirror", json!({"url": mirror.publish("file", "secret")}), refused),
        ("allowed", json!({"url": allowed.url("file")}), "404"),
        ("mirrored", json!({"url": "http://mirrored.invalid/file"}), "404"),
    ] {
        cluster
            .apply(
                &site.config(
                    name,
                    json!({"osImage": image, "spec": {"memory": "32Mi", "disk": "1Gi"}}),
                ),
            )
            .ok();
        wait_for_cause(&cluster, name, &[cause]);
        cluster.kubectl(&format!("delete nodeconfig {name} --wait=false")).ok();
    }
    let asked = [&loopback, &link_local, &mirror, &allowed]
        .map(|server| !server.requests("file").is_empty());
    assert_eq!(asked, [false, false, false, true]);
}
