//! NodeNetworks on a host with no cluster.

use nodeboot_api::{NodeNetwork, Phase};
use nodeboot_tests::{Host, SITE_ADDRESS, Site, eventually, node_network, on_network};
use serde_json::{Value, json};

fn file(site: &Site, name: &str, objects: &[Value]) -> String {
    site.write(name, Vec::from_iter(objects.iter().map(Value::to_string)).join("\n---\n"))
}

fn address(host: &Host, instance: &str) -> String {
    host.instance(instance).status.unwrap().addresses[0].to_string()
}

#[test]
fn an_overlay_gives_names_and_nat_keeps_tenants_apart_is_mended_and_leaves_nothing() {
    let site = Site::default();
    let mut host = site.host("a");
    host.sh("ip link add nbx000000000000 type bridge; nft add table ip theirs; ip link set uplink mtu 1400").ok();
    let (before, daemon) = (host.network_state(), host.daemon(""));
    let network = file(&site, "network.yaml", &[node_network("default", "inside", json!({}))]);
    let web = site.manifest("web", on_network("default", "inside", 2));
    host.up(&web).fails(&["there is no NodeNetwork inside"]);
    host.up(&network).says(&["NodeNetwork inside has 10.20"]).ok();
    assert_eq!(host.links("nbo"), [""; 0], "it has no VM yet");
    let theirs = [
        node_network("team", "inside", json!({})),
        site.config("secret", on_network("team", "inside", 1)),
    ];
    let theirs = file(&site, "theirs.yaml", &theirs);
    host.up(&format!("{web} {theirs}")).ok();
    let [first, secret] = ["web-0", "team/secret-0"].map(|name| address(&host, name));
    let out = format!("ping -c 1 -W 5 {SITE_ADDRESS}");
    let works = |host: &Host| {
        host.in_guest(&first, &format!("timeout 5 wget -qO - http://web-1; {out} >/dev/null"))
            .stdout
            == "web-1\n"
    };
    eventually("names and NAT", || works(&host));
    assert_eq!(host.in_guest(&first, "cat /sys/class/net/eth0/mtu").ok(), "1400");

    let networks = host.get::<NodeNetwork>("networks team/inside");
    let their_gateway = networks[0].segment().unwrap().gateway.unwrap();
    let is_apart = |host: &Host| {
        host.in_guest(&secret, "nslookup -type=a secret-0.inside.internal").says(&[&secret]).ok();
        let tries = [
            format!("ping -c 1 -W 1 {secret}"),
            "nslookup -type=a secret-0.inside.internal".into(),
            format!("timeout 2 nslookup -type=a secret-0.inside.internal {their_gateway}"),
        ];
        host.in_guest(&first, &tries.map(|one| format!("if {one}; then exit 1; fi")).join("\n"))
            .ok();
    };
    is_apart(&host);
    let bridge = host.links("nbo").remove(0);
    let direct = site.manifest("direct", json!({"spec": {"networks": [{"network": bridge}]}}));
    host.up(&direct).fails(&["belongs to a NodeNetwork"]);
    host.nodeboot("down direct").ok();

    host.nodeboot(&format!("down -f {network}")).says(&["goes once no NodeConfig uses it"]).ok();
    host.nodeboot("get")
        .says(&["NetworkInUse", "web-0, web-1", "hint: remove their NodeConfigs"])
        .ok();
    drop(daemon);
    assert!(works(&host), "it needs no daemon");

    host.cut_power();
    host.sh("ip link add nbx000000000000 type bridge; nft add table ip theirs").ok();
    let _daemon = host.daemon("");
    eventually("the network after a reboot", || works(&host));
    assert_eq!(host.in_guest(&first, "cat /sys/class/net/eth0/mtu").ok(), "1500");
    for bridge in host.links("nbo") {
        host.sh(&format!("ip link delete {bridge}")).ok();
    }
    eventually("the bridges to be mended", || {
        works(&host) && host.in_guest(&secret, "true").succeeded()
    });
    host.sh("nft flush ruleset; nft add table ip theirs").ok();
    eventually("the rules to be mended", || works(&host));
    is_apart(&host);

    host.nodeboot(&format!("down -f {web} {theirs}")).ok();
    eventually("all to be gone", || host.network_state() == before);
    assert_eq!(host.get::<NodeNetwork>("networks"), []);
}

#[test]
fn a_bridge_has_a_pool_and_a_guest_sends_only_from_its_own_address_unless_it_may_spoof() {
    let site = Site::default();
    let host = site.host("a");
    host.bridge_the_uplink();
    let lan = |name: &str, range: &str, may_spoof: bool| {
        let spec = json!({"bridge": "br0", "prefix": "10.77.0.0/24", "range": range, "allowSpoofing": may_spoof});
        file(&site, "lan.yaml", &[node_network("default", name, spec)])
    };
    host.up(&lan("lan", "10.78.0.100-10.78.0.100", false)).fails(&["is not within 10.77.0.0/24"]);
    host.up(&lan("lan", "10.77.0.100-10.77.0.100", false)).ok();
    host.up(&lan("other", "10.77.0.90-10.77.0.110", false)).fails(&[
        "PrefixOverlap",
        "NodeNetwork lan",
        "hint:",
    ]);
    host.up(&site.manifest("web", on_network("default", "lan", 2))).fails(&[
        "PoolExhausted",
        "web-1",
        "hint: widen",
    ]);
    host.wait_for_phase("web-0", Phase::Ready);
    assert_eq!(site.curl("http://10.77.0.100").ok(), "web-0");

    host.in_guest("10.77.0.100", "ip address add 10.77.0.101/24 dev eth0").ok();
    let ping_from = |source| {
        host.in_guest("10.77.0.100", &format!("ping -c 1 -W 2 -I {source} {SITE_ADDRESS}"))
    };
    site.sh("nft 'add table ip seen; add chain ip seen input { type filter hook input priority 0; }; add rule ip seen input ip saddr 10.77.0.101 counter'").ok();
    ping_from("10.77.0.100").ok();
    assert!(!ping_from("10.77.0.101").succeeded());
    site.sh("nft list table ip seen").says(&["packets 0 "]).ok();
    host.up(&lan("lan", "10.77.0.100-10.77.0.100", true)).fails(&["PoolExhausted"]);
    eventually("the filter to go", || ping_from("10.77.0.101").succeeded());
}
