//! `replace`. As in a roll-out, the old VM runs until the new one's files are on its host.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use nodeboot_api::{ConditionType, NodeConfig, NodeInstance, Phase, Span};
use nodeboot_terminal::print;
use serde_json::json;
use tokio::time::timeout;

use crate::cluster::{Cluster, explain};

/// The controller takes a second, unless something blocks the NodeConfig.
const BEGINS_WITHIN: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Replace {
    instance: String,
    /// How long to wait for the new VM
    #[arg(long, value_name = "TIME", default_value = "30m")]
    timeout: Span,
}

impl Replace {
    pub fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        cluster.runtime.block_on(async {
            let name = cluster.instance(&self.instance).await?.name;
            let old: NodeInstance = cluster.api().get(&name).await.map_err(explain)?;
            ensure!(
                old.built().is_some(),
                "{name} has no VM\nhint: to try again, delete its NodeInstance"
            );
            let (annotation, value) = NodeConfig::replace_annotation(&old);
            let annotate = async |value: Option<String>| {
                let patch =
                    Patch::Merge(json!({"metadata": {"annotations": {&annotation: value}}}));
                cluster
                    .api::<NodeConfig>()
                    .patch(&old.spec.config, &PatchParams::default(), &patch)
                    .await
                    .map_err(explain)
            };
            annotate(Some(value)).await?;
            let has_begun = |new: Option<NodeInstance>| {
                Ok(new
                    .is_none_or(|new| {
                        new.spec.next.is_some() || new.spec.incarnation != old.spec.incarnation
                    })
                    .then_some(()))
            };
            let begun = timeout(BEGINS_WITHIN, cluster.watch(&name, has_begun)).await;
            let status = annotate(None).await?.status.unwrap_or_default();
            let cause = status
                .conditions
                .cause(ConditionType::Ready)
                .filter(|_| !status.conditions.holds(ConditionType::Ready));
            let why = cause
                .map_or("the controller has not acted on it".into(), |cause| cause.to_string());
            begun
                .ok()
                .with_context(|| format!("the replacement of {name} has not begun: {why}"))??;
            let ready = timeout(self.timeout.0, until_ready(cluster, &old)).await;
            ready.ok().with_context(|| {
                format!("{name} is not Ready after {}, and the cluster carries on", self.timeout)
            })??;
            print(&format!("{name} replaced"))
        })
    }
}

async fn until_ready(cluster: &Cluster, old: &NodeInstance) -> anyhow::Result<()> {
    let (name, mut said) = (old.name_any(), None);
    let look = |new: Option<NodeInstance>| {
        let new = new
            .filter(|new| new.uid() == old.uid())
            .with_context(|| format!("{name} has been removed"))?;
        let next = new.fresh_status().and_then(|status| status.next.as_deref());
        if let Some(cause) =
            next.filter(|next| !next.retrying).and_then(|next| next.failure.as_ref())
        {
            bail!(cause.about(&name));
        }
        if new.spec.incarnation == old.spec.incarnation || new.fresh_status().is_none() {
            return Ok(None);
        }
        let (cause, is_made) =
            (new.cause(), new.built().is_some_and(|vm| vm.incarnation == new.spec.incarnation));
        ensure!(!is_made || new.phase() != Phase::Failed, cause.about(&name));
        if is_made && new.holds(ConditionType::Ready) {
            return Ok(Some(()));
        }
        if said.replace(cause.reason) != said && !cause.message.is_empty() {
            eprintln!("{name}: {}", cause.message);
        }
        Ok(None)
    };
    cluster.watch(&name, look).await
}
