//! The host's side of a cluster: it watches its own objects and writes their status.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use kube::{
    Api, Client, Config, Resource,
    api::{Patch, PatchParams, PostParams},
    config::{KubeConfigOptions, Kubeconfig},
    core::DeserializeGuard,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event, watcher},
    },
};
use nodeboot_api::{Key, NodeHost, NodeInstance, Route};
use tokio::time::{Instant, sleep_until, timeout};

use crate::{
    durable,
    host::{Authority, Host, identity},
};

const FIELD_MANAGER: &str = "nodeboot";
/// A VM's start makes several changes within this time, which become one write.
const COALESCE: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_secs(2);
const WRITE_TIMEOUT: Duration = Duration::from_secs(20);
const PARALLEL_WRITES: usize = 8;

pub async fn config(path: &Path) -> anyhow::Result<Config> {
    Ok(Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &KubeConfigOptions::default())
        .await?)
}

fn routes_path(host: &Host) -> PathBuf {
    host.surroundings.data_dir.join("routes.json")
}

/// The API server may live in the VMs that these lead to.
pub fn serve_stored_routes(host: &Host) -> anyhow::Result<()> {
    host.serve(
        Authority::Cluster,
        &durable::read::<Vec<Route>>(&routes_path(host))?.unwrap_or_default(),
    );
    Ok(())
}

/// The objects of one watch. Absent until they have been listed.
struct Watched<K> {
    objects: Option<BTreeMap<Key, DeserializeGuard<K>>>,
    listing: BTreeMap<Key, DeserializeGuard<K>>,
}

impl<K: Resource> Watched<K> {
    fn new() -> Self {
        Self { objects: None, listing: BTreeMap::new() }
    }

    fn hear(&mut self, event: Result<Event<DeserializeGuard<K>>, watcher::Error>) {
        match (event, &mut self.objects) {
            (Err(error), _) => tracing::warn!("cannot watch the cluster: {error}"),
            (Ok(Event::Init), _) => self.listing.clear(),
            (Ok(Event::InitApply(object)), _) => _ = self.listing.insert(Key::of(&object), object),
            (Ok(Event::InitDone), objects) => *objects = Some(std::mem::take(&mut self.listing)),
            (Ok(Event::Apply(object)), Some(objects)) => {
                _ = objects.insert(Key::of(&object), object)
            }
            (Ok(Event::Delete(object)), Some(objects)) => _ = objects.remove(&Key::of(&object)),
            (Ok(_), None) => {}
        }
    }

    fn decoded(&self) -> impl Iterator<Item = &K> {
        self.objects.iter().flatten().filter_map(|(_, object)| object.0.as_ref().ok())
    }
}

struct Link {
    host: Arc<Host>,
    client: Client,
    labels: BTreeMap<String, String>,
    own: Watched<NodeHost>,
    instances: Watched<NodeInstance>,
    registered: bool,
    stored_routes: Option<Vec<Route>>,
}

pub async fn run(host: Arc<Host>, client: Client, labels: BTreeMap<String, String>) {
    let only = |field: &str| {
        watcher::Config::default().fields(&format!("{field}={}", host.surroundings.name))
    };
    let mut own =
        watcher(Api::all(client.clone()), only("metadata.name")).default_backoff().boxed();
    let mut instances =
        watcher(Api::all(client.clone()), only("spec.host")).default_backoff().boxed();
    let mut changes = host.surroundings.board.subscribe();
    let mut link = Link {
        host,
        client,
        labels,
        own: Watched::new(),
        instances: Watched::new(),
        registered: false,
        stored_routes: None,
    };
    let mut due = None;
    loop {
        tokio::select! {
            Some(event) = own.next() => link.own.hear(event),
            Some(event) = instances.next() => {
                link.instances.hear(event);
                link.hand_over_instances();
            }
            _ = changes.changed() => {}
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                let written = timeout(WRITE_TIMEOUT, link.catch_up()).await.unwrap_or_else(|late| Err(late.into()));
                due = written.inspect_err(|error| tracing::warn!("cannot report to the cluster: {error}")).err().map(|_| Instant::now() + RETRY);
                continue;
            }
        }
        due.get_or_insert(Instant::now() + COALESCE);
    }
}

