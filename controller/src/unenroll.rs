//! `unenroll`: removes what `enroll` made for a host.

use std::fmt::Debug;

use anyhow::{Context, ensure};
use k8s_openapi::api::{
    admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding},
    coordination::v1::Lease,
    core::v1::{Secret, ServiceAccount},
    rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding},
};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, ListParams},
};
use nodeboot_api::{Kind, NodeHost};
use serde::de::DeserializeOwned;

use crate::{
    cluster::{Cluster, FIELD_MANAGER},
    enroll::account_of,
    settings::DEFAULT_NAMESPACE,
};

/// The name of both objects in deploy/admission.yaml.
const POLICY: &str = "nodeboot-hosts";

#[derive(clap::Args)]
pub struct Unenroll {
    /// The name that it was enrolled under
    host: String,
    /// The controller's namespace
    #[arg(long, env = "NODEBOOT_NAMESPACE", value_name = "NAME", default_value = DEFAULT_NAMESPACE)]
    namespace: String,
}

impl Unenroll {
    /// Says what was done. It can be run again after any failure.
    pub async fn run(self) -> anyhow::Result<String> {
        let (host, account) = (&self.host, account_of(&self.host)?);
        let (cluster, _) = Cluster::connect().await?;
        let had_account =
            self.revoke(&cluster, &account).await.context("cannot remove its account")?;
        lift_policy(&cluster).await.context("cannot remove the admission policy")?;

        let hosts = cluster.api(Kind::NodeHost, "");
        let is_registered = hosts.get_metadata_opt(host).await?.is_some();
        ensure!(had_account || is_registered, "there is no host {host}, and no account for it");
        // Its VMs run on, so deleting its NodeHost would make them a second time.
        let (instances, volumes) =
            holdings(&cluster, host).await.context("cannot tell what it has")?;
        if instances + volumes > 0 {
            return Ok(format!(
                "{host} is revoked. Its NodeHost stays, as it has {instances} instances and {volumes} volumes\nhint: once the host is off or its VMs are purged, run `kubectl delete nodehost {host}`"
            ));
        }
        delete(hosts, host).await?;
        let leases = Api::<Lease>::namespaced(cluster.0.clone(), &self.namespace);
        delete(leases, &format!("{}{host}", NodeHost::LEASE_PREFIX)).await?;
        Ok(format!("{host} is revoked and removed"))
    }

    /// Says whether any of it was there.
    async fn revoke(&self, cluster: &Cluster, account: &str) -> kube::Result<bool> {
        let (client, namespace) = (|| cluster.0.clone(), self.namespace.as_str());
        let found = [
            delete(Api::<ClusterRoleBinding>::all(client()), account).await?,
            delete(Api::<RoleBinding>::namespaced(client(), namespace), account).await?,
            delete(Api::<Secret>::namespaced(client(), namespace), account).await?,
            delete(Api::<ServiceAccount>::namespaced(client(), namespace), account).await?,
            delete(Api::<ClusterRole>::all(client()), account).await?,
            delete(Api::<Role>::namespaced(client(), namespace), account).await?,
        ];
        Ok(found.contains(&true))
    }
}

/// With the last host, unless the chart or another installer has applied it too.
async fn lift_policy(cluster: &Cluster) -> kube::Result<()> {
    let client = || cluster.0.clone();
    let bindings =
        Api::<ClusterRoleBinding>::all(client()).list_metadata(&ListParams::default()).await?;
    let has_hosts = bindings.iter().any(|one| one.name_any().starts_with(NodeHost::ACCOUNT_PREFIX));
    let policies = Api::<ValidatingAdmissionPolicy>::all(client());
    let is_ours_alone = policies.get_metadata_opt(POLICY).await?.is_some_and(|policy| {
        let mut writers = policy.managed_fields().iter().filter(|one| one.subresource.is_none());
        writers.all(|one| one.manager.as_deref() == Some(FIELD_MANAGER))
    });
    if is_ours_alone && !has_hosts {
        delete(Api::<ValidatingAdmissionPolicyBinding>::all(client()), POLICY).await?;
        delete(policies, POLICY).await?;
    }
    Ok(())
}

/// How many NodeInstances and NodeVolumes are on a host.
async fn holdings(cluster: &Cluster, host: &str) -> kube::Result<(usize, usize)> {
    let on_it = ListParams::default().fields(&format!("spec.host={host}"));
    let instances = cluster.api(Kind::NodeInstance, "").list_metadata(&on_it).await?;
    let volumes = cluster.api(Kind::NodeVolume, "").list(&ListParams::default()).await?;
    Ok((
        instances.items.len(),
        volumes.iter().filter(|one| one.data["spec"]["host"] == host).count(),
    ))
}

/// Says whether it was there.
async fn delete<K: Resource + Clone + DeserializeOwned + Debug>(
    api: Api<K>,
    name: &str,
) -> kube::Result<bool> {
    match api.delete(name, &DeleteParams::default()).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(false),
        deleted => deleted.map(|_| true),
    }
}
