//! Applications in a cluster.

use nodeboot_api::{Application, Phase};
use nodeboot_tests::{BUSYBOX, Cluster, Registry, Site, application, eventually, node_network};
use serde_json::json;

#[test]
fn services_share_a_host_and_a_crashing_container_halts_the_roll_out_of_its_own() {
    let site = Site::default();
    let (cluster, registry, hosts) =
        (Cluster::new(&site), Registry::private(&site), [site.host("a"), site.host("b")]);
    let digest = registry.push("own:1", registry.index(json!({}), &[registry.layer(BUSYBOX)]));
    let _controller = cluster.controller_with(&site.application_image());
    let _daemons = [("east", &hosts[0]), ("west", &hosts[1])].map(|(region, host)| {
        cluster.join(
            host,
            &format!(
                "--insecure-registry 10.77.0.1:5000 --label topology.kubernetes.io/region={region}"
            ),
        )
    });
    cluster.wait_for_hosts(2);
    let apply = |script: &str| {
        let package = |image: &str, script: &str| {
            json!([{"name": "Main", "image": image, "secretRef": {"name": "login"}, "command": ["sh", "-c", script],
    "endpoints": [{"name": "Listener", "port": 80}]}])
        };
        let ask = "nc -ll -p 80 -e wget -q -O - http://myBack";
        let mut shop = application(json!([
            {"name": "front", "codePackages": package(&format!("10.77.0.1:5000/own@{digest}"), ask), "networks": ["default"]},
            {"name": "myBack", "replicaCount": 2, "codePackages": package("10.77.0.1:5000/own:1", script)},
        ]));
        (shop["spec"]["location"], shop["spec"]["resourceGroup"]) = ("west".into(), "group".into());
        cluster.apply(&shop).ok()
    };
    cluster
        .apply(&site.config("shop-front", json!({"spec": {"replicas": 0, "services": []}})))
        .ok();
    apply("echo back >/tmp/index.html; httpd -f -h /tmp");
    cluster.wait_to_see(
        "get applications -o yaml",
        &["NodeConfig shop-front is somebody else's", "Secret login"],
    );
    cluster.kubectl("delete nodeconfig shop-front").ok();
    cluster.kubectl("create secret docker-registry login --docker-server 10.77.0.1:5000 --docker-username me --docker-password sesame").ok();
    cluster.wait_until_ready("application/shop");
    cluster.kubectl("get applications").says(&["SERVICES", "2/2", "Ready"]).ok();
    assert_eq!(cluster.wait_for_phases("shop-myback", &[Phase::Ready; 2]), ["b", "b"]);
    let services = cluster.list::<Application>("applications").remove(0).status.unwrap().services;
    assert_eq!((services[1].replicas, services[1].ready_replicas), (2, 2));
    let ask =
        format!("cat </dev/{}", services[0].addresses[0].replace("://", "/").replace(':', "/"));
    eventually("the back end's answer", || site.sh(&ask).stdout == "back\n");

    apply("echo out of order; exit 4");
    cluster.wait_to_see(
        "get applications -o wide",
        &["1/2", "ContainerCrashing", "service myBack", "code 4"],
    );
    cluster.wait_to_see("get applications -o yaml", &["[Main] out of order"]);
    assert_eq!(cluster.kubectl("get nodeinstances -o jsonpath={..spec.incarnation}").ok(), "1 1 2");
    assert_eq!(site.sh(&ask).ok(), "back");

    cluster.kubectl("delete application shop").ok();
    assert_eq!(cluster.kubectl("get nodeconfigs,nodeinstances,exposures -o name").ok(), "");
    hosts[1].assert_empty();
}

#[test]
fn services_on_a_node_network_spread_over_hosts_and_reach_each_other_by_name() {
    let site = Site::default();
    let (cluster, registry, hosts) =
        (Cluster::new(&site), Registry::new(&site), [site.host("a"), site.host("b")]);
    registry.push("own:1", registry.index(json!({}), &[registry.layer(BUSYBOX)]));
    let _controller = cluster.controller_with(&site.application_image());
    let _daemons =
        hosts.each_ref().map(|host| cluster.join(host, "--insecure-registry 10.77.0.1:5000"));
    cluster.wait_for_hosts(2);
    let service = |name: &str, script: &str| {
        let endpoints = json!([{"name": "http", "port": 80}]);
        let package = json!({"name": "main", "image": "10.77.0.1:5000/own:1", "command": ["sh", "-c", script], "endpoints": endpoints});
        json!({"name": name, "networks": ["inside"], "codePackages": [package]})
    };
    // By the service's name, from /etc/hosts, and by its instance's, from the overlay's DNS.
    let front = service("front", "nc -ll -p 80 -e wget -qO - http://back http://shop-back-0");
    cluster.apply(&node_network("default", "inside", json!({}))).ok();
    cluster
        .apply(&application(json!([
            front,
            service("back", "echo back >/tmp/index.html; httpd -f -h /tmp")
        ])))
        .ok();
    cluster.wait_until_ready("application/shop");
    let [front, back] =
        ["shop-front", "shop-back"].map(|name| cluster.wait_for_phases(name, &[Phase::Ready]));
    assert_ne!(front, back);
    eventually("the back end's answers", || {
        let services =
            cluster.list::<Application>("applications").remove(0).status.unwrap().services;
        services[0].addresses.iter().any(|address| {
            let socket = address.replace("://", "/").replace(':', "/");
            site.sh(&format!("cat </dev/{socket}")).stdout == "back\nback\n"
        })
    });
}
