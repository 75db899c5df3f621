//! Applies one layer, by the OCI image specification's rules for changesets.

use std::{
    cell::Cell,
    io::{self, BufReader, Read},
};

use nodeboot_api::{Cause, Size};
use tar::{Archive, Entry, EntryType};

use super::{
    erofs::Writer,
    tree::{Folder, InodeMetadata, Kind, Missing, Node, ROOT, Tree, segments},
};
use crate::{
    failure::refused,
    stream::{Compression, Counted, peek},
};

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";
/// Of all that comes before one file's contents, which is held in memory.
const LONGEST_HEADERS: u64 = 1 << 20;
/// Linux's limit.
const LONGEST_PATH: usize = 4096;
const CAPABILITIES: &[u8] = b"SCHILY.xattr.security.capability";
/// Its newest form has 24 bytes.
const LONGEST_CAPABILITIES: usize = 64;
const BUFFER: usize = 128 << 10;

pub(super) fn apply(
    input: impl Read,
    memory: Size,
    tree: &mut Tree,
    disk: &mut Writer,
) -> Result<(), Cause> {
    let mut read = |input| {
        let (head, input) = peek(input)?;
        let input = BufReader::with_capacity(BUFFER, input);
        match Compression::of(&head) {
            Some(compression) => apply_archive(
                BufReader::with_capacity(BUFFER, compression.decoder(input, memory)?),
                tree,
                disk,
            ),
            None => apply_archive(input, tree, disk),
        }
    };
    read(input).map_err(|error| {
        error.downcast().unwrap_or_else(|error| refused(format!("it cannot be unpacked: {error}")))
    })
}

fn apply_archive(input: impl Read, tree: &mut Tree, disk: &mut Writer) -> io::Result<()> {
    let (position, allowed) = (Cell::new(0), Cell::new(LONGEST_HEADERS));
    let limit = disk.limit;
    let check = |count| {
        position.set(count);
        limit.admit(count)?;
        (count <= allowed.get())
            .then_some(())
            .ok_or_else(|| refused("a file's headers are over the limit of 1 MiB"))
    };
    let mut archive = Archive::new(Counted::new(input, check));
    tree.begin_layer();
    for entry in archive.entries()? {
        tree.step().map_err(io::Error::other)?;
        let mut entry = entry?;
        let is_file = matches!(
            entry.header().entry_type(),
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse
        );
        allowed.set(
            position
                .get()
                .saturating_add(if is_file { entry.size() } else { 0 })
                .saturating_add(LONGEST_HEADERS),
        );
        apply_entry(&mut entry, tree, disk)?;
        allowed.set(position.get() + LONGEST_HEADERS);
    }
    Ok(())
}

fn apply_entry(entry: &mut Entry<impl Read>, tree: &mut Tree, disk: &mut Writer) -> io::Result<()> {
    let entry_type = entry.header().entry_type();
    if entry_type.is_pax_global_extensions() {
        return Ok(());
    }
    let (path, target) =
        (entry.path_bytes().into_owned(), entry.link_name_bytes().unwrap_or_default().into_owned());
    if path.len().max(target.len()) >= LONGEST_PATH {
        return Err(io::Error::other("a path in it is over the limit of 4095 bytes"));
    }
    let Some((parent, name)) = split(&path) else {
        return about(entry).map(|about| tree.nodes[ROOT].about = about);
    };
    let (parent, _) = tree.walk(&parent, Missing::Make).map_err(io::Error::other)?;
    if let Some(hidden) = name.strip_prefix(WHITEOUT) {
        if name == OPAQUE {
            tree.clear(parent)
        } else {
            tree.white_out(parent, hidden)
        }
        return Ok(());
    }
    let header = entry.header();
    let device = || {
        io::Result::Ok(device_number(
            header.device_major()?.unwrap_or(0),
            header.device_minor()?.unwrap_or(0),
        ))
    };
    let kind = match entry_type {
        EntryType::Directory => Kind::Folder(Folder::default()),
        // Old archives tell a folder only by its slash.
        EntryType::Regular if path.ends_with(b"/") => Kind::Folder(Folder::default()),
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            Kind::File(disk.append(entry.size(), &mut *entry)?)
        }
        EntryType::Symlink => {
            Kind::Symlink(target[..].into(), disk.append(target.len() as u64, &target[..])?)
        }
        EntryType::Link => return hard_link(tree, parent, name, &target).map_err(io::Error::other),
        EntryType::Char => Kind::Special(0o020000, device()?),
        EntryType::Block => Kind::Special(0o060000, device()?),
        EntryType::Fifo => Kind::Special(0o010000, 0),
        other => {
            return Err(io::Error::other(format!(
                "`{}` is of the unknown type {other:?}",
                path.escape_ascii()
            )));
        }
    };
    tree.add(parent, name, Node { about: about(entry)?, kind }).map(drop).map_err(io::Error::other)
}

/// A path's folder and its last name. Nothing for the root.
fn split(path: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let mut names: Vec<&[u8]> = segments(path).collect();
    let last = names.pop()?;
    Some((names.join(&b'/'), last))
}

fn hard_link(tree: &mut Tree, parent: usize, name: &[u8], target: &[u8]) -> Result<(), Cause> {
    let found = split(target).and_then(|(folder, last)| {
        let (folder, _) = tree.walk(&folder, Missing::Fail).ok()?;
        tree.child(folder, last)
    });
    let file = found.filter(|id| !matches!(tree.nodes[*id].kind, Kind::Folder(_)));
    tree.link(
        parent,
        name,
        file.ok_or_else(|| {
            refused(format!("a hard link leads to `{}`, which is no file", target.escape_ascii()))
        })?,
    )
}

fn about(entry: &mut Entry<impl Read>) -> io::Result<InodeMetadata> {
    let header = entry.header();
    // Some builders leave these fields blank.
    let id = |id: io::Result<u64>| u32::try_from(id.unwrap_or(0)).map_err(io::Error::other);
    let mut about = InodeMetadata {
        mode: (header.mode()? & 0o7777) as u16,
        user: id(header.uid())?,
        group: id(header.gid())?,
        modified: header.mtime().unwrap_or(0),
        capabilities: Vec::new(),
    };
    for extension in entry.pax_extensions()?.into_iter().flatten().flatten() {
        match (extension.key_bytes(), extension.value_bytes()) {
            (CAPABILITIES, value) if value.len() <= LONGEST_CAPABILITIES => {
                about.capabilities = value.into()
            }
            (b"GNU.sparse.major" | b"GNU.sparse.size", _) => {
                return Err(io::Error::other("it holds a sparse file in the pax form"));
            }
            _ => {}
        }
    }
    Ok(about)
}

/// As Linux packs one into 32 bits.
fn device_number(major: u32, minor: u32) -> u32 {
    (minor & 0xff) | (major & 0xfff) << 8 | (minor & 0xfff00) << 12
}
