//! Overlays across hosts: who can reach them, and what they outlast.

use nodeboot_api::{NodeNetwork, Phase};
use nodeboot_tests::{Cluster, Host, SHELL, Site, eventually, node_network, on_network, serving};
use serde_json::json;

fn address(cluster: &Cluster, config: &str, host: &Host) -> String {
    let instance = cluster.instances(config).into_iter().find(|one| one.spec.host == host.name);
    instance.unwrap().status.unwrap().addresses[0].to_string()
}

/// Counts the frames of our made-up type that come out of the host's VXLAN links.
fn forged_frames(host: &Host) -> String {
    host.sh("nft list table bridge seen | grep -o 'packets [0-9]*'").ok()
}

/// A script that sends one such frame in VXLAN.
fn forge(vni: u32, to: &str, from_port: u16) -> String {
    let frame = [
        &[8, 0, 0, 0][..],
        &(vni << 8).to_be_bytes(),
        &[0xff; 6],
        &[2; 6],
        &[0x88, 0xb5],
        &[0; 46],
    ]
    .concat();
    let escaped: String = frame.iter().map(|byte| format!("\\{byte:03o}")).collect();
    format!("printf '{escaped}' | /bin/nc.traditional -uq 0 -p {from_port} {to} 4789")
}

#[test]
fn an_overlay_is_its_namespaces_alone_and_outlasts_daemons_reboots_and_a_restored_etcd() {
    let site = Site::default();
    let (mut cluster, a, mut b) = (Cluster::new(&site), site.host("a"), site.host("b"));
    let _controller = cluster.controller();
    let before = a.network_state();
    // The kernel of b seems to have no VXLAN, for as long as this file is there.
    let no_vxlan = site.write("no-vxlan", "");
    let real = b.sh("which ip").ok();
    let fake = format!(
        "#!/bin/sh\ncase $* in *'type vxlan'*) [ ! -e {no_vxlan} ] || {{ echo 'Error: Unknown device type.' >&2; exit 2; }} ;; esac\nexec {real} \"$@\""
    );
    site.sh(&format!("chmod +x {}", site.write("bin/ip", fake))).ok();
    let fake_path = site.path("bin").display().to_string();
    let on_b = b.spawn(
        "daemon",
        &format!("PATH={fake_path}:$PATH nodeboot daemon --kubeconfig {}", cluster.enroll("b")),
    );
    let on_a = cluster.join(&a, "");
    cluster.wait_for_hosts(2);

    a.nodeboot("doctor").says(&["ok    hosts: 1 others are in reach"]);
    let block = "table ip block { chain input { type filter hook input priority 0; udp dport 4789 drop; ip protocol vrrp drop; tcp dport 19443 drop; }; }";
    a.sh(&format!("nft '{block}'")).ok();
    a.nodeboot("doctor").says(&["warn  hosts: with b", "UDP port 4789", "VRRP"]);
    b.nodeboot("doctor").says(&["warn  hosts: with a", "TCP port 19443"]);
    a.sh("nft delete table ip block").ok();

    cluster.kubectl("create namespace team").ok();
    for namespace in ["default", "team"] {
        cluster.apply(&node_network(namespace, "inside", json!({}))).ok();
    }
    cluster.wait_until_ready("nodenetworks --all -A");
    cluster.back_up();
    let web = site.config("web", on_network("default", "inside", 2));
    cluster.apply(&web).ok();
    cluster
        .wait_to_see("get nodeconfig web -o wide", &["NetworkUnavailable", "kernel has no vxlan"]);
    std::fs::remove_file(no_vxlan).unwrap();
    // BusyBox cannot send UDP.
    site.sh("tar -chf nc.tar /bin/nc.traditional $(ldd /bin/nc.traditional | grep -o '/[^ ]*')")
        .ok();
    let netcat = site.origin.publish("nc.tar", std::fs::read(site.path("nc.tar")).unwrap());
    let mut spy = on_network("team", "inside", 1);
    spy["initFile"] = serving(&format!("{SHELL}\nwget -qO - {netcat} | tar -xC /")).into();
    spy["spec"]["hostSelector"] = json!({"matchLabels": {"kubernetes.io/hostname": "a"}});
    cluster.apply(&site.config("spy", spy)).ok();
    cluster.wait_for_phases("web", &[Phase::Ready; 2]);
    cluster.wait_for_phases("spy", &[Phase::Ready]);
    let (near, far, spy) =
        (address(&cluster, "web", &a), address(&cluster, "web", &b), address(&cluster, "spy", &a));
    let far_name = cluster
        .instances("web")
        .into_iter()
        .find(|one| one.spec.host == "b")
        .unwrap()
        .metadata
        .name
        .unwrap();
    // The largest packet that its MTU allows.
    let reach =
        format!("ping -c 1 -W 2 -s 1422 {far} >/dev/null; timeout 5 wget -qO - http://{far_name}");
    let works = || a.in_guest(&near, &reach).stdout.trim() == far_name;
    eventually("the other host's VM", works);
    assert_eq!(a.in_guest(&near, "cat /sys/class/net/eth0/mtu").ok(), "1450");

    let tries = [
        format!("ping -c 1 -W 1 {near}"),
        format!("ping -c 1 -W 1 {far}"),
        "nslookup -type=a web.inside.internal".into(),
    ];
    a.in_guest(&spy, &tries.map(|one| format!("if {one}; then exit 1; fi")).join("\n")).ok();
    let networks = cluster.list::<NodeNetwork>("nodenetworks");
    let (vni, gateway) =
        networks[0].segment().map(|one| (one.vni.unwrap(), one.gateway.unwrap())).unwrap();
    let unleased = std::net::Ipv4Addr::from(u32::from(gateway) + 1);
    for host in [&a, &b] {
        let chain = format!(
            "chain arrivals {{ type filter hook prerouting priority -300; iifname \"nbx*\" ether type 0x88b5 jump counted; iifname \"nbx*\" ip saddr {unleased} jump counted; }}"
        );
        host.sh(&format!("nft 'table bridge seen {{ chain counted {{ counter; }}; {chain}; }}'"))
            .ok();
    }
    for to in [a.address(), b.address()] {
        a.in_guest(&spy, &forge(vni, &to, 600)).ok();
    }
    site.sh(&forge(vni, &b.address(), 600)).ok();
    a.sh(&forge(vni, &b.address(), 2000)).ok();
    let spoof = format!(
        "ip address add {unleased}/32 dev eth0; ping -c 1 -W 1 -I {unleased} {far}; code=$?; ip address del {unleased}/32 dev eth0; exit $code"
    );
    assert!(!a.in_guest(&near, &format!("set +e; {spoof}")).succeeded());
    assert_eq!([forged_frames(&a), forged_frames(&b)], ["packets 0"; 2]);
    // What root on a host of the overlay sends does arrive, so the forgery is well made.
    a.sh(&forge(vni, &b.address(), 600)).ok();
    eventually("the host's own frame", || forged_frames(&b) == "packets 1");

    let web_leads_far = || {
        let answer = a.in_guest(&near, "nslookup -type=a web.inside.internal").says(&[&near]).ok();
        answer.lines().any(|line| line.ends_with(&far))
    };
    assert!(web_leads_far());
    b.nodeboot(&format!("stop {far_name}")).ok();
    eventually("the name to follow", || !web_leads_far());
    b.nodeboot(&format!("start {far_name}")).ok();
    eventually("the name to follow again", web_leads_far);

    for link in b.links("nbx") {
        b.sh(&format!("ip link delete {link}")).ok();
    }
    eventually("the link to be mended", works);
    drop((on_a, on_b));
    assert!(works(), "it needs no daemon");
    cluster.stop_api_server();
    b.cut_power();
    let _daemons = [cluster.join(&a, ""), cluster.join(&b, "")];
    eventually("the network after a reboot with no API server", works);

    cluster.restore();
    cluster.wait_to_see("get nodenetwork inside -o yaml", &[&near, &far, "Held"]);
    eventually("the orphans to have their network and their names", works);
    cluster.apply(&web).ok();
    cluster.wait_for_phases("web", &[Phase::Ready; 2]);
    assert_eq!([address(&cluster, "web", &a), address(&cluster, "web", &b)], [near.as_str(), &far]);

    a.nodeboot("purge team/spy-0").ok();
    cluster.kubectl("delete nodeconfig/web nodenetwork/inside").ok();
    eventually("all to be gone", || a.network_state() == before);
}
