//! One bake for a whole site.

use nodeboot_api::NodeConfig;
use nodeboot_tests::{Cluster, Site, eventually, node_network};
use serde_json::json;

use crate::fleet::{IMPATIENT, join_all, three};

#[test]
fn another_host_takes_a_bake_over_and_the_rest_fetch_an_image_that_is_the_namespaces_alone() {
    let site = Site::default();
    let (cluster, mut hosts) = (Cluster::new(&site), three(&site));
    let _controller = cluster.controller_with(IMPATIENT);
    let mut daemons = join_all(&cluster, &hosts, [""; 3]).map(Some);
    let [package, go] = [site.origin.publish("package", "installed"), site.origin.url("go")];
    let script = format!("wget -qO /srv/package {package}; until wget -q {go}; do sleep 0.2; done");
    cluster.apply(&node_network("default", "inside", json!({}))).ok();
    let spec =
        json!({"replicas": 2, "bake": {"script": script}, "networks": [{"nodeNetwork": "inside"}]});
    cluster.apply(&site.config("web", json!({"spec": spec}))).ok();
    eventually("the script to run", || !site.origin.requests("go").is_empty());
    cluster.wait_to_see("get nodeconfig web -o wide", &["Baking", "running its bake script"]);

    let baker = hosts.iter().position(|host| !host.domains().is_empty()).unwrap();
    daemons[baker] = None;
    hosts[baker].power_off();
    site.origin.publish("go", "");
    cluster.wait_until_ready("nodeconfig/web");
    assert_eq!(site.origin.requests("package").len(), 2);
    eventually("the bake VM to go", || cluster.list::<NodeConfig>("nodeconfigs").len() == 1);
    let image = cluster
        .list::<NodeConfig>("nodeconfigs")
        .remove(0)
        .status
        .unwrap()
        .bakes
        .remove(0)
        .digest
        .unwrap();
    let instances = cluster.instances("web");
    assert_ne!(instances[0].spec.host, instances[1].spec.host);
    for instance in instances {
        assert_eq!(instance.status.unwrap().image.unwrap().digest.as_ref(), Some(&image));
    }

    cluster.kubectl("create namespace other").ok();
    let guess = json!({"url": site.origin.url("absent"), "hash": image});
    cluster
        .apply(&site.config("thief", json!({"metadata": {"namespace": "other"}, "osImage": guess})))
        .ok();
    cluster.wait_to_see("get nodeconfig -n other thief -o wide", &["FetchFailed"]);

    hosts[baker].power_on();
    daemons[baker] = Some(cluster.join(&hosts[baker], ""));
    eventually("its bake VM to be erased", || {
        hosts[baker].domains().is_empty() && hosts[baker].files().is_empty()
    });
}
