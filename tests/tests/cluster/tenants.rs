//! A team's engineer, with the tenant's role and a route to nothing but the API server.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use nodeboot_api::Phase;
use nodeboot_tests::{Cluster, SITE_ADDRESS, Site, eventually, repository, serving};
use serde_json::json;

use crate::fleet::IMPATIENT;

#[test]
fn a_tenant_finds_why_an_init_failed_mends_it_and_is_held_to_a_quota() {
    let site = Site::default();
    let (cluster, host) = (Cluster::new(&site), site.host("a"));
    let _running = (cluster.controller_with_access(9443, ""), cluster.join(&host, ""));
    let tenant = cluster.workstation("team", "nodeboot-tenant");
    let base = site.write("user-data", serving("GREETING=mended; echo $GREETING >/srv/index.html"));
    cluster.kubectl("create -n team secret generic app --from-literal token=hunter2").ok();
    cluster.kubectl(&format!("create -n team configmap base --from-file {base}")).ok();
    let apply =
        |fields| tenant.sh(&format!("kubectl apply -f {}", site.manifest("web", fields))).ok();

    let init = "echo \"the cause, with $TOKEN\"; seq 500; echo inside >/srv/index.html; httpd -p 80 -h /srv; exit 3";
    let token =
        json!([{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "app", "key": "token"}}}]);
    apply(json!({"initFile": init, "envVars": token}));
    let failed = tenant.nodeboot("rollout status nodeconfig/web").fails(&["InitFailed"]);
    assert!(!failed.stderr.contains("the cause"));
    assert_eq!(tenant.nodeboot("logs web-0 | head -n 1").ok(), "the cause, with ***");
    assert_eq!(tenant.nodeboot("logs web").ok().lines().count(), 501);
    tenant.nodeboot("logs --console web").says(&["small guest: up"]).ok();
    tenant.sh("NODEBOOT_DATA_DIR=absent nodeboot logs web-0").fails(&["kubectl nodeboot"]);

    // Twice, as a console takes one session at a time.
    for _ in 0..2 {
        let typing = r"echo expr 41 '\*' 271; timeout 300 sh -c 'until grep -q 11111 shown; do sleep 0.1; done'; printf '\035'";
        tenant
            .sh(&format!(
                ": >shown; ({typing}) | kubectl nodeboot console web >shown; grep 11111 shown"
            ))
            .says(&["Connected to web-0"])
            .ok();
    }
    tenant.nodeboot("exec web -- true").fails(&["qemu-guest-agent"]);
    let _forward = tenant.spawn("forward", "kubectl nodeboot port-forward web 8080:80");
    eventually("the port", || site.log("forward").contains("Forwarding from 127.0.0.1:8080 -> 80"));
    assert_eq!(tenant.sh("curl -fsS 127.0.0.1:8080").ok(), "inside");
    tenant
        .sh("printf 'GET / HTTP/1.0\\r\\n\\r\\n' | kubectl nodeboot port-forward --stdio web 80")
        .says(&["inside"])
        .ok();
    tenant.nodeboot("port-forward --stdio web 81").fails(&["refused"]);

    let from = json!({"configMapKeyRef": {"name": "base", "key": "user-data"}});
    let cause = json!({"annotations": {"kubernetes.io/change-cause": "the mend"}});
    apply(
        json!({"metadata": cause, "initFile": null, "spec": {"initFrom": from, "update": {"onSecretChange": "Replace"}}}),
    );
    tenant.nodeboot("rollout status web").says(&["of 1 updated", "web is rolled out"]).ok();
    assert_eq!(tenant.sh("curl -fsS 127.0.0.1:8080").ok(), "mended");
    tenant.nodeboot("logs --previous web").says(&["the cause, with ***"]).ok();
    tenant.nodeboot("rollout history web").says(&["\n1 ", "\n2 ", "the mend"]).ok();
    tenant
        .sh("kubectl get events,services,nodenetworks,nodeoperations")
        .says(&["InitFailed", "service/web-http"])
        .ok();
    let address =
        || tenant.sh("kubectl get nodeconfig web -o 'jsonpath={.status.services[0].address}'").ok();
    eventually("the address", || site.curl(&address()).stdout == "mended\n");
    assert!(
        !tenant.sh(&format!("curl -sS {}", address())).succeeded(),
        "it has a route to the host"
    );
    tenant.nodeboot("top").says(&["web-0", "MiB"]).ok();
    let complete =
        format!("PATH=$PATH:{}/deploy/package kubectl __complete nodeboot", repository().display());
    tenant
        .sh(&format!("{complete} roll; {complete} logs -n team w"))
        .says(&["rollout\n", "web-0\n"])
        .ok();

    let qemu = || host.qemu_pid(&host.domains()[0]);
    let before = qemu();
    let limits = "requests.nodeboot.dev/memory=200Mi,requests.nodeboot.dev/storage=1Ti";
    cluster.kubectl(&format!("create quota team -n team --hard {limits}")).ok();
    cluster.wait_to_see("get nodeinstances -n team -o jsonpath={..spec.vm.shape.disk}", &["10Gi"]);
    tenant.sh("kubectl scale nodeconfig web --replicas 2").ok();
    tenant.nodeboot("rollout status web").fails(&[
        "QuotaExceeded",
        "needs 128Mi more memory",
        "128Mi of 200Mi used",
    ]);
    cluster.wait_to_see("get nodehosts", &["ALLOCATED-MEMORY", " 128Mi "]);
    assert_eq!((host.domains().len(), qemu()), (1, before));
    tenant.sh("kubectl scale nodeconfig web --replicas 1").ok();

    site.write("user-data", serving("echo changed >/srv/index.html"));
    cluster.kubectl(&format!("create -n team configmap base --from-file {base} --dry-run=client -o yaml | kubectl replace -f -")).ok();
    eventually("the new init", || site.curl(&address()).stdout == "changed\n");
    tenant.nodeboot("rollout undo web").says(&["rolled back to revision 1"]).ok();
    tenant.nodeboot("rollout status web").fails(&["InitFailed"]);
    cluster.wait_to_see("get controllerrevisions -n team -o jsonpath={..revision}", &["2 3"]);
}

