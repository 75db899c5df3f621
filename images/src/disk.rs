//! Tells a disk's format from its content, and refuses one that names another file.
//!
//! Headers are read here and not by `qemu-img`, which opens the files that they name.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::FileExt,
};

use nodeboot_api::Cause;
use serde::{Deserialize, Serialize};

use crate::{
    failure::{Explain, refused},
    truncation::DiskFile,
};

/// A disk that is ready to boot.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Disk {
    pub format: Format,
    /// The size that a guest sees.
    pub virtual_size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Raw,
    Qcow2,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Found {
    Ready(Disk),
    /// To be converted, with this `qemu-img` driver.
    Foreign(&'static str),
}

/// What is known of a disk besides its bytes. The more that is, the less is guessed from them.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Evidence {
    None,
    /// A compressed stream's end, an archive or a registry's digest shows that all of it came.
    Complete,
    /// The user's hash or signature says that these are the bytes.
    Verified,
}

/// Covers every header, and the 20 sectors in which QEMU looks for a VMDK's parent.
const HEAD: u64 = 64 << 10;
const SECTOR: u64 = 512;
pub(crate) const QCOW: &[u8] = b"QFI\xfb";
pub(crate) const VMDK: &[u8] = b"KDMV";
pub(crate) const VHD: &[u8] = b"conectix";
pub(crate) const VHDX: &[u8] = b"vhdxfile";
pub(crate) const VDI: &[u8] = b"\x7f\x10\xda\xbe";
const NOT_DISKS: [(&[u8], &str); 14] = [
    (b"PK\x03\x04", "a zip inside another archive or compression"),
    (b"PK\x05\x06", "an empty zip"),
    (b"%PDF-", "a PDF document"),
    (b"\x89PNG", "a picture"),
    (b"\xff\xd8\xff", "a picture"),
    (b"7z\xbc\xaf\x27\x1c", "a 7z archive"),
    (b"Rar!\x1a\x07", "a RAR archive"),
    (b"\x04\x22\x4d\x18", "compressed with LZ4"),
    (b"QED\0", "a QED disk"),
    (b"COWD", "a VMDK 3 disk"),
    (b"\x7fELF", "a program"),
    (b"hsqs", "a SquashFS file system"),
    (b"version https://git-lfs", "a Git LFS pointer"),
    (b"{\"", "a JSON document"),
];

pub(crate) fn inspect(file: &File, evidence: Evidence) -> Result<Found, Cause> {
    let (head, tail, length) = ends_of(file)?;
    let (found, disk) = (identify(&head, &tail, length)?, DiskFile { file, length });
    if !matches!(found, Found::Ready(Disk { format: Format::Raw, .. })) {
        disk.check_format(&head)?;
    } else if evidence < Evidence::Verified {
        refuse_a_message(&head, length)?;
        // OpenWrt, for one, publishes compressed disks that end before their last partition does.
        if evidence < Evidence::Complete {
            disk.check_raw(&head)?;
        }
    }
    Ok(found)
}

/// Refuses a disk that is cut short, and passes any other file.
pub(crate) fn check_length(file: &File) -> Result<(), Cause> {
    let (head, _, length) = ends_of(file)?;
    DiskFile { file, length }.check_format(&head)
}

/// The first and last bytes of a file, and its length.
fn ends_of(file: &File) -> Result<(Vec<u8>, Vec<u8>, u64), Cause> {
    let read = || {
        let length = file.metadata()?.len();
        let part = |start: u64, most: u64| {
            let mut bytes = vec![0; most.min(length - start) as usize];
            file.read_exact_at(&mut bytes, start).map(|()| bytes)
        };
        io::Result::Ok((part(0, HEAD)?, part(length.saturating_sub(SECTOR), SECTOR)?, length))
    };
    read().explain("cannot read the disk")
}

/// Servers and proxies send errors and notices with status 200, in any form.
fn refuse_a_message(head: &[u8], length: u64) -> Result<(), Cause> {
    let mut bytes = Vec::new();
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(head);
    decoder.read_to_end(&mut bytes).explain("cannot read the disk")?;
    let is_printable = |byte: &u8| !byte.is_ascii_control() || byte.is_ascii_whitespace();
    // Its words are not quoted, as a tenant may name a server that only the host can reach.
    let what = match bytes.iter().all(is_printable) && bytes.iter().any(u8::is_ascii_alphanumeric) {
        true => format!("{length} bytes of text"),
        false if length < SECTOR => format!("only {length} bytes long"),
        false => return Ok(()),
    };
    Err(refused(format!(
        "it is {what}, not a disk\nhint: the server may have sent an error message"
    )))
}

/// Whether these first bytes can only be a disk's.
pub(crate) fn has_magic(head: &[u8]) -> bool {
    [QCOW, VMDK, VHD, VHDX].iter().any(|magic| head.starts_with(magic))
        || has_at(head, 0x40, VDI)
        || has_at(head, 510, b"\x55\xaa")
}

