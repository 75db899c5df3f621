//! How much of the host VMs may be promised.

use std::path::Path;

use nodeboot_api::Size;
use nodeboot_machine::Platform;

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

    pub fn cpus(&self, platform: &Platform) -> u32 {
        let cpus = promised(platform.cpus.into(), self.reserve_cpus.into(), self.overcommit_cpus);
        cpus.min(i32::MAX as u64) as u32
    }

    /// What may be promised of a folder's file system, and whether it is down to its reserve.
    pub fn disk(&self, folder: &Path) -> (Size, bool) {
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
