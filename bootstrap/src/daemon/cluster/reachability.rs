//! For `doctor`: what gets through between this host and each other one.

use std::net::SocketAddr;

use futures::{StreamExt, TryStreamExt, stream};
use kube::{Api, Client, ResourceExt, api::ListParams};
use nodeboot_api::{Feature, NodeHost};

use crate::{context::HostContext, sharing::reachability::blocked};

const AT_ONCE: usize = 64;

/// By host, what is blocked. Silent hosts, and those of an earlier release, are left out.
pub async fn check_other_hosts(
    own: &HostContext,
    client: Client,
) -> anyhow::Result<Vec<(String, Vec<String>)>> {
    let hosts = Api::<NodeHost>::all(client).list(&ListParams::default()).await?.items;
    let others = hosts.into_iter().filter(|host| {
        host.name_any() != own.identity.name && !host.is_silent() && host.has(Feature::RoutePeers)
    });
    let checks = Vec::from_iter(others.map(|host| check(own, host)));
    stream::iter(checks).buffered(AT_ONCE).try_collect().await
}

async fn check(own: &HostContext, host: NodeHost) -> anyhow::Result<(String, Vec<String>)> {
    let status = host.status.as_ref();
    let peer = status.and_then(|now| now.address.zip(now.peer.as_ref()));
    let found = match peer
        .and_then(|(address, peer)| Some((SocketAddr::new(address, peer.port?), &peer.key)))
    {
        Some((address, key)) => blocked(&own.identity.signing_key, address, key).await?,
        None => vec!["its peer port, which its daemon could not open".into()],
    };
    Ok((host.name_any(), found))
}
