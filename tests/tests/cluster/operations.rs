//! NodeOperations, from the API server to a real guest.

use nodeboot_api::{NodeOperation, OperationPhase, Phase};
use nodeboot_tests::{Cluster, Site, eventually, operation, serving};
use serde_json::json;

#[test]
fn a_tenants_operations_run_once_and_in_order_and_can_be_cancelled() {
    let site = Site::default();
    let (cluster, host) = (Cluster::new(&site), site.host("a"));
    let (_controller, daemon) = (cluster.controller(), cluster.join(&host, ""));
    cluster.kubectl("create rolebinding t --clusterrole nodeboot-tenant --user tenant").ok();
    let create = |name: &str, spec| {
        let path = site.write("operation.json", operation(name, spec).to_string());
        cluster.kubectl(&format!("--as tenant create -f {path}"))
    };
    let ask = |name, action: &str| create(name, json!({"instance": "web-0", action: {}})).ok();
    let completes = |name| cluster.wait_for("condition=Complete", &format!("nodeoperation/{name}"));
    create("both", json!({"instance": "web-0", "stop": {}, "start": {}}))
        .fails(&["one of restart"]);
    create("lost", json!({"instance": "typo-0", "stop": {}})).ok();

    // With no acpid the guest ignores its power button, so each stop lasts `stopTimeout`.
    let web = |timeout| {
        let spec = json!({"stopTimeout": timeout});
        cluster
            .apply(&site.config("web", json!({"initFile": serving("killall acpid"), "spec": spec})))
            .ok();
        cluster
            .wait_for(&format!("jsonpath={{.spec.stopTimeout}}={timeout}"), "nodeinstance/web-0");
    };
    cluster.apply(&site.config("web", json!({"initFile": serving("killall acpid")}))).ok();
    cluster.wait_until_ready("nodeconfig/web");
    web("1h");
    let domain = host.domain("web-0");
    let pid = host.qemu_pid(&domain);

    ask("a", "stop");
    cluster.wait_to_see("get nodeoperation a", &["Running", "shutting the VM down"]);
    cluster
        .kubectl(r#"patch nodeoperation a --type merge -p '{"spec": {"instance": "b"}}'"#)
        .fails(&["cannot be changed"]);
    cluster.kubectl("--as tenant delete nodeoperation a").ok();
    cluster.wait_for_phases("web", &[Phase::Ready]);
    assert_eq!(host.qemu_pid(&domain), pid);

    ask("b", "restart");
    ask("c", "stop");
    cluster.wait_to_see("get nodeoperations", &["shutting the VM down", "an earlier operation"]);
    drop(daemon);
    web("1s");
    let _daemon = cluster.join(&host, "");
    completes("b");
    completes("c");
    assert!(host.running_domains().is_empty());
    cluster.wait_to_see("get nodeconfig web", &["Stopped"]);

    ask("d", "start");
    completes("d");
    cluster.wait_until_ready("nodeconfig/web");
    let starts = format!("grep -c 'starting up libvirt' /var/log/libvirt/qemu/{domain}.log");
    assert_eq!(
        (host.sh(&starts).ok(), host.instance("web-0").status.unwrap().restart_count),
        ("3".into(), 0)
    );

    eventually("the operation with no instance to fail", || {
        cluster.list::<NodeOperation>("nodeoperations").pop().unwrap().phase()
            == OperationPhase::Failed
    });
    cluster.wait_to_see("get events", &["there is no NodeInstance typo-0"]);
}