#[test]
fn a_session_needs_the_api_server_and_its_own_right_and_holds_up_no_other() {
    let site = Site::default();
    let (cluster, host) = (Cluster::new(&site), site.host("a"));
    let _running = (cluster.controller_with(IMPATIENT), cluster.join(&host, ""));
    let init = serving("echo started; nc -ll -p 7 -e cat & nc -ll -p 19 -e cat /dev/zero &");
    cluster.apply(&site.config("web", json!({"initFile": init}))).ok();
    cluster.wait_until_ready("nodeconfig/web");
    let _standby = cluster.controller_with_access(9443, IMPATIENT);
    let rules = json!([{"apiGroups": ["access.nodeboot.dev"], "verbs": ["get"], "resources": ["nodeinstances/log", "nodeinstances/exec"]}]);
    cluster.apply(&json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "reader"}, "rules": rules})).ok();
    let [tenant, stranger, reader] =
        [("default", "nodeboot-tenant"), ("other", "nodeboot-tenant"), ("default", "reader")]
            .map(|(namespace, role)| cluster.workstation(namespace, role));

    assert_eq!(reader.nodeboot("logs web-0").ok(), "started");
    reader.nodeboot("console web-0").fails(&["nodeinstances/attach"]);
    reader.nodeboot("exec web-0 -- true").fails(&["may not create nodeinstances/exec"]);
    for command in [
        "logs web-0",
        "console web-0",
        "exec web-0 -- true",
        "port-forward --stdio web-0 80",
        "top",
        "backups web-0",
        "stop web-0",
        "rollout history web",
    ] {
        stranger.nodeboot(&format!("-n default {command}")).fails(&["forbidden"]);
    }
    stranger.nodeboot("logs web-0").fails(&["there is no instance web-0 in namespace other"]);
    let flags = format!("--kubeconfig {} --context lab", tenant.kubeconfig);
    assert_eq!(stranger.nodeboot(&format!("logs {flags} web-0")).ok(), "started");

    site.certificate("front-proxy", "DNS:a");
    site.sh("openssl req -x509 -key proxy.key -subj /CN=other -out other.crt -CA proxy-ca.crt -CAkey proxy-ca.key -addext basicConstraints=CA:FALSE").ok();
    let url = format!(
        "https://{SITE_ADDRESS}:9443/apis/access.nodeboot.dev/v1alpha1/namespaces/default/nodeinstances/web-0/log"
    );
    let status = |certificate: &str, group: &str| {
        site.sh(&format!("curl -sk {certificate} -H 'X-Remote-User: any' -H 'X-Remote-Group: {group}' -o /dev/null -w '%{{http_code}}' {url}")).stdout
    };
    for wrong in
        ["", "--cert front-proxy.crt --key front-proxy.key", "--cert other.crt --key proxy.key"]
    {
        assert_eq!(status(wrong, "system:masters"), "000", "{wrong}");
    }
    // The second is let in, and is no WebSocket.
    assert_eq!(
        ["none", "system:masters"].map(|group| status("--cert proxy.crt --key proxy.key", group)),
        ["403", "400"]
    );
    cluster.kubectl("delete namespace other --wait=false").ok();
    eventually("the namespace to go", || !cluster.kubectl("get namespaces").ok().contains("other"));

    let forward = tenant.spawn("forward", "kubectl nodeboot port-forward web 7 19");
    eventually("the ports", || site.log("forward").contains("-> 19"));
    let connect = |port| site.on_network(|| TcpStream::connect(("127.0.0.1", port)).unwrap());
    let mut flooded = connect(19);
    flooded.read_exact(&mut [0; 1 << 16]).unwrap();
    let echoing = [7; 63].map(|port| {
        let mut stream = connect(port);
        stream.write_all(b"a").and_then(|()| stream.read_exact(&mut [0])).unwrap();
        stream
    });
    tenant.nodeboot("logs web").fails(&["64 sessions"]);
    drop(echoing);
    eventually("a session", || tenant.nodeboot("logs web").succeeded());
    drop(forward);

    let mut follower = tenant.spawn("followed", "kubectl nodeboot logs -f web");
    eventually("the log", || site.log("followed").starts_with("started\n"));
    host.set_cable(false);
    tenant.nodeboot("logs web").fails(&["its host a"]);
    cluster.wait_for_phases("web", &[Phase::Unknown]);
    tenant.nodeboot("logs web").fails(&["its host a is silent"]);
    eventually("the follower to give up", || follower.has_ended());
    assert!(site.log("followed").contains("has been silent"));
}
