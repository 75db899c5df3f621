//! What the daemon costs when idle and for each VM, and how 20 VMs start at once.

use std::{process::ExitCode, time::Duration};

use nodeboot_tests::{Cluster, Site, Target::AtMost, compare, report, side_by_side, verdict};
use serde_json::json;

const VMS: u32 = 20;
const MOST_MIB: f64 = 32.0;
/// Longer than a worker's five minutes between looks, so that those are counted.
const IDLE: Duration = Duration::from_secs(310);

fn main() -> ExitCode {
    let site = Site::default();
    let host = site.host("a");
    let daemon = host.daemon("");
    let number = |script: String| host.sh(&script).ok().parse::<f64>().unwrap();
    // The rest of what is resident is mapped from files, and the kernel can drop it.
    let anonymous = || host.mebibytes(&daemon.pid, "RssAnon");
    let cpu_seconds = || host.processor_seconds(&daemon.pid);
    let fleet = |replicas: u32| site.manifest("fleet", json!({"spec": {"replicas": replicas}}));
    // A thread that has had no work for ten seconds ends.
    let settle = || std::thread::sleep(Duration::from_secs(15));

    host.up(&fleet(1)).ok();
    settle();
    let with_one = anonymous();
    host.up(&fleet(VMS)).ok();
    settle();
    let before = cpu_seconds();
    std::thread::sleep(IDLE);
    let (busy, with_all) = (cpu_seconds() - before, anonymous());
    report(&format!("MiB of RssAnon, idle with {VMS} VMs"), with_all, MOST_MIB);
    report("percent of a core, idle", 100.0 * busy / IDLE.as_secs_f64(), 0.1);
    report("the same for each further VM", (with_all - with_one) / f64::from(VMS - 1), 0.25);
    report("processes of ours", number("pgrep -c nodeboot".into()), 1.0);

    let up = format!("nodeboot up --wait running -f {}", fleet(VMS));
    let cut_all = "for name in $(virsh list --name); do virsh destroy $name; done";
    host.sh(&format!(
        "nodeboot down fleet; {up}
        for name in $(virsh list --name); do
            cp -a data/instances/$name/vm copy-$name
            virsh dumpxml --inactive $name | sed -E \"s|$PWD/data/instances/[^/]*/vm|$PWD/copy-$name|; /<uuid>/d; /<nodeboot:/d; s|<name>|&same-|\" >same-$name.xml
        done
        nodeboot down fleet; for xml in same-*.xml; do virsh define $xml; done"
    ))
    .ok();
    let time = |script: &str, afterwards: &str| (host.time("", script), host.sh(afterwards).ok()).0;
    let in_parallel = format!("ls same-*.xml | sed s/.xml// | xargs -n 1 -P {VMS} virsh start");
    let [ours, virsh] =
        side_by_side(3, [&|| time(&up, "nodeboot down fleet"), &|| time(&in_parallel, cut_all)]);
    compare(&format!("seconds to start {VMS} VMs"), ours, ("virsh start", virsh), AtMost(1.25));

    let (cluster, member) = (Cluster::new(&site), site.host("b"));
    let (_controller, joined) = (cluster.controller(), cluster.join(&member, ""));
    cluster.apply(&site.config("web", json!({}))).ok();
    cluster.wait_until_ready("nodeconfig/web");
    settle();
    let in_a_cluster = member.mebibytes(&joined.pid, "RssAnon");
    report("MiB of RssAnon, idle in a cluster with 1 VM", in_a_cluster, MOST_MIB);
    verdict()
}
