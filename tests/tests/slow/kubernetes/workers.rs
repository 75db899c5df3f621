//! Workers that join the lab's API server, and run pods.

use std::fs;

use nodeboot_tests::{
    Cluster, Process, Registry, Site, commands_in, documents, eventually, eventually_some, program,
    repository,
};
use serde_json::{Value, json};

use super::examples::{example, registry};

/// In place of a network add-on and kube-proxy: worker N is 10.77.0.10N, and its pods are in 10.244.N.0/24.
const POD_NETWORK: &str = r#"mkdir -p /etc/cni/net.d; other=$((1 - NODEBOOT_ORDINAL))
cat >/etc/cni/net.d/lab.conflist <<END
{"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "bridge", "isDefaultGateway": true,
  "ipam": {"type": "host-local", "subnet": "10.244.$NODEBOOT_ORDINAL.0/24"}}]}
END
ip route add 10.244.$other.0/24 via 10.77.0.10$other
iptables -t nat -A PREROUTING -d 10.96.0.1 -p tcp -j DNAT --to 10.77.0.1:6443
iptables -t nat -A POSTROUTING -d 10.77.0.1 -j MASQUERADE
"#;

/// What `kubeadm init` would have added to the lab's API server.
fn complete_the_control_plane(site: &Site, cluster: &Cluster) -> [Process; 2] {
    let version = site.sh("kubeadm version -o short").ok();
    let settings = [
        json!({"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "InitConfiguration",
            "localAPIEndpoint": {"advertiseAddress": "10.77.0.1"}, "nodeRegistration": {"criSocket": "unix:///none"}}),
        json!({"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration",
            "controlPlaneEndpoint": "10.77.0.1:6443", "kubernetesVersion": version}),
    ];
    site.write("kubeadm.yaml", documents(&settings));
    for phase in ["upload-config kubeadm", "upload-config kubelet", "bootstrap-token"] {
        site.sh(&format!(
            "kubeadm init phase {phase} --config kubeadm.yaml --kubeconfig .kube/config"
        ))
        .ok();
    }
    cluster
        .kubectl(
            "create clusterrolebinding kubelets --clusterrole system:kubelet-api-admin --user api",
        )
        .ok();
    let flags = "--kubeconfig .kube/config --leader-elect=false --secure-port 0";
    let controllers = "--root-ca-file ca.crt --controllers bootstrapsigner,deployment,replicaset,nodelifecycle,podgc,root-ca-cert-publisher";
    [
        site.spawn("scheduler", &format!("kube-scheduler {flags}")),
        site.spawn("more-controllers", &format!("kube-controller-manager {flags} {controllers}")),
    ]
}

/// Follows the last stage of deploy/Containerfile, with this build's program for the first stage's.
fn push_the_controllers_image(registry: &Registry) {
    let recipe = fs::read_to_string(repository().join("deploy/Containerfile")).unwrap();
    let mut lines = recipe.rsplit("FROM ").next().unwrap().lines();
    assert_eq!(lines.next(), Some("debian:bookworm-slim"));
    let (mut config, mut copies) = (json!({}), String::new());
    for line in lines {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["COPY", "--from=build", from, to] => {
                let built = from.strip_prefix("/source/target/release/").map(program);
                let (from, strip) = built.map_or((from.into(), ""), |path| (path, "-s"));
                copies += &format!("install -D {strip} -t .{to} {}\n", from.display());
            }
            ["USER", user] => config["User"] = user.into(),
            ["ENTRYPOINT", command] => {
                config["Entrypoint"] = serde_json::from_str(command).unwrap()
            }
            _ => panic!("the test does not know `{line}`"),
        }
    }
    let layers = [registry.debian_layer("debian"), registry.layer(&copies)];
    let name = concat!("library/nodeboot-controller:", env!("CARGO_PKG_VERSION"));
    registry.push(name, registry.image_for_pods(config, &layers));
}

/// Two pods on two Nodes where it can, which serve and print their names.
fn web_pods() -> Value {
    let labels = json!({"app": "web"});
    let command = ["sh", "-c", "hostname | tee /tmp/index.html; exec httpd -f -h /tmp"];
    let spread = json!({"maxSkew": 1, "topologyKey": "topology.nodeboot.dev/host", "whenUnsatisfiable": "DoNotSchedule",
        "nodeTaintsPolicy": "Honor", "labelSelector": {"matchLabels": labels}});
    let pod = json!({"terminationGracePeriodSeconds": 1, "topologySpreadConstraints": [spread],
        "containers": [{"name": "web", "image": "busybox:1", "command": command}]});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"},
        "spec": {"replicas": 2, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}})
}

