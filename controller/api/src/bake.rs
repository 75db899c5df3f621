//! Baking: an OS image and a script in, and one image for all replicas out.

use kube::core::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Artifact, Digest, InitFormat, Key, Network, NodeConfig, NodeConfigFields, OnHostLoss, Pinned,
    Settings, Span, validate::Problems,
};

/// In place of a URL. No user can write it, as it is not a scheme that they may use.
const BAKED: &str = "baked://";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Bake {
    /// Runs as root, with no variables. With no `#!` line, under `/bin/sh -e`.
    #[schemars(length(min = 1, max = 131072))]
    pub script: String,
    /// How long its VM may take to boot and run it. Default: 30m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Span>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct BakedImage {
    /// A digest of the OS image and the script.
    pub inputs: String,
    /// Absent until it has been baked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<Digest>,
    /// The last image of these inputs that no host had any more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost: Option<Digest>,
}

impl Bake {
    const DEFAULT_TIMEOUT: Span = Span::seconds(30 * 60);

    /// The script as a program, without what an editor on Windows has added.
    #[doc(hidden)]
    pub fn program(&self) -> String {
        let script = self.script.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        match script.trim_start() {
            program if program.starts_with("#!") => program.into(),
            _ => format!("#!/bin/sh -e\n{script}"),
        }
    }
}

#[doc(hidden)]
impl NodeConfig {
    /// Its one VM runs another NodeConfig's `bake`.
    pub fn is_a_bake(&self) -> bool {
        self.settings().init_format == InitFormat::Bake
    }

    /// The NodeConfig whose VM would run its `bake`. That gets none of its variables, keys or data.
    pub fn bake_config(&self, name: String) -> Option<Self> {
        let (own, bake) = (self.settings(), self.settings().bake.as_ref()?);
        // A replica's own address and MAC may be in use.
        let shared = |network: &Network| Network {
            addresses: Vec::new(),
            macs: Vec::new(),
            gateway: None,
            ..network.clone()
        };
        let settings = Settings {
            init_format: InitFormat::Bake,
            init_timeout: Some(bake.timeout.unwrap_or(Bake::DEFAULT_TIMEOUT)),
            on_host_loss: OnHostLoss::Replace,
            networks: own.networks.as_ref().map(|all| all.iter().take(1).map(shared).collect()),
            cpus: own.cpus,
            cpu_model: own.cpu_model.clone(),
            memory: own.memory,
            disk: own.disk,
            firmware: own.firmware,
            host_selector: own.host_selector.clone(),
            architecture: own.architecture,
            ..Settings::default()
        };
        let spec = NodeConfigFields {
            os_image: self.spec.os_image.clone(),
            init_file: Some(bake.program()),
            settings,
            ..NodeConfigFields::default()
        };
        let (name, namespace) = (Some(name), Some(Key::of(self).namespace));
        Some(Self {
            metadata: ObjectMeta { name, namespace, ..<_>::default() },
            spec,
            status: None,
        })
    }
}

#[doc(hidden)]
impl Pinned {
    /// An image that only hosts have.
    pub fn baked(config: &Key, digest: &Digest) -> Self {
        let url = format!("{BAKED}{}/{}", config.namespace, config.name);
        Self { from: Artifact { url, ..Artifact::default() }, digest: Some(digest.clone()) }
    }

    pub fn baked_digest(&self) -> Option<&Digest> {
        self.digest.as_ref().filter(|_| self.from.url.starts_with(BAKED))
    }
}

pub(crate) fn check(config: &NodeConfig, problems: &mut Problems) {
    let (fields, settings) = (&config.spec, config.settings());
    if let Some(Bake { script, timeout }) = &settings.bake {
        problems.at_most(script.len(), 128 << 10, "spec.bake.script");
        problems.require(!script.trim().is_empty(), "spec.bake.script", "it is empty");
        let is_a_script =
            !script.trim_start_matches(['\u{feff}', ' ', '\r', '\n']).starts_with("#cloud-config");
        problems.require(is_a_script, "spec.bake.script", "it is a cloud-config; give a script");
        problems.require(
            timeout.is_none_or(|span| !span.0.is_zero()),
            "spec.bake.timeout",
            "it is zero",
        );
    }
    let is_throwaway = fields.init_file.is_some()
        && fields.env_vars.is_empty()
        && settings.replicas.0 <= 1
        && settings.volumes.is_empty()
        && settings.ssh_authorized_keys.is_empty()
        && settings.bake.is_none()
        && settings.join_cluster.is_none();
    problems.require(
        is_throwaway || !config.is_a_bake(),
        "spec.initFormat",
        "Bake is for the NodeConfigs that nodeboot makes; use spec.bake",
    );
}
