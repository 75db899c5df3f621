//! `rollout status`, `history` and `undo`

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, ListParams, PostParams},
};
use nodeboot_api::{CHANGE_CAUSE_ANNOTATION, ConditionType, Kind, NodeConfig, OWNER_LABEL, Span};
use nodeboot_terminal::{print, table};
use serde_json::Value;

use crate::cluster::{Cluster, explain};

/// The controller writes a NodeConfig's status while we change it.
const TRIES: u32 = 10;

#[derive(clap::Subcommand)]
pub enum Rollout {
    /// Wait until a NodeConfig is rolled out, or cannot be
    Status {
        name: String,
        /// [default: no limit]
        #[arg(long, value_name = "TIME")]
        timeout: Option<Span>,
    },
    /// List a NodeConfig's last ten revisions
    History {
        name: String,
        /// Print this one's fields
        #[arg(long, value_name = "NUMBER")]
        revision: Option<i64>,
    },
    /// Give a NodeConfig the VMs of an earlier revision
    Undo {
        name: String,
        /// [default: the one before]
        #[arg(long, value_name = "NUMBER")]
        to_revision: Option<i64>,
    },
}

impl Rollout {
    pub fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let (Self::Status { name, .. } | Self::History { name, .. } | Self::Undo { name, .. }) =
            &self;
        let name = &cluster.key(name)?.name;
        cluster.runtime.block_on(async {
            match self {
                Self::Status { timeout: None, .. } => status(cluster, name).await,
                Self::Status { timeout: Some(limit), .. } => {
                    let ended = tokio::time::timeout(limit.0, status(cluster, name)).await;
                    ended.ok().with_context(|| format!("{name} is not rolled out after {limit}"))?
                }
                Self::History { revision, .. } => history(cluster, name, revision).await,
                Self::Undo { to_revision, .. } => undo(cluster, name, to_revision).await,
            }
        })
    }
}

async fn status(cluster: &Cluster, name: &str) -> anyhow::Result<()> {
    let mut said = String::new();
    let look = |config: Option<NodeConfig>| {
        let config = config.with_context(|| {
            format!("there is no NodeConfig {name} in namespace {}", cluster.namespace)
        })?;
        let current = config
            .status
            .as_ref()
            .filter(|status| status.observed_generation == config.metadata.generation);
        let line = match current
            .and_then(|status| Some((status, status.conditions.cause(ConditionType::Ready)?)))
        {
            None => format!("{name}: waiting for the controller"),
            Some((status, _)) if status.conditions.holds(ConditionType::Ready) => {
                let held = config.settings().replicas.0.saturating_sub(status.updated_replicas);
                return Ok(Some(if held > 0 {
                    format!(", but for {held} that its strategy or partition holds")
                } else {
                    String::new()
                }));
            }
            Some((status, cause)) if !status.conditions.holds(ConditionType::Progressing) => {
                bail!(cause)
            }
            Some((status, cause)) => {
                let (wanted, doing) = (
                    config.settings().replicas.0,
                    cause.message.lines().next().unwrap_or_default(),
                );
                format!(
                    "{name}: {} of {wanted} updated, {} ready: {doing}",
                    status.updated_replicas, status.ready_replicas
                )
            }
        };
        if line != said {
            print(&line)?;
            said = line;
        }
        Ok(None)
    };
    print(&format!("{name} is rolled out{}", cluster.watch(name, look).await?))
}

/// Oldest first.
async fn revisions(
    cluster: &Cluster,
    config: &NodeConfig,
) -> anyhow::Result<Vec<ControllerRevision>> {
    let own = ListParams::default()
        .labels(&format!("{OWNER_LABEL}={}", config.uid().unwrap_or_default()));
    let mut all: Vec<ControllerRevision> = cluster.api().list(&own).await.map_err(explain)?.items;
    all.sort_by_key(|one| one.revision);
    Ok(all)
}

fn data(revision: &ControllerRevision) -> &Value {
    revision.data.as_ref().map_or(&Value::Null, |data| &data.0)
}

fn numbered(all: &[ControllerRevision], number: i64) -> anyhow::Result<&ControllerRevision> {
    all.iter().find(|one| one.revision == number).with_context(|| {
        format!("there is no revision {number}\nhint: `rollout history` lists them")
    })
}

async fn history(cluster: &Cluster, name: &str, number: Option<i64>) -> anyhow::Result<()> {
    let all = revisions(cluster, &cluster.api().get(name).await.map_err(explain)?).await?;
    if let Some(number) = number {
        return print(&serde_saphyr::to_string(data(numbered(&all, number)?))?);
    }
    let rows = all.iter().map(|one| {
        let time = one.creation_timestamp().map(|time| time.0.to_string());
        let cause = one
            .annotations()
            .get(CHANGE_CAUSE_ANNOTATION)
            .map(|cause| cause.replace(char::is_control, " "));
        vec![one.revision.to_string(), time.unwrap_or_default(), cause.unwrap_or("<none>".into())]
    });
    print(&table(&["REVISION", "TIME", "CHANGE-CAUSE"], rows))
}

async fn undo(cluster: &Cluster, name: &str, number: Option<i64>) -> anyhow::Result<()> {
    // Untyped, so that fields of a later release are kept.
    let api = Api::<DynamicObject>::namespaced_with(
        cluster.client.clone(),
        &cluster.namespace,
        &Kind::NodeConfig.resource(),
    );
    for _ in 0..TRIES {
        let mut object = api.get(name).await.map_err(explain)?;
        let config: NodeConfig = object.clone().try_parse()?;
        ensure!(
            !config.labels().contains_key(OWNER_LABEL),
            "{name} is made from an Application\nhint: change that"
        );
        let (all, current) = (revisions(cluster, &config).await?, config.revision_data());
        let wanted = match number {
            Some(number) => numbered(&all, number)?,
            None => all
                .iter()
                .rfind(|one| *data(one) != current)
                .with_context(|| format!("{name} has no earlier revision"))?,
        };
        NodeConfig::roll_back(&mut object.data, data(wanted));
        object.annotations_mut().remove(CHANGE_CAUSE_ANNOTATION);
        let cause = wanted.annotations().get_key_value(CHANGE_CAUSE_ANNOTATION);
        object.annotations_mut().extend(cause.map(|(name, cause)| (name.clone(), cause.clone())));
        match api.replace(name, &PostParams::default(), &object).await {
            Err(kube::Error::Api(status)) if status.is_conflict() => continue,
            written => written.map_err(explain)?,
        };
        return print(&format!("{name} rolled back to revision {}", wanted.revision));
    }
    bail!("{name} keeps changing\nhint: try again")
}
