//! NodeNetworks and a floating address under the unit's limits, and on a kernel with 802.1Q.

use nodeboot_tests::{Site, eventually, node_network, on_network};
use serde_json::json;

#[test]
fn the_packaged_daemon_makes_a_vlan_and_an_overlay_and_holds_a_floating_address() {
    let site = Site::default();
    let host = site.emulated_host("a");
    host.install_packages();
    // The other end of the bridge's link stands for a switch, with a machine on VLAN 20.
    host.sh("ip netns add switch; ip link add br0 up type bridge
ip link add port master br0 up type veth peer trunk netns switch
ip -n switch link add link trunk name tagged type vlan id 20
ip -n switch link set trunk up; ip -n switch link set tagged up
ip -n switch address add 10.20.0.1/24 dev tagged; ip -n switch address add 10.20.0.2/24 dev trunk")
        .ok();
    let lan = json!({"bridge": "br0", "vlan": 20, "prefix": "10.20.0.0/24", "range": "10.20.0.100-10.20.0.100"});
    let networks =
        [node_network("default", "lan", lan), node_network("default", "inside", json!({}))];
    let mut web = on_network("default", "inside", 1);
    web["spec"]["networks"] = json!([{"nodeNetwork": "inside"}, {"nodeNetwork": "lan"}]);
    web["spec"]["services"] = json!([{"name": "http", "port": 80, "expose": {"port": 80, "floatingAddress": "10.77.0.200"}}]);
    host.up(&[&networks[..], &[site.config("web", web)]].concat(), "").ok();

    let ping = |link| {
        host.sh(&format!("ip netns exec switch busybox ping -c 1 -W 10 -I {link} 10.20.0.100"))
    };
    ping("tagged").ok();
    assert!(!ping("trunk").succeeded(), "it is out of reach without the tag");
    eventually("the floating address", || {
        site.sh("curl -fsS --max-time 60 -d 'wget -qO - http://web-0' 10.77.0.200/cgi-bin/sh")
            .stdout
            == "web-0\n"
    });

    host.sh("mkdir /run/systemd/system/nodeboot.service.d
printf '[Service]\\nRestart=no' >/run/systemd/system/nodeboot.service.d/dead.conf
systemctl daemon-reload; systemctl kill --kill-whom main --signal KILL nodeboot")
        .ok();
    eventually("the address to go with the daemon", || {
        !host.sh("ip address").ok().contains("10.77.0.200")
    });
    ping("tagged").ok();
    host.sh("systemctl start nodeboot").ok();
    host.nodeboot("down -f /tmp/manifest.yaml").ok();
    eventually("all to be gone", || {
        let left = host.sh("ls /sys/class/net; nft list tables").ok();
        !left.contains("\nnb") && !left.contains("nodeboot") && left.contains("br0")
    });
}
