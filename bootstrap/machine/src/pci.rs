//! The host's PCI functions, and their IOMMU groups.

use std::{fmt, fs, io, path::PathBuf, str::FromStr};

use crate::{Error, error::Explain};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PciAddress {
    pub(crate) domain: u32,
    pub(crate) bus: u32,
    pub(crate) slot: u32,
    pub(crate) function: u32,
}

impl FromStr for PciAddress {
    type Err = String;

    /// As `lspci` prints it, with or without its domain.
    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.rsplit([':', '.']).map(|part| u32::from_str_radix(part, 16).ok());
        match parts.collect::<Option<Vec<_>>>().as_deref() {
            Some(&[function @ ..8, slot @ ..32, bus @ ..256, ref domain @ ..])
                if domain.len() < 2 =>
            {
                Ok(Self {
                    domain: domain.first().copied().unwrap_or_default(),
                    bus,
                    slot,
                    function,
                })
            }
            _ => Err(format!("`{text}` is not a PCI address; write one like 0000:3b:00.0")),
        }
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { domain, bus, slot, function } = self;
        write!(f, "{domain:04x}:{bus:02x}:{slot:02x}.{function:x}")
    }
}

impl PciAddress {
    fn folder(self) -> PathBuf {
        format!("/sys/bus/pci/devices/{self}").into()
    }

    fn is_a_bridge(self) -> bool {
        fs::read_to_string(self.folder().join("class")).is_ok_and(|its| its.starts_with("0x0604"))
    }

    /// The functions that the hardware cannot keep apart from this one, itself among them, in order.
    /// Bridges stay with the host, and are left out.
    pub fn iommu_group(self) -> Result<Vec<Self>, Error> {
        let refuse = |why: &str| Err(Error::Host(format!("{self} {why}")));
        if !self.folder().exists() {
            return refuse("is not in this host; `lspci -D` lists what is");
        }
        if self.is_a_bridge() {
            return refuse("is a bridge");
        }
        let members = match fs::read_dir(self.folder().join("iommu_group/devices")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return refuse(
                    "is in no IOMMU group; turn the IOMMU on in the firmware and on the kernel's command line",
                );
            }
            members => members.and_then(Iterator::collect::<io::Result<Vec<_>>>),
        };
        let members = members.explain(format!("cannot read the IOMMU group of {self}"))?;
        let addresses = members.iter().filter_map(|one| one.file_name().to_str()?.parse().ok());
        let mut group = Vec::from_iter(addresses.filter(|one: &Self| !one.is_a_bridge()));
        group.sort();
        Ok(group)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_read_as_lspci_prints_it() {
        let read = |text: &str| text.parse::<PciAddress>().map(|one| one.to_string()).ok();
        assert_eq!(read("3B:00.1").as_deref(), Some("0000:3b:00.1"));
        assert_eq!(read("10000:3b:1f.7").as_deref(), Some("10000:3b:1f.7"));
        for wrong in ["", "3b:00", "3b:20.0", "3b:00.8", "0:0:3b:00.0", "../3b:00.0", "10de:2684"] {
            assert_eq!(read(wrong), None, "{wrong}");
        }
    }
}
