//! The add-on as it is shipped. No pod runs here, so the test runs the Deployments' commands.

use nodeboot_tests::{Cluster, Site, eventually, repository};
use serde_json::{Value, json};

use crate::spine::address;

#[test]
fn the_chart_runs_as_installed_and_uninstalling_it_destroys_no_vm() {
    let site = Site::default();
    let (cluster, host) = (Cluster::new(&site), site.host("a"));
    cluster.apply(&json!({
    "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
    "metadata": {"name": "servicemonitors.monitoring.coreos.com"},
    "spec": {"group": "monitoring.coreos.com", "scope": "Namespaced", "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
        "versions": [{"name": "v1", "served": true, "storage": true,
            "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]},
})).ok();
    cluster.wait_for("condition=Established", "crd --all");
    cluster
        .kubectl("label namespace nodeboot-system pod-security.kubernetes.io/warn=restricted")
        .ok();
    let values = json!({
        "controller": {"relays": {"edge": "relay.test:8443"}, "applicationImage": site.small_image()},
        "relay": {"enabled": true, "domain": "relay.test"}, "serviceMonitor": {"enabled": true},
    });
    cluster
        .install(&format!("--reset-values -f {}", site.write("values.json", values.to_string())));
    site.sh("helm get manifest nodeboot -n nodeboot-system | kubectl apply --dry-run=server -f - 2>warnings; ! grep PodSecurity warnings").ok();
    cluster.kubectl("get servicemonitors -A").says(&["nodeboot-controller"]).ok();
    let deployments = cluster.list::<Value>("deployments");
    let [controller, relay] =
        [0, 1].map(|index| &deployments[index]["spec"]["template"]["spec"]["containers"][0]);
    let run = |container: &Value| {
        let words = container["args"].as_array().unwrap().iter().map(Value::to_string);
        cluster.controller_as(
            container["name"].as_str().unwrap(),
            &words.collect::<Vec<_>>().join(" "),
        )
    };
    let _running = (run(controller), run(relay), cluster.join(&host, ""));
    for probe in ["livenessProbe", "readinessProbe"] {
        let url = format!(
            "10.77.0.1:{}{}",
            controller["ports"][0]["containerPort"],
            controller[probe]["httpGet"]["path"].as_str().unwrap()
        );
        eventually(probe, || site.curl(&url).succeeded());
    }
    cluster.route_access(controller["ports"][1]["containerPort"].as_u64().unwrap() as u16);
    eventually("the relay", || site.curl("10.77.0.1:8443/xrpc/_health").succeeded());
    assert_eq!(deployments[0]["spec"]["replicas"], 2);
    let may = |what: &str| {
        cluster
            .kubectl(&format!("--kubeconfig controller.kubeconfig auth can-i {what}"))
            .succeeded()
    };
    assert!(
        ![
            "create secrets -n kube-system",
            "delete nodes",
            "create pods",
            "delete nodehosts",
            "delete crd"
        ]
        .into_iter()
        .any(may)
    );

    cluster.kubectl("create rolebinding tenant --clusterrole nodeboot-tenant --user tenant").ok();
    cluster.kubectl(&format!("--as tenant apply -f {}", site.manifest("web", json!({})))).ok();
    let (page, domain) = (address(&cluster), host.domain("web-0"));
    let before = (host.qemu_pid(&domain), host.files());
    // As `enroll` of 0.1.0 did, which must not keep Helm from upgrading.
    let policy = repository().join("deploy/admission.yaml");
    cluster
        .kubectl(&format!(
            "apply --server-side --force-conflicts --field-manager nodeboot-controller -f {}",
            policy.display()
        ))
        .ok();
    cluster.install("");
    site.sh("helm uninstall nodeboot -n nodeboot-system --wait").ok();
    cluster
        .kubectl("get nodeconfigs,validatingadmissionpolicies")
        .says(&["web", "nodeboot-hosts"])
        .ok();
    assert_eq!(cluster.list::<Value>("deployments").len(), 0);
    assert!(!cluster.kubectl("get apiservices").ok().contains("access.nodeboot.dev"));

    // The plain manifests take over where the chart left off.
    let deploy = repository().join("deploy").display().to_string();
    cluster.kubectl(&format!("apply -f {deploy}/crds.yaml -f {deploy}/install.yaml")).ok();
    let deployment = "-n nodeboot-system deployment/nodeboot-controller";
    cluster.kubectl(&format!("set image {deployment} controller=registry.test/ours:1")).ok();
    cluster.kubectl(&format!("get {deployment} -o wide")).says(&["registry.test/ours:1"]).ok();
    assert_eq!((host.qemu_pid(&domain), host.files()), before);
    assert_eq!(
        (site.curl(&page).ok(), cluster.list::<Value>("deployments").len()),
        ("hello".into(), 1)
    );
}
