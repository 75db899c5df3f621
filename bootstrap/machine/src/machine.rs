//! The description of a VM.

use std::{net::IpAddr, path::PathBuf};

use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::Folder;

/// What stays the same across a VM's replacements. All that derives from it must never change.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Identity {
    pub site: String,
    pub namespace: String,
    pub name: String,
}

impl Identity {
    fn digest(&self, purpose: &str) -> [u8; 32] {
        Sha256::digest([purpose, &self.site, &self.namespace, &self.name].join("\0")).into()
    }

    /// At most `limit` characters that are safe in a path and in a host name.
    fn stem(&self, limit: usize) -> String {
        let safe = self.name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' });
        safe.take(limit).collect::<String>().trim_end_matches('-').to_owned()
    }

    pub fn domain(&self) -> String {
        format!("nodeboot-{}-{}", self.stem(40), hex::encode(&self.digest("domain")[..5]))
    }

    pub(crate) fn uuid(&self) -> Uuid {
        let digest = self.digest("uuid");
        uuid::Builder::from_custom_bytes(std::array::from_fn(|index| digest[index])).into_uuid()
    }

    pub(crate) fn host_name(&self) -> String {
        match self.stem(63) {
            stem if stem == self.name => stem,
            _ => format!("{}-{}", self.stem(54), hex::encode(&self.digest("host name")[..4])),
        }
    }

    /// Locally administered, with 40 bits of the digest so that a fleet meets no collision.
    pub fn mac(&self, interface: usize) -> [u8; 6] {
        let [a, b, c, d, e, ..] = self.digest(&format!("mac {interface}"));
        [0x52, a, b, c, d, e]
    }
}

#[derive(Clone, Debug)]
pub struct Machine {
    pub identity: Identity,
    pub folder: Folder,
    pub base_format: Format,
    pub cpus: u32,
    /// In bytes.
    pub memory: u64,
    pub uefi: bool,
    /// Whether its folder holds an Ignition config.
    pub ignition: bool,
    pub interfaces: Vec<Interface>,
    pub volumes: Vec<Volume>,
    /// How many containers' disks its folder holds.
    pub containers: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Raw,
    Qcow2,
}

impl Format {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Raw => "raw",
            Self::Qcow2 => "qcow2",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Interface {
    pub link: Link,
    /// The network is created with these addresses, if it is absent.
    pub prefix: Option<Ipv4Net>,
    pub mac: [u8; 6],
    /// Absent for DHCP.
    pub address: Option<IpNet>,
    pub gateway: Option<IpAddr>,
    pub nameservers: Vec<IpAddr>,
    pub search_domains: Vec<String>,
    pub mtu: Option<u16>,
}

impl Interface {
    pub fn mac_text(&self) -> String {
        self.mac.map(|byte| format!("{byte:02x}")).join(":")
    }
}

#[derive(Clone, Debug)]
pub enum Link {
    Network(String),
    Bridge(String),
    /// A bridge on which the firewall knows the VM by its tap device's name.
    Filtered {
        bridge: String,
        tap: String,
    },
}

/// A raw file, whatever a guest writes into it.
#[derive(Clone, Debug)]
pub struct Volume {
    pub name: String,
    pub path: PathBuf,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(name: &str) -> Identity {
        Identity { site: "site".into(), namespace: "default".into(), name: name.into() }
    }

    #[test]
    fn what_derives_from_an_identity_never_changes() {
        let web = named("web-0");
        let derived =
            (web.domain(), web.uuid().to_string(), hex::encode(web.mac(0)), web.host_name());
        let golden = [
            "nodeboot-web-0-e1e17abdf2",
            "7e2a9d96-f329-8f03-99a1-c41fb5a1eeda",
            "52d1414ae846",
            "web-0",
        ];
        assert_eq!(<[String; 4]>::from(derived), golden);
    }

    #[test]
    fn long_and_dotted_names_are_shortened_and_stay_apart() {
        let long = "a".repeat(250);
        let names = ["a.b-0".into(), "a-b-0".into(), format!("{long}-0"), format!("{long}-1")];
        let short = names.map(|name: String| [named(&name).host_name(), named(&name).domain()]);
        let distinct: std::collections::BTreeSet<_> = short.iter().flatten().collect();
        assert_eq!(distinct.len(), 8);
        assert!(distinct.iter().all(|name| name.len() <= 63 && !name.contains('.')));
    }
}
