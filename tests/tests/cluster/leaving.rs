//! Hosts that are deleted, given up or revoked, and whose VMs must never run twice.

use nodeboot_api::{NodeHost, Phase};
use nodeboot_tests::{Cluster, Site, eventually};
use serde_json::json;

use crate::{
    fleet::{IMPATIENT, let_the_leader_renew},
    spine::address,
};

#[test]
fn a_deleted_host_keeps_its_vm_while_it_is_heard_and_never_starts_it_beside_another() {
    let site = Site::default();
    let (cluster, mut old, new) = (Cluster::new(&site), site.host("a"), site.host("b"));
    let (_controller, daemon) = (cluster.controller_with(IMPATIENT), cluster.join(&old, ""));
    cluster.apply(&site.config("web", json!({"spec": {"replicas": 2}}))).ok();
    cluster.wait_until_ready("nodeconfig/web");
    let _other = cluster.join(&new, "");
    cluster.wait_for("condition=Spread=False", "nodeconfig/web");
    cluster.kubectl("scale nodeconfig web --replicas 1").ok();
    cluster.wait_for_phases("web", &[Phase::Ready]);
    let (domain, uid) = (old.domain("web-0"), cluster.instances("web").remove(0).metadata.uid);

    cluster.kubectl("delete nodehost a").ok();
    let_the_leader_renew(&cluster, 7);
    cluster.wait_for_hosts(2);
    assert_eq!((cluster.instances("web").remove(0).metadata.uid, new.domains()), (uid, vec![]));

    old.set_cable(false);
    cluster.kubectl("delete nodehost a").ok();
    eventually("the move", || address(&cluster).contains(&new.address()));

    // It cannot store that its VM is superseded, and so must not say that it has.
    let obstacle = format!("data/instances/{domain}/record.new");
    old.sh(&format!("mkdir {obstacle}")).ok();
    old.set_cable(true);
    let has_a_tombstone = || {
        cluster.list::<NodeHost>("nodehosts").iter().any(|host| !host.spec.tombstones.is_empty())
    };
    eventually("a tombstone", has_a_tombstone);
    let_the_leader_renew(&cluster, 3);
    assert!(has_a_tombstone());
    old.sh(&format!("rmdir {obstacle}")).ok();
    eventually("its acknowledgement", || !has_a_tombstone());
    eventually("the second copy to stop", || old.running_domains().is_empty());

    drop(daemon);
    site.sh("nodeboot-controller unenroll a").says(&["revoked and removed"]).ok();
    old.cut_power();
    let _daemon = old.daemon(&format!("--kubeconfig {}", cluster.enroll("renamed")));
    cluster.wait_to_see("get nodehost renamed -o yaml", &[&domain]);
    assert_eq!((old.domains(), old.running_domains()), (vec![domain], vec![]));
}

#[test]
fn a_second_copy_is_stopped_though_its_record_is_damaged() {
    let site = Site::default();
    let (cluster, old, new) = (Cluster::new(&site), site.host("a"), site.host("b"));
    let (_controller, daemon) = (cluster.controller_with(IMPATIENT), cluster.join(&old, ""));
    cluster.apply(&site.config("web", json!({}))).ok();
    cluster.wait_until_ready("nodeconfig/web");
    let (domain, _other) = (old.domain("web-0"), cluster.join(&new, ""));
    drop(daemon);
    cluster.kubectl("delete nodehost a").ok();
    eventually("the second copy", || !new.running_domains().is_empty());
    old.sh(&format!("truncate -s 10 data/instances/*/record.json; virsh autostart {domain}")).ok();
    let stored = || (old.files(), old.sh("cat data/instances/*/record.json").ok());
    let before = stored();

    let _daemon = cluster.join(&old, "");
    eventually("the first to stop", || old.running_domains().is_empty());
    assert_eq!(old.sh("virsh list --all --autostart --name").ok(), "");
    assert_eq!((old.domains(), stored()), (vec![domain], before));
}

