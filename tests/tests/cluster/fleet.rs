//! Placement, and what a fleet costs the API server.

use nodeboot_api::{NodeHost, Phase};
use nodeboot_tests::{Cluster, Guest, Host, Process, Reply, Site, eventually};
use serde_json::json;

use crate::spine::wait_for_cause;

/// The least that the controller takes.
pub const IMPATIENT: &str = "--host-silence 10s --host-loss 10s";

pub fn three(site: &Site) -> [Host<'_>; 3] {
    std::thread::scope(|scope| {
        ["a", "b", "c"].map(|name| scope.spawn(|| site.host(name))).map(|one| one.join().unwrap())
    })
}

/// Returns once all can be placed on.
pub fn join_all(cluster: &Cluster, hosts: &[Host; 3], arguments: [&str; 3]) -> [Process; 3] {
    let daemons = [0, 1, 2].map(|index| cluster.join(&hosts[index], arguments[index]));
    cluster.wait_for_hosts(3);
    daemons
}

/// Waits until the leader has renewed its Lease this many times, two seconds apart. It is how a
/// test shows that something does not happen although the controller was there to do it.
pub fn let_the_leader_renew(cluster: &Cluster, times: usize) {
    let mut seen = std::collections::BTreeSet::new();
    eventually("the leader's renewals", || {
        seen.insert(cluster.kubectl("get lease -n nodeboot-system nodeboot-controller -o jsonpath={.spec.renewTime}").stdout);
        seen.len() > times
    });
}

#[test]
fn replicas_spread_over_the_room_that_there_is_from_one_download() {
    let site = Site::default();
    let (cluster, hosts) = (Cluster::new(&site), three(&site));
    let _controller = cluster.controller_with("--metrics-address 127.0.0.1:9090");
    hosts[2].sh("ip link add br0 type bridge").ok();
    let one_cpu = "--reserve-cpus $(($(getconf _NPROCESSORS_ONLN) - 1)) --overcommit-cpus 1";
    let watched = format!("{one_cpu} --metrics-address 0.0.0.0:9090");
    let _daemons = join_all(&cluster, &hosts, [&watched, one_cpu, one_cpu]);

    // The origin holds the first host up until the others have had time to go to it as well.
    let gate = std::sync::Arc::new(std::sync::OnceLock::new());
    let (config, opened) =
        (site.config("web", json!({"spec": {"replicas": 3, "services": []}})), gate.clone());
    let file = Reply::file(std::fs::read(Guest::Small.image()).unwrap());
    site.origin.handle("small.qcow2", move |_| (opened.wait(), file.clone()).1);

    cluster.apply(&config).ok();
    assert_eq!(cluster.wait_for_phases("web", &[Phase::Fetching; 3]).len(), 3);
    gate.set(()).unwrap();
    let mut placed = cluster.wait_for_phases("web", &[Phase::Ready; 3]);
    placed.sort();
    assert_eq!(
        (placed, site.origin.requests("small.qcow2").len()),
        (vec!["a".into(), "b".into(), "c".into()], 1)
    );
    for host in &hosts {
        assert_eq!(
            (host.domains().len(), host.get::<serde_json::Value>("instances").len()),
            (1, 1)
        );
    }
    let generations = cluster.kubectl("get nodeinstances -o jsonpath={..metadata.generation}").ok();
    assert_eq!(generations, "1 1 1", "each was created where it runs");

    cluster.wait_until_ready("nodeconfig/web");
    eventually("the hosts to list the image", || {
        cluster
            .list::<NodeHost>("nodehosts")
            .into_iter()
            .all(|host| host.status.unwrap().images.len() == 1)
    });
    let at_rest = cluster.writes();
    let_the_leader_renew(&cluster, 6);
    assert_eq!(cluster.writes(), at_rest);

    cluster.kubectl("scale nodeconfig web --replicas 4").ok();
    wait_for_cause(&cluster, "web", &["web-3: no host fits: 3 short of CPUs"]);
    cluster.kubectl("label namespace default nodeboot.dev/privileged=true").ok();
    cluster
        .kubectl("patch nodehost a --type merge -p '{\"spec\": {\"availability\": \"Cordoned\"}}'")
        .ok();
    for (name, spec, why) in [
        (
            "bridged",
            json!({"networks": [{"bridge": "br0"}]}),
            "1 cordoned, 1 short of CPUs, 1 with no bridge br0",
        ),
        ("arm", json!({"architecture": "arm64"}), "2 of architecture x86_64"),
        (
            "chosen",
            json!({"hostSelector": {"matchLabels": {"kubernetes.io/hostname": "b"}}}),
            "1 not matching hostSelector, 1 short of CPUs",
        ),
    ] {
        cluster.apply(&site.config(name, json!({"spec": spec}))).ok();
        wait_for_cause(&cluster, name, &[why]);
    }
    cluster.kubectl("get nodehosts").says(&["AVAILABILITY", "Cordoned", "Ready"]).ok();
    cluster.wait_to_see(
        "get events",
        &["Warning", "Unschedulable", "nodeconfig/arm", "3 instances are Ready"],
    );

    let scrape = |address: &str| {
        site.sh(&format!("curl -fsS {address}:9090/{{healthz,readyz}}; curl -fsS {address}:9090/metrics | tee metrics | promtool check metrics; cat metrics"))
    };
    scrape("127.0.0.1")
        .says(&[
            "nodeboot_instances{phase=\"Ready\"} 3",
            "nodeboot_controller_leader 1",
            "reason=\"Unschedulable\"} 1",
        ])
        .ok();
    scrape(&hosts[0].address())
        .says(&["nodeboot_host_instances{authority=\"cluster\",phase=\"Ready\"} 1"])
        .ok();

    cluster.kubectl("delete nodeconfig bridged").ok();
    cluster.kubectl("scale nodeconfig web --replicas 0").ok();
    assert_eq!(cluster.wait_for_phases("chosen", &[Phase::Ready]), ["b"]);
    hosts[0].kill_libvirtd();
    eventually("the daemon to say so", || {
        site.sh(&format!("curl -sS {}:9090/readyz", hosts[0].address())).ok()
            == "out of reach: libvirt"
    });
}
