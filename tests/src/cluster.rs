//! A real etcd, API server and controller manager at a site.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{Host, Process, Ran, SITE_ADDRESS, Site, eventually};

pub struct Cluster<'a> {
    site: &'a Site,
    pub kubeconfig: String,
    api_server: Option<Process>,
    _others: [Process; 2],
}

impl<'a> Cluster<'a> {
    /// With our definitions installed.
    pub fn new(site: &'a Site) -> Self {
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
            "users": [{"name": "admin", "user": {"token": "lab"}}],
            "clusters": [{"name": "lab", "cluster": {
                "server": format!("https://{SITE_ADDRESS}:6443"),
                "certificate-authority": site.path("certificates/apiserver.crt"),
            }}],
        });
        let kubeconfig = site.write(".kube/config", config.to_string());
        site.write("tokens.csv", "lab,admin,admin,system:masters\n");
        site.sh("openssl ecparam -name prime256v1 -genkey -noout -out accounts.key").ok();
        let etcd = site.spawn("etcd", "etcd --data-dir etcd --unsafe-no-fsync");
        let api_server = Some(api_server(site));
        let manager = "kube-controller-manager --kubeconfig .kube/config --leader-elect=false --secure-port 0 \
            --controllers garbagecollector,namespace";
        site.sh("nodeboot-controller crds | kubectl apply -f -").ok();
        eventually("the definitions", || {
            site.sh("kubectl wait --for condition=Established crd --all").succeeded()
        });
        Self { site, kubeconfig, api_server, _others: [etcd, site.spawn("manager", manager)] }
    }

    pub fn stop_api_server(&mut self) {
        self.api_server = None;
    }

    pub fn start_api_server(&mut self) {
        self.api_server = Some(api_server(self.site));
    }

    pub fn controller(&self) -> Process {
        self.site.spawn("controller", "nodeboot-controller run")
    }

    pub fn join(&self, host: &Host, arguments: &str) -> Process {
        host.daemon(&format!("--kubeconfig {} {arguments}", self.kubeconfig))
    }

    pub fn kubectl(&self, arguments: &str) -> Ran {
        self.site.sh(&format!("kubectl {arguments}"))
    }

    pub fn apply(&self, object: &Value) -> Ran {
        self.kubectl(&format!("apply -f {}", self.site.write("applied.json", object.to_string())))
    }

    pub fn list<T: DeserializeOwned>(&self, what: &str) -> Vec<T> {
        let mut list: Value =
            serde_json::from_str(&self.kubectl(&format!("get {what} -A -o json")).ok()).unwrap();
        serde_json::from_value(list["items"].take()).unwrap()
    }

    #[track_caller]
    pub fn wait_until_ready(&self, what: &str) {
        let seconds = crate::run::patience().as_secs();
        self.kubectl(&format!("wait --for condition=Ready --timeout {seconds}s {what}")).ok();
    }
}

fn api_server(site: &Site) -> Process {
    let command = format!(
        "kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certificates \
        --advertise-address {SITE_ADDRESS} --bind-address {SITE_ADDRESS} --token-auth-file tokens.csv \
        --authorization-mode Node,RBAC --service-cluster-ip-range 10.96.0.0/24 \
        --service-account-issuer lab --service-account-key-file accounts.key \
        --service-account-signing-key-file accounts.key"
    );
    let mut server = site.spawn("api-server", &command);
    eventually("the API server", || {
        assert!(!server.has_ended(), "{}", site.log("api-server"));
        site.sh("kubectl get --raw /readyz && kubectl get namespace default kube-system")
            .succeeded()
    });
    server
}
