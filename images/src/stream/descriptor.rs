//! Reads which disk comes first from an OVF, or from a Vagrant box's `metadata.json`.

use std::io::{self, Read};

use serde::Deserialize;

use super::contents::normalized;

/// Real ones have a few kilobytes, and licence texts add some more.
const LARGEST: u64 = 1 << 20;

/// The disk's path in the archive. Nothing for another file, or one that does not say.
pub(super) fn first_disk(path: &str, content: impl Read) -> io::Result<Option<String>> {
    let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
    let parse = match name.to_ascii_lowercase() {
        name if name.ends_with(".ovf") => of_ovf,
        name if name == "metadata.json" => of_box,
        _ => return Ok(None),
    };
    let mut bytes = Vec::new();
    content.take(LARGEST).read_to_end(&mut bytes)?;
    let disk = parse(&String::from_utf8_lossy(&bytes));
    Ok(disk.map(|disk| normalized(&format!("{folder}/{disk}"))))
}

fn of_box(text: &str) -> Option<String> {
    let metadata: serde_json::Value = serde_json::from_str(text).ok()?;
    metadata["disks"][0]["path"].as_str().map(String::from)
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Envelope {
    references: Section,
    disk_section: Section,
    virtual_system: VirtualSystem,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct VirtualSystem {
    virtual_hardware_section: Section,
}

/// Its elements are of several names, in any order.
#[derive(Deserialize)]
struct Section {
    #[serde(rename = "$value", default)]
    elements: Vec<Element>,
}

#[derive(Deserialize)]
enum Element {
    File {
        #[serde(rename = "@id")]
        id: String,
        #[serde(rename = "@href")]
        href: String,
    },
    Disk {
        #[serde(rename = "@diskId")]
        id: String,
        #[serde(rename = "@fileRef")]
        file: Option<String>,
    },
    /// OVF 2 has another name for those that are disks.
    #[serde(alias = "StorageItem")]
    Item(Item),
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Item {
    host_resource: Option<String>,
    /// The controller.
    parent: Option<String>,
    address_on_parent: Option<String>,
}

/// The disk on the first port of the first controller, which is what firmware boots.
fn of_ovf(text: &str) -> Option<String> {
    let envelope: Envelope = quick_xml::de::from_str(text).ok()?;
    let number = |text: &Option<String>| text.as_ref()?.trim().parse::<u32>().ok();
    let hardware = &envelope.virtual_system.virtual_hardware_section.elements;
    let attached = hardware.iter().filter_map(|element| {
        let Element::Item(item) = element else { return None };
        let (_, disk) = item.host_resource.as_ref()?.trim().split_once("/disk/")?;
        Some(((number(&item.parent), number(&item.address_on_parent)), disk))
    });
    let (_, disk) = attached.min_by_key(|(port, _)| *port)?;
    let file = envelope.disk_section.elements.iter().find_map(|element| match element {
        Element::Disk { id, file } if id == disk => file.as_ref(),
        _ => None,
    })?;
    envelope.references.elements.iter().find_map(|element| match element {
        Element::File { id, href } if id == file => Some(href.clone()),
        _ => None,
    })
}
