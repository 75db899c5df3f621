//! VMs that become Nodes.

use nodeboot_tests::{Cluster, Site, eventually, eventually_some, serving};
use serde_json::json;

use crate::{
    fleet::let_the_leader_renew,
    spine::{address, wait_for_cause},
};

fn node_of(cluster: &Cluster, config: &str) -> String {
    eventually_some("an instance", || Some(cluster.instances(config).pop()?.spec.vm?.join?.node))
}

/// The test plays the kubelet here. The slow set has real ones.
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
