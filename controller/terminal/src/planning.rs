//! The flags that the planner takes, in the controller and in a standalone daemon alike.

use std::{collections::BTreeMap, path::Path};

use nodeboot_api::{Artifact, Checksum, Source, split_port};

#[derive(Clone, Debug, clap::Args)]
pub struct Planning {
    /// The OS that Applications' containers run on. A change replaces no VM
    #[arg(
        long,
        env = "NODEBOOT_APPLICATION_IMAGE",
        value_name = "URL",
        requires = "application_image_hash",
        hide_env_values = true
    )]
    application_image: Option<Source>,
    /// Its SHA-256 or SHA-512, or the URL of a checksum file
    #[arg(
        long,
        env = "NODEBOOT_APPLICATION_IMAGE_HASH",
        value_name = "HASH",
        requires = "application_image"
    )]
    application_image_hash: Option<Checksum>,
    /// A relay for ingressRef to name
    #[arg(long = "relay", env = "NODEBOOT_RELAY", value_name = "NAME=HOST[:PORT]", value_delimiter = ',', value_parser = named_relay)]
    relays: Vec<(String, String)>,
}

impl Planning {
    /// With relative paths starting at `folder`.
    pub fn application_image(&self, folder: &Path) -> Option<Artifact> {
        let url = self.application_image.clone()?.anchored(folder).to_unredacted();
        let hash =
            self.application_image_hash.clone().map(|hash| hash.anchored(folder).to_unredacted());
        Some(Artifact { url, hash, ..Artifact::default() })
    }

    pub fn relays(&self) -> BTreeMap<String, String> {
        self.relays.iter().cloned().collect()
    }
}

fn named_relay(text: &str) -> Result<(String, String), &'static str> {
    let parts = text
        .split_once('=')
        .filter(|(name, address)| !name.is_empty() && split_port(address).is_some());
    parts.map(|(name, address)| (name.into(), address.into())).ok_or("write NAME=HOST[:PORT]")
}
