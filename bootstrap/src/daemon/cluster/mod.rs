//! The host's side of a cluster: it watches its own objects and writes their status.

mod heartbeat;
mod instances;
mod link;
mod networks;
mod node_host;
mod reachability;
mod reflector;
mod safety;

use std::{collections::BTreeMap, net::SocketAddr, path::Path, sync::Arc, time::Duration};

use heartbeat::Heartbeat;
use instances::InstanceSync;
use kube::{
    Client, Config,
    api::PostParams,
    config::{KubeConfigOptions, Kubeconfig},
};
use networks::NetworkSync;
use node_host::NodeHostSync;
pub use node_host::{forget, recall_maintenance, serve_stored_routes};
use nodeboot_api::NodeHost;
pub use reachability::check_other_hosts;
use tokio::{
    net::TcpListener,
    runtime::Handle,
    time::{Instant, sleep_until, timeout},
};

use crate::{host::Host, protocol::ClusterLink, sharing};

const FIELD_MANAGER: &str = "nodeboot";
/// Changes that come together become one write.
const COALESCE: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_secs(2);
const WRITE_TIMEOUT: Duration = Duration::from_secs(20);

/// Also gives the host that `enroll` made it for, if it did.
pub async fn config(path: &Path) -> anyhow::Result<(Config, Option<String>)> {
    let file = Kubeconfig::read_from(path)?;
    let enrolled = match &file.auth_infos[..] {
        [only] => only.name.strip_prefix(NodeHost::ACCOUNT_PREFIX).map(String::from),
        _ => None,
    };
    Ok((Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?, enrolled))
}

/// Gives the port. Without one the host still fetches from peers, and serves none.
pub async fn serve_peers(host: &Host, port: u16, proxy: &Handle) -> Option<u16> {
    let own = host.context.clone();
    // On the proxy's threads, as it carries callers too.
    let listen = proxy.spawn(async move {
        let listener = TcpListener::bind(SocketAddr::new(own.listen_address(), port)).await?;
        let bound = listener.local_addr()?.port();
        sharing::serve(
            listener,
            &own.identity.signing_key,
            own.images.peer_server.clone(),
            own.images.cache.clone(),
        )?;
        anyhow::Ok(bound)
    });
    listen
        .await
        .ok()?
        .inspect_err(|error| tracing::warn!("other hosts cannot fetch from port {port}: {error}"))
        .ok()
}

pub async fn run(
    host: Arc<Host>,
    client: Client,
    labels: BTreeMap<String, String>,
    peer_port: Option<u16>,
) {
    let store = &host.context.store;
    store.set_reach("the cluster", false);
    link::set(&host, ClusterLink::Unreachable("it has not answered yet".into()));
    host.join_a_cluster().await;
    let heartbeat = Heartbeat::start(host.clone(), client.clone());
    let mut own = NodeHostSync::new(host.clone(), client.clone(), labels, peer_port);
    let mut networks = NetworkSync::new(host.clone(), client.clone());
    let mut instances = InstanceSync::new(host.clone(), client);
    let mut changes = store.subscribe();
    let mut due: Option<Instant> = None;
    loop {
        networks.follow(own.networks());
        tokio::select! {
            () = networks.handle_next() => continue,
            _ = own.reflector.handle_next() => {
                heartbeat.follow(own.lease());
                assign(&own, &instances);
            }
            () = instances.handle_next() => assign(&own, &instances),
            _ = changes.changed() => {}
            // A watch may have died without a word, or be waiting on an etcd that was restored.
            () = heartbeat.recovered() => {
                own.reflector.list_again();
                instances.reflector.list_again();
                networks.list_again();
            }
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                // The host comes first, so that the controller knows of a volume before its VM is Ready.
                let knows_instances = instances.reflector.is_current();
                let sync = async { own.sync(knows_instances).await.and(instances.sync().await) };
                let written = timeout(WRITE_TIMEOUT, sync).await.unwrap_or_else(|late| Err(late.into()));
                due = written.unwrap_or_else(|error| {
                    tracing::warn!("cannot report to the cluster: {error:#}");
                    Some(Instant::now() + RETRY)
                });
                heartbeat.follow(own.lease());
                continue;
            }
        }
        due = due.into_iter().chain([Instant::now() + COALESCE]).min();
    }
}

fn assign(own: &NodeHostSync, instances: &InstanceSync) {
    // An empty list starts no VM, so it need not wait for a NodeHost, whose kind may be gone too.
    if own.note_tombstones() || instances.reflector.decoded().next().is_none() {
        instances.assign();
    }
}

fn post() -> PostParams {
    PostParams { field_manager: Some(FIELD_MANAGER.into()), dry_run: false }
}

/// A write from an old view is refused, and the watch then brings the new one.
fn ignore_conflict<K>(result: kube::Result<K>) -> kube::Result<Option<K>> {
    match result {
        Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}
