//! What a large fleet costs, with the real API server and controller, and simulated hosts.

mod simulated;

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use nodeboot_api::NodeConfig;
use nodeboot_tests::{Cluster, Site, Target::AtMost, compare, eventually, report, verdict};
use serde_json::json;

const REPLICAS: u32 = 100;
const INSTANCES_A_HOST: u32 = 50;
/// Longer than a host may be silent, so that the controller's own timers have run.
const REST: Duration = Duration::from_secs(45);
/// Longer than the controller waits between two plans.
const QUIET: Duration = Duration::from_secs(5);

struct Cost {
    writes: f64,
    writes_at_rest: f64,
    peak_mib: f64,
    controller_seconds: f64,
    api_server_seconds: f64,
}

fn main() -> ExitCode {
    let [small, large] = [1_000, 10_000].map(converge);
    report("writes for each of 10,000 instances", large.writes / 1e4, 6.0);
    report("the same with a real daemon, of 6", with_a_real_daemon(6), 6.0);
    report("writes at rest, heartbeats aside", large.writes_at_rest, 0.0);
    report("the controller's peak MiB", large.peak_mib, 150.0);
    compare(
        "its processor seconds",
        large.controller_seconds,
        ("the API server", large.api_server_seconds),
        AtMost(0.5),
    );
    let growth = |figure, of: fn(&Cost) -> f64| {
        compare(figure, of(&large) / 1e4, ("at 1,000", of(&small) / 1e3), AtMost(1.3))
    };
    growth("its ms for each instance", |cost| cost.controller_seconds * 1e3);
    growth("the API server's ms for each", |cost| cost.api_server_seconds * 1e3);
    growth("writes for each", |cost| cost.writes);
    verdict()
}

fn converge(instances: u32) -> Cost {
    let site = Site::default();
    let cluster = Cluster::new(&site);
    let controller = cluster.controller_with("--metrics-address 127.0.0.1:9090");
    eventually("the controller", || site.curl("127.0.0.1:9090/readyz").succeeded());
    let pids = [&controller.pid, &cluster.api_server.as_ref().unwrap().pid];
    let config =
        |number| site.config(&format!("fleet-{number}"), json!({"spec": {"replicas": REPLICAS}}));
    let configs: Vec<NodeConfig> = (0..instances / REPLICAS)
        .map(|number| serde_json::from_value(config(number)).unwrap())
        .collect();

    let fleet = simulated::Fleet::start(&site, &cluster, (instances / INSTANCES_A_HOST) as u8, 4);
    let (began, writes_before, before) =
        (Instant::now(), cluster.writes(), pids.map(|pid| site.processor_seconds(pid)));
    fleet.declare(configs);
    let (took, after) = (began.elapsed().as_secs(), pids.map(|pid| site.processor_seconds(pid)));
    // A NodeConfig is Ready before the last of its hosts has been given its route.
    let mut writes = cluster.writes();
    eventually("the last routes", || {
        std::thread::sleep(QUIET);
        std::mem::replace(&mut writes, cluster.writes()) == writes
    });
    std::thread::sleep(REST);
    let cost = Cost {
        writes: writes - writes_before,
        writes_at_rest: cluster.writes() - writes,
        peak_mib: site.mebibytes(&controller.pid, "VmHWM"),
        controller_seconds: after[0] - before[0],
        api_server_seconds: after[1] - before[1],
    };
    let Cost { writes, peak_mib, controller_seconds, api_server_seconds, .. } = cost;
    eprintln!(
        "{instances} instances in {took} s: {writes} writes, API server {api_server_seconds:.1} s, controller {controller_seconds:.1} s and {peak_mib:.0} MiB"
    );
    eprintln!(
        "{}",
        site.sh("curl -fsS 127.0.0.1:9090/metrics | grep ^nodeboot_controller_[pw]").ok()
    );
    cost
}

/// Shows that the simulated hosts write no less than a real one does.
fn with_a_real_daemon(instances: u32) -> f64 {
    let site = Site::default();
    let (cluster, host) = (Cluster::new(&site), site.host("a"));
    let _running = (cluster.controller(), cluster.join(&host, ""));
    cluster.wait_to_see("get nodehost a -o yaml", &["membership", "publicKey"]);
    let writes = || cluster.writes_to(&["nodeinstances"]);
    let before = writes();
    cluster
        .apply(&site.config("real", json!({"spec": {"replicas": instances, "services": []}})))
        .ok();
    cluster.wait_until_ready("nodeconfig/real");
    (writes() - before) / f64::from(instances)
}
