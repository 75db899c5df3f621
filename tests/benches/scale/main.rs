//! What a large fleet costs, with the real API server and controller, and simulated hosts.

mod hosts;

use std::time::{Duration, Instant};

use kube::{
    Api, Client, Config,
    api::{ListParams, PostParams},
    config::{KubeConfigOptions, Kubeconfig},
};
use nodeboot_api::{ConditionType, NodeConfig};
use nodeboot_tests::{Cluster, Site, eventually, report};
use serde_json::json;

const REPLICAS: u32 = 100;
const INSTANCES_A_HOST: u32 = 50;
/// Longer than a host may be silent, so that the controller's own timers have run.
const REST: Duration = Duration::from_secs(45);

struct Cost {
    writes: f64,
    writes_at_rest: f64,
    peak_mib: f64,
    controller_seconds: f64,
    api_server_seconds: f64,
}

fn main() {
    let [small, large] = [1_000, 10_000].map(converge);
    println!();
    report("writes for each of 10,000 instances", large.writes / 1e4, 6.0);
    report("writes at rest, heartbeats aside", large.writes_at_rest, 0.0);
    report("the controller's peak MiB", large.peak_mib, 150.0);
    report(
        "its processor time / the API server's",
        large.controller_seconds / large.api_server_seconds,
        0.5,
    );
    report(
        "growth in its time for each instance",
        large.controller_seconds / small.controller_seconds / 10.0,
        1.3,
    );
    report(
        "growth in the API server's",
        large.api_server_seconds / small.api_server_seconds / 10.0,
        1.3,
    );
    report("growth in writes for each instance", large.writes / small.writes / 10.0, 1.3);
    report("writes for each of 6 instances on a real daemon", with_a_real_daemon(6), 6.0);
}

fn converge(instances: u32) -> Cost {
    let site = Site::default();
    let cluster = Cluster::new(&site);
    let controller = cluster.controller_with("--metrics-address 127.0.0.1:9090");
    eventually("the controller", || site.curl("127.0.0.1:9090/readyz").succeeded());
    let pids = [&controller.pid, &cluster.api_server.as_ref().unwrap().pid];
    let config = |number| {
        site.config(
            &format!("fleet-{number}"),
            json!({"spec": {"replicas": REPLICAS, "services": []}}),
        )
    };
    let configs: Vec<NodeConfig> = (0..instances / REPLICAS)
        .map(|number| serde_json::from_value(config(number)).unwrap())
        .collect();

    // The hosts' runtime has threads of its own, so that measuring does not hold their heartbeats up.
    let (kubeconfig, (alive, end)) =
        (Kubeconfig::read_from(&cluster.kubeconfig).unwrap(), std::sync::mpsc::channel::<()>());
    let runtime = site.on_network(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let handle = runtime.handle().clone();
        std::thread::spawn(move || runtime.block_on(runtime.spawn_blocking(move || end.recv())));
        handle
    });
    let set_up = async move {
        let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
            .await
            .unwrap();
        let client = Client::try_from(config).unwrap();
        for number in 0..instances / INSTANCES_A_HOST {
            hosts::start(client.clone(), number as u8).await;
        }
        client
    };
    let client = runtime.block_on(runtime.spawn(set_up)).unwrap();
    eventually("the hosts to be told of the cluster", || {
        cluster
            .list::<nodeboot_api::NodeHost>("nodehosts")
            .iter()
            .all(|host| host.spec.membership.is_some())
    });

    let (began, writes_before, before) =
        (Instant::now(), cluster.writes(), pids.map(|pid| site.processor_seconds(pid)));
    runtime.block_on(runtime.spawn(declare_and_wait(client, configs))).unwrap();
    let (took, after) = (began.elapsed().as_secs(), pids.map(|pid| site.processor_seconds(pid)));
    let writes = cluster.writes();
    std::thread::sleep(REST);
    let cost = Cost {
        writes: writes - writes_before,
        writes_at_rest: cluster.writes() - writes,
        peak_mib: site.mebibytes(&controller.pid, "VmHWM"),
        controller_seconds: after[0] - before[0],
        api_server_seconds: after[1] - before[1],
    };
    let Cost { writes, peak_mib, controller_seconds, api_server_seconds, .. } = cost;
    println!(
        "{instances} instances in {took} s: {writes} writes, API server {api_server_seconds:.1} s, controller {controller_seconds:.1} s and {peak_mib:.0} MiB"
    );
    println!(
        "{}",
        site.sh("curl -fsS 127.0.0.1:9090/metrics | grep ^nodeboot_controller_[pw]").ok()
    );
    drop(alive);
    cost
}

async fn declare_and_wait(client: Client, configs: Vec<NodeConfig>) {
    let api = Api::<NodeConfig>::namespaced(client, "default");
    for config in &configs {
        api.create(&PostParams::default(), config).await.unwrap();
    }
    let is_ready = |config: &NodeConfig| {
        config.status.as_ref().is_some_and(|now| now.conditions.holds(ConditionType::Ready))
    };
    while !api.list(&ListParams::default()).await.unwrap().iter().all(is_ready) {
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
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
