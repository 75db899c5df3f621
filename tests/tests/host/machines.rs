//! Firmware, disks, networks and volumes.

use nodeboot_api::{NodeVolume, Phase, Reason, VolumePhase};
use nodeboot_tests::{COUNT_ON_VOLUME, Site, serving};
use serde_json::json;

#[test]
fn a_uefi_guest_boots_from_a_raw_image_and_its_nvram_goes_with_it() {
    let site = Site::default();
    let host = site.host("a");
    site.sh(&format!(
        "qemu-img convert -O raw {} small.raw",
        nodeboot_tests::Guest::Small.image().display()
    ))
    .ok();
    let facts = "ls -d /sys/firmware/efi >/srv/facts; cat /sys/block/vd[ab]/size /sys/block/vdb/ro >>/srv/facts; grep -om1 sse4_2 /proc/cpuinfo >>/srv/facts";
    let spec = json!({"firmware": "uefi", "memory": "256Mi", "disk": "3Gi"});
    host.up(&site.manifest("web", json!({"osImage": {"url": "small.raw", "hash": null}, "initFile": serving(facts), "spec": spec}))).ok();
    assert_eq!(
        host.page("web", "facts"),
        format!("/sys/firmware/efi\n{}\n512\n1\nsse4_2", 3 << 21)
    );
    assert!(host.files().iter().any(|file| file.contains("nvram")));
    host.sh("virsh dumpxml --inactive $(virsh list --name)")
        .says(&["<backingStore type='file'>", "<format type='raw'/>", "/base.raw'"])
        .ok();
    host.nodeboot("down web").ok();
    host.assert_empty();
}

#[test]
fn each_interface_shows_its_own_address() {
    let site = Site::default();
    let host = site.host("a");
    host.sh("for n in 1 2; do ip link add br$n up type bridge; ip address add 10.$n.0.1/24 dev br$n; done").ok();
    let _dhcp = host.spawn(
        "dhcp",
        "dnsmasq -d -C /dev/null -p 0 -z -i br2 -I lo --no-ping -l leases -F 10.2.0.77,10.2.0.77",
    );
    let networks = json!([
        {"bridge": "br1", "addresses": ["10.1.0.5/24"], "macs": ["02:00:00:00:01:05"]},
        {"bridge": "br2"},
        {"network": "default"},
    ]);
    let init = serving(
        "ip address add 169.254.7.7/16 dev eth1; cat /sys/class/net/eth0/address >/srv/mac",
    );
    host.up(&site.manifest("web", json!({"initFile": init, "spec": {"networks": networks}}))).ok();
    let addresses = host
        .wait_until("web-0", |one| one.status.as_ref().unwrap().addresses.len() == 3)
        .status
        .unwrap()
        .addresses;
    assert_eq!(json!(addresses[..2]), json!(["10.1.0.5", "10.2.0.77"]));
    for address in addresses {
        assert_eq!(host.sh(&format!("curl -fsS http://{address}/mac")).ok(), "02:00:00:00:01:05");
    }
}

#[test]
fn a_guest_cannot_claim_an_address_on_another_network_of_its_host() {
    let site = Site::default();
    let host = site.host("a");
    host.sh("virsh net-start default; for n in 1 2; do ip link add br$n up type bridge; ip address add 10.$n.0.1/24 dev br$n; done").ok();
    let _dhcp = host.spawn("dhcp", "dnsmasq -d -C /dev/null -p 0 -z -i br1 -i br2 -I lo --no-ping -l leases -F 10.1.0.7,10.1.0.7 -F 10.2.0.7,10.2.0.7");
    let init =
        "killall udhcpc; ip address flush dev eth0; ip address add 192.168.122.50/24 dev eth0";
    let spec = json!({"networks": [{"bridge": "br1"}, {"bridge": "br2"}], "services": []});
    host.up(&site.manifest("web", json!({"initFile": init, "spec": spec}))).ok();
    host.sh("grep 192.168.122.50 data/instances/*/vm/report.log").ok();
    assert_eq!(json!(host.instance("web-0").status.unwrap().addresses), json!(["10.2.0.7"]));
}

