//! Keeps the cache under its high-water mark.

use std::{sync::Arc, time::Duration};

use nodeboot_api::Size;
use nodeboot_images::Collection;

use crate::context::HostContext;

/// For a cache that `nodeboot-images` filled, or a disk that VMs did.
const CHECK_EVERY: Duration = Duration::from_secs(600);

pub async fn run(host: Arc<HostContext>) {
    loop {
        let _ = tokio::time::timeout(CHECK_EVERY, host.images.cache_grew.notified()).await;
        let host = host.clone();
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || collect(&host)).await {
            tracing::warn!("cannot collect unused images: {error:#}");
        }
    }
}

fn collect(host: &HostContext) -> anyhow::Result<()> {
    let (size, free) = (host.images.cache.bytes_on_disk(), host.images.cache.free_space()?);
    let mark = host.settings.options.cache_high_water.unwrap_or(Size(size.0.midpoint(free.0)));
    if size > mark {
        // Well below the mark, so that the next pull does not start another collection.
        let max_size = Some(Size(mark.0 / 5 * 4));
        for removal in
            host.images.cache.collect(Collection { max_size, ..Collection::default() })?
        {
            tracing::info!("removed {} {}", removal.what, removal.path.display());
        }
    }
    Ok(())
}
