//! Real distributions on NodeNetworks.

use std::net::TcpListener;

use nodeboot_tests::{Guest, SITE_ADDRESS, Site, node_network};
use serde_json::json;

#[test]
fn debian_takes_its_addresses_names_and_mtu_under_ifupdown_and_under_netplan() {
    let site = Site::default();
    let host = site.host("a");
    host.sh("ip link set uplink mtu 1400; ip link add br0 up type bridge; ip address add 10.9.0.1/24 dev br0").ok();
    let lan = json!({"bridge": "br0", "prefix": "10.9.0.0/24", "range": "10.9.0.10-10.9.0.20"});
    let mut objects =
        vec![node_network("default", "inside", json!({})), node_network("default", "lan", lan)];
    let outside = site.on_network(|| TcpListener::bind((SITE_ADDRESS, 0))).unwrap();
    let port = outside.local_addr().unwrap().port();
    for (name, guest) in [("twelve", Guest::Debian), ("thirteen", Guest::Debian13)] {
        let init = format!(
            "#!/bin/bash -ex
cat /etc/resolv.conf; getent hosts twelve; getent hosts thirteen-0
[ $(cat /sys/class/net/eth0/mtu) = 1400 ]
ip address show eth1 | grep 'inet 10.9.0.'
true </dev/tcp/{SITE_ADDRESS}/{port}"
        );
        let image = site.artifact(name, std::fs::read(guest.image()).unwrap());
        let networks = json!([{"nodeNetwork": "inside"}, {"nodeNetwork": "lan"}]);
        let spec = json!({"memory": "512Mi", "networks": networks, "services": []});
        objects.push(site.config(name, json!({"osImage": image, "initFile": init, "spec": spec})));
    }
    let documents = Vec::from_iter(objects.iter().map(ToString::to_string));
    host.up(&site.write("all.yaml", documents.join("\n---\n"))).ok();
}