pub(crate) fn is_markup(head: &[u8]) -> bool {
    let head = head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(head).trim_ascii_start();
    let starts =
        |tag: &str| head.get(..tag.len()).is_some_and(|h| h.eq_ignore_ascii_case(tag.as_bytes()));
    ["<!doctype", "<html", "<head", "<body", "<!--", "<?xml"].into_iter().any(starts)
}

pub(crate) fn has_at(bytes: &[u8], offset: usize, magic: &[u8]) -> bool {
    bytes.get(offset..).is_some_and(|rest| rest.starts_with(magic))
}

fn identify(head: &[u8], tail: &[u8], length: u64) -> Result<Found, Cause> {
    if head.starts_with(QCOW) {
        qcow2(head, length)
    } else if head.starts_with(VMDK) {
        vmdk(head)
    } else if head.starts_with(VHDX) {
        Ok(Found::Foreign("vhdx"))
    } else if has_at(head, 0x40, VDI) {
        Ok(Found::Foreign("vdi"))
    } else if let Some(footer) = [head, tail].into_iter().find(|part| part.starts_with(VHD)) {
        const DIFFERENCING: u64 = 4;
        match big_endian(footer, 60, 4)? {
            DIFFERENCING => Err(names_another_file("VHD", "a parent")),
            _ => Ok(Found::Foreign("vpc")),
        }
    } else if head.trim_ascii_start().starts_with(b"# Disk DescriptorFile") {
        Err(names_another_file("VMDK", "extents"))
    } else if is_markup(head) {
        Err(refused(
            "it is an HTML or XML page, not a disk\nhint: use the URL that the page links to",
        ))
    } else if let Some((_, what)) = NOT_DISKS.iter().find(|(magic, _)| head.starts_with(magic)) {
        Err(refused(format!("it is {what}; a disk is qcow2, raw, VMDK, VDI, VHD or VHDX")))
    } else if length == 0 {
        Err(refused("it is empty"))
    } else {
        Ok(Found::Ready(Disk {
            format: Format::Raw,
            virtual_size: length.next_multiple_of(SECTOR),
        }))
    }
}

fn qcow2(head: &[u8], length: u64) -> Result<Found, Cause> {
    const CORRUPT: u64 = 1 << 1;
    const DATA_FILE: u64 = 1 << 2;
    const KNOWN_FEATURES: u64 = (1 << 5) - 1;
    let features = match big_endian(head, 4, 4)? {
        2 => 0,
        3 => big_endian(head, 72, 8)?,
        version => return Err(refused(format!("it is qcow version {version}, not 2 or 3"))),
    };
    if big_endian(head, 8, 8)? != 0 {
        Err(names_another_file("qcow2", "a backing file"))
    } else if features & DATA_FILE != 0 {
        Err(names_another_file("qcow2", "a data file"))
    } else if big_endian(head, 32, 4)? != 0 {
        Err(refused("it is an encrypted qcow2"))
    } else if features & CORRUPT != 0 || features & !KNOWN_FEATURES != 0 {
        Err(refused("it is a qcow2 that is marked corrupt or needs an unknown feature"))
    } else if big_endian(head, 40, 8)? >= length {
        Err(cut_short())
    } else {
        Ok(Found::Ready(Disk { format: Format::Qcow2, virtual_size: big_endian(head, 24, 8)? }))
    }
}

fn vmdk(head: &[u8]) -> Result<Found, Cause> {
    let text = String::from_utf8_lossy(head);
    let extents = text
        .split(['\n', '\0'])
        .filter(|line| line.starts_with("RW ") || line.starts_with("RDONLY "));
    let extents: Vec<&str> = extents.collect();
    let has_no_capacity = big_endian(head, 12, 8)? == 0;
    if text.contains("parentFileNameHint") {
        Err(names_another_file("VMDK", "a parent"))
    } else if has_no_capacity || extents.len() > 1 || extents.iter().any(|e| !e.contains("SPARSE"))
    {
        Err(names_another_file("VMDK", "extents"))
    } else {
        Ok(Found::Foreign("vmdk"))
    }
}

fn big_endian(bytes: &[u8], offset: usize, width: usize) -> Result<u64, Cause> {
    let field = bytes.get(offset..offset + width).ok_or_else(cut_short)?;
    Ok(field.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
}

fn cut_short() -> Cause {
    refused("the disk is cut short")
}

fn names_another_file(format: &str, what: &str) -> Cause {
    refused(format!(
        "it is a {format} that names {what}, which would hand a host file to the guest\nhint: flatten it with `qemu-img convert -O qcow2`"
    ))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn a_header_of_any_bytes_is_never_taken_for_raw(
            magic in prop::sample::select(vec![QCOW, VMDK, VHD, VHDX]),
            rest in prop::collection::vec(prop_oneof![Just(0), Just(3), any::<u8>()], 0..120),
        ) {
            let head = [magic, &rest].concat();
            let found = identify(&head, &head, head.len() as u64);
            let is_raw = matches!(found, Ok(Found::Ready(Disk { format: Format::Raw, .. })));
            prop_assert!(!is_raw);
        }
    }
}
