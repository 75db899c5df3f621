//! A live move, beside `virsh migrate` of the same VM and disks.

use std::{cell::Cell, process::ExitCode};

use nodeboot_tests::{
    Cluster, Host, Site, Target::AtMost, Tripwire, compare, eventually, median, node_network,
    on_network, operation, verdict,
};
use serde_json::json;

const ROUNDS: usize = 5;
/// Each host has its own at this path.
const COPY: &str = "/var/lib/libvirt/copy";

fn pause(host: &Host, domain: &str) -> f64 {
    let script =
        format!("virsh domjobinfo --completed {domain} | awk '/^Total downtime/ {{ print $3 }}'");
    host.sh(&script).ok().parse().unwrap()
}

fn main() -> ExitCode {
    let site = Site::default();
    let (cluster, hosts) = (Cluster::new(&site), [site.host("a"), site.host("b")]);
    let (_controller, _daemons) =
        (cluster.controller(), hosts.each_ref().map(|host| cluster.join(host, "")));
    cluster.wait_for_hosts(2);
    cluster.apply(&node_network("default", "inside", json!({}))).ok();
    let mut fields = on_network("default", "inside", 1);
    fields["spec"]["volumes"] = json!([{"name": "data", "size": "2Gi"}]);
    fields["spec"]["prewarm"] = true.into();
    cluster.apply(&site.config("db", fields)).ok();
    cluster.wait_until_ready("nodeconfig/db");
    let first = usize::from(hosts[0].domains().is_empty());
    let domain = hosts[first].domain("db-0");
    hosts[first]
        .sh(&format!(
            "openssl rand $((1 << 30)) | dd of=$(echo data/volumes/*.raw) bs=1M conv=notrunc
cp -a data/instances/*/vm {COPY}; cp -a data/volumes/*.raw {COPY}/data.raw
virsh dumpxml --inactive {domain} | sed -E \"s|$PWD/data/instances/[^/]*/vm|{COPY}|; s|$PWD/data/volumes/[^']*|{COPY}/data.raw|
    /<uuid>/d; /<nodeboot:/d; /<interface/,/<.interface/d; s|<name>.*</name>|<name>same</name>|\" >same.xml
cp -a {COPY} ../empty; cd ../empty; truncate -s 0 data.raw; truncate -s 2G data.raw
size=$(qemu-img info --output json root.qcow2 | jq '.[\"virtual-size\"]')
qemu-img create -q -f qcow2 -F qcow2 -b base.qcow2 root.qcow2 $size; virsh create $OLDPWD/same.xml"
        ))
        .ok();
    eventually("its boot", || {
        hosts[first].sh(&format!("test $(grep -c 'guest: up' {COPY}/console.log) = 2")).succeeded()
    });
    // Only to reach the other host's libvirt.
    let sockets = hosts.each_ref().map(Tripwire::new);

    let place = Cell::new(first);
    let round = |number: usize| {
        let (from, to) = (place.get(), 1 - place.get());
        place.set(to);
        let name = format!("move-{number}");
        let path = site.write(
            "move.json",
            operation(&name, json!({"instance": "db-0", "move": {"mode": "Live"}})).to_string(),
        );
        let ours = site.time("", &format!("kubectl create -f {path}; kubectl wait --for condition=Complete --timeout 5m nodeoperation/{name}"));
        let our_pause = pause(&hosts[to], &domain);
        eventually("the old copy to go", || {
            hosts[from].files().is_empty()
                && !cluster.kubectl("get nodehosts -o yaml").ok().contains("staleCopies")
        });
        hosts[to].sh(&format!("rm -rf {COPY}; cp -a ../empty {COPY}")).ok();
        // Not --live, as the guest is emulated: ours too is paused while its memory is copied.
        let flags = "--copy-storage-inc --copy-storage-synchronous-writes --auto-converge";
        let theirs = hosts[from].time(
            "",
            &format!(
                "virsh migrate same '{}' {flags} --migrateuri tcp://{}",
                sockets[to].uri,
                hosts[to].address()
            ),
        );
        [ours, theirs, our_pause, pause(&hosts[to], "same")]
    };
    let rounds = Vec::from_iter((0..=ROUNDS).map(round).skip(1));
    let [ours, theirs, our_pause, their_pause] =
        [0, 1, 2, 3].map(|figure| median(rounds.iter().map(|round| round[figure])));
    compare("seconds for a live move", ours, ("virsh migrate", theirs), AtMost(1.2));
    compare(
        "ms for which the guest is paused",
        our_pause,
        ("virsh migrate", their_pause),
        AtMost(1.5),
    );
    verdict()
}
