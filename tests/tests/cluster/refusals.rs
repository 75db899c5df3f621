//! Writes that the API server refuses or leaves hanging, and objects that are too large for it.

use std::net::TcpListener;

use nodeboot_api::Phase;
use nodeboot_tests::{Cluster, SITE_ADDRESS, Site, eventually, serving};
use serde_json::json;

use crate::{
    fleet::IMPATIENT,
    spine::{address, wait_for_cause},
};

/// Leaves every write to an instance of the namespace `slow` hanging for 30 s.
fn hanging_webhook(cluster: &Cluster, listener: &TcpListener) {
    let rule = json!({
        "apiGroups": ["nodeboot.dev"], "apiVersions": ["*"], "operations": ["*"],
        "resources": ["nodeinstances"],
    });
    let webhook = json!({
        "name": "hangs.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": {"url": format!("https://{}", listener.local_addr().unwrap())},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "slow"}},
        "timeoutSeconds": 30, "rules": [rule],
    });
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "hangs"}, "webhooks": [webhook],
    });
    cluster.apply(&configuration).ok();
}

#[test]
fn refused_and_hanging_writes_show_in_status_and_hold_up_nobody_else() {
    let site = Site::default();
    let (cluster, host) = (Cluster::new(&site), site.host("a"));
    let listener = site.on_network(|| TcpListener::bind((SITE_ADDRESS, 0))).unwrap();
    hanging_webhook(&cluster, &listener);
    cluster.kubectl("create namespace slow").ok();
    cluster.namespace_with_no_quota_left("full");
    let (_controller, daemon) = (cluster.controller_with(IMPATIENT), cluster.join(&host, ""));
    let many = |namespace: &str, number: u32| {
        let spec = json!({"replicas": 300, "memory": "900Ti", "services": []});
        let fields = json!({"metadata": {"namespace": namespace}, "spec": spec});
        site.config(&format!("{namespace}-{number}"), fields)
    };
    let items: Vec<_> = (0..10).flat_map(|n| [many("full", n), many("slow", n)]).collect();
    cluster.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items})).ok();

    cluster.apply(&site.config("web", json!({}))).ok();
    assert_eq!(site.curl(&address(&cluster)).ok(), "hello");
    drop(daemon);
    cluster.wait_for_phases("web", &[Phase::Unknown]);

    wait_for_cause(&cluster, "full-9", &["WriteRefused", "exceeded quota"]);
    cluster.wait_to_see("get events -n full", &["WriteRefused", "exceeded quota"]);
    eventually("the webhook's failure", || {
        cluster.kubectl("get events -n slow").stdout.contains("WriteRefused")
    });
    // Trying each instance once would take 3,000.
    assert!(cluster.refused_writes() < 500.0, "{}", cluster.refused_writes());
}

#[test]
fn the_largest_node_config_rolls_out_and_a_larger_one_is_refused_whole() {
    let site = Site::default();
    let (cluster, host) = (Cluster::new(&site), site.host("a"));
    let _running = (cluster.controller(), cluster.join(&host, ""));
    let apply = |fields| {
        let manifest = site.manifest("web", fields);
        // The annotation of a client-side apply holds only 256 KiB.
        cluster.kubectl(&format!("apply --server-side -f {manifest}")).ok()
    };
    let keys = vec![format!("ssh-ed25519 {}", "A".repeat(1000)); 1000];
    apply(json!({"spec": {"sshAuthorizedKeys": keys}}));
    wait_for_cause(&cluster, "web", &["Invalid", "over the limit of 512 KiB"]);
    assert!(cluster.instances("web").is_empty());

    for (letter, cpus) in [("a", 1), ("b", 1), ("b", 2)] {
        let value = letter.repeat(120 << 10);
        let script =
            format!("echo ${{#A}} ${{B:0:1}} >/srv/index.html\n#{}", "-".repeat(180 << 10));
        let variables = ["A", "B"].map(|name| json!({"name": name, "value": value}));
        let spec = json!({"cpus": cpus, "sshAuthorizedKeys": keys[..20]});
        apply(json!({"initFile": serving(&script), "envVars": variables, "spec": spec}));
        cluster.wait_until_ready("nodeconfig/web");
        eventually("the page", || {
            site.curl(&address(&cluster)).stdout == format!("122880 {letter}\n")
        });
    }
    let instance = cluster.instances("web").remove(0);
    let vm = instance.spec.vm.unwrap();
    assert_eq!((instance.spec.incarnation, vm.shape.cpus), (2, 2));
    assert_eq!(vm.ssh_authorized_keys, keys[..20]);
}