#[test]
fn a_lease_left_by_an_earlier_vm_is_not_taken_for_the_address() {
    let site = Site::default();
    let host = site.host("a");
    // A second lease for the same MAC, as a guest that names itself by machine id would get.
    let init = serving(
        "killall udhcpc; ip address flush dev eth0; sleep 1; udhcpc -q -C -x 0x3d:ff0102030405 -r 192.168.122.9 -s /etc/lease",
    );
    host.up(&site.manifest("web", json!({"initFile": init}))).ok();
    assert_eq!(host.sh("virsh net-dhcp-leases default | grep -c ipv4").ok(), "2");
    assert_eq!(json!(host.instance("web-0").status.unwrap().addresses), json!(["192.168.122.9"]));
    host.replace_with(&site.manifest("web", json!({}))).ok();
    assert_ne!(json!(host.instance("web-0").status.unwrap().addresses), json!(["192.168.122.9"]));
    assert_eq!(host.page("web", ""), "hello");
}

#[test]
fn a_volume_outlives_its_vms_until_it_is_purged() {
    let site = Site::default();
    let host = site.host("a");
    host.sh("mkdir fast").ok();
    let _daemon = host.daemon("--pool fast=fast");
    let volumes = json!([{"name": "data", "size": "8Mi", "pool": "fast"}, {"name": "scratch", "size": "1Gi", "reclaim": "Delete"}]);
    let manifest = site.manifest(
        "db",
        json!({"initFile": serving(COUNT_ON_VOLUME), "spec": {"volumes": volumes}}),
    );
    host.up(&manifest).ok();
    host.nodeboot("purge db-0.data").fails(&["the VM of db-0 has it"]);
    host.nodeboot("replace db-0").ok();
    assert_eq!(host.page("db", "seen"), "xx 16384");

    host.nodeboot("down db").says(&["volume db-0.data is kept"]).ok();
    host.assert_empty();
    let left: Vec<NodeVolume> = host.get("volumes");
    assert_eq!(
        json!(left.iter().map(|one| (&one.metadata.name, &one.status)).collect::<Vec<_>>()),
        json!([["db-0.data", {"phase": "Released"}]])
    );
    host.up(&manifest).ok();
    assert_eq!(host.page("db", "seen"), "xxx 16384");

    host.nodeboot("stop db-0").ok();
    host.sh("mkdir away; mv fast/*.raw away").ok();
    host.nodeboot("start db-0").fails(&["VolumeLost"]);
    assert_eq!(host.instance("db-0").cause().reason, Reason::VolumeLost);
    assert_eq!(
        host.get::<NodeVolume>("volumes db-0.data")[0].status.as_ref().unwrap().phase,
        VolumePhase::Lost
    );
    host.sh("test ! -e fast/*.raw; mv away/* fast").ok();
    host.wait_for_phase("db-0", Phase::Ready);
    assert_eq!(
        host.get::<NodeVolume>("volumes db-0.data")[0].status.as_ref().unwrap().phase,
        VolumePhase::InUse
    );

    host.nodeboot("down db").ok();
    host.nodeboot("purge db-0.data").ok();
    assert_eq!(
        (host.sh("ls fast").ok(), host.get::<NodeVolume>("volumes").len()),
        (String::new(), 0)
    );
}

#[test]
fn the_cache_keeps_what_vms_and_revisions_need_and_collects_the_rest() {
    let site = Site::default();
    let host = site.host("a");
    let _daemon = host.daemon("--cache-high-water 1Mi");
    let blank = |byte: u8| {
        let image = site.artifact(&byte.to_string(), vec![byte; 2 << 20]);
        let spec = json!({"services": [], "stopTimeout": "1s"});
        host.replace_with(
            &site.manifest("blank", json!({"osImage": image, "initFile": null, "spec": spec})),
        )
        .ok();
    };
    let cached =
        || host.sh("nodeboot-images list -o json | jq -r '.[].source[-1:]' | sort | xargs").ok();
    [1, 2, 3, 4].into_iter().for_each(blank);
    nodeboot_tests::eventually("the daemon to collect", || !cached().contains('1'));
    host.sh("nodeboot-images gc").ok();
    assert_eq!(cached(), "3 4");

    host.nodeboot("stop blank-0").ok();
    host.sh("rm data/cache/v1/holds/*; nodeboot-images gc").ok();
    assert_eq!(cached(), "4");
    host.sh("rm -r data/cache").ok();
    host.nodeboot("start blank-0").ok();
}
