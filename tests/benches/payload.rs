//! The controller's memory with 1,000 replicas of the largest NodeConfig, on simulated hosts.

mod simulated;

use std::process::ExitCode;

use nodeboot_tests::{Cluster, Site, eventually, report, verdict};
use serde_json::{Value, json};

const REPLICAS: usize = 1000;
/// Half the limit in deploy/chart/values.yaml.
const MOST_MIB: f64 = 256.0;

/// Within 2 KiB of both limits: 512 KiB that is sealed, and 32 KiB that is not.
fn largest(site: &Site) -> Value {
    let variables = ["A", "B"].map(|name| json!({"name": name, "value": "v".repeat(127 << 10)}));
    let domains = vec![format!("{0}.{0}", "d".repeat(57)); 32];
    let networks = vec![json!({"network": "default", "searchDomains": domains}); 8];
    let spec = json!({"replicas": REPLICAS, "services": [], "networks": networks});
    let init = "#".repeat(192 << 10);
    site.config("large", json!({"initFile": init, "envVars": variables, "spec": spec}))
}

fn main() -> ExitCode {
    let site = Site::default();
    let cluster = Cluster::new(&site);
    let start = || cluster.controller_with("--metrics-address 127.0.0.1:9090");
    let counts_all = || {
        let ready = format!("nodeboot_instances{{phase=\"Ready\"}} {REPLICAS}");
        eventually("a plan", || site.curl("127.0.0.1:9090/metrics").stdout.contains(&ready));
    };
    let controller = start();
    let fleet = simulated::Fleet::start(&site, &cluster, 20, 1);
    let config = largest(&site);
    site.sh(&format!("nodeboot check -f {}", site.write("large.json", config.to_string()))).ok();
    fleet.declare(vec![serde_json::from_value(config).unwrap()]);
    counts_all();
    report("the controller's peak MiB", site.mebibytes(&controller.pid, "VmHWM"), MOST_MIB);

    drop(controller);
    let controller = start();
    counts_all();
    report("that of one that starts then", site.mebibytes(&controller.pid, "VmHWM"), MOST_MIB);
    verdict()
}
