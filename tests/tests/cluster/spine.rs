//! The main job, through Kubernetes.

use nodeboot_api::{ConditionType, Exposure, NodeConfig};
use nodeboot_tests::{Cluster, Site, eventually, eventually_some, serving, sha256};
use serde_json::json;

pub fn address(cluster: &Cluster) -> String {
    let ready =
        || cluster.list::<Exposure>("exposures").pop()?.status.filter(|status| status.ready);
    eventually_some("a Ready Exposure", ready).address
}

#[track_caller]
pub fn wait_for_cause(cluster: &Cluster, name: &str, parts: &[&str]) {
    eventually(&format!("{name} to say {parts:?}"), || {
        let config = cluster
            .list::<NodeConfig>("nodeconfigs")
            .into_iter()
            .find(|one| one.metadata.name.as_deref() == Some(name));
        let cause = config.and_then(|config| config.status?.conditions.cause(ConditionType::Ready));
        cause.is_some_and(|cause| parts.iter().all(|part| cause.to_string().contains(part)))
    });
}

#[test]
fn failures_reach_the_node_config_and_changes_roll_out() {
    let site = Site::default();
    let (cluster, host) = (Cluster::new(&site), site.host("a"));
    let _controller = cluster.controller();
    let apply = |fields| cluster.apply(&site.config("web", fields)).ok();
    apply(json!({"osImage": {"hash": sha256("other")}}));
    wait_for_cause(&cluster, "web", &["Unschedulable", "there is no NodeHost"]);
    let _daemon = cluster.join(&host, "");
    wait_for_cause(
        &cluster,
        "web",
        &["HashMismatch", &sha256("other"), site.small_image()["hash"].as_str().unwrap()],
    );
    assert!(host.domains().is_empty());

    apply(json!({"initFile": "echo oh no; exit 3"}));
    wait_for_cause(&cluster, "web", &["InitFailed", "exit code 3"]);
    assert_eq!(
        cluster.kubectl("get nodeinstance web-0 -o jsonpath='{.status.init}'").ok(),
        r#"{"exitCode":3,"logTail":"oh no\n"}"#
    );

    let secret = json!([{"name": "GREETING", "valueFrom": {"secretKeyRef": {"name": "words", "key": "greeting"}}}]);
    apply(json!({"envVars": secret, "initFile": serving("echo $GREETING")}));
    wait_for_cause(&cluster, "web", &["ReferenceMissing", "words"]);
    cluster.kubectl("create secret generic words --from-literal greeting=hunter2").ok();
    cluster.wait_until_ready("nodeconfig/web");
    assert_eq!(site.curl(&address(&cluster)).ok(), "hunter2");
    assert!(
        !format!("{}{}", cluster.kubectl("get nodeboot -o yaml").ok(), site.log("controller"))
            .contains("hunter2")
    );

    cluster.kubectl("scale nodeconfig web --replicas 2").ok();
    cluster.wait_until_ready("nodeconfig/web");
    let domain = host.domain("web-1");
    let pid = host.qemu_pid(&domain);
    cluster.kubectl("delete nodeinstance web-1").ok();
    eventually("a new VM", || {
        cluster.kubectl("wait --for condition=Ready nodeinstance/web-1").succeeded()
    });
    assert_ne!(host.qemu_pid(&domain), pid);

    cluster.kubectl("patch secret words -p '{\"stringData\": {\"greeting\": \"new\"}}'").ok();
    cluster.kubectl("wait --for condition=Stale --timeout 5m nodeconfig/web").ok();
}
