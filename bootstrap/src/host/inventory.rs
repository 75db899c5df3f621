//! What a host offers a cluster: its allocatable resources, its networks and its cached images.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use nodeboot_api::{Allocatable, Size};
use nodeboot_machine::ContainerRuntime;
use nodeboot_network::is_our_device;

use crate::context::HostContext;

/// None of it has an event.
const TAKE_EVERY: Duration = Duration::from_secs(10);
/// Keeps the NodeHost small.
const MOST_IMAGES: usize = 200;

pub async fn run(host: Arc<HostContext>) {
    loop {
        tokio::time::sleep(TAKE_EVERY).await;
        take(&host).await;
    }
}

/// Other people's domains take devices too, also on a host that has no cluster.
pub async fn watch_devices(host: Arc<HostContext>) {
    while !host.settings.options.devices.is_empty() {
        tokio::time::sleep(TAKE_EVERY).await;
        let host = host.clone();
        let _ = tokio::task::spawn_blocking(move || host.publish_devices()).await;
    }
}

pub async fn take(host: &Arc<HostContext>) {
    let host = host.clone();
    let taken = tokio::task::spawn_blocking(move || {
        host.volumes.publish(&host.store);
        let (room, images) =
            (allocatable(&host), host.images.cache.lendable(MOST_IMAGES).unwrap_or_default());
        host.store.change(|now| {
            let differs = (&now.room, &now.images) != (&room, &images);
            (now.room, now.images) = (room, images);
            differs
        });
    });
    let _ = taken.await;
}

fn allocatable(host: &HostContext) -> Option<Allocatable> {
    let (platform, capacity) = (host.hypervisor.platform().ok()?, &host.settings.capacity);
    let (disk, disk_is_full) = capacity.disk(&host.data_dir);
    let pools = host.volumes.pools().map(|(name, folder)| match capacity.disk(folder) {
        (size, false) => (name.clone(), size),
        (_, true) => (name.clone(), Size(0)),
    });
    // While libvirt is away it has none, and so the host gets no new VM.
    let mut networks = host.hypervisor.networks().unwrap_or_default();
    networks.retain(|name| !is_our_device(name));
    networks.sort();

    Some(Allocatable {
        cpus: capacity.cpus(platform),
        disk,
        disk_is_full,
        pools: pools.collect(),
        networks,
        bridges: bridges(),
        uefi: platform.uefi,
        secure_boot: platform.secure_boot,
        tpm: platform.tpm,
        cpu: nodeboot_api::digest_of([&platform.cpu])[..12].into(),
        cpu_models: platform.cpu_models.clone(),
        lacks_container_runtime: !has_container_runtime(),
    })
}

/// Looking runs a program, so it ends once a runtime has been found.
fn has_container_runtime() -> bool {
    static FOUND: AtomicBool = AtomicBool::new(false);
    let is_found = FOUND.load(Ordering::Relaxed) || ContainerRuntime::find().is_ok();
    FOUND.store(is_found, Ordering::Relaxed);
    is_found
}

pub fn bridges() -> Vec<String> {
    let links = fs::read_dir("/sys/class/net").into_iter().flatten().flatten();
    let bridges = links.filter(|link| link.path().join("bridge").exists());
    let mut names: Vec<_> =
        bridges.filter_map(|link| link.file_name().into_string().ok()).collect();
    names.retain(|name| !is_our_device(name));
    names.sort();
    names
}
