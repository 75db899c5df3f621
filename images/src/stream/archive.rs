//! Finds the one disk in a tar: an OVA, a Vagrant box, a cloud's bundle or a container layer.

use std::{
    cell::Cell,
    io::{self, Read},
    path::Path,
};

use super::{
    Counted, Unpack,
    pax_sparse::PaxSparse,
    unpack::{Sink, peek},
};
use crate::{disk, failure::refused};

/// The tar library holds an entry's headers in memory. This has room for a map of 600,000 holes.
pub(super) const LONGEST_HEADERS: u64 = 16 << 20;

/// A disk comes with a few notes at most. More files than this are a root file system.
const MOST_ENTRIES: usize = 100;
const DISK_SUFFIXES: [&str; 8] = ["img", "raw", "qcow2", "vmdk", "vdi", "vhd", "vhdx", "iso"];
const PACKED_SUFFIXES: [&str; 4] = ["gz", "xz", "zst", "bz2"];

pub(super) fn is_tar(head: &[u8]) -> bool {
    disk::has_at(head, 257, b"ustar")
}

pub(super) fn with_its_disk(input: impl Read, how: Unpack, sink: Sink) -> io::Result<()> {
    let (position, headers_since) = (Cell::new(0), Cell::new(None));
    let mut archive = tar::Archive::new(Counted::new(input, |count| {
        position.set(count);
        let is_too_long =
            headers_since.get().is_some_and(|start: u64| count - start > LONGEST_HEADERS);
        if is_too_long { Err(refused("a header in the tar is too long")) } else { Ok(()) }
    }));
    let mut entries = archive.entries()?;
    let next = || {
        headers_since.set(Some(position.get()));
        (entries.next(), headers_since.set(None)).0
    };
    let (mut found, mut others) = (None, Vec::new());
    for (index, entry) in std::iter::from_fn(next).enumerate() {
        let mut entry = entry?;
        if index == MOST_ENTRIES {
            return Err(io::Error::other("the tar holds a tree of files, not one disk"));
        }
        let (kind, sparse) = (entry.header().entry_type(), PaxSparse::of(&mut entry)?);
        let (path, size) = match &sparse {
            Some(sparse) => (sparse.path.clone(), sparse.size),
            None => (entry.path()?.into_owned(), entry.size()),
        };
        how.admit(size).map_err(io::Error::other)?;
        if (kind.is_file() || kind.is_gnu_sparse()) && !is_hidden(&path) && size > 0 {
            let name: String = path.to_string_lossy().escape_debug().take(200).collect();
            let content: Box<dyn Read> = match sparse {
                Some(sparse) => Box::new(sparse.expand(&mut entry)?),
                None => Box::new(&mut entry),
            };
            let (head, mut content) = peek(content)?;
            if !disk::has_magic(&head) && !is_named_as_disk(&path) {
                others.push(name);
            } else if let Some(first) = found.replace(name.clone()) {
                return Err(io::Error::other(format!(
                    "the tar holds two disks, {first} and {name}"
                )));
            } else {
                sink(&mut content)?;
            }
        }
        io::copy(&mut entry, &mut io::sink())?;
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
