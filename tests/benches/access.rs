//! What it costs to reach VMs from a workstation, and to watch them.

use std::{process::ExitCode, time::Duration};

use nodeboot_tests::{
    Cluster, Site,
    Target::{AtLeast, AtMost},
    compare, eventually, report, side_by_side, verdict,
};
use serde_json::json;

const MEBIBYTES: u32 = 512;
const SCRAPES: u32 = 50;

fn main() -> ExitCode {
    let site = Site::default();
    let (cluster, host) = (Cluster::new(&site), site.host("a"));
    let controller = cluster.controller_with_access(9443, "");
    let daemon = cluster.join(&host, "--metrics-address 127.0.0.1:9090 --overcommit-cpus 20");
    let tenant = cluster.workstation("default", "nodeboot-tenant");
    cluster.apply(&site.config("web", json!({}))).ok();
    cluster.wait_until_ready("nodeconfig/web");

    // An emulated guest would hide the difference, so nginx on the host takes its address.
    let guest = cluster.instances("web").remove(0).status.unwrap().addresses[0];
    let settings = "daemon off; user root; pid nginx.pid; events {} http { access_log off; sendfile on; server { listen 8080; root .; } }";
    host.sh(&format!("ip address add {guest}/32 dev lo; truncate -s {MEBIBYTES}M file")).ok();
    let _nginx = host
        .spawn("nginx", &format!("nginx -p . -e stderr -c {}", site.write("nginx.conf", settings)));
    // For the API server's proxy, the same nginx is a pod.
    let pod = json!({"hostNetwork": true, "automountServiceAccountToken": false, "containers": [{"name": "a", "image": "a"}]});
    cluster
        .apply(
            &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "file"}, "spec": pod}),
        )
        .ok();
    let status = json!({"status": {"podIP": host.address(), "podIPs": [{"ip": host.address()}]}});
    cluster
        .kubectl(&format!("patch pod file --subresource status --type merge -p '{status}'"))
        .ok();
    let _forward = tenant.spawn("forward", "kubectl nodeboot port-forward web 8080");
    eventually("the port", || site.log("forward").contains("Forwarding"));
    let speed = |from: &str| {
        f64::from(MEBIBYTES) / site.time("", &format!("curl -fsS --http1.1 {from}/file"))
    };
    let proxy = "--cacert ca.crt --oauth2-bearer lab https://10.77.0.1:6443/api/v1/namespaces/default/pods/file:8080/proxy";
    let [ours, theirs] = side_by_side(5, [&|| speed("127.0.0.1:8080"), &|| speed(proxy)]);
    compare(
        "MiB a second through port-forward",
        ours,
        ("the API server's proxy", theirs),
        AtLeast(0.5),
    );
    host.sh(&format!("ip address delete {guest}/32 dev lo")).ok();

    // Written on the host, and rotated as virtlogd does, since a guest writes far more slowly.
    let flood = "cd data/instances/*/vm; while yes a line of a flood | head -c 2M >>init.log; do sleep 0.2; mv init.log init.log.0; done";
    let flood = host.spawn("flood", &format!("bash {}", site.write("flood", flood)));
    let follower =
        tenant.spawn("follower", "bash -c 'exec kubectl-nodeboot logs -f web >/dev/null'");
    let memory_after = |seconds| {
        std::thread::sleep(Duration::from_secs(seconds));
        let on_the_site =
            [&controller, &follower].map(|process| site.mebibytes(&process.pid, "RssAnon"));
        host.mebibytes(&daemon.pid, "RssAnon") + on_the_site.iter().sum::<f64>()
    };
    let (early, late) = (memory_after(6), memory_after(54));
    let written =
        site.sh(&format!("awk '/^wchar/ {{ print $2 / 2^20 }}' /proc/{}/io", follower.pid)).ok();
    eprintln!("The follower has printed {written} MiB.");
    assert!(written.parse::<f64>().unwrap() > 100.0);
    compare(
        "MiB of all three programs after a minute of a flooding log",
        late,
        ("after 6 s", early),
        AtMost(1.1),
    );
    drop((follower, flood));

    cluster.kubectl("scale nodeconfig web --replicas 20").ok();
    cluster.wait_for("jsonpath={.status.readyReplicas}=20", "nodeconfig/web");
    let before = host.processor_seconds(&daemon.pid);
    for _ in 0..SCRAPES {
        // Longer than the daemon keeps libvirt's answer.
        let scraped = host.sh("sleep 0.6; curl -fsS 127.0.0.1:9090/metrics").ok();
        assert_eq!(scraped.matches("nodeboot_vm_cpu_seconds_total{").count(), 20);
    }
    let each = (host.processor_seconds(&daemon.pid) - before) / f64::from(SCRAPES);
    report("the daemon's processor ms for a scrape of 20 VMs", 1000.0 * each, 20.0);
    verdict()
}
