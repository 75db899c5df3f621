//! What a namespace whose writes are all refused costs another, and the API server.

use std::{process::ExitCode, time::Duration};

use nodeboot_tests::{
    Cluster, Site, Target::AtMost, compare, eventually, report, side_by_side, verdict,
};
use serde_json::json;

const REFUSED: usize = 50;
/// By then the back-off has reached its longest delay.
const SETTLING: Duration = Duration::from_secs(120);
/// In which each refused object is tried at least once.
const COUNTED: Duration = Duration::from_secs(230);

fn main() -> ExitCode {
    let site = Site::default();
    let (cluster, host) = (Cluster::new(&site), site.host("a"));
    cluster.namespace_with_no_quota_left("full");
    let _running = (cluster.controller(), cluster.join(&host, ""));
    let fields =
        json!({"metadata": {"namespace": "full"}, "spec": {"replicas": 300, "memory": "900Ti"}});
    let items = Vec::from_iter((0..REFUSED).map(|n| site.config(&format!("c{n}"), fields.clone())));
    let refuse_all = || {
        cluster.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items})).ok();
        eventually("the refusals", || {
            cluster.kubectl("get nodeconfigs -n full").ok().matches("WriteRefused").count()
                == REFUSED
        });
    };

    let running = r#"{.status.conditions[?(@.type=="Running")].status}{"\n"}"#;
    let create = format!(
        "kubectl create -f {}
grep -qm1 True <(timeout 600 kubectl get nodeinstances --watch -o jsonpath='{running}' 2>/dev/null)",
        site.manifest("web", json!({"spec": {"stopTimeout": "1s"}}))
    );
    let alone = || (site.time("", &create), cluster.kubectl("delete nodeconfig web").ok()).0;
    let beside = || {
        refuse_all();
        (alone(), cluster.kubectl("delete nodeconfigs -n full --all").ok()).0
    };
    let [alone, beside] = side_by_side(7, [&alone, &beside]);
    compare("seconds to a running VM", beside, ("with none refused", alone), AtMost(1.5));

    refuse_all();
    refuse_statuses(&cluster);
    // A change ends the back-off, and leaves every status to be written.
    cluster.kubectl("scale nodeconfigs -n full --all --replicas 301").ok();
    std::thread::sleep(SETTLING);
    let before = cluster.refused_writes();
    std::thread::sleep(COUNTED);
    let rate = (cluster.refused_writes() - before) / COUNTED.as_secs_f64();
    report("refused writes a second, settled", rate, 1.0);
    verdict()
}

fn refuse_statuses(cluster: &Cluster) {
    let rule = json!({
        "apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["nodeconfigs/status"],
    });
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]});
    let binding = json!({"policyName": "refuses", "validationActions": ["Deny"]});
    for (kind, spec) in
        [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)]
    {
        let object = json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "refuses"}, "spec": spec,
        });
        cluster.apply(&object).ok();
    }
    let write = "patch nodeconfig c0 -n full --subresource status --type merge -p {}";
    eventually("the policy", || cluster.kubectl(write).stderr.contains("denied request"));
}
