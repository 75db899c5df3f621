//! The alert rules and the dashboard, with a real Prometheus.

use nodeboot_tests::{
    Cluster, Run, Site, backup_secret, backup_to, eventually, operation, repository,
};
use serde_json::{Value, json};

#[test]
fn each_alert_fires_for_its_fault_and_not_before() {
    let (site, root) = (Site::default(), repository().display());
    site.sh(&format!("promtool test rules {root}/tests/alerts.yaml")).says(&["SUCCESS"]).ok();
    let rule = format!(
        "helm template {root}/deploy/chart --kube-version 1.32.0 --set prometheusRule.enabled=true -s templates/alerts.yaml"
    );
    site.sh(&format!("{rule} | kubectl annotate --local -f - -o json unused- | jq .spec >rules; promtool check rules rules")).says(&["6 rules"]).ok();
}

#[test]
fn every_query_of_the_dashboard_and_every_metric_of_the_alerts_has_data() {
    let site = Site::default();
    let (cluster, host) = (Cluster::new(&site), site.host("a"));
    let _controller = cluster.controller_with("--metrics-address 127.0.0.1:9091");
    let _daemon =
        cluster.join(&host, &format!("--metrics-address {}:9091 --backup-root .", host.address()));
    let targets = ["127.0.0.1:9091".into(), format!("{}:9091", host.address())];
    let settings = json!({"global": {"scrape_interval": "2s"}, "scrape_configs": [{"job_name": "all", "static_configs": [{"targets": targets}]}]});
    let settings = site.write("prometheus.json", settings.to_string());
    let _prometheus = site.spawn("prometheus", &format!("prometheus --config.file {settings} --storage.tsdb.path tsdb --web.listen-address 127.0.0.1:9090"));
    cluster.apply(&backup_secret("sesame")).ok();
    let spec = json!({"volumes": [{"name": "data", "size": "8Mi"}], "backup": backup_to("site")});
    cluster.apply(&site.config("db", json!({"spec": spec}))).ok();
    cluster.wait_until_ready("nodeconfig/db");
    cluster.apply(&operation("backup", json!({"instance": "db-0", "backup": {}}))).ok();

    let read =
        |name| std::fs::read_to_string(repository().join("deploy/monitoring").join(name)).unwrap();
    let (dashboard, alerts) =
        (serde_json::from_str::<Value>(&read("dashboard.json")).unwrap(), read("alerts.yaml"));
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries = targets.map(|target| {
        target["expr"]
            .as_str()
            .unwrap()
            .replace("$namespace", "default")
            .replace("$__rate_interval", "5m")
    });
    let words = alerts.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    let metrics = words.filter(|word| word.starts_with("nodeboot_")).map(String::from);
    let not_zero = [
        "cpu_seconds_total",
        "memory_bytes",
        "disk_bytes",
        "disk_read_bytes_total",
        "network_transmit_bytes_total",
    ];
    let all = Vec::from_iter(
        queries.chain(metrics).chain(not_zero.map(|name| format!("nodeboot_vm_{name} > 0"))),
    );
    assert!(all.len() > 25);
    for query in all {
        eventually(&query, || {
            let answer = site
                .command("curl")
                .args([
                    "-sS",
                    "127.0.0.1:9090/api/v1/query",
                    "--data-urlencode",
                    &format!("query={query}"),
                ])
                .run();
            answer.stdout.contains("\"value\"")
        });
    }
    host.sh(&format!("curl -fsS {}:9091/metrics | promtool check metrics", host.address())).ok();
    host.nodeboot("top").says(&["WRITTEN/S", "db-0", "MiB"]).ok();
}