#[test]
fn a_retired_hosts_vm_that_was_off_stays_off_under_a_new_name() {
    let site = Site::default();
    let (cluster, mut host) = (Cluster::new(&site), site.host("a"));
    let (_controller, daemon) = (cluster.controller_with(IMPATIENT), cluster.join(&host, ""));
    cluster
        .apply(&site.config(
            "web",
            json!({"spec": {"hostSelector": {"matchLabels": {"kubernetes.io/hostname": "a"}}}}),
        ))
        .ok();
    cluster.wait_until_ready("nodeconfig/web");
    let domain = host.domain("web-0");
    let maintenance = json!({"spec": {"availability": "Maintenance"}});
    cluster.kubectl(&format!("patch nodehost a --type merge -p '{maintenance}'")).ok();
    cluster.wait_for("condition=SafeToReboot", "nodehost/a");
    drop(daemon);
    cluster.kubectl("delete nodehost a").ok();

    let arguments = format!("--kubeconfig {}", cluster.enroll("renamed"));
    for _ in 0..2 {
        let _daemon = host.daemon(&arguments);
        eventually("the orphan", || {
            let mut hosts = host.get::<NodeHost>("hosts").into_iter();
            hosts.any(|one| !one.status.unwrap().orphans.is_empty())
        });
        let_the_leader_renew(&cluster, 2);
        assert_eq!((host.domains(), host.running_domains()), (vec![domain.clone()], vec![]));
        host.cut_power();
    }
}

#[test]
fn unenroll_removes_what_enroll_made_and_the_host_can_be_cleaned() {
    let site = Site::default();
    let (cluster, host) = (Cluster::new(&site), site.host("a"));
    let kinds = "serviceaccounts,secrets,roles,rolebindings,clusterroles,clusterrolebindings";
    let made =
        || cluster.kubectl(&format!("get {kinds} -A -o name | grep -c nodeboot-host")).stdout;
    let before = made();
    let _running = (cluster.controller_with(IMPATIENT), cluster.join(&host, ""));
    assert_ne!(made(), before);
    let spec = json!({"volumes": [{"name": "data", "size": "8Mi"}]});
    cluster.apply(&site.config("db", json!({"spec": spec}))).ok();
    cluster.wait_until_ready("nodeconfig/db");
    host.nodeboot("purge db-0").fails(&["it is the cluster's"]);
    host.nodeboot("doctor").says(&["ok    cluster"]);

    site.sh("nodeboot-controller unenroll a").says(&["Its NodeHost stays", "1 instances"]).ok();
    assert_eq!(made(), before);
    eventually("doctor to tell", || host.nodeboot("doctor").stdout.contains("FAIL  cluster"));
    host.nodeboot("purge db-0.data").fails(&["nodeboot purge"]);
    host.nodeboot("purge db-0").ok();
    host.nodeboot("purge db-0.data").ok();
    host.assert_empty();
}

#[test]
fn a_lease_whose_owner_is_not_the_present_node_host_is_renewed() {
    let site = Site::default();
    let (cluster, host) = (Cluster::new(&site), site.host("a"));
    let _running = (cluster.controller_with(IMPATIENT), cluster.join(&host, ""));
    let lease = "lease host.a -n nodeboot-system";
    let disown =
        format!(r#"patch {lease} --type merge -p '{{"metadata": {{"ownerReferences": null}}}}'"#);
    eventually("the Lease", || cluster.kubectl(&disown).succeeded());
    let renewed_at =
        || cluster.kubectl(&format!("get {lease} -o jsonpath={{.spec.renewTime}}")).ok();
    let before = renewed_at();
    eventually("a renewal", || renewed_at() != before);
}

#[test]
fn an_instance_that_was_given_up_before_its_host_saw_it_is_never_started() {
    let site = Site::default();
    let (cluster, host) = (Cluster::new(&site), site.host("a"));
    let (controller, daemon) = (cluster.controller(), cluster.join(&host, ""));
    cluster.wait_for_hosts(1);
    drop(daemon);
    cluster.apply(&site.config("web", json!({}))).ok();
    eventually("the instance", || cluster.instances("web").len() == 1);
    drop(controller);
    let instance = cluster.instances("web").remove(0);
    let (uid, key) =
        (instance.metadata.uid.unwrap(), json!({"namespace": "default", "name": "web-0"}));
    let patch = json!({"spec": {"tombstones": [{"site": instance.spec.site, "instance": key, "uid": uid}]}});
    cluster.kubectl(&format!("patch nodehost a --type merge -p '{patch}'")).ok();

    let _daemon = cluster.join(&host, "");
    cluster.wait_to_see("get nodehost a -o jsonpath={.status.heeded}", &[&uid]);
    assert!(!host.nodeboot("get instances").ok().contains("web-0"));
    host.assert_empty();
}
