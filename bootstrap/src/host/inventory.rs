//! What a host downloads a cluster: its allocatable resources, its networks and its cached images.

use std::{
    fs,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use nodeboot_api::{Allocatable, Size};
use nodeboot_machine::{ContainerRuntime, Platform};

use super::HostContext;

/// None of it has an event.
const TAKE_EVERY: Duration = Duration::from_secs(10);
/// Keeps the NodeHost small.
const MOST_IMAGES: usize = 200;

/// How much of the host VMs may be promised.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Capacity")]
pub struct CapacityPolicy {
    /// CPUs to keep from a cluster's VMs
    #[arg(long, env = "NODEBOOT_RESERVE_CPUS", value_name = "COUNT", default_value = "0")]
    reserve_cpus: u32,
    /// Memory to keep for the host's own system and QEMU's overhead
    #[arg(long, env = "NODEBOOT_RESERVE_MEMORY", value_name = "SIZE", default_value = "512Mi")]
    reserve_memory: Size,
    /// Disk to keep from a cluster's VMs. With less free, the host gets no new one
    #[arg(long, env = "NODEBOOT_RESERVE_DISK", value_name = "SIZE", default_value = "2Gi")]
    reserve_disk: Size,
    /// Virtual CPUs to promise for each real one
    #[arg(long, env = "NODEBOOT_OVERCOMMIT_CPUS", value_name = "RATIO", default_value = "4", value_parser = ratio)]
    overcommit_cpus: f64,
    /// The same for memory
    #[arg(long, env = "NODEBOOT_OVERCOMMIT_MEMORY", value_name = "RATIO", default_value = "1", value_parser = ratio)]
    overcommit_memory: f64,
    /// The same for disks, which are thin
    #[arg(long, env = "NODEBOOT_OVERCOMMIT_DISK", value_name = "RATIO", default_value = "2", value_parser = ratio)]
    overcommit_disk: f64,
}

fn ratio(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|ratio| (0.01..=1000.0).contains(ratio)).ok_or("give 0.01 to 1000")
}

fn promised(total: u64, reserve: u64, overcommit: f64) -> u64 {
    (total.saturating_sub(reserve) as f64 * overcommit) as u64
}

impl CapacityPolicy {
    pub fn memory(&self, platform: &Platform) -> Size {
        Size::mib(promised(platform.memory, self.reserve_memory.0, self.overcommit_memory) >> 20)
    }

    /// What may be promised of a folder's file system, and whether it is down to its reserve.
    fn disk(&self, folder: &Path) -> (Size, bool) {
        let Ok(about) = rustix::fs::statvfs(folder) else { return (Size(0), true) };
        let [total, free] =
            [about.f_blocks, about.f_bavail].map(|count| count.saturating_mul(about.f_frsize));
        // In whole GiB, as the total of a ZFS or Btrfs folder drifts.
        (
            Size::gib(promised(total, self.reserve_disk.0, self.overcommit_disk) >> 30),
            free < self.reserve_disk.0,
        )
    }
}

pub async fn run(host: Arc<HostContext>) {
    loop {
        tokio::time::sleep(TAKE_EVERY).await;
        take(&host).await;
    }
}

pub async fn take(host: &Arc<HostContext>) {
    let host = host.clone();
    let taken = tokio::task::spawn_blocking(move || {
        host.volumes.publish(&host.store);
        let (room, images) =
            (allocatable(&host), host.cache.lendable(MOST_IMAGES).unwrap_or_default());
        host.store.change(|now| {
            let differs = (&now.room, &now.images) != (&room, &images);
            (now.room, now.images) = (room, images);
            differs
        });
    });
    let _ = taken.await;
}

fn allocatable(host: &HostContext) -> Option<Allocatable> {
    let (platform, capacity) = (host.hypervisor.platform().ok()?, &host.capacity);
    let cpus =
        promised(platform.cpus.into(), capacity.reserve_cpus.into(), capacity.overcommit_cpus);
    let (disk, disk_is_full) = capacity.disk(&host.data_dir);
    let pools = host.volumes.pools().map(|(name, folder)| match capacity.disk(folder) {
        (size, false) => (name.clone(), size),
        (_, true) => (name.clone(), Size(0)),
    });
    // While libvirt is away it has none, and so the host gets no new VM.
    let mut networks = host.hypervisor.networks().unwrap_or_default();
    networks.sort();

    Some(Allocatable {
        cpus: cpus.min(i32::MAX as u64) as u32,
        disk,
        disk_is_full,
        pools: pools.collect(),
        networks,
        bridges: bridges(),
        uefi: platform.uefi,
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
    names.sort();
    names
}
