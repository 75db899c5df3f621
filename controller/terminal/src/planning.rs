//! The flags that the planner takes, in the controller and in a standalone daemon alike.

use std::{collections::BTreeMap, path::Path};

use ipnet::Ipv4Net;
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
    /// Each overlay that gives no prefix gets a /22 of this
    #[arg(long, env = "NODEBOOT_OVERLAY_POOL", value_name = "CIDR", default_value = "10.200.0.0/14", value_parser = pool)]
    overlay_pool: Ipv4Net,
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

    pub fn overlay_pool(&self) -> Ipv4Net {
        self.overlay_pool
    }
}

fn pool(text: &str) -> Result<Ipv4Net, &'static str> {
    let pool = text.parse::<Ipv4Net>().ok().filter(|pool| (10..=22).contains(&pool.prefix_len()));
    pool.map(|pool| pool.trunc()).ok_or("write an IPv4 prefix from /10 to /22, like 10.200.0.0/14")
}

fn named_relay(text: &str) -> Result<(String, String), &'static str> {
    let parts = text
        .split_once('=')
        .filter(|(name, address)| !name.is_empty() && split_port(address).is_some());
    parts.map(|(name, address)| (name.into(), address.into())).ok_or("write NAME=HOST[:PORT]")
}
