//! Finds the one disk in a tar: an OVA, a Vagrant box, a cloud's bundle or a container layer.

use std::{
    io::{self, Read},
    path::Path,
};

use super::unpack::{Sink, peek};
use crate::disk;

/// A disk comes with a few notes at most. More files than this are a root file system.
const MOST_ENTRIES: usize = 100;
const DISK_SUFFIXES: [&str; 8] = ["img", "raw", "qcow2", "vmdk", "vdi", "vhd", "vhdx", "iso"];
const PACKED_SUFFIXES: [&str; 4] = ["gz", "xz", "zst", "bz2"];

pub(super) fn is_tar(head: &[u8]) -> bool {
    disk::has_at(head, 257, b"ustar")
}

pub(super) fn with_its_disk(input: impl Read, sink: Sink) -> io::Result<()> {
    let mut archive = tar::Archive::new(input);
    let (mut found, mut others) = (None, Vec::new());
    for (index, entry) in archive.entries()?.enumerate() {
        let entry = entry?;
        let (kind, path) = (entry.header().entry_type(), entry.path()?.into_owned());
        if index == MOST_ENTRIES {
            return Err(io::Error::other("the tar holds a tree of files, not one disk"));
        }
        if !kind.is_file() && !kind.is_gnu_sparse() || is_hidden(&path) || entry.size() == 0 {
            continue;
        }
        let name = path.to_string_lossy().escape_debug().to_string();
        let (head, mut entry) = peek(entry)?;
        if !disk::has_magic(&head) && !is_named_as_disk(&path) {
            others.push(name);
        } else if let Some(first) = found.replace(name.clone()) {
            return Err(io::Error::other(format!("the tar holds two disks, {first} and {name}")));
        } else {
            sink(&mut entry)?;
        }
    }
    // A compressed stream's own check comes after the tar's end.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    others.truncate(5);
    let none = || io::Error::other(format!("the tar holds no disk, only: {}", others.join(", ")));
    found.map(drop).ok_or_else(none)
}

/// macOS adds a `._NAME` beside each file, and container layers a `.wh.NAME`.
fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn is_named_as_disk(path: &Path) -> bool {
    let name = path.to_string_lossy().to_ascii_lowercase();
    let suffix = name.rsplit('.').find(|suffix| !PACKED_SUFFIXES.contains(suffix));
    let is_container_disk =
        name.trim_start_matches("./").starts_with("disk/") && !name.contains('.');
    suffix.is_some_and(|suffix| DISK_SUFFIXES.contains(&suffix)) || is_container_disk
}
