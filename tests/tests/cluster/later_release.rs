//! Objects that a later release has written, under its definitions.

use nodeboot_tests::{Cluster, Site, eventually};
use serde_json::{Value, json};

use crate::{
    fleet::{IMPATIENT, let_the_leader_renew},
    spine::{address, wait_for_cause},
};

/// Adds to the schema of a kind's `spec`.
fn extend(cluster: &Cluster, definition: &str, path: &str, value: Value) {
    let path = format!("/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/{path}");
    let patch = json!([{"op": "add", "path": path, "value": value}]);
    cluster.kubectl(&format!("patch crd {definition} --type json -p '{patch}'")).ok();
}

/// Returns once the API server has taken the new definition up.
fn set(cluster: &Cluster, object: &str, spec: Value) {
    let patch = json!({"spec": spec});
    let patch = format!("patch {object} --type merge -p '{patch}' -o jsonpath={{.spec}}");
    eventually("the new definition", || cluster.kubectl(&patch).stdout.contains("Later"));
}

#[test]
fn an_unknown_field_or_value_stops_no_service_and_no_heartbeat() {
    let site = Site::default();
    let (cluster, host) = (Cluster::new(&site), site.host("a"));
    // First, as a watch that is older than its definition drops the new fields.
    extend(&cluster, "nodeconfigs.bundleext.gke.io", "novelty", json!({"type": "string"}));
    extend(&cluster, "nodehosts.nodeboot.dev", "availability/enum/-", json!("Later"));
    let (controller, _daemon) = (cluster.controller_with(IMPATIENT), cluster.join(&host, ""));
    cluster.apply(&site.config("web", json!({}))).ok();
    let url = address(&cluster);

    set(&cluster, "nodeconfig web", json!({"novelty": "Later"}));
    cluster.wait_to_see("get nodeconfig web -o jsonpath={.status}", &["Unreadable", "novelty"]);
    set(&cluster, "nodehost a", json!({"availability": "Later"}));
    cluster.wait_to_see("get nodehost a -o yaml", &["does not know the availability"]);

    // This one has never been able to read the NodeConfig.
    site.sh(&format!("kill {}", controller.pid)).ok();
    let _controller = cluster.controller_with(IMPATIENT);
    let_the_leader_renew(&cluster, 8);
    cluster.kubectl("wait --for condition=Ready --timeout 0 nodehost/a nodeinstance/web-0").ok();
    assert_eq!((address(&cluster), site.curl(&url).ok()), (url, "hello".into()));

    cluster.kubectl("patch nodeconfig web --type merge -p '{\"spec\": {\"novelty\": null}}'").ok();
    wait_for_cause(&cluster, "web", &["Ready"]);
}
