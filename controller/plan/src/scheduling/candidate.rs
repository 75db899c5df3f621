//! One host, and what it is unfit for.

use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use nodeboot_api::{Firmware, Interface, Key, NodeHost, NodeHostStatus, Orphan};

use super::load::{Load, Refusal};
use crate::{Snapshot, template::Template};

pub(super) struct Candidate<'a> {
    pub host: &'a NodeHost,
    pub status: &'a NodeHostStatus,
    pub booked: Load,
    /// Why it takes no new VM at all, if it takes none.
    pub closed: Option<&'static str>,
}

impl Candidate<'_> {
    pub fn orphan(&self, snapshot: &Snapshot, instance: &Key) -> Option<&Orphan> {
        self.status
            .orphans
            .iter()
            .find(|one| one.instance == *instance && one.site == snapshot.settings.site)
    }

    pub fn has_stale_copy(&self, instance: &Key) -> bool {
        self.host.spec.stale_copies.iter().any(|copy| copy.instance == *instance)
    }

    /// A host that does not say what it has finds out for itself.
    pub fn lacks<'i>(
        &self,
        snapshot: &'i Snapshot,
        template: &Template,
        interfaces: &'i [Interface],
    ) -> Option<Refusal<'i>> {
        if let Some(feature) = template.features.missing_on(self.host) {
            return Some(("with a daemon too old for ", feature));
        }
        let (settings, room) = (template.config.settings(), self.status.room.as_ref()?);
        if !settings.containers.is_empty() && room.lacks_container_runtime {
            return Some(("with no container runtime (crun)", ""));
        }
        if settings.cpu_model.as_ref().is_some_and(|model| !room.cpu_models.contains(model)) {
            return Some(("without its cpuModel", ""));
        }
        if settings.firmware.is_uefi() && !room.uefi {
            return Some(("with no UEFI firmware", ""));
        }
        if settings.firmware == Firmware::UefiSecure && !room.secure_boot {
            return Some(("with no firmware for Secure Boot", ""));
        }
        if settings.tpm && !room.tpm {
            return Some(("with no TPM emulator (swtpm)", ""));
        }
        interfaces.iter().filter(|one| one.prefix.is_none()).find_map(
            |Interface { link, bridged, node_network, .. }| {
                let (link, links, why) = match (node_network, bridged) {
                    (true, _) => {
                        let key = Key::of(template.config).sibling(link);
                        let bridge =
                            snapshot.objects.networks.get(&key)?.segment()?.bridge.as_ref();
                        (bridge?, &room.bridges, "with no bridge ")
                    }
                    (_, true) => (link, &room.bridges, "with no bridge "),
                    (_, false) => (link, &room.networks, "with no network "),
                };
                (!links.contains(link)).then_some((why, link.as_str()))
            },
        )
    }
}

/// Which hosts a NodeConfig may use at all, however full they are.
pub(super) struct Match<'m> {
    pub selector: Option<Selector>,
    pub architecture: Option<&'m str>,
}

impl Match<'_> {
    pub fn refusal<'c>(&self, candidate: &Candidate<'c>) -> Option<Refusal<'c>> {
        let architecture = candidate.status.architecture.as_str();
        if self.selector.as_ref().is_some_and(|one| !one.matches(candidate.host.labels())) {
            return Some(("not matching hostSelector", ""));
        }
        self.architecture
            .filter(|wanted| *wanted != architecture)
            .map(|_| ("of architecture ", architecture))
    }
}
