//! Opens a session on a host's peer port. The controller's key, proved in TLS, vouches for the ticket.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use http::StatusCode;
use kube::{Api, ResourceExt};
use nodeboot_access::{SessionRequest, SessionTicket};
use nodeboot_api::{Feature, Key, NodeHost, NodeInstance};
use nodeboot_proxy::{Io, tune};
use nodeboot_trust::{SigningKey, pinned_client};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsConnector;

use super::api::Refusal;
use crate::cluster::{Cluster, with_timeout};

/// For a host that has died, and is not yet known as silent.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_ANSWER: u64 = 8 << 10;
const BUFFER: usize = 64 << 10;

pub async fn open(
    cluster: &Cluster,
    key: &SigningKey,
    instance: Key,
    request: SessionRequest,
) -> Result<impl Io + use<>, Refusal> {
    let instances = Api::<NodeInstance>::namespaced(cluster.0.clone(), &instance.namespace);
    let found = with_timeout(instances.get_opt(&instance.name)).await?;
    let found = found.ok_or_else(|| {
        Refusal(StatusCode::NOT_FOUND, format!("there is no NodeInstance {instance}"))
    })?;
    let unavailable = |why: String| Refusal(StatusCode::SERVICE_UNAVAILABLE, why);
    let name = &found.spec.host;
    if name.is_empty() {
        return Err(unavailable(format!("it has no host yet: {}", found.cause())));
    }
    let host = with_timeout(Api::<NodeHost>::all(cluster.0.clone()).get_opt(name)).await?;
    let (address, host_key) =
        peer_port(host.as_ref()).map_err(|why| unavailable(format!("its host {name} {why}")))?;
    let ticket = SessionTicket {
        site: found.spec.site.clone(),
        instance,
        uid: found.uid().unwrap_or_default(),
        request,
    };
    let dialled = timeout(ANSWER_TIMEOUT, dial(key, address, host_key, ticket)).await;
    dialled.unwrap_or_else(|_| Err(io::Error::other("it does not answer"))).map_err(|error| {
        unavailable(format!("cannot reach its host {name}: {error}\nhint: the host must be up, and {address} open to the controller"))
    })
}

fn peer_port(host: Option<&NodeHost>) -> Result<(SocketAddr, &str), &'static str> {
    match host {
        None => Err("is gone"),
        Some(host) if host.is_silent() => Err("is silent"),
        Some(host) if !host.has(Feature::Sessions) => Err("has a daemon that is too old for this"),
        Some(NodeHost { status, .. }) => {
            let known = status.as_ref().and_then(|status| status.address.zip(status.peer.as_ref()));
            known
                .and_then(|(address, peer)| {
                    Some((SocketAddr::new(address, peer.port?), peer.key.as_str()))
                })
                .ok_or("has no peer port")
        }
    }
}

async fn dial(
    own: &SigningKey,
    address: SocketAddr,
    host_key: &str,
    ticket: SessionTicket,
) -> io::Result<impl Io + use<>> {
    let tls = TlsConnector::from(Arc::new(pinned_client(own, host_key).map_err(io::Error::other)?));
    let socket = TcpStream::connect(address).await?;
    tune(&socket);
    let (mut stream, mut answer) = (tls.connect(address.ip().into(), socket).await?, Vec::new());
    stream.write_all(format!("{}\n", json!({"Session": ticket})).as_bytes()).await?;
    stream.flush().await?;
    (&mut stream).take(LONGEST_ANSWER).read_until(b'\n', &mut answer).await?;
    match serde_json::from_slice::<Value>(&answer)? {
        answer if answer == "Done" => Ok(stream),
        answer => Err(io::Error::other(answer["Refused"].as_str().unwrap_or("it refuses"))),
    }
}

/// Ends with either side, as the frames have a half-close of their own and a dead host sends none.
pub async fn carry(user: impl Io, host: impl Io) -> io::Result<()> {
    let ((from_user, to_user), (from_host, to_host)) = (split(user), split(host));
    tokio::select! {
        ended = copy(from_user, to_host) => ended,
        ended = copy(from_host, to_user) => ended,
    }
}

/// Tokio's own has 8 KiB, or does not flush.
async fn copy(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER];
    while let count @ 1.. = from.read(&mut buffer).await? {
        to.write_all(&buffer[..count]).await?;
        to.flush().await?;
    }
    Ok(())
}
