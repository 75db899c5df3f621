//! `replace`

use anyhow::{Context, bail};
use kube::api::{DeleteParams, Preconditions};
use nodeboot_api::{ConditionType, NodeInstance, Phase, Reason, Span};
use nodeboot_terminal::print;

use crate::cluster::{Cluster, explain};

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
            let (name, api) =
                (cluster.instance(&self.instance).await?.name, cluster.api::<NodeInstance>());
            let uid = api.get_metadata(&name).await.map_err(explain)?.metadata.uid;
            let only_this = DeleteParams::default()
                .preconditions(Preconditions { uid: uid.clone(), resource_version: None });
            api.delete(&name, &only_this).await.map_err(explain)?;
            let mut said = None;
            let ready = cluster.watch(&name, |instance: Option<NodeInstance>| {
                let Some(new) = instance.filter(|one| one.metadata.uid != uid) else {
                    return Ok(None);
                };
                let cause = new.cause();
                if new.phase() == Phase::Failed
                    || matches!(cause.reason, Reason::QuotaExceeded | Reason::Unschedulable)
                {
                    bail!(cause.about(&name));
                }
                let is_ready = new.holds(ConditionType::Ready);
                if !is_ready && said.replace(cause.reason) != said {
                    eprintln!("{name}: {}", cause.message);
                }
                Ok(is_ready.then_some(()))
            });
            tokio::time::timeout(self.timeout.0, ready).await.ok().with_context(|| {
                format!("{name} is not Ready after {}, and the cluster carries on", self.timeout)
            })??;
            print(&format!("{name} replaced"))
        })
    }
}
