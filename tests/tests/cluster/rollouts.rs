//! Roll-outs across hosts, and the loss of a leader or of etcd's newest data.

use std::collections::BTreeMap;

use nodeboot_api::{NodeHost, NodeInstance, Phase};
use nodeboot_tests::{Cluster, Guest, Process, Site, eventually, serving};
use serde_json::json;

use crate::{
    fleet::{join_all, let_the_leader_renew, three},
    spine::{address, wait_for_cause},
};

/// Records every change to an instance from now on.
pub fn record(site: &Site) -> Process {
    let watch = site.spawn("changes", "kubectl get nodeinstances --watch -o json");
    eventually("the watch", || site.log("changes").contains("NodeInstance"));
    watch
}

/// The most instances of a NodeConfig that were not Ready at one time, since `record`.
pub fn most_down(site: &Site, config: &str) -> usize {
    let (log, mut is_down) = (site.log("changes"), BTreeMap::new());
    let changes =
        serde_json::Deserializer::from_str(&log).into_iter::<NodeInstance>().map_while(Result::ok);
    let counts = changes.filter(|one| one.spec.config == config).map(|one| {
        let runs_it = one.built().is_some_and(|built| built.incarnation == one.spec.incarnation);
        is_down
            .insert(one.spec.ordinal, one.is_leaving() || !runs_it || one.phase() != Phase::Ready);
        is_down.values().filter(|down| **down).count()
    });
    counts.max().unwrap()
}

fn incarnations(cluster: &Cluster) -> Vec<u32> {
    cluster.instances("web").iter().map(|one| one.spec.incarnation).collect()
}

#[test]
fn a_roll_out_outlives_its_leader_halts_at_a_failure_and_reverts_to_the_old_bytes() {
    let site = Site::default();
    let (cluster, hosts) = (Cluster::new(&site), three(&site));
    let leader = cluster.controller();
    let _daemons = join_all(&cluster, &hosts, [""; 3]);
    let standby = cluster.controller_as("standby", "run --metrics-address 127.0.0.1:9090");
    let image = std::fs::read(Guest::Small.image()).unwrap();
    let url = site.origin.publish("latest", image.clone());
    let apply = |init: &str| {
        let fields = json!({"osImage": {"url": url, "hash": null}, "initFile": serving(init), "spec": {"replicas": 3}});
        cluster.apply(&site.config("web", fields)).ok()
    };
    let digests = || cluster.kubectl("get nodeinstances -o jsonpath={..status.image.digest}").ok();
    apply("true one");
    cluster.wait_until_ready("nodeconfig/web");
    site.sh("curl -fsS 127.0.0.1:9090/{readyz,metrics}")
        .says(&["nodeboot_controller_leader 0", "nodeboot_controller_plans_total 0"])
        .ok();
    let (_watch, first) = (record(&site), digests());

    apply("true two");
    eventually("the first replacement", || incarnations(&cluster).contains(&2));
    drop(leader);
    assert!(incarnations(&cluster).contains(&1));
    cluster.wait_until_ready("nodeconfig/web");
    assert_eq!((incarnations(&cluster), digests()), (vec![2; 3], first.clone()));

    site.origin.publish("latest", [image, vec![0; 512]].concat());
    apply("exit 3");
    wait_for_cause(&cluster, "web", &["InitFailed"]);
    let_the_leader_renew(&cluster, 1);
    let mut halted = incarnations(&cluster);
    halted.sort();
    assert!(halted == [2, 2, 3] && digests() != first, "{halted:?}");
    assert_eq!(site.curl(&address(&cluster)).ok(), "hello");

    let requests = site.origin.requests("latest").len();
    apply("true two");
    cluster.wait_until_ready("nodeconfig/web");
    assert_eq!((incarnations(&cluster).iter().sum::<u32>(), digests()), (8, first));
    assert_eq!((most_down(&site, "web"), site.origin.requests("latest").len()), (1, requests));
    cluster.wait_to_see(
        "get events",
        &["RollingOut", "3 instances are to change", "Replacing", "Warning", "InitFailed"],
    );

    site.sh(&format!("kill {}", standby.pid)).ok();
    cluster.wait_to_see(
        "get lease -n nodeboot-system nodeboot-controller -o jsonpath='[{.spec.holderIdentity}]'",
        &["[]"],
    );
}

#[test]
fn restoring_an_older_etcd_destroys_no_vm() {
    let site = Site::default();
    let (mut cluster, host) = (Cluster::new(&site), site.host("a"));
    let _running = (cluster.controller(), cluster.join(&host, ""));
    let config = |name, greeting| {
        let spec = json!({"volumes": [{"name": "data", "size": "8Mi", "reclaim": "Delete"}]});
        site.config(
            name,
            json!({"envVars": [{"name": "GREETING", "value": greeting}], "spec": spec}),
        )
    };
    cluster.apply(&config("web", "old")).ok();
    cluster.wait_until_ready("nodeconfig/web");
    cluster.back_up();
    for name in ["web", "later"] {
        cluster.apply(&config(name, "new")).ok();
    }
    cluster.wait_until_ready("nodeconfig/web nodeconfig/later");
    let state =
        || (host.domains().iter().map(|one| host.qemu_pid(one)).collect::<Vec<_>>(), host.files());
    let before = state();

    cluster.restore();
    eventually("the host to report what the backup lacks", || {
        let orphans = cluster.list::<NodeHost>("nodehosts").remove(0).status.unwrap().orphans;
        orphans.len() == 1
            && cluster.instances("web")[0].built().is_some_and(|built| built.incarnation == 2)
    });
    let_the_leader_renew(&cluster, 2);
    assert_eq!((incarnations(&cluster), state()), (vec![1], before.clone()));

    for name in ["web", "later"] {
        cluster.apply(&config(name, "new")).ok();
    }
    cluster.wait_until_ready("nodeconfig/web nodeconfig/later");
    assert_eq!((incarnations(&cluster), state()), (vec![2], before));
}
