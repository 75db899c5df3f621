//! What a bake that takes a minute costs a site, and what it costs each further replica.

use std::{process::ExitCode, time::Instant};

use nodeboot_tests::{
    Cluster, DEFAULT_ROUTE, Site, Target::AtMost, compare, report, side_by_side, verdict,
};
use serde_json::json;

fn main() -> ExitCode {
    let site = Site::default();
    let (cluster, hosts) = (Cluster::new(&site), ["a", "b", "c"].map(|name| site.host(name)));
    let _running = (cluster.controller(), hosts.each_ref().map(|host| cluster.join(host, "")));
    cluster.wait_for_hosts(3);
    let [began, package] = [("began", 0), ("package", 4 << 20)]
        .map(|(name, size)| site.origin.publish(name, vec![1; size]));
    let script = format!("{DEFAULT_ROUTE}; wget -q {began} {package}; sleep 60");
    let configs = [("baked", json!({"script": script})), ("plain", json!(null))];
    for (name, bake) in configs {
        let spec = json!({"replicas": 6, "bake": bake, "services": [], "stopTimeout": "1s"});
        cluster.apply(&site.config(name, json!({"spec": spec}))).ok();
        cluster.wait_until_ready(&format!("nodeconfig/{name}"));
    }
    report(
        "runs of the script, for six replicas on three hosts",
        site.origin.requests("began").len() as f64,
        1.0,
    );
    report("fetches of its package", site.origin.requests("package").len() as f64, 1.0);

    let scale = |name, count| {
        cluster.kubectl(&format!("scale nodeconfig {name} --replicas {count}")).ok();
        cluster.wait_for(
            &format!("jsonpath={{.status.readyReplicas}}={count}"),
            &format!("nodeconfig/{name}"),
        );
    };
    let one_more = |name| {
        let start = Instant::now();
        scale(name, 7);
        let seconds = start.elapsed().as_secs_f64();
        scale(name, 6);
        cluster.wait_for("jsonpath={.status.replicas}=6", &format!("nodeconfig/{name}"));
        seconds
    };
    let [baked, plain] = side_by_side(7, [&|| one_more("baked"), &|| one_more("plain")]);
    compare("seconds to a further Ready replica", baked, ("with no bake", plain), AtMost(1.1));
    verdict()
}
