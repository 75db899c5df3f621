//! `run`: stands for election, and leads whenever it wins.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use nodeboot_plan::JoinPoint;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};

use crate::{
    access,
    cluster::Cluster,
    election::Election,
    leader::{LeaderLoop, RETRY},
    monitor::{Monitor, Role},
    settings::Settings,
    view::View,
};

/// Well within the time that a pod has to end.
const RESIGN_WITHIN: Duration = Duration::from_secs(3);

pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let (cluster, config) = Cluster::connect().await?;
    let join = settings.join_point(&config)?;
    cluster.site().await?;
    let monitor = Arc::new(Monitor::default());
    if let Some(address) = settings.metrics_address {
        let served = nodeboot_metrics::serve(address, monitor.clone()).await;
        served.with_context(|| format!("cannot listen on {address}"))?;
    }

    if let Some(address) = settings.access_address {
        access::start(address, settings.namespace.clone())?;
    }

    let election = Election::new(&cluster, &settings.namespace);
    let stop = stop_signal()?;
    let terms = async {
        loop {
            let Err(error) = lead(&cluster, &settings, &join, &election, &monitor).await;
            tracing::warn!("{error:#}");
            monitor.set_role(Role::Troubled(format!("{error:#}")));
            sleep(RETRY).await;
        }
    };
    // Each write stands alone, so stopping between any two is safe.
    tokio::select! {
        () = terms => {}
        () = stop => {}
    }
    let _ = timeout(RESIGN_WITHIN, election.resign()).await;
    Ok(())
}

pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// A leader starts by listing everything anew, so it never acts on what it knew when it last led.
async fn lead(
    cluster: &Cluster,
    settings: &Settings,
    join: &Option<JoinPoint>,
    election: &Election,
    monitor: &Monitor,
) -> anyhow::Result<std::convert::Infallible> {
    let site = cluster.site().await?;
    cluster.provide_namespace(&settings.namespace).await?;
    let key = cluster.provide_key(&settings.namespace).await?;
    let won = election.win(|| monitor.set_role(Role::Standby)).await;
    let lead = won.context("cannot take part in the election")?;

    tracing::info!("leading in cluster {site}");
    monitor.set_role(Role::Listing);
    let view = View::new(settings.empty_snapshot(site, key, join.clone()));
    tokio::select! {
        biased;
        why = election.hold(lead) => anyhow::bail!("no longer leading: {why}"),
        never = LeaderLoop::new(cluster, monitor, view, &settings.namespace).serve() => Ok(never),
    }
}
