//! VMs that become Nodes.

use nodeboot_api::{Object, manifest};
use nodeboot_tests::{Cluster, Guest, Site, eventually, eventually_some, repository, serving};
use serde_json::{Value, json};

use crate::{
    fleet::let_the_leader_renew,
    spine::{address, wait_for_cause},
};

fn node_of(cluster: &Cluster, config: &str) -> String {
    eventually_some("an instance", || Some(cluster.instances(config).pop()?.spec.vm?.join?.node))
}

fn tokens(cluster: &Cluster) -> usize {
    cluster.list::<Value>("secrets --field-selector type=bootstrap.kubernetes.io/token").len()
}

#[test]
fn the_example_makes_a_debian_vm_a_node_with_a_real_kubelet() {
    let site = Site::default();
    let (cluster, host) = (Cluster::new(&site), site.host("a"));
    let _running = (cluster.controller(), cluster.join(&host, ""));
    let example = repository().join("deploy/examples/cluster/workers.yaml");
    cluster.kubectl(&format!("apply -f {}", example.display())).ok();
    wait_for_cause(&cluster, "workers", &["joinCluster needs the label nodeboot.dev/privileged"]);

    let Object::NodeConfig(config) = manifest::read(&[example]).unwrap().objects.remove(0) else {
        panic!()
    };
    // A Node is Ready only with a pod network, and the lab has none.
    let network = r#"mkdir -p /etc/cni/net.d
echo '{"cniVersion": "0.3.1", "name": "lab", "plugins": [{"type": "loopback"}]}' >/etc/cni/net.d/lab.conflist
touch /etc/resolv.conf
umask"#;
    let patch = json!({
        "osImage": site.artifact("worker.qcow2", std::fs::read(Guest::Worker.image()).unwrap()),
        "initFile": config.spec.init_file.unwrap().replacen("umask", network, 1),
        "spec": {"replicas": 1, "cpus": 1, "memory": "768Mi", "disk": "2Gi", "stopTimeout": "1s"},
    });
    cluster
        .kubectl(&format!(
            "patch nodeconfig workers --type merge --patch-file {}",
            site.write("patch.json", patch.to_string())
        ))
        .ok();
    cluster.kubectl("label namespace default nodeboot.dev/privileged=true").ok();
    let node = node_of(&cluster, "workers");
    cluster.wait_until_ready("nodeconfig/workers");

    cluster.kubectl(&format!("wait --for condition=Ready --timeout 0 node/{node}")).ok();
    cluster.wait_to_see(
        &format!("get node {node} -o yaml"),
        &["node-role.kubernetes.io/worker", "example.com/batch", "containerd://"],
    );
    cluster.kubectl("get csr").says(&["system:bootstrap:", "Approved,Issued"]).ok();
    eventually("the token to go", || tokens(&cluster) == 0);

    cluster.kubectl("delete nodeconfig workers").ok();
    assert_eq!(cluster.kubectl("get nodes -o name").ok(), "");
    host.assert_empty();
}

/// The test plays the kubelet here, since the lab has no image that a real one could run a pod of.
#[test]
fn a_node_is_waited_for_and_is_drained_within_its_budget_before_its_vm_goes() {
    let site = Site::default();
    let (cluster, host) = (Cluster::new(&site), site.host("a"));
    let _running = (cluster.controller(), cluster.join(&host, ""));
    cluster.kubectl("label namespace default nodeboot.dev/privileged=true").ok();
    let apply = |greeting| {
        let init = serving("cp /etc/nodeboot/env /srv; echo token $NODEBOOT_JOIN_TOKEN");
        let fields = json!({"initFile": init, "envVars": [{"name": "GREETING", "value": greeting}], "spec": {"joinCluster": {}}});
        cluster.apply(&site.config("web", fields)).ok()
    };
    let whoami = "kubectl --kubeconfig /dev/null -s $NODEBOOT_JOIN_URL --certificate-authority join.crt --token $NODEBOOT_JOIN_TOKEN auth whoami";
    let with_its_variables = |script: &str| {
        site.sh(&format!(
            "curl -fsS {}/env >env; . ./env; echo \"$NODEBOOT_JOIN_CA\" >join.crt; {script}",
            address(&cluster)
        ))
    };
    let register = |node: &str| {
        cluster
            .apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}}))
            .ok();
        wait_for_cause(&cluster, "web", &["NodeNotReady", "is not Ready"]);
        let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        cluster.kubectl(&format!("patch node {node} --subresource status -p '{ready}'")).ok();
        cluster.wait_until_ready("nodeconfig/web");
    };

    apply("one");
    wait_for_cause(&cluster, "web", &["NodeNotReady", "has not registered"]);
    eventually("the token to work", || {
        with_its_variables(whoami)
            .stdout
            .contains("system:bootstrappers:kubeadm:default-node-token")
    });
    let pin = "openssl x509 -in ca.crt -pubkey -noout | openssl pkey -pubin -outform der | sha256sum | cut -c -64";
    with_its_variables(&format!(
        "[ $NODEBOOT_JOIN_CA_HASH,$NODEBOOT_JOIN_ENDPOINT = sha256:$({pin}),10.77.0.1:6443 ]"
    ))
    .ok();
    let (first, node) =
        (with_its_variables("echo $NODEBOOT_JOIN_TOKEN").ok(), node_of(&cluster, "web"));
    let shown = cluster.kubectl("get nodeboot,events -o yaml").says(&["token ***"]).ok()
        + &site.log("controller");
    assert!(!shown.contains(&first));
    register(&node);
    eventually("the token to stop working", || {
        with_its_variables(whoami).stderr.contains("Unauthorized")
    });

    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "app", "labels": {"app": "a"}},
        "spec": {"nodeName": node, "terminationGracePeriodSeconds": 0, "containers": [{"name": "a", "image": "a"}]}});
    cluster.apply(&pod).ok();
    let running = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
    cluster.kubectl(&format!("patch pod app --subresource status -p '{running}'")).ok();
    cluster.kubectl("create pdb app --selector app=a --min-available 1").ok();
    let cordoned = || {
        cluster.kubectl(&format!("get node {node} -o jsonpath={{.spec.unschedulable}}")).ok()
            == "true"
    };
    apply("two");
    wait_for_cause(&cluster, "web", &["Draining", "pod app", "disruption budget"]);
    let_the_leader_renew(&cluster, 2);
    assert_eq!((cordoned(), site.curl(&address(&cluster)).ok()), (true, "one".into()));
    apply("one");
    eventually("the Node to be given back", || !cordoned());

    apply("two");
    eventually("the drain", cordoned);
    cluster.kubectl("delete pdb app").ok();
    wait_for_cause(&cluster, "web", &["NodeNotReady", "has not registered"]);
    assert_eq!(cluster.kubectl("get pods,nodes -o name").ok(), "");
    eventually("a new token", || {
        let ran = with_its_variables(&format!("{whoami}; echo $GREETING $NODEBOOT_JOIN_TOKEN"));
        ran.stdout.contains("\ntwo ") && !ran.stdout.contains(&first)
    });
    register(&node);
}
