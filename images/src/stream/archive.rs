//! Reads a tar: an OVA, a Vagrant box, a cloud's bundle or a container layer.

use std::{
    cell::Cell,
    io::{self, Read},
};

use super::{
    Counted, Unpack,
    contents::{Contents, Member, normalized},
    pax_sparse::PaxSparse,
    unpack::{Sink, peek},
};
use crate::{disk, failure::refused};

/// The tar library holds an entry's headers in memory. This has room for a map of 600,000 holes.
pub(super) const LONGEST_HEADERS: u64 = 16 << 20;

pub(super) enum Node<'a> {
    /// One that is not empty, with its first bytes and all of them.
    File(Member, &'a [u8], &'a mut dyn Read),
    Folder,
    Other,
}

/// Which entries, by position, were unpacked and should have been.
pub(super) struct Choice {
    pub unpacked: Option<usize>,
    pub boot_disk: usize,
}

pub(super) fn is_tar(head: &[u8]) -> bool {
    disk::has_at(head, 257, b"ustar")
}

/// Only the end of a tar shows which disk boots. Until that is `known`, the first is unpacked.
pub(super) fn with_its_disk(
    input: impl Read,
    how: Unpack,
    known: Option<usize>,
    sink: Sink,
) -> io::Result<Choice> {
    let (mut contents, mut unpacked) = (Contents::new(how.member), None);
    for_each_entry(input, how, |path, node| {
        contents.add_entry(path)?;
        let Node::File(file, head, content) = node else { return Ok(()) };
        let index = file.index;
        let is_wanted = known.map_or(unpacked.is_none(), |known| known == index);
        if contents.add_file(file, head, &mut *content)? && is_wanted {
            unpacked = Some(index);
            sink(content)?;
        }
        Ok(())
    })?;
    Ok(Choice { unpacked, boot_disk: contents.boot_disk()?.index })
}

pub(super) fn for_each_entry(
    input: impl Read,
    how: Unpack,
    mut visit: impl FnMut(&str, Node) -> io::Result<()>,
) -> io::Result<()> {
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
    for (index, entry) in std::iter::from_fn(next).enumerate() {
        let mut entry = entry?;
        let (kind, sparse) = (entry.header().entry_type(), PaxSparse::of(&mut entry)?);
        let (path, size) = match &sparse {
            Some(sparse) => (sparse.path.clone(), sparse.size),
            None => (entry.path()?.into_owned(), entry.size()),
        };
        let path = normalized(&path.to_string_lossy());
        how.admit(size).map_err(io::Error::other)?;
        if (kind.is_file() || kind.is_gnu_sparse()) && size > 0 {
            let content: Box<dyn Read> = match sparse {
                Some(sparse) => Box::new(sparse.expand(&mut entry)?),
                None => Box::new(&mut entry),
            };
            let (head, mut content) = peek(content)?;
            let file = Member { index, path: path.clone(), size };
            visit(&path, Node::File(file, &head, &mut content))?;
        } else {
            visit(&path, if kind.is_dir() { Node::Folder } else { Node::Other })?;
        }
        io::copy(&mut entry, &mut io::sink())?;
    }
    // A compressed stream's own check comes after the tar's end.
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)
}
