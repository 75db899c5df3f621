//! What one change costs the controller among few NodeConfigs and among many, on simulated hosts.

mod simulated;

use std::process::ExitCode;

use kube::{
    Api,
    api::{Patch, PatchParams},
    runtime::wait::await_condition,
};
use nodeboot_api::{Exposure, NodeConfig};
use nodeboot_tests::{Cluster, Site, Target::AtMost, compare, eventually, verdict};
use serde_json::json;

const CONFIGS_A_HOST: u32 = 20;
const CHANGES: u32 = 100;

fn main() -> ExitCode {
    let [few, many] = [200, 2000].map(milliseconds_a_change);
    compare("processor ms, among 2,000", many, ("among 200", few), AtMost(2.0));
    verdict()
}

/// Each NodeConfig has one VM and a TLS service. Each change replaces one VM.
fn milliseconds_a_change(count: u32) -> f64 {
    let site = Site::default();
    let cluster = Cluster::new(&site);
    let controller = cluster.controller();
    let fleet = simulated::Fleet::start(&site, &cluster, (count / CONFIGS_A_HOST) as u8, 2);
    let service = json!({"name": "http", "port": 80, "expose": {"tls": {"enabled": true}}});
    let config =
        |number| site.config(&format!("c{number}"), json!({"spec": {"services": [service]}}));
    fleet.declare(
        (0..count).map(|number| serde_json::from_value(config(number)).unwrap()).collect(),
    );
    eventually("the Exposures", || {
        let statuses =
            cluster.list::<Exposure>("exposures").into_iter().filter_map(|one| one.status);
        statuses.filter(|status| status.ready).count() == count as usize
    });
    eventually("the endpoints", || {
        cluster.kubectl("get endpointslices -o name").ok().lines().count() > count as usize
    });

    let before = site.processor_seconds(&controller.pid);
    (0..CHANGES).for_each(|number| fleet.run(|api| roll_out_a_new_init(api, format!("c{number}"))));
    (site.processor_seconds(&controller.pid) - before) * 1e3 / f64::from(CHANGES)
}

async fn roll_out_a_new_init(api: Api<NodeConfig>, name: String) {
    let patch = Patch::Merge(json!({"initFile": "true"}));
    let changed = api.patch(&name, &PatchParams::default(), &patch).await.unwrap();
    let is_done = |config: Option<&NodeConfig>| {
        let ready = config.filter(|one| simulated::is_ready(one));
        let status = ready.and_then(|one| one.status.as_ref());
        status.is_some_and(|now| now.observed_generation == changed.metadata.generation)
    };
    await_condition(api, &name, is_done).await.unwrap();
}
