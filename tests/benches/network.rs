//! What an overlay costs in throughput and in API writes, and how soon names and addresses move.

mod simulated;

use std::{process::ExitCode, time::Instant};

use nodeboot_api::{LeaseState, Mac, NodeInstance, NodeNetwork, Phase};
use nodeboot_tests::{
    Cluster, Host, Site,
    Target::{AtLeast, AtMost},
    compare, eventually, node_network, on_network, report, side_by_side, verdict,
};
use serde_json::{Value, json};

const ADDRESS: &str = "10.77.0.200";
const ROUNDS: usize = 5;
const ADDED: u32 = 10;

fn main() -> ExitCode {
    on_real_hosts();
    let [few, many] = [20, 200].map(writes_for_a_new_vm);
    compare("API writes for a VM, on 200 hosts", many, ("on 20", few), AtMost(1.1));
    verdict()
}

fn on_real_hosts() {
    let site = Site::default();
    let (mut cluster, mut hosts) = (Cluster::new(&site), [site.host("a"), site.host("b")]);
    let controller = cluster.controller();
    let mut daemons = hosts.each_ref().map(|host| cluster.join(host, ""));
    cluster.wait_for_hosts(2);
    cluster.kubectl("label namespace default nodeboot.dev/privileged=true").ok();
    cluster.apply(&node_network("default", "inside", json!({}))).ok();
    let mut web = on_network("default", "inside", 2);
    web["spec"]["services"] =
        json!([{"name": "http", "port": 80, "expose": {"port": 80, "floatingAddress": ADDRESS}}]);
    cluster.apply(&site.config("web", web)).ok();
    cluster.wait_for_phases("web", &[Phase::Ready; 2]);
    let both_answer = || {
        let pages =
            site.sh(&format!("for _ in 1 2 3 4; do curl -fsS --max-time 2 {ADDRESS}; done")).stdout;
        pages.contains("web-0") && pages.contains("web-1")
    };
    eventually("both replicas", both_answer);
    report("seconds until a name follows, at worst", seconds_until_a_name_follows(&hosts), 3.0);
    eventually("both replicas", both_answer);
    drop(controller);
    cluster.stop_api_server();

    let mut slowest = 0_f64;
    for _ in 0..ROUNDS {
        eventually("both to stand for the address", || {
            hosts.iter().all(|host| host.sh("pgrep keepalived").succeeded())
        });
        let holder = hosts.iter().position(|host| host.holds(ADDRESS)).unwrap();
        let began = Instant::now();
        hosts[holder].power_off();
        // A caller that tries again at once, as the kernel's own pauses are not ours.
        site.sh(&format!("until curl -fsS --connect-timeout 0.2 {ADDRESS}; do sleep 0.05; done"))
            .ok();
        slowest = slowest.max(began.elapsed().as_secs_f64());
        hosts[holder].power_on();
        daemons[holder] = cluster.join(&hosts[holder], "");
        eventually("both replicas", both_answer);
    }
    report("seconds until the address answers again, at worst", slowest, 5.0);
    throughput(&site, &hosts);
}

/// From `nodeboot stop` of a replica, until the other host's name server leaves it out.
fn seconds_until_a_name_follows([near, far]: &[Host; 2]) -> f64 {
    let instance = far.get::<NodeInstance>("instances").remove(0);
    let (name, address) = (instance.metadata.name.unwrap(), instance.status.unwrap().addresses[0]);
    let bridge = near.links("nbo").remove(0);
    let gateway = format!("$(ip -json address show {bridge} | jq -r '.[0].addr_info[0].local')");
    let is_named = format!(
        "busybox nslookup -type=a web.inside.internal {gateway} | grep -x 'Address: {address}'"
    );
    let round = |_| {
        eventually("the name", || near.sh(&is_named).succeeded());
        let began = Instant::now();
        let mut stopping = far.spawn("stop", &format!("nodeboot stop {name}"));
        near.sh(&format!("while {is_named}; do sleep 0.05; done")).ok();
        let seconds = began.elapsed().as_secs_f64();
        eventually("it to stop", || stopping.has_ended());
        far.nodeboot(&format!("start {name}")).ok();
        seconds
    };
    (0..ROUNDS).map(round).fold(0.0, f64::max)
}

