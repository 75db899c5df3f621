//! What a NodeConfig needs of a host's daemon. An older daemon would pass over a field, or fail on it.

use nodeboot_api::{Feature, Firmware, InitFormat, NodeConfig, NodeHost, OnForeignData, Probe};

pub(crate) struct Features(Vec<(Feature, &'static str)>);

impl Features {
    pub fn needed_by(config: &NodeConfig) -> Self {
        let settings = config.settings();
        let containers = || settings.containers.iter();
        let has_mounts = containers().any(|one| !one.volume_mounts.is_empty());
        let has_free_names =
            containers().flat_map(|one| &one.env).any(|one| !one.name.is_shell_name());
        let has_member = config.artifacts().any(|one| one.member.is_some());
        let has_probe = settings.services.iter().any(|one| one.probe != Probe::default());
        let adopts = settings.volumes.iter().any(|one| one.on_foreign_data == OnForeignData::Adopt);
        let all = [
            (!settings.containers.is_empty(), Feature::Containers, "containers"),
            (has_mounts, Feature::OciRuntime, "volumeMounts"),
            (has_free_names, Feature::OciRuntime, "these variables' names"),
            (
                settings.init_from.iter().any(|from| from.secret_key_ref.is_some()),
                Feature::SecretInit,
                "initFrom a Secret",
            ),
            (
                settings.init_format != InitFormat::Auto && !config.is_a_bake(),
                Feature::InitFormat,
                "initFormat",
            ),
            (has_member, Feature::ArchiveMember, "an archive's member"),
            (has_probe, Feature::Probes, "probes"),
            (settings.node_networks().next().is_some(), Feature::NodeNetworks, "NodeNetworks"),
            (adopts, Feature::VolumeAdoption, "adopting volumes"),
            (settings.backup.is_some(), Feature::Backups, "backups"),
            (settings.cpu_model.is_some(), Feature::Moves, "cpuModel"),
            (settings.firmware == Firmware::UefiSecure, Feature::Hardware, "Secure Boot"),
            (settings.tpm, Feature::Hardware, "a TPM"),
            (!settings.devices.is_empty(), Feature::Hardware, "devices"),
            (settings.bake.is_some() || config.is_a_bake(), Feature::Baking, "baking"),
        ];
        let needed = all.into_iter().filter(|(is_needed, ..)| *is_needed);
        Self(needed.map(|(_, feature, name)| (feature, name)).collect())
    }

    /// The first that the host lacks, as users name it.
    pub fn missing_on(&self, host: &NodeHost) -> Option<&'static str> {
        self.0.iter().find(|(feature, _)| !host.has(*feature)).map(|(_, name)| *name)
    }
}