impl Link {
    fn hand_over_instances(&self) {
        let Some(objects) = &self.instances.objects else { return };
        let undecoded: BTreeSet<&Key> =
            objects.iter().filter(|(_, one)| one.0.is_err()).map(|(key, _)| key).collect();
        self.host.assign(Authority::Cluster, self.instances.decoded(), |identity| {
            undecoded.contains(&Key::new(&identity.namespace, &identity.name))
        });
    }

    async fn catch_up(&mut self) -> anyhow::Result<()> {
        let Some(is_known) = self.own.objects.as_ref().map(|objects| !objects.is_empty()) else {
            return Ok(());
        };
        if !is_known || !self.registered {
            self.register().await?;
        }
        // The host comes first, so that the controller knows of a volume before its VM is Ready.
        let own = self.follow_own().await;
        own.and(self.report_instances().await)
    }

    async fn register(&mut self) -> kube::Result<()> {
        let name = &self.host.surroundings.name;
        let own = serde_json::json!({
            "apiVersion": NodeHost::api_version(&()),
            "kind": NodeHost::kind(&()),
            "metadata": {"name": name, "labels": self.labels},
            "spec": {},
        });
        let api = Api::<NodeHost>::all(self.client.clone());
        api.patch_metadata(name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(own))
            .await?;
        self.registered = true;
        Ok(())
    }

    async fn follow_own(&mut self) -> anyhow::Result<()> {
        let Some(mut own) = self.own.decoded().next().cloned() else { return Ok(()) };
        self.host.serve(Authority::Cluster, &own.spec.routes);
        let (host, spec) = (self.host.clone(), own.spec.clone());
        let is_stored = self.stored_routes.as_ref() == Some(&spec.routes);
        let stored = tokio::task::spawn_blocking(move || {
            host.discard(Authority::Cluster, &spec.discards);
            if is_stored { Ok(()) } else { durable::write(&routes_path(&host), &spec.routes) }
        })
        .await?;
        self.stored_routes = stored.is_ok().then(|| own.spec.routes.clone());

        let surroundings = &self.host.surroundings;
        let status =
            Some(surroundings.board.read(|now| surroundings.status(Authority::Cluster, now)));
        if own.status != status {
            own.status = status;
            let api = Api::<NodeHost>::all(self.client.clone());
            let written =
                unless_behind(api.replace_status(&surroundings.name, &post(), &own).await)?;
            written
                .into_iter()
                .for_each(|own| self.own.hear(Ok(Event::Apply(DeserializeGuard(Ok(own))))));
        }
        Ok(stored?)
    }

    async fn report_instances(&mut self) -> anyhow::Result<()> {
        let changed: Vec<NodeInstance> = self.host.surroundings.board.read(|now| {
            let with_new_status = |instance: &NodeInstance| {
                let report = now.reports.get(&identity(instance))?;
                let answers_it = report.instance.as_ref()?.metadata.uid == instance.metadata.uid;
                let status = Some(report.status.clone());
                (answers_it && status != instance.status)
                    .then(|| NodeInstance { status, ..instance.clone() })
            };
            self.instances.decoded().filter_map(with_new_status).collect()
        });
        let client = self.client.clone();
        let write = move |instance: NodeInstance| {
            let Key { namespace, name } = Key::of(&instance);
            let api = Api::<NodeInstance>::namespaced(client.clone(), &namespace);
            async move { unless_behind(api.replace_status(&name, &post(), &instance).await) }
        };
        let results: Vec<_> =
            stream::iter(changed).map(write).buffer_unordered(PARALLEL_WRITES).collect().await;
        for result in results {
            result?
                .into_iter()
                .for_each(|one| self.instances.hear(Ok(Event::Apply(DeserializeGuard(Ok(one))))));
        }
        Ok(())
    }
}

fn post() -> PostParams {
    PostParams { field_manager: Some(FIELD_MANAGER.into()), dry_run: false }
}

/// A write from an old view is refused, and the watch then brings the new one.
fn unless_behind<K>(result: kube::Result<K>) -> kube::Result<Option<K>> {
    match result {
        Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}
