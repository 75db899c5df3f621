//! The aggregated API, and a workstation that reaches nothing but the API server.

use serde_json::json;

use crate::{
    Cluster, Process, Ran, Run, SITE_ADDRESS, Site, cluster::write_kubeconfig, repository,
};

/// Its processes have this group, by which the firewall knows them.
const GROUP: u32 = 4242;

impl<'a> Cluster<'a> {
    /// A controller that serves the aggregated API on this port, to which the API server is led.
    pub fn controller_with_access(&self, port: u16, arguments: &str) -> Process {
        let chart = repository().join("deploy/chart").display().to_string();
        let render = format!(
            "helm template nodeboot {chart} -n nodeboot-system --kube-version 1.32.0 --set controller.joinEndpoint=https://{SITE_ADDRESS}:6443"
        );
        self.site
            .sh(&format!(
                "{render} -s templates/access.yaml -s templates/rbac.yaml | kubectl apply -f -"
            ))
            .ok();
        let controller =
            self.controller_with(&format!("--access-address {SITE_ADDRESS}:{port} {arguments}"));
        self.route_access(port);
        controller
    }

    /// In place of the EndpointSlice that a pod would be in.
    pub fn route_access(&self, port: u16) {
        self.apply(&json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
            "metadata": {"namespace": "nodeboot-system", "name": "access", "labels": {"kubernetes.io/service-name": "nodeboot-access"}},
            "endpoints": [{"addresses": [SITE_ADDRESS], "conditions": {"ready": true}}], "ports": [{"name": "access", "port": port}],
        }))
        .ok();
        self.wait_for("condition=Available", "apiservice/v1alpha1.access.nodeboot.dev");
        self.wait_to_see("get --raw /apis/access.nodeboot.dev/v1alpha1", &["nodeinstances/log"]);
    }

    /// Of an account that has only this ClusterRole, in a namespace that is made if it is missing.
    pub fn workstation(&self, namespace: &str, role: &str) -> Workstation<'a> {
        let token = self.site.sh(&format!(
            "k='kubectl -n {namespace}'
{{ $k get namespace {namespace} || $k create namespace {namespace}; $k create serviceaccount {role}
$k create rolebinding {role} --clusterrole {role} --serviceaccount {namespace}:{role}; }} >&2
nft 'add table inet workstation; add chain inet workstation out {{ type filter hook output priority 0; }}'
nft add rule inet workstation out meta skgid {GROUP} ip daddr != 127.0.0.1 tcp dport != 6443 reject
$k create token {role} --duration 24h"
        ));
        let kubeconfig =
            write_kubeconfig(self.site, &format!("{namespace}.{role}.kubeconfig"), &token.ok());
        self.kubectl(&format!(
            "--kubeconfig {kubeconfig} config set-context lab --namespace {namespace}"
        ))
        .ok();
        Workstation { site: self.site, kubeconfig }
    }
}

pub struct Workstation<'a> {
    site: &'a Site,
    pub kubeconfig: String,
}

impl Workstation<'_> {
    fn prefix(&self) -> String {
        format!("KUBECONFIG={} setpriv --regid {GROUP} --clear-groups", self.kubeconfig)
    }

    pub fn sh(&self, script: &str) -> Ran {
        self.site
            .command("env")
            .args(self.prefix().split(' '))
            .args(["bash", "-euo", "pipefail", "-c", script])
            .run()
    }

    /// Runs the plug-in, through kubectl.
    pub fn nodeboot(&self, arguments: &str) -> Ran {
        self.sh(&format!("kubectl nodeboot {arguments}"))
    }

    /// Its output goes to the site's log of that name.
    pub fn spawn(&self, name: &str, command: &str) -> Process {
        self.site.spawn(name, &format!("{} {command}", self.prefix()))
    }
}
