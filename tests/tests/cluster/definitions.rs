//! The definitions carry the same rules as the manifest reader.

use nodeboot_tests::{Cluster, Site, repository};
use serde_json::json;

#[test]
fn the_api_server_and_the_command_line_agree() {
    let site = Site::default();
    let cluster = Cluster::new(&site);
    let judge = |fields: serde_json::Value| {
        let manifest = site.manifest("a", fields);
        [
            format!("kubectl apply --dry-run=server -f {manifest}"),
            format!("nodeboot check -f {manifest}"),
        ]
        .map(|command| site.sh(&command))
    };
    let network = |network| json!({"spec": {"networks": [network]}});
    let service = |service| json!({"spec": {"services": [service]}});
    for fields in [
        json!({"spec": null, "initFile": "IyEvYmluL3NoCg=="}),
        json!({"osImage": {"url": "gs://bucket/image", "hash": format!(" SHA256:{} ", "AB".repeat(32))}}),
        json!({"osImage": {"hash": "https://example.com/SHA256SUMS"}}),
        json!({"spec": {"replicas": 0, "memory": "1.5Gi", "disk": "20G", "initTimeout": "1h30m", "update": {"minReady": "0s"}}}),
        network(
            json!({"bridge": "br0", "addresses": ["fd00::2/64"], "gateway": "fd00::1", "nameservers": ["10.0.0.1"]}),
        ),
        service(json!({"name": "a", "port": 1, "expose": {"port": 80}})),
    ] {
        for ran in judge(fields) {
            ran.ok();
        }
    }
    for (fields, cause) in [
        (json!({"osImage": null}), "osImage"),
        (json!({"externalInitFile": {"url": "a"}}), "not both"),
        (json!({"osImage": {"url": "ftp://a/b"}}), "scheme"),
        (json!({"osImage": {"hash": "a".repeat(32)}}), "SHA-256 or SHA-512"),
        (json!({"envVars": [{"name": "A"}, {"name": "A"}]}), "A"),
        (json!({"envVars": [{"name": "A-B"}]}), "A-B"),
        (json!({"envVars": [{"name": "NODEBOOT_NAME"}]}), "NODEBOOT_NAME"),
        (json!({"envVars": [{"name": "A", "valueFrom": {}}]}), "secretKeyRef"),
        (json!({"spec": {"memroy": "1Gi"}}), "memroy"),
        (json!({"spec": {"memory": "1Mi"}}), "32Mi"),
        (json!({"spec": {"memory": "lots"}}), "lots"),
        (json!({"spec": {"cpus": 0}}), "cpus"),
        (json!({"spec": {"initTimeout": "soon"}}), "soon"),
        (json!({"spec": {"volumes": [{"name": "a.b", "size": "1Gi"}]}}), "name"),
        (
            json!({"spec": {"replicas": 2, "networks": [{"bridge": "b", "addresses": ["10.0.0.2/24"]}]}}),
            "replica",
        ),
        (
            json!({"spec": {"onHostLoss": "Replace", "volumes": [{"name": "a", "size": "1Gi"}]}}),
            "unfenced",
        ),
        (
            json!({"spec": {"onHostLoss": "Replace", "networks": [{"bridge": "b", "addresses": ["10.0.0.2/24"]}]}}),
            "unfenced",
        ),
        (
            json!({"spec": {"joinCluster": {"taints": [{"key": "a,b", "effect": "NoSchedule"}]}}}),
            "a,b",
        ),
        (network(json!({"network": "a", "bridge": "b"})), "one of network, bridge and nodeNetwork"),
        (network(json!({"network": "a", "gateway": "10.0.0.1"})), "gateway needs addresses"),
        (network(json!({"network": "a", "addresses": ["10.0.0.2"]})), "address"),
        (service(json!({"name": "a", "port": 1, "expose": {"serviceRef": "b/c/d"}})), "serviceRef"),
    ] {
        for ran in judge(fields) {
            ran.fails(&[cause]);
        }
    }

    let examples = repository().join("deploy/examples");
    cluster.kubectl(&format!("apply --dry-run=server -R -f {}", examples.display())).ok();
    site.sh(&format!("nodeboot check -f {}", examples.display())).ok();
    cluster.apply(&site.config("plain", json!({"spec": null}))).ok();
    assert_eq!(cluster.kubectl("get nodeconfig plain -o jsonpath={.spec.replicas}").ok(), "1");
    site.sh("kubectl get nodeconfigs -o yaml | nodeboot check -f -")
        .says(&["plain-0: create"])
        .ok();
}
