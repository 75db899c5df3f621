//! A real etcd, API server and controller manager at a site.

use std::{fs::File, path::PathBuf};

use nodeboot_api::{NodeHost, NodeInstance, Phase};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    Host, Process, Ran, SITE_ADDRESS, Site, eventually, eventually_some, last_release, programs,
    repository, sha256,
};

pub struct Cluster<'a> {
    pub(crate) site: &'a Site,
    /// The administrator's.
    pub kubeconfig: String,
    pub api_server: Option<Process>,
    etcd: Option<Process>,
    _manager: Process,
}

impl<'a> Cluster<'a> {
    /// With the chart installed.
    pub fn new(site: &'a Site) -> Self {
        site.sh(&format!("cp -a --sparse=always {} etcd", prepared_etcd().display())).ok();
        let cluster = Self::start(site);
        cluster.give_the_controller_a_token();
        cluster
    }

    /// On what the site has in `etcd`.
    fn start(site: &'a Site) -> Self {
        let kubeconfig = write_kubeconfig(site, ".kube/config", "lab");
        site.write("tokens.csv", "lab,admin,admin,system:masters\n");
        // The second is the Service that pods call.
        site.certificate("api", &format!("IP:{SITE_ADDRESS},IP:10.96.0.1"));
        site.sh("new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes'
$new -subj /CN=front-proxy-ca -keyout proxy-ca.key -out proxy-ca.crt
$new -subj /CN=front-proxy -keyout proxy.key -out proxy.crt -CA proxy-ca.crt -CAkey proxy-ca.key -addext basicConstraints=CA:FALSE").ok();
        site.sh("openssl ecparam -name prime256v1 -genkey -noout -out accounts.key").ok();
        let (etcd, api_server) = (Some(etcd(site)), Some(api_server(site)));
        let manager = "kube-controller-manager --kubeconfig .kube/config --leader-elect=false --secure-port 0 \
            --service-account-private-key-file accounts.key \
            --cluster-signing-cert-file ca.crt --cluster-signing-key-file ca.key \
            --controllers garbagecollector,namespace,serviceaccount,serviceaccount-token,disruption,csrapproving,csrsigning";
        Self { site, kubeconfig, api_server, etcd, _manager: site.spawn("manager", manager) }
    }

    /// Installs or upgrades the chart, and gets the controller's account a token.
    pub fn install(&self, arguments: &str) {
        let chart = repository().join("deploy/chart");
        let helm = format!(
            "helm upgrade --install nodeboot {} -n nodeboot-system --create-namespace {arguments}",
            chart.display()
        );
        self.site.sh(&helm).ok();
        eventually("the definitions", || {
            self.kubectl("wait --for condition=Established crd --all").succeeded()
        });
        self.give_the_controller_a_token();
    }

    fn give_the_controller_a_token(&self) {
        let token =
            self.kubectl("create token -n nodeboot-system nodeboot-controller --duration 24h").ok();
        write_kubeconfig(self.site, "controller.kubeconfig", &token);
    }

    pub fn stop_api_server(&mut self) {
        self.api_server = None;
    }

    pub fn start_api_server(&mut self) {
        self.api_server = Some(api_server(self.site));
    }

    pub fn back_up(&self) {
        let pid = &self.etcd.as_ref().unwrap().pid;
        self.site.sh(&format!("kill -STOP {pid}; cp -a etcd backup; kill -CONT {pid}")).ok();
    }

    pub fn restore(&mut self) {
        (self.api_server, self.etcd) = (None, None);
        self.site.sh("rm -r etcd; mv backup etcd").ok();
        self.etcd = Some(etcd(self.site));
        self.start_api_server();
    }

    pub fn controller(&self) -> Process {
        self.controller_with("")
    }

    pub fn controller_with(&self, arguments: &str) -> Process {
        self.controller_as("controller", &format!("run {arguments}"))
    }

    /// Under the chart's account, so that a missing permission fails a test.
    pub fn controller_as(&self, log: &str, arguments: &str) -> Process {
        self.site.spawn(
            log,
            &format!("KUBECONFIG=controller.kubeconfig nodeboot-controller {arguments}"),
        )
    }

    /// Puts the last release's definitions in place of the chart's, and starts its controller.
    pub fn released_controller(&self, arguments: &str) -> Process {
        let program = last_release().join("nodeboot-controller").display().to_string();
        let apply = "kubectl apply --server-side --force-conflicts -f -";
        self.site.sh(&format!("{program} crds | {apply}")).ok();
        let run = format!("KUBECONFIG=controller.kubeconfig {program} run {arguments}");
        self.site.spawn("controller", &run)
    }

    /// Returns once this many hosts can be placed on.
    pub fn wait_for_hosts(&self, count: usize) {
        let is_known = |host: &&NodeHost| host.status.is_some() && host.spec.membership.is_some();
        eventually("the hosts", || {
            self.list::<NodeHost>("nodehosts").iter().filter(is_known).count() == count
        });
    }

    /// Gives the path of the host's own kubeconfig.
    pub fn enroll(&self, host: &str) -> String {
        let path = self.site.path(&format!("{host}.kubeconfig"));
        if !path.exists() {
            std::fs::write(&path, self.site.sh(&format!("nodeboot-controller enroll {host}")).ok())
                .unwrap();
        }
        path.display().to_string()
    }

    /// Under the account that `enroll` makes, so that a missing permission fails a test.
    pub fn join(&self, host: &Host, arguments: &str) -> Process {
        host.daemon(&format!("--kubeconfig {} {arguments}", self.enroll(&host.name)))
    }

    pub fn kubectl(&self, arguments: &str) -> Ran {
        // Collecting garbage is a quarter of what a short call costs.
        self.site.sh(&format!("GOGC=800 kubectl {arguments}"))
    }

    pub fn apply(&self, object: &Value) -> Ran {
        self.kubectl(&format!("apply -f {}", self.site.write("applied.json", object.to_string())))
    }

    pub fn list<T: DeserializeOwned>(&self, what: &str) -> Vec<T> {
        let mut list: Value =
            serde_json::from_str(&self.kubectl(&format!("get {what} -A -o json")).ok()).unwrap();
        serde_json::from_value(list["items"].take()).unwrap()
    }

    /// In order of name.
    pub fn instances(&self, config: &str) -> Vec<NodeInstance> {
        self.list(&format!("nodeinstances -l nodeboot.dev/config={config}"))
    }

    /// Waits until a NodeConfig's instances are in these phases, and gives their hosts.
    #[track_caller]
    pub fn wait_for_phases(&self, config: &str, phases: &[Phase]) -> Vec<String> {
        eventually_some(&format!("{config} to be {phases:?}"), || {
            let instances = self.instances(config);
            let are_so = instances.iter().map(NodeInstance::phase).eq(phases.iter().copied());
            are_so.then(|| instances.into_iter().map(|instance| instance.spec.host).collect())
        })
    }

    /// `condition` is as `kubectl wait --for` takes it.
    #[track_caller]
    pub fn wait_for(&self, condition: &str, what: &str) {
        let seconds = crate::run::patience().as_secs();
        let waited = self.kubectl(&format!("wait --for '{condition}' --timeout {seconds}s {what}"));
        assert!(
            waited.succeeded(),
            "{}\n{}",
            waited.stderr,
            self.kubectl("get nodeboot -A -o wide").stdout
        );
    }

    #[track_caller]
    pub fn wait_until_ready(&self, what: &str) {
        self.wait_for("condition=Ready", what);
    }

    /// Waits until `kubectl` prints all of `parts`.
    #[track_caller]
    pub fn wait_to_see(&self, arguments: &str, parts: &[&str]) {
        eventually(&format!("`kubectl {arguments}` to say {parts:?}"), || {
            let text = self.kubectl(arguments).stdout;
            parts.iter().all(|part| text.contains(part))
        });
    }

    /// Makes a namespace whose ResourceQuota admits no NodeInstance.
    pub fn namespace_with_no_quota_left(&self, name: &str) {
        let counted = "count/nodeinstances.nodeboot.dev";
        self.kubectl(&format!("create namespace {name}")).ok();
        self.kubectl(&format!("create quota none -n {name} --hard {counted}=0")).ok();
        // As the quota controller would, which finds a new kind only after half a minute.
        let status = json!({"status": {"hard": {counted: "0"}, "used": {counted: "0"}}});
        let patch = format!("patch quota none -n {name} --subresource status --type merge");
        self.kubectl(&format!("{patch} -p '{status}'")).ok();
    }

    /// Requests to change our kinds or record an Event, whether or not they succeeded.
    pub fn writes(&self) -> f64 {
        self.writes_to(&[
            "nodeconfigs",
            "nodeinstances",
            "nodehosts",
            "nodenetworks",
            "nodevolumes",
            "exposures",
            "events",
        ])
    }

    pub fn writes_to(&self, resources: &[&str]) -> f64 {
        self.count_writes(|line| has_label(line, "resource", resources))
    }

    /// Writes to NodeConfigs and NodeInstances that admission has turned down.
    pub fn refused_writes(&self) -> f64 {
        self.count_writes(|line| {
            has_label(line, "resource", &["nodeconfigs", "nodeinstances"])
                && has_label(line, "code", &["403", "422"])
        })
    }

    fn count_writes(&self, counts: impl Fn(&str) -> bool) -> f64 {
        let all = self.kubectl("get --raw /metrics").ok();
        let ours = all.lines().filter(|line| {
            line.starts_with("apiserver_request_total{")
                && !has_label(line, "verb", &["GET", "LIST", "WATCH"])
                && counts(line)
        });
        ours.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }
}

/// An etcd folder with the chart installed. It is made once for each chart and Kubernetes.
fn prepared_etcd() -> PathBuf {
    let site = Site::default();
    let inputs = format!(
        "cd {}; find -L deploy/chart tests/src/cluster.rs -type f | sort | xargs cat; stat -Lc '%s %Y' $(which etcd kube-apiserver)",
        repository().display()
    );
    let folder = programs::lab_folder().join("etcd");
    let prepared = folder.join(&sha256(site.sh(&inputs).ok())[7..23]);
    std::fs::create_dir_all(&folder).unwrap();
    let lock = File::create(folder.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    if !prepared.exists() {
        let cluster = Cluster::start(&site);
        // With no controller to serve it, the aggregated API would hold up the deletion of namespaces.
        cluster.install(&format!(
            "--set access.enabled=false,controller.joinEndpoint=https://{SITE_ADDRESS}:6443"
        ));
        let pid = &cluster.etcd.as_ref().unwrap().pid;
        let (folder, prepared) = (folder.display(), prepared.display());
        site.sh(&format!("kill -STOP {pid}; rm -rf {folder}/*; cp -a --sparse=always etcd {folder}/new; mv {folder}/new {prepared}")).ok();
    }
    prepared
}

fn has_label(metric: &str, label: &str, values: &[&str]) -> bool {
    values.iter().any(|value| metric.contains(&format!("{label}=\"{value}\"")))
}

pub(crate) fn write_kubeconfig(site: &Site, path: &str, token: &str) -> String {
    let server = json!({"server": format!("https://{SITE_ADDRESS}:6443"), "certificate-authority": site.path("ca.crt")});
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "lab",
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        "users": [{"name": "lab", "user": {"token": token}}],
        "clusters": [{"name": "lab", "cluster": server}],
    });
    site.write(path, config.to_string())
}

