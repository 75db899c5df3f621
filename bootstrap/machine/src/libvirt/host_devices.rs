//! Which domains have the host's PCI functions. Those that we did not make count too.

use std::collections::BTreeSet;

use quick_xml::{Reader, events::Event};
use virt::{error::ErrorNumber, sys};

use super::Hypervisor;
use crate::{Error, PciAddress, error::Explain};

#[doc(hidden)]
impl Hypervisor {
    /// Each function with the name of a domain that has it now, or would at its next start.
    pub fn assigned_devices(&self) -> Result<BTreeSet<(PciAddress, String)>, Error> {
        self.with(|connect| {
            let mut all = BTreeSet::new();
            for domain in connect.list_all_domains(0).explain("cannot list domains")? {
                let name = domain.get_name().explain("cannot read a domain")?;
                for flags in [0, sys::VIR_DOMAIN_XML_INACTIVE] {
                    let xml = match domain.get_xml_desc(flags) {
                        Err(error) if error.code() == ErrorNumber::NoDomain => continue,
                        xml => xml.explain("cannot read a domain")?,
                    };
                    let found = source_addresses(&xml)
                        .map_err(|error| Error::Host(format!("cannot read {name}: {error}")))?;
                    all.extend(found.into_iter().map(|address| (address, name.clone())));
                }
            }
            Ok(all)
        })
    }
}

/// A `hostdev`, an `interface` and an NVMe `disk` all name a function by an `address` in their `source`.
fn source_addresses(xml: &str) -> Result<Vec<PciAddress>, quick_xml::Error> {
    let (mut reader, mut found, mut is_in_source) = (Reader::from_str(xml), Vec::new(), false);
    loop {
        match reader.read_event()? {
            Event::Eof => return Ok(found),
            Event::Start(tag) if tag.name().as_ref() == "source" => is_in_source = true,
            Event::End(tag) if tag.name().as_ref() == "source" => is_in_source = false,
            Event::Empty(tag) if is_in_source && tag.name().as_ref() == "address" => {
                let number = |name: &str| {
                    let attribute = tag.try_get_attribute(name).ok()??;
                    u32::from_str_radix(attribute.value.strip_prefix("0x")?, 16).ok()
                };
                if let [Some(domain), Some(bus), Some(slot), Some(function)] =
                    ["domain", "bus", "slot", "function"].map(number)
                {
                    found.push(PciAddress { domain, bus, slot, function });
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_addresses_are_told_from_the_guests_and_from_usb() {
        let at = |bus| format!("<address domain='0x0000' bus='{bus}' slot='0x00' function='0x1'/>");
        let xml = format!(
            "<devices><hostdev><source>{}</source>{}</hostdev><disk><source file='a'/>{1}</disk>
            <hostdev><source><address bus='1' device='2'/></source></hostdev></devices>",
            at("0x3b"),
            at("0x05")
        );
        assert_eq!(source_addresses(&xml).unwrap(), ["3b:00.1".parse().unwrap()]);
    }
}
