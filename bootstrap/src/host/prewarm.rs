//! Fetches and keeps the files that a cluster wants here ahead of any VM.

use std::sync::Arc;

use nodeboot_api::{Cause, Payload, Prewarm, PrewarmReport};
use tokio::{
    sync::{Notify, watch},
    task::spawn_blocking,
    time::{Instant, sleep_until},
};

use crate::{
    context::HostContext,
    fetch::{Fetch, Fetcher, Files, Progress, open_payload},
    status_store::Authority,
};

/// As `nodeboot-images warm` does.
const AT_ONCE: usize = 4;
/// In the cache's holds, beside the domains' names.
const HOLDER: &str = "prewarm";

pub async fn run(host: Arc<HostContext>, mut orders: watch::Receiver<Option<Vec<Prewarm>>>) {
    let (woken, mut fetches) = (Arc::new(Notify::new()), Vec::<(Prewarm, Fetch<Files>)>::new());
    if orders.wait_for(Option::is_some).await.is_err() {
        return;
    }
    loop {
        let mut earlier = std::mem::take(&mut fetches);
        for order in orders.borrow_and_update().iter().flatten() {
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
                Authority::Cluster,
                move |progress| pull(&host, &order, progress),
                move || woken.notify_one(),
            );
        }
        publish(&host, &fetches).await;

        let has_room = fetches.iter().filter(|(_, one)| one.is_running()).count() < AT_ONCE;
        let retry_at =
            fetches.iter().filter_map(|(_, one)| one.retry_at).min().filter(|_| has_room);
        tokio::select! {
            _ = orders.changed() => {}
            () = woken.notified() => {}
            () = sleep_until(retry_at.map_or_else(Instant::now, Into::into)), if retry_at.is_some() => {}
        }
    }
}

fn pull(host: &HostContext, order: &Prewarm, progress: Progress) -> Result<Files, Cause> {
    let namespace = order.config.namespace.clone();
    let payload = match &order.sealed {
        Some(sealed) => open_payload(host, &namespace, sealed)?,
        None => Payload { namespace, ..Payload::default() },
    };
    let (authority, sources) = (Authority::Cluster, order.sources.as_ref());
    let fetcher = Fetcher { host, authority, payload: &payload, sources, progress };
    let (init_file, containers) =
        (fetcher.init_file(order.init_file.as_ref())?, fetcher.containers(&order.containers)?);
    Ok(Files { image: fetcher.image(&order.image)?, init_file, containers })
}

async fn publish(host: &Arc<HostContext>, fetches: &[(Prewarm, Fetch<Files>)]) {
    // One whose digest is not known yet is kept by being open.
    let files = fetches.iter().flat_map(|(order, _)| {
        [&order.image].into_iter().chain(&order.init_file).chain(&order.containers)
    });
    let (digests, cache): (Vec<_>, _) =
        (files.filter_map(|file| file.known_digest()).collect(), host.images.cache.clone());
    if let Ok(Err(cause)) = spawn_blocking(move || cache.hold(HOLDER, &digests)).await {
        tracing::warn!("{cause}");
    }
    let report = |(order, fetch): &(Prewarm, Fetch<Files>)| PrewarmReport {
        config: order.config.clone(),
        template: order.template.clone(),
        files: fetch.status(),
    };
    let reports = fetches.iter().map(report).collect();
    host.store.change(|now| std::mem::replace(&mut now.prewarm, reports) != now.prewarm);
}