/// Between network namespaces that take the VMs' places, as emulated guests would hide any difference.
fn throughput(site: &Site, ours: &[Host; 2]) {
    let plug_in = |host: &Host, port: &str, bridge: &str, mac: &str, address: &str| {
        host.sh(&format!(
            "ip netns add guest; ip link add {port} mtu 1450 master {bridge} up type veth peer eth0 netns guest
ip -n guest link set eth0 address {mac} mtu 1450 up; ip -n guest address add {address}/22 dev eth0"
        ))
        .ok();
    };
    let addresses = ours.each_ref().map(|host| {
        let instance = host.get::<NodeInstance>("instances").remove(0);
        let address = instance.spec.vm.unwrap().leases().next().unwrap().address.addr();
        let (tap, bridge) = (host.links("nbt").remove(0), host.links("nbo").remove(0));
        host.nodeboot(&format!("stop {}", instance.metadata.name.unwrap())).ok();
        plug_in(host, &tap, &bridge, &Mac::of_address(address).to_string(), &address.to_string());
        host.sh("nft list ruleset | grep -A 3 'set guests'").says(&[&tap]).ok();
        address.to_string()
    });
    let bare = [site.host("c"), site.host("d")];
    for (number, (host, other)) in (1..).zip([(&bare[0], &bare[1]), (&bare[1], &bare[0])]) {
        host.sh(&format!(
            "ip link add br0 mtu 1450 up type bridge
ip link add vx0 mtu 1450 master br0 up type vxlan id 42 dstport 4789 local {} remote {}",
            host.address(),
            other.address()
        ))
        .ok();
        plug_in(
            host,
            "port0",
            "br0",
            &format!("02:00:00:00:01:0{number}"),
            &format!("10.1.0.{number}"),
        );
    }
    let _servers = [&ours[1], &bare[1]]
        .map(|host| host.spawn("iperf3", "ip netns exec guest iperf3 --server"));
    let send = |from: &Host, to: &str| {
        let mut speed = None;
        eventually("iperf3", || {
            let ran = from.sh(&format!("ip netns exec guest iperf3 --client {to} --time 2 --json"));
            speed = serde_json::from_str::<Value>(&ran.stdout).unwrap()["end"]["sum_received"]["bits_per_second"].as_f64();
            speed.is_some()
        });
        speed.unwrap() / 1e9
    };
    let [overlay, by_hand] =
        side_by_side(11, [&|| send(&ours[0], &addresses[1]), &|| send(&bare[0], "10.1.0.2")]);
    compare("TCP, Gbit a second", overlay, ("bare VXLAN", by_hand), AtLeast(0.9));
}

/// To a network that has 1,000 VMs.
fn writes_for_a_new_vm(hosts: u8) -> f64 {
    let site = Site::default();
    let cluster = Cluster::new(&site);
    let _controller = cluster.controller();
    let fleet = simulated::Fleet::start(&site, &cluster, hosts, 2);
    cluster.apply(&node_network("default", "inside", json!({}))).ok();
    let declare = |name: String, replicas: u32| {
        let spec =
            json!({"replicas": replicas, "networks": [{"nodeNetwork": "inside"}], "services": []});
        fleet.declare(vec![
            serde_json::from_value(site.config(&name, json!({"spec": spec}))).unwrap(),
        ]);
        eventually("the leases", || {
            let networks = cluster.list::<NodeNetwork>("nodenetworks");
            networks[0].leases().iter().all(|lease| lease.state == LeaseState::Serving)
        });
    };
    declare("many".into(), 1000);
    let spanned = cluster.list::<NodeNetwork>("nodenetworks").remove(0).status.unwrap().hosts.len();
    assert_eq!(spanned, usize::from(hosts));
    let before = cluster.writes();
    (0..ADDED).for_each(|number| declare(format!("one{number}"), 1));
    (cluster.writes() - before) / f64::from(ADDED)
}
