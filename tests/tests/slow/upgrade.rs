//! An upgrade from the last release, in the documented order, with that release's own programs.

use nodeboot_api::{Exposure, Phase};
use nodeboot_tests::{
    AS_DOCKER_HUB, BUSYBOX, COUNT_ON_VOLUME, Cluster, Registry, Site, application, eventually,
    serving,
};
use serde_json::json;

#[test]
fn the_last_releases_daemon_works_under_this_controller_and_no_step_restarts_a_vm() {
    let site = Site::default();
    let (cluster, registry, host) = (Cluster::new(&site), Registry::new(&site), site.host("a"));
    let arguments = format!("--kubeconfig {} {AS_DOCKER_HUB}", cluster.enroll("a"));
    let controller = cluster.released_controller(&site.application_image());
    let daemon = host.released_daemon(&arguments);
    let apply_db = |greeting: &str, service| {
        let spec = json!({"volumes": [{"name": "data", "size": "8Mi"}], "services": [service]});
        let variables = json!([{"name": "GREETING", "value": greeting}]);
        let fields =
            json!({"initFile": serving(COUNT_ON_VOLUME), "envVars": variables, "spec": spec});
        cluster.apply(&site.config("db", fields)).ok()
    };
    let serves = |config: &str, path: &str, expected: &str| {
        eventually(expected, || {
            let mut all = cluster.list::<Exposure>("exposures").into_iter();
            let status =
                all.find(|one| one.spec.service_ref.contains(config)).and_then(|one| one.status);
            let url = status.unwrap_or_default().address.replace("tcp:", "http:");
            site.curl(&format!("{url}/{path}")).stdout.contains(expected)
        });
    };
    let processes = || Vec::from_iter(host.domains().iter().map(|one| host.qemu_pid(one)));
    let all_is_ready = || cluster.wait_until_ready("nodeconfig/db application/shop");

    let image =
        registry.index(json!({"Cmd": ["httpd", "-f", "-h", "/etc"]}), &[registry.layer(BUSYBOX)]);
    registry.push("library/app:latest", image);
    let package =
        json!({"name": "app", "image": "app", "endPoints": [{"name": "http", "port": 80}]});
    cluster.apply(&application(json!([{"name": "main", "codePackages": [package]}]))).ok();
    let plain = json!({"name": "http", "port": 80});
    apply_db("one", plain.clone());
    all_is_ready();
    let before = processes();

    site.sh("nodeboot-controller crds | kubectl apply --server-side --force-conflicts -f -").ok();
    site.sh(&format!("kill {}", controller.pid)).ok();
    let _controller = cluster.controller_with(&site.application_image());
    cluster.wait_for("condition=Serving", "nodeconfig/db nodeconfig/shop-main");
    serves("db", "", "one");
    assert_eq!(processes(), before);

    apply_db("two", plain);
    serves("db", "seen", "xx ");
    cluster.wait_for_phases("db", &[Phase::Ready]);
    let before = processes();
    apply_db("two", json!({"name": "http", "port": 80, "probe": {"path": "/seen"}}));
    cluster.wait_to_see("get nodeconfig db -o yaml", &["too old for probes"]);

    drop(daemon);
    let _daemon = host.daemon(&arguments);
    all_is_ready();
    serves("db", "", "two");
    serves("shop", "group", "staff");
    assert_eq!(processes(), before);
}