#[test]
fn baked_workers_join_by_kubeadm_run_pods_and_are_drained_within_a_budget() {
    let site = Site::default();
    let (cluster, hosts) = (Cluster::new(&site), ["a", "b"].map(|name| site.host(name)));
    hosts.iter().for_each(|host| host.bridge_the_uplink());
    let chart = "--set access.enabled=false,controller.joinEndpoint=https://10.77.0.1:6443,controller.replicas";
    cluster.install(&format!("{chart}=0"));
    let (registry, _control_plane) = (registry(&site), complete_the_control_plane(&site, &cluster));
    let controller = cluster.controller();
    let zone = |name| format!("--label topology.kubernetes.io/zone=zone-{name}");
    let _daemons = hosts.each_ref().map(|host| cluster.join(host, &zone(&host.name)));
    cluster.wait_for_hosts(2);

    let [network, mut workers] = example(&site, "cluster/workers.yaml");
    workers["initFile"] = (workers["initFile"].as_str().unwrap().to_owned() + POD_NETWORK).into();
    let spec = &mut workers["spec"];
    (spec["replicas"], spec["cpus"], spec["memory"]) = (2.into(), 1.into(), "1536Mi".into());
    (spec["disk"], spec["stopTimeout"]) = ("4Gi".into(), "1s".into());
    spec["networks"][0]["addresses"] = json!(["10.77.0.100/24", "10.77.0.101/24"]);
    spec["joinCluster"]["taints"] =
        json!([{"key": "example.com/batch", "effect": "PreferNoSchedule"}]);
    site.write("deploy/examples/cluster/workers.yaml", documents(&[network, workers.clone()]));
    site.sh(commands_in("kubernetes.md").last().unwrap()).ok();
    let kubelet =
        format!("packages/kubelet_{}_amd64.deb", &site.sh("kubeadm version -o short").ok()[1..]);
    assert_eq!(site.origin.requests(&kubelet).len(), 1);

    let instances = cluster.instances("workers");
    let nodes =
        Vec::from_iter(instances.iter().map(|one| one.spec.vm.clone().unwrap().join.unwrap().node));
    assert_ne!(instances[0].spec.host, instances[1].spec.host);
    for (ordinal, host) in instances.iter().map(|one| &one.spec.host).enumerate() {
        let (id, zone) = (
            format!("providerID: nodeboot://default/workers-{ordinal}"),
            format!("topology.kubernetes.io/zone: zone-{host}"),
        );
        let parts =
            [&*id, &zone, "node-role.kubernetes.io/worker", "example.com/batch", "containerd://"];
        cluster.wait_to_see(&format!("get node {} -o yaml", nodes[ordinal]), &parts);
    }
    eventually("the tokens to go", || {
        cluster
            .kubectl("get secrets -n kube-system -l nodeboot.dev/bootstrap-token -o name")
            .ok()
            .is_empty()
    });

    cluster.apply(&web_pods()).ok();
    cluster.wait_for("jsonpath={.status.readyReplicas}=2", "deployment/web");
    let pods_on = |node: &str, field: &str| {
        cluster
            .kubectl(&format!(
                "get pods --field-selector spec.nodeName={node} -o jsonpath={{.items[*]{field}}}"
            ))
            .ok()
    };
    let [first, second] = [0, 1].map(|index| pods_on(&nodes[index], ".metadata.name"));
    cluster.wait_to_see(&format!("logs {second}"), &[&second]);
    let fetch = format!("exec {first} -- wget -qO - {}", pods_on(&nodes[1], ".status.podIP"));
    cluster.wait_to_see(&fetch, &[&second]);

    cluster.kubectl("create pdb web --selector app=web --min-available 2").ok();
    (workers["envVars"], workers["spec"]["update"]) =
        (json!([{"name": "NEW"}]), json!({"partition": 1}));
    cluster.apply(&workers).ok();
    cluster
        .wait_to_see("get nodeconfig workers -o wide", &["Draining", &second, "disruption budget"]);
    assert_eq!(cluster.kubectl(&fetch).ok(), second);
    cluster.kubectl(r#"patch pdb web -p '{"spec": {"minAvailable": 1}}'"#).ok();
    cluster.wait_until_ready("nodeconfig/workers");
    assert_eq!(
        Vec::from_iter(cluster.instances("workers").iter().map(|one| one.spec.incarnation)),
        [1, 2]
    );
    cluster.wait_for("jsonpath={.status.readyReplicas}=2", "deployment/web");
    assert!(pods_on(&nodes[0], ".metadata.name").contains(&first));
    eventually("the evicted pod to go", || {
        !cluster.kubectl(&format!("get pod {second}")).succeeded()
    });
    assert_eq!(site.origin.requests(&kubelet).len(), 1, "a new variable bakes nothing");

    push_the_controllers_image(&registry);
    cluster.install(&format!("{chart}=1"));
    drop(controller);
    cluster.wait_for(
        "jsonpath={.status.readyReplicas}=1",
        "-n nodeboot-system deployment/nodeboot-controller",
    );
    cluster
        .kubectl(&format!(
            "label --overwrite nodehost {} topology.kubernetes.io/region=east",
            instances[0].spec.host
        ))
        .ok();
    cluster.wait_to_see(&format!("get node {} --show-labels", nodes[0]), &["region=east"]);
    let pod = eventually_some("its pod", || {
        cluster.list::<Value>("pods -l app.kubernetes.io/component=controller").pop()
    });
    assert_eq!(pod["status"]["containerStatuses"][0]["restartCount"], 0);
    cluster.wait_to_see(
        "exec -n nodeboot-system deployment/nodeboot-controller -- cat /proc/1/status",
        &["Uid:\t65532", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"],
    );
}
