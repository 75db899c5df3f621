//! The host's own status, as one authority is to see it.

use nodeboot_api::{Feature, HostDevice, NodeHostStatus, Orphan, Resources, StoredVolume};

use super::volumes::identity_of;
use crate::{
    context::HostContext,
    status_store::{Authority, DeviceGroup, HostState},
};

const FEATURES: [Feature; 17] = [
    Feature::Doors,
    Feature::Containers,
    Feature::OciRuntime,
    Feature::InitFormat,
    Feature::ArchiveMember,
    Feature::Probes,
    Feature::VolumeAdoption,
    Feature::NotReadyAddresses,
    Feature::Operations,
    Feature::NodeNetworks,
    Feature::RoutePeers,
    Feature::Backups,
    Feature::Moves,
    Feature::SecretInit,
    Feature::Sessions,
    Feature::Hardware,
    Feature::Baking,
];

impl HostContext {
    pub fn status(&self, authority: Authority, now: &HostState) -> NodeHostStatus {
        // The host's operator sees everything. A cluster is not told of the host's own VMs.
        let sees =
            |site: &str| authority == Authority::Standalone || self.authority(site) == authority;
        let described = |volume: &StoredVolume| {
            let report = now.reports.get(&identity_of(&volume.id));
            let claimed = self.authority(&volume.id.site) != authority
                && report
                    .is_some_and(|report| report.instance.is_some() && report.orphan.is_none());
            StoredVolume { claimed, ..volume.clone() }
        };
        let mut status = NodeHostStatus {
            public_key: self.identity.public_key.clone(),
            address: Some(self.identity.address),
            volumes: now
                .volumes
                .iter()
                .filter(|volume| sees(&volume.id.site))
                .map(described)
                .collect(),
            routes: now.routes.get(&authority).cloned().unwrap_or_default(),
            discarded: now.discarded.get(&authority).cloned().unwrap_or_default(),
            released_leases: (now.released_leases.iter())
                .filter(|(site, _)| self.authority(site) == authority)
                .flat_map(|(_, ids)| ids.clone())
                .collect(),
            floating_addresses: now.floating_addresses.clone(),
            prewarm: now.prewarm.get(&authority).cloned().unwrap_or_default(),
            features: FEATURES.into(),
            ..NodeHostStatus::default()
        };
        if let Ok(platform) = self.hypervisor.platform() {
            status.capacity =
                Resources { cpus: platform.cpus, memory: self.settings.capacity.memory(platform) };
            status.architecture.clone_from(&platform.architecture);
            status.virt_type = platform.virt_type.to_string();
        }
        let own_volumes = now.volumes.iter().filter(|volume| !sees(&volume.id.site));
        let mut disk_taken =
            own_volumes.fold(0, |sum: u64, volume| sum.saturating_add(volume.size.0));
        for (identity, report) in &now.reports {
            let is_superseded = report.orphan.as_ref().is_some_and(|orphan| orphan.superseded);
            if !is_superseded {
                status.allocated += report.resources;
            }
            if report.orphan.is_some() || self.authority(&identity.site) != authority {
                disk_taken = disk_taken.saturating_add(report.root_disk.0);
                if !is_superseded {
                    status.taken += report.resources;
                }
            }
            if sees(&identity.site) {
                status.orphans.extend(report.orphan.clone());
                status.orphan_owners.extend(report.orphan_owner());
                status.orphan_images.extend(report.orphan_image());
                status.orphan_leases.extend(report.orphan_leases());
            }
        }
        let devices =
            now.devices.iter().map(|group| self.device(group, authority, now, &status.orphans));
        status.devices = devices.collect();
        if authority == Authority::Cluster {
            status.images = now.images.clone();
            status.room = now.room.clone();
            status.features.extend(self.settings.moves.live_moves.then_some(Feature::LiveMoves));
            status
                .arrivals
                .extend(now.reports.values().filter_map(|report| report.arrival.clone()));
            status
                .room
                .iter_mut()
                .for_each(|room| room.disk.0 = room.disk.0.saturating_sub(disk_taken));
        }
        status
    }

    fn device(
        &self,
        group: &DeviceGroup,
        authority: Authority,
        now: &HostState,
        orphans: &[Orphan],
    ) -> HostDevice {
        let is_an_instances = |domain: &String| {
            now.reports.iter().any(|(identity, report)| {
                (report.instance.is_some() || report.is_live)
                    && report.orphan.is_none()
                    && self.authority(&identity.site) == authority
                    && identity.domain() == *domain
            })
        };
        HostDevice {
            name: group.name.clone(),
            addresses: group.addresses.iter().map(ToString::to_string).collect(),
            taken: !group.domains.iter().all(is_an_instances),
            orphan: orphans.iter().find_map(|orphan| group.domains.get(&orphan.domain)).cloned(),
            fault: group.fault.clone(),
        }
    }
}
