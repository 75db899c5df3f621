//! Each operation, from a workstation.

use nodeboot_tests::{
    COUNT_ON_VOLUME, Cluster, S3Server, Site, backup_secret, backup_to, eventually, serving,
};
use serde_json::json;

#[test]
fn a_tenant_stops_moves_backs_up_restores_and_replaces_a_vm() {
    let site = Site::default();
    let (cluster, hosts, _s3) =
        (Cluster::new(&site), [site.host("a"), site.host("b")], S3Server::start(&site));
    let _running = (
        cluster.controller_with_access(9443, ""),
        hosts.each_ref().map(|host| cluster.join(host, "")),
    );
    let tenant = cluster.workstation("default", "nodeboot-tenant");
    cluster.apply(&backup_secret("sesame")).ok();
    let init = serving(&format!("{COUNT_ON_VOLUME}\ncat <<END\npassword: hunter2\nEND"));
    cluster.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "init"}, "stringData": {"script": init}})).ok();
    let spec = json!({
        "volumes": [{"name": "data", "size": "8Mi"}], "backup": backup_to(S3Server::REPOSITORY),
        "initFrom": {"secretKeyRef": {"name": "init", "key": "script"}},
    });
    cluster.apply(&site.config("db", json!({"initFile": null, "spec": spec}))).ok();
    tenant.nodeboot("rollout status db").ok();
    assert!(!tenant.nodeboot("logs db").says(&["***"]).ok().contains("hunter2"));

    assert_eq!(tenant.nodeboot("stop db").ok(), "db stopped");
    tenant.nodeboot("top").says(&["No VM is running"]).ok();
    assert_eq!(tenant.nodeboot("start db-0").ok(), "db-0 started");
    let mut backup = site.on_a_terminal("backup", "kubectl nodeboot backup db-0");
    eventually("the backup", || backup.has_ended());
    let shown = site.log("backup");
    assert!(shown.contains("░") && shown.contains("db-0: made backup"), "{shown}");
    tenant.nodeboot("backups db").says(&["data (8Mi)"]).ok();

    tenant.nodeboot("move db --to b").fails(&["NotPrivileged"]);
    tenant.nodeboot("move db --mode live").fails(&["NotLiveMovable"]);
    let mut follower = tenant.spawn("followed", "kubectl nodeboot logs -f db");
    eventually("the log", || site.log("followed").contains("***"));
    tenant.nodeboot("move db").says(&["it has moved from"]).ok();
    eventually("the session to end", || follower.has_ended());
    tenant.nodeboot("restore db").fails(&["--yes"]);
    tenant.nodeboot("restore db --yes").says(&["those of backup"]).ok();
    assert_eq!(tenant.nodeboot("restart db").ok(), "db restarted");
    assert_eq!(tenant.nodeboot("replace db").ok(), "db-0 replaced");
    tenant.nodeboot("logs --previous db").says(&["***"]).ok();
    tenant.sh("echo GET /seen HTTP/1.0$'\\n' | kubectl nodeboot port-forward --stdio db 80 | tail -n 1").says(&["xx "]).ok();
}