fn etcd(site: &Site) -> Process {
    site.spawn("etcd", "etcd --data-dir etcd --unsafe-no-fsync --quota-backend-bytes 8000000000")
}

fn api_server(site: &Site) -> Process {
    let command = format!(
        "kube-apiserver --etcd-servers http://127.0.0.1:2379 --tls-cert-file api.crt --tls-private-key-file api.key \
        --advertise-address {SITE_ADDRESS} --bind-address {SITE_ADDRESS} --token-auth-file tokens.csv \
        --client-ca-file ca.crt --enable-bootstrap-token-auth --enable-admission-plugins NodeRestriction,OwnerReferencesPermissionEnforcement \
        --kubelet-client-certificate api.crt --kubelet-client-key api.key --kubelet-preferred-address-types InternalIP \
        --authorization-mode Node,RBAC --service-cluster-ip-range 10.96.0.0/20 \
        --service-account-issuer lab --service-account-key-file accounts.key \
        --service-account-signing-key-file accounts.key \
        --requestheader-client-ca-file proxy-ca.crt --requestheader-allowed-names front-proxy \
        --requestheader-username-headers X-Remote-User --requestheader-group-headers X-Remote-Group \
        --requestheader-extra-headers-prefix X-Remote-Extra- --enable-aggregator-routing \
        --proxy-client-cert-file proxy.crt --proxy-client-key-file proxy.key"
    );
    let mut server = site.spawn("api-server", &command);
    eventually("the API server", || {
        assert!(!server.has_ended(), "{}", site.log("api-server"));
        site.sh("kubectl get --raw /readyz && kubectl get namespace default kube-system")
            .succeeded()
    });
    server
}
