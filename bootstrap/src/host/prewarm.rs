//! Fetches and keeps the files that are wanted here apart from any VM: pre-warmed ones, and baked images.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use nodeboot_api::{Cause, Payload, Prewarm, PrewarmReport};
use tokio::{
    sync::{Notify, watch},
    task::spawn_blocking,
    time::{Instant, sleep, sleep_until},
};

use crate::{
    context::HostContext,
    fetch::{Fetch, Fetcher, Files, Progress, open_payload},
    status_store::Authority,
};

/// As `nodeboot-images warm` does.
const AT_ONCE: usize = 4;
/// An entry can be deleted by hand, or set aside as damaged. A baked image must then be made again.
const CHECK_EVERY: Duration = Duration::from_secs(10);

pub type Orders = BTreeMap<Authority, Vec<Prewarm>>;

/// In the cache's holds, beside the domains' names.
fn holder(authority: Authority) -> &'static str {
    match authority {
        Authority::Cluster => "prewarm",
        Authority::Standalone => "prewarm-standalone",
    }
}

pub async fn run(
    host: Arc<HostContext>,
    authority: Authority,
    mut orders: watch::Receiver<Orders>,
) {
    let (woken, mut fetches) = (Arc::new(Notify::new()), Vec::<(Prewarm, Fetch<Files>)>::new());
    if orders.wait_for(|all| all.contains_key(&authority)).await.is_err() {
        return;
    }
    loop {
        let mut earlier = std::mem::take(&mut fetches);
        earlier.retain(|(_, one)| {
            one.result.as_ref().is_none_or(|files| files.image.entry.path().exists())
        });
        for order in orders.borrow_and_update().get(&authority).into_iter().flatten() {
            let kept = earlier.extract_if(.., |(old, _)| old == order).next();
            fetches.push(kept.unwrap_or_else(|| (order.clone(), Fetch::new())));
        }
        drop(earlier);

        let due: Vec<bool> =
            fetches.iter_mut().map(|(order, one)| one.is_due(&order.config)).collect();
        let places =
            AT_ONCE.saturating_sub(fetches.iter().filter(|(_, one)| one.is_running()).count());
        for ((order, fetch), _) in fetches.iter_mut().zip(due).filter(|(_, due)| *due).take(places)
        {
            let (host, order, woken) = (host.clone(), order.clone(), woken.clone());
            fetch.start(
                authority,
                move |progress| pull(&host, authority, &order, progress),
                move || woken.notify_one(),
            );
        }
        publish(&host, authority, &fetches).await;

        let has_room = fetches.iter().filter(|(_, one)| one.is_running()).count() < AT_ONCE;
        let retry_at =
            fetches.iter().filter_map(|(_, one)| one.retry_at).min().filter(|_| has_room);
        let has_baked = fetches.iter().any(|(order, _)| order.image.baked_digest().is_some());
        tokio::select! {
            () = sleep(CHECK_EVERY), if has_baked => {}
            _ = orders.changed() => {}
            () = woken.notified() => {}
            () = sleep_until(retry_at.map_or_else(Instant::now, Into::into)), if retry_at.is_some() => {}
        }
    }
}

fn pull(
    host: &HostContext,
    authority: Authority,
    order: &Prewarm,
    progress: Progress,
) -> Result<Files, Cause> {
    let namespace = order.config.namespace.clone();
    let payload = match &order.sealed {
        Some(sealed) => open_payload(host, &namespace, sealed)?,
        None => Payload { namespace, ..Payload::default() },
    };
    let sources = order.sources.as_ref();
    let fetcher = Fetcher { host, authority, payload: &payload, sources, progress };
    let (init_file, containers) =
        (fetcher.init_file(order.init_file.as_ref())?, fetcher.containers(&order.containers)?);
    Ok(Files { image: fetcher.image(&order.image)?, init_file, containers })
}

async fn publish(
    host: &Arc<HostContext>,
    authority: Authority,
    fetches: &[(Prewarm, Fetch<Files>)],
) {
    // One whose digest is not known yet is kept by being open.
    let files = fetches.iter().flat_map(|(order, _)| {
        [&order.image].into_iter().chain(&order.init_file).chain(&order.containers)
    });
    let (digests, cache): (Vec<_>, _) =
        (files.filter_map(|file| file.known_digest()).collect(), host.images.cache.clone());
    if let Ok(Err(cause)) = spawn_blocking(move || cache.hold(holder(authority), &digests)).await {
        tracing::warn!("{cause}");
    }
    let report = |(order, fetch): &(Prewarm, Fetch<Files>)| PrewarmReport {
        config: order.config.clone(),
        template: order.template.clone(),
        files: fetch.status(),
    };
    let reports = Vec::from_iter(fetches.iter().map(report));
    host.store.change(|now| {
        now.prewarm.insert(authority, reports.clone()).unwrap_or_default() != reports
    });
}
