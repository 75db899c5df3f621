//! The aggregated API `access.nodeboot.dev`. Every replica serves it, leader or not.

mod api;
mod front_proxy;
mod hosts;
mod registration;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use nodeboot_proxy::{Drain, Limits, accept, serve_http};
use nodeboot_trust::Certificate;
use tokio::time::{sleep, timeout};

use self::api::AccessApi;
use crate::{cluster::Cluster, leader::RETRY};

/// In front of the controllers, in their namespace.
const SERVICE: &str = "nodeboot-access";

/// On a thread of its own, so that no stream delays a plan, and no plan a stream.
pub fn start(address: SocketAddr, namespace: String) -> anyhow::Result<()> {
    nodeboot_proxy::raise_descriptor_limit();
    let listener = std::net::TcpListener::bind(address)
        .with_context(|| format!("cannot listen on {address}"))?;
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    std::thread::Builder::new().name("access".into()).spawn(move || {
        runtime.block_on(async {
            while let Err(error) = serve(&listener, &namespace).await {
                tracing::warn!("cannot serve {}: {error:#}", nodeboot_access::API_GROUP);
                sleep(RETRY).await;
            }
        })
    })?;
    Ok(())
}

async fn serve(listener: &std::net::TcpListener, namespace: &str) -> anyhow::Result<()> {
    let (cluster, _) = Cluster::connect().await?;
    let key = cluster.provide_key(namespace).await?;
    let certificate =
        Certificate::derived(key.derive("access"), &format!("{SERVICE}.{namespace}.svc"))?;
    let (listener, drain) =
        (tokio::net::TcpListener::from_std(listener.try_clone()?)?, Drain::default());
    drain.tasks().spawn(registration::keep_ca_bundle(cluster.clone(), certificate.chain.clone()));
    let front_proxy = front_proxy::watch(&cluster, certificate).await?;
    let (api, tasks) = (Arc::new(AccessApi { cluster, key }), drain.tasks());
    let limits = Limits { head: Duration::from_secs(120), ..Limits::default() };
    accept(listener, limits, tasks.clone(), |socket, _| {
        let (api, tasks, front_proxy) = (api.clone(), tasks.clone(), front_proxy.borrow().clone());
        async move {
            let stream = timeout(front_proxy::HANDSHAKE_TIMEOUT, front_proxy.accept(socket))
                .await
                .ok()??;
            serve_http(stream, None, limits, &tasks, |request| {
                api.clone().answer(front_proxy.user(request.headers()), request)
            })
            .await;
            Some(())
        }
    })
    .await;
    Ok(())
}
