//! `enroll`: an account with which one host can read no Secret and write only its own objects.

use std::{fmt::Debug, time::Duration};

use anyhow::{Context, ensure};
use k8s_openapi::{
    ByteString,
    api::{
        admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding},
        core::v1::{Secret, ServiceAccount},
        rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding},
    },
};
use kube::{Api, Resource, ResourceExt, runtime::wait::await_condition};
use nodeboot_api::{NodeHost, is_dns_subdomain};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::timeout;
use url::Url;

use crate::{
    cluster::Cluster,
    settings::{DEFAULT_NAMESPACE, ca_of, https},
};

const ADMISSION: &str = include_str!("../../deploy/admission.yaml");
const TOKEN_WITHIN: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Enroll {
    /// The name that its daemon runs under
    host: String,
    /// The controller's namespace
    #[arg(long, env = "NODEBOOT_NAMESPACE", value_name = "NAME", default_value = DEFAULT_NAMESPACE)]
    namespace: String,
    /// The API server, as the host reaches it [default: as this command does]
    #[arg(long, env = "NODEBOOT_SERVER", value_name = "URL", value_parser = https)]
    server: Option<Url>,
}

pub fn account_of(host: &str) -> anyhow::Result<String> {
    let account = format!("{}{host}", NodeHost::ACCOUNT_PREFIX);
    ensure!(
        is_dns_subdomain(&account),
        "`{host}` is not a host's name; use up to 239 lower-case letters, digits, - and ."
    );
    Ok(account)
}

impl Enroll {
    /// Gives the kubeconfig. Enrolling a host again gives the same one.
    pub async fn run(self) -> anyhow::Result<Value> {
        let account = account_of(&self.host)?;
        let (cluster, config) = Cluster::connect().await?;
        cluster.provide_namespace(&self.namespace).await?;
        restrict(&cluster).await.context("cannot apply the admission policy")?;
        self.grant(&cluster, &account).await.context("cannot make the host's account")?;
        let token = self.token(&cluster, &account).await?;

        let mut server = json!({
            "server": self.server.map_or_else(|| config.cluster_url.to_string(), String::from).trim_end_matches('/'),
        });
        match ca_of(&config) {
            ca if ca.is_empty() => {}
            ca => server["certificate-authority-data"] = json!(ByteString(ca.into())),
        }
        Ok(json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "nodeboot",
            "contexts": [{"name": "nodeboot", "context": {"cluster": "nodeboot", "user": account}}],
            "clusters": [{"name": "nodeboot", "cluster": server}],
            "users": [{"name": account, "user": {"token": token}}],
        }))
    }

    async fn grant(&self, cluster: &Cluster, account: &str) -> kube::Result<()> {
        let (client, namespace) = (|| cluster.0.clone(), self.namespace.as_str());
        let rule = |group, resource, names: &[&String], verbs: &[&str]| json!({"apiGroups": [group], "resources": [resource], "resourceNames": names, "verbs": verbs});
        let role = |rules: &[Value]| json!({"metadata": {"name": account}, "rules": rules});
        let binding = |kind| {
            json!({
                "metadata": {"name": account},
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": account},
                "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
            })
        };
        let everywhere = role(&[
            rule(
                "nodeboot.dev",
                "nodehosts",
                &[&self.host],
                &["get", "list", "watch", "create", "patch"],
            ),
            // For `doctor`, which calls the other hosts.
            rule("nodeboot.dev", "nodehosts", &[], &["list"]),
            rule("nodeboot.dev", "nodenetworks", &[], &["list", "watch"]),
            rule("nodeboot.dev", "nodehosts/status", &[&self.host], &["update"]),
            rule("nodeboot.dev", "nodeinstances", &[], &["list", "watch"]),
            rule("nodeboot.dev", "nodeinstances/status", &[], &["update"]),
        ]);
        let lease = format!("{}{}", NodeHost::LEASE_PREFIX, self.host);
        let here = role(&[rule("coordination.k8s.io", "leases", &[&lease], &["create", "patch"])]);

        let own = json!({"metadata": {"name": account}});
        cluster.apply::<ServiceAccount>(&Api::namespaced(client(), namespace), own).await?;
        cluster.apply::<ClusterRole>(&Api::all(client()), everywhere).await?;
        cluster.apply::<ClusterRoleBinding>(&Api::all(client()), binding("ClusterRole")).await?;
        cluster.apply::<Role>(&Api::namespaced(client(), namespace), here).await?;
        cluster
            .apply::<RoleBinding>(&Api::namespaced(client(), namespace), binding("Role"))
            .await?;
        Ok(())
    }

    /// One that never expires, as a host that was off for months must still come back by itself.
    async fn token(&self, cluster: &Cluster, account: &str) -> anyhow::Result<String> {
        let secrets = Api::<Secret>::namespaced(cluster.0.clone(), &self.namespace);
        let request = json!({
            "metadata": {"name": account, "annotations": {"kubernetes.io/service-account.name": account}},
            "type": "kubernetes.io/service-account-token",
        });
        cluster.apply(&secrets, request).await.context("cannot ask for the host's token")?;
        let token = |secret: Option<&Secret>| {
            String::from_utf8(secret?.data.as_ref()?.get("token")?.0.clone()).ok()
        };
        let filled =
            await_condition(secrets, account, |secret: Option<&Secret>| token(secret).is_some());
        let silent = "the cluster made no token\nhint: kube-controller-manager must run its token controller";
        let secret = timeout(TOKEN_WITHIN, filled).await.ok().context(silent)??;
        token(secret.as_ref()).context(silent)
    }
}

async fn restrict(cluster: &Cluster) -> anyhow::Result<()> {
    let documents: Vec<Value> = serde_saphyr::from_multiple(ADMISSION)?;
    let [policy, binding] = documents.try_into().ok().context("it is not two documents")?;
    apply_unless_helms::<ValidatingAdmissionPolicy>(cluster, policy).await?;
    Ok(apply_unless_helms::<ValidatingAdmissionPolicyBinding>(cluster, binding).await?)
}

/// Helm refuses to change a field that another has applied too.
async fn apply_unless_helms<K>(cluster: &Cluster, object: Value) -> kube::Result<()>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
{
    let api = Api::<K>::all(cluster.0.clone());
    let existing = api.get_opt(object["metadata"]["name"].as_str().unwrap_or_default()).await?;
    let manager =
        existing.as_ref().and_then(|one| one.labels().get("app.kubernetes.io/managed-by"));
    if manager.is_none_or(|manager| manager != "Helm") {
        cluster.apply(&api, object).await?;
    }
    Ok(())
}
