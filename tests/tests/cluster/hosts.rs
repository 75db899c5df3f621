//! Hosts that are taken out of service, and hosts that go silent.

use nodeboot_api::{NodeHost, Phase};
use nodeboot_tests::{COUNT_ON_VOLUME, Cluster, Site, eventually, serving};
use serde_json::json;

use crate::{
    fleet::{IMPATIENT, join_all, let_the_leader_renew, three},
    rollouts::{most_down, record},
    spine::wait_for_cause,
};

pub fn set(cluster: &Cluster, host: &str, availability: &str) {
    let patch = json!({"spec": {"availability": availability}});
    cluster.kubectl(&format!("patch nodehost {host} --type merge -p '{patch}'")).ok();
}

/// Where callers of a NodeConfig's service are sent, once that is somewhere.
fn address_of(cluster: &Cluster, config: &str) -> String {
    let ask = format!(
        "get exposures -o jsonpath='{{.items[?(@.spec.serviceRef==\"default/{config}/http\")].status.address}}'"
    );
    cluster.kubectl(&ask).ok()
}

#[test]
fn a_drain_moves_what_can_move_and_maintenance_stops_the_rest_in_place() {
    let site = Site::default();
    let (cluster, mut hosts) = (Cluster::new(&site), three(&site));
    let _controller = cluster.controller();
    let _daemons = join_all(&cluster, &hosts, [""; 3]);
    ["b", "c"].into_iter().for_each(|host| set(&cluster, host, "Cordoned"));
    let db = |greeting| {
        let spec = json!({"volumes": [{"name": "data", "size": "8Mi"}], "onDrain": "Replace"});
        site.config("db", json!({"envVars": [{"name": "GREETING", "value": greeting}], "initFile": serving(COUNT_ON_VOLUME), "spec": spec}))
    };
    let page = |path: &str, expected: &str| {
        eventually(expected, || {
            site.curl(&format!("{}/{path}", address_of(&cluster, "db"))).stdout.trim() == expected
        });
    };
    cluster.apply(&db("one")).ok();
    cluster.apply(&site.config("web", json!({"spec": {"replicas": 2}}))).ok();
    assert_eq!(cluster.wait_for_phases("web", &[Phase::Ready; 2]), ["a", "a"]);
    page("seen", "x 16384");

    let _watch = record(&site);
    set(&cluster, "a", "Drained");
    cluster.wait_to_see(
        "get events",
        &["web-0 cannot leave a: no host fits", "db-0 cannot leave a: it has volumes"],
    );
    ["b", "c"].into_iter().for_each(|host| set(&cluster, host, "Active"));
    eventually("both to move", || {
        !cluster.wait_for_phases("web", &[Phase::Ready; 2]).contains(&"a".into())
    });
    assert_eq!((most_down(&site, "web"), hosts[0].domains().len()), (1, 1));
    assert_eq!(site.origin.requests("small.qcow2").len(), 1);
    cluster.wait_to_see("get nodehost a -o yaml", &["Draining", "still here: db-0"]);

    set(&cluster, "a", "Maintenance");
    cluster.wait_for("condition=SafeToReboot", "nodehost/a");
    assert_eq!(
        hosts[0].sh("virsh domstate --reason $(virsh list --all --name)").ok(),
        "shut off (shutdown)"
    );
    cluster.apply(&db("two")).ok();
    hosts[0].cut_power();
    let _daemon = cluster.join(&hosts[0], "");
    wait_for_cause(&cluster, "db", &["Maintenance"]);
    let_the_leader_renew(&cluster, 1);
    assert_eq!(
        (hosts[0].running_domains().len(), cluster.instances("db")[0].spec.incarnation),
        (0, 1)
    );
    cluster.apply(&db("one")).ok();
    set(&cluster, "a", "Active");
    page("runs", "ran");

    // The other hosts would do as well, but for the data.
    cluster.kubectl("delete nodeconfig db web").ok();
    cluster.kubectl("get nodevolumes").says(&["db-0.data", "Retain"]).ok();
    set(&cluster, "a", "Cordoned");
    cluster.apply(&db("one")).ok();
    wait_for_cause(&cluster, "db", &["1 cordoned, 2 without its data"]);
    set(&cluster, "a", "Active");
    page("seen", "xx 16384");
}

#[test]
fn a_silent_host_is_waited_for_or_replaced_and_an_outage_replaces_nothing() {
    let site = Site::default();
    let (mut cluster, hosts) = (Cluster::new(&site), three(&site));
    let _controller = cluster.controller_with(IMPATIENT);
    let _daemons = join_all(&cluster, &hosts, [""; 3]);
    ["b", "c"].into_iter().for_each(|host| set(&cluster, host, "Cordoned"));
    for (name, on_loss) in [("waits", "Wait"), ("moves", "Replace")] {
        cluster.apply(&site.config(name, json!({"spec": {"onHostLoss": on_loss}}))).ok();
    }
    cluster.wait_until_ready("nodeconfig/waits nodeconfig/moves");
    ["b", "c"].into_iter().for_each(|host| set(&cluster, host, "Active"));
    let (kept, superseded) = (hosts[0].domain("waits-0"), hosts[0].domain("moves-0"));
    let pid = hosts[0].qemu_pid(&kept);
    let uids =
        |cluster: &Cluster| cluster.kubectl("get nodeinstances -o jsonpath={..metadata.uid}").ok();
    let before = uids(&cluster);

    hosts[..2].iter().for_each(|host| host.set_cable(false));
    cluster.wait_for("condition=Ready=Unknown", "nodehost/a nodehost/b nodeinstance/moves-0");
    let_the_leader_renew(&cluster, 7);
    assert_eq!((uids(&cluster), address_of(&cluster, "moves")), (before.clone(), String::new()));
    hosts[..2].iter().for_each(|host| host.set_cable(true));
    cluster.wait_until_ready("nodehost/a nodehost/b nodeinstance/moves-0");

    cluster.stop_api_server();
    eventually("the controller to stand down", || {
        site.log("controller").contains("no longer leading")
    });
    cluster.start_api_server();
    let_the_leader_renew(&cluster, 2);
    cluster.wait_until_ready("nodehost/a nodehost/b nodehost/c nodeconfig/moves");
    assert_eq!(uids(&cluster), before);

    hosts[0].set_cable(false);
    assert_eq!(cluster.wait_for_phases("waits", &[Phase::Unknown]), ["a"]);
    eventually("the replacement", || {
        let address = address_of(&cluster, "moves");
        !address.contains(&hosts[0].address()) && site.curl(&address).succeeded()
    });
    assert_eq!(
        (address_of(&cluster, "waits"), hosts[0].running_domains().len()),
        (String::new(), 2)
    );
    assert_eq!(hosts[1].domains().len() + hosts[2].domains().len(), 1);
    cluster.wait_to_see("get events", &["HostSilent", "moves-0 is given up here"]);

    hosts[0].set_cable(true);
    cluster.wait_until_ready("nodeconfig/waits");
    eventually("the superseded VM to stop", || hosts[0].running_domains() == [kept.clone()]);
    eventually("the tombstone to go", || {
        cluster.list::<NodeHost>("nodehosts")[0].spec.tombstones.is_empty()
    });
    assert_eq!(
        (hosts[0].qemu_pid(&kept), hosts[0].sh("virsh list --all --autostart --name").ok()),
        (pid, String::new())
    );
    assert!(hosts[0].files().contains(&format!("instances/{superseded}/vm/root.qcow2")));
    hosts[0].nodeboot(&format!("purge {superseded}")).ok();
}
