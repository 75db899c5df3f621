//! What libvirt made of a domain's definition.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use virt::sys;

use super::Hypervisor;
use crate::{Error, Format, Identity};

/// A disk's files: the one that the guest writes to, and then each that it is a layer over.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DiskChain {
    /// The guest's device, such as `vda`.
    pub target: String,
    pub layers: Vec<DiskLayer>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DiskLayer {
    pub path: PathBuf,
    pub format: Format,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hardware {
    /// With its version, such as `pc-q35-7.2`. `q35` alone means another one to each QEMU.
    pub machine_type: String,
    pub disks: Vec<DiskChain>,
}

#[derive(Deserialize)]
struct DomainXml {
    os: Os,
    devices: Devices,
}

#[derive(Deserialize)]
struct Os {
    #[serde(rename = "type")]
    kind: OsType,
}

#[derive(Deserialize)]
struct OsType {
    #[serde(rename = "@machine")]
    machine: String,
}

#[derive(Deserialize)]
struct Devices {
    #[serde(default)]
    disk: Vec<Disk>,
}

/// A `disk` or its `backingStore`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Disk {
    #[serde(alias = "format")]
    driver: Option<Attributes>,
    source: Option<Attributes>,
    target: Option<Attributes>,
    backing_store: Option<Box<Disk>>,
}

#[derive(Deserialize)]
struct Attributes {
    #[serde(rename = "@type", alias = "@file", alias = "@dev", default)]
    value: String,
}

impl Disk {
    fn layer(&self) -> Option<DiskLayer> {
        let name = &self.driver.as_ref()?.value;
        let format = [Format::Raw, Format::Qcow2].into_iter().find(|one| one.name() == name)?;
        Some(DiskLayer { path: self.source.as_ref()?.value.clone().into(), format })
    }

    fn chain(&self) -> Option<DiskChain> {
        let layers = std::iter::successors(Some(self), |disk| disk.backing_store.as_deref());
        let target = self.target.as_ref()?.value.clone();
        Some(DiskChain { target, layers: layers.map_while(Self::layer).collect() })
    }
}

impl Hypervisor {
    /// That of its next start.
    pub fn hardware(&self, identity: &Identity) -> Result<Hardware, Error> {
        let xml = self.on_domain(identity, "read the domain", |domain| {
            domain.get_xml_desc(sys::VIR_DOMAIN_XML_INACTIVE)
        })?;
        let DomainXml { os, devices } = quick_xml::de::from_str(&xml)
            .map_err(|error| Error::Host(format!("cannot read the domain: {error}")))?;
        let disks = devices.disk.iter().filter_map(Disk::chain).collect();
        Ok(Hardware { machine_type: os.kind.machine, disks })
    }
}
