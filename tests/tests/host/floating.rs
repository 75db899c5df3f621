//! A floating address that hosts with no cluster share.

use nodeboot_tests::{Site, eventually, serving};
use serde_json::json;

const ADDRESS: &str = "10.77.0.200";

#[test]
fn hosts_that_know_nothing_of_each_other_share_it_and_one_that_cannot_serve_gives_it_up() {
    let site = Site::default();
    let hosts = [site.host("a"), site.host("b")];
    let before = hosts[0].network_state();
    let mut daemons = hosts.each_ref().map(|host| Some(host.daemon("")));
    let manifest = |address: &str| {
        let service =
            json!({"name": "http", "port": 80, "expose": {"port": 80, "floatingAddress": address}});
        site.manifest("web", json!({"initFile": serving("echo $NODEBOOT_HOST >/srv/index.html"), "spec": {"services": [service]}}))
    };
    hosts[0]
        .up(&manifest("10.99.0.1"))
        .fails(&["no link of this host is on the network of 10.99.0.1"]);
    hosts[0].sh("ip address add 10.77.0.201/32 dev uplink").ok();
    hosts[0].up(&manifest("10.77.0.201")).fails(&["is this host's own"]);
    for host in &hosts {
        host.up(&manifest(ADDRESS)).says(&["http://10.77.0.200:80"]).ok();
    }
    let is_served_by = |index: usize| {
        let page = site.sh(&format!("curl -fsS --max-time 2 http://{ADDRESS}")).stdout;
        page.trim() == hosts[index].name && !hosts[1 - index].holds(ADDRESS)
    };
    eventually("the first host to hold it", || is_served_by(0));

    daemons[0] = None;
    eventually("the second, as the first one's daemon is dead", || is_served_by(1));
    daemons[0] = Some(hosts[0].daemon(""));
    hosts[1].nodeboot("stop web-0").ok();
    eventually("the first, as the second has no replica", || is_served_by(0));

    hosts[0].nodeboot("down web").ok();
    hosts[0].sh("virsh net-destroy default").ok();
    eventually("all to be gone", || !hosts[0].holds(ADDRESS) && hosts[0].network_state() == before);
    assert!(hosts[0].holds("10.77.0.201"));
}
