//! The host's own status, as one authority is to see it.

use nodeboot_api::{NodeHostStatus, Resources, Size};

use super::{Authority, Snapshot, Surroundings};

/// For the host's own system and for QEMU's overhead.
const RESERVED_MEMORY: Size = Size::mib(512);

impl Surroundings {
    pub fn status(&self, authority: Authority, now: &Snapshot) -> NodeHostStatus {
        // The host's operator sees everything. A cluster is not told of the host's own VMs.
        let sees =
            |site: &str| authority == Authority::Standalone || self.authority(site) == authority;
        let mut status = NodeHostStatus {
            public_key: self.public_key.clone(),
            address: Some(self.address),
            volumes: now.volumes.iter().filter(|volume| sees(&volume.id.site)).cloned().collect(),
            routes: now.routes.get(&authority).cloned().unwrap_or_default(),
            discarded: now.discarded.get(&authority).cloned().unwrap_or_default(),
            ..NodeHostStatus::default()
        };
        if let Ok(platform) = self.hypervisor.platform() {
            let memory = Size::mib(platform.memory.saturating_sub(RESERVED_MEMORY.0) >> 20);
            status.capacity = Resources { cpus: platform.cpus, memory };
            status.architecture.clone_from(&platform.architecture);
            status.virt_type = platform.virt_type.to_string();
        }
        for (identity, report) in &now.reports {
            if report.orphan.is_some() || self.authority(&identity.site) != authority {
                status.taken += report.resources;
            }
            status.orphans.extend(report.orphan.clone().filter(|orphan| sees(&orphan.site)));
        }
        status
    }
}
