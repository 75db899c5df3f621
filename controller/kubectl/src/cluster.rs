//! The cluster and the namespace that kubectl would use, and its objects by name.

use std::{fmt::Debug, mem::ManuallyDrop, path::PathBuf, pin::pin, time::Duration};

use anyhow::{anyhow, bail, ensure};
use futures::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Config, Resource, ResourceExt,
    api::ListParams,
    config::{KubeConfigOptions, Kubeconfig},
    runtime::{
        WatchStreamExt,
        watcher::{Error, watch_object},
    },
};
use nodeboot_api::{CONFIG_LABEL, Key, NodeInstance, is_dns_subdomain, shortened};
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Connection {
    /// [default: those of $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// [default: the kubeconfig's current one]
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// [default: the context's]
    #[arg(short, long, global = true, value_name = "NAME")]
    namespace: Option<String>,
}

pub struct Cluster {
    pub client: Client,
    pub namespace: String,
    /// Dropping it would wait for a read of standard input.
    pub runtime: ManuallyDrop<Runtime>,
}

/// The API server's own words, without the client's wrapping.
pub fn explain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!(status.message),
        error => anyhow!("cannot reach the cluster: {}", anyhow::Error::from(error).root_cause()),
    }
}

impl Cluster {
    pub fn connect(
        Connection { kubeconfig, context, namespace }: Connection,
    ) -> anyhow::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let options = KubeConfigOptions { context, ..<_>::default() };
        let client = runtime.block_on(async {
            let mut config = match kubeconfig {
                Some(path) => {
                    Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?
                }
                None if options.context.is_some() => Config::from_kubeconfig(&options).await?,
                None => Config::infer().await?,
            };
            // A refusal is to be shown at once, and a guest may stop reading for long.
            (config.default_retry, config.write_timeout) = (false, None);
            config.connect_timeout = Some(CONNECT_TIMEOUT);
            anyhow::Ok(Client::try_from(config)?)
        });
        let client = client.map_err(|error| anyhow!("cannot use the kubeconfig: {error}"))?;
        let namespace = namespace.unwrap_or_else(|| client.default_namespace().into());
        ensure!(is_dns_subdomain(&namespace), "`{namespace}` is not the name of a namespace");
        Ok(Self { client, namespace, runtime: ManuallyDrop::new(runtime) })
    }

    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// Of a name, which may follow its kind as in `nodeconfig/web`.
    pub fn key(&self, name: &str) -> anyhow::Result<Key> {
        let is_a_kind =
            |kind: &str| ["nodeconfig", "nodeinstance"].iter().any(|ours| kind.starts_with(ours));
        let bare =
            name.split_once('/').filter(|(kind, _)| is_a_kind(kind)).map_or(name, |(_, bare)| bare);
        ensure!(is_dns_subdomain(bare), "`{name}` is not a name\nhint: give a namespace with -n");
        Ok(Key::new(&self.namespace, bare))
    }

    /// The instance of that name, or those of the NodeConfig of that name. There is at least one.
    pub async fn instances(&self, name: &str) -> anyhow::Result<Vec<Key>> {
        let (key, api) = (self.key(name)?, self.api::<NodeInstance>());
        match api.get_metadata_opt(&key.name).await {
            Ok(None) => {}
            Ok(Some(_)) => return Ok(vec![key]),
            // The user may have a subresource and nothing else.
            Err(kube::Error::Api(status)) if status.is_forbidden() => return Ok(vec![key]),
            Err(error) => return Err(explain(error)),
        }
        let of_config =
            ListParams::default().labels(&format!("{CONFIG_LABEL}={}", shortened(&key.name, 63)));
        let found = Vec::from_iter(
            api.list_metadata(&of_config).await.map_err(explain)?.iter().map(Key::of),
        );
        ensure!(
            !found.is_empty(),
            "there is no instance {} in namespace {}\nhint: `kubectl get nodeinstances` lists them",
            key.name,
            key.namespace
        );
        Ok(found)
    }

    pub async fn instance(&self, name: &str) -> anyhow::Result<Key> {
        match &self.instances(name).await?[..] {
            [only] => Ok(only.clone()),
            several => bail!(
                "{name} could be any of {}",
                Vec::from_iter(several.iter().map(|key| key.name.as_str())).join(", ")
            ),
        }
    }

    /// Shows `look` the object as it is, and at each change, until that gives a result.
    pub async fn watch<K, T>(
        &self,
        name: &str,
        mut look: impl FnMut(Option<K>) -> anyhow::Result<Option<T>>,
    ) -> anyhow::Result<T>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>
            + ResourceExt
            + Clone
            + DeserializeOwned
            + Debug
            + Send
            + 'static,
    {
        let mut changes = pin!(watch_object(self.api::<K>(), name).default_backoff());
        while let Some(change) = changes.next().await {
            match change {
                Ok(object) => {
                    if let Some(result) = look(object)? {
                        return Ok(result);
                    }
                }
                Err(Error::InitialListFailed(error)) => return Err(explain(error)),
                Err(Error::WatchStartFailed(kube::Error::Api(status))) if status.is_forbidden() => {
                    bail!(status.message)
                }
                // A watch is taken up again where it was.
                Err(_) => {}
            }
        }
        bail!("the watch has ended")
    }
}
