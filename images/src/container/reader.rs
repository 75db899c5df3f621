//! Reads a file back from a disk that `erofs::Writer` made. It knows no other EROFS layout.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path};

use super::{
    erofs::{BLOCK, FOLDER_ENTRY, INODE, SLOT, SUPERBLOCK_AT},
    tree::{MOST_LINKS, segments},
};

const TYPE_BITS: u64 = 0o170000;
const FOLDER: u64 = 0o040000;
const FILE: u64 = 0o100000;
const SYMLINK: u64 = 0o120000;
/// Linux's PATH_MAX.
const LONGEST_TARGET: u64 = 4096;

pub(super) struct Reader {
    file: File,
    root: u64,
    inodes_at: u64,
}

#[derive(Clone, Copy)]
struct Inode {
    kind: u64,
    length: u64,
    data_at: u64,
}

/// A little-endian number. What lies past the end counts as zeros.
fn number(bytes: &[u8], at: usize, size: usize) -> u64 {
    bytes.iter().skip(at).take(size).rfold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

impl Reader {
    pub fn open(path: &Path) -> io::Result<Self> {
        let (file, mut superblock) = (File::open(path)?, [0; 44]);
        file.read_exact_at(&mut superblock, SUPERBLOCK_AT)?;
        let inodes_at = number(&superblock, 40, 4) * BLOCK as u64;
        Ok(Self { file, root: number(&superblock, 14, 2), inodes_at })
    }

    /// Follows links as a process inside would. Absent unless it is a file of at most `limit` bytes.
    pub fn read(&self, path: &str, limit: u64) -> io::Result<Option<Vec<u8>>> {
        let mut ahead: Vec<Vec<u8>> = segments(path.as_bytes()).rev().map(Into::into).collect();
        let root = self.inode(self.root)?;
        let (mut here, mut links) = (root, 0);
        while let Some(name) = ahead.pop() {
            let Some(child) = self.child(here, &name)? else { return Ok(None) };
            if child.kind != SYMLINK {
                here = child;
                continue;
            }
            links += 1;
            if links > MOST_LINKS || child.length > LONGEST_TARGET {
                return Ok(None);
            }
            let target = self.bytes(child.data_at, child.length)?;
            here = if target.starts_with(b"/") { root } else { here };
            ahead.extend(segments(&target).rev().map(Vec::from));
        }
        let is_wanted = here.kind == FILE && here.length <= limit;
        is_wanted.then(|| self.bytes(here.data_at, here.length)).transpose()
    }

    fn bytes(&self, at: u64, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, at).map(|()| bytes)
    }

    fn inode(&self, slot: u64) -> io::Result<Inode> {
        let at = slot.saturating_mul(SLOT as u64).saturating_add(self.inodes_at);
        let bytes = self.bytes(at, INODE as u64)?;
        Ok(Inode {
            kind: number(&bytes, 4, 2) & TYPE_BITS,
            length: number(&bytes, 8, 8),
            data_at: number(&bytes, 16, 4) * BLOCK as u64,
        })
    }

    /// Finds the block by bisection, as an image may have a million names in one folder.
    fn child(&self, folder: Inode, name: &[u8]) -> io::Result<Option<Inode>> {
        let blocks = if folder.kind == FOLDER { folder.length.div_ceil(BLOCK as u64) } else { 0 };
        let (mut low, mut high) = (0, blocks);
        while low < high {
            let middle = low.midpoint(high);
            let offset = middle * BLOCK as u64;
            let length = (folder.length - offset).min(BLOCK as u64);
            let block = self.bytes(folder.data_at.saturating_add(offset), length)?;
            let entries = entries(&block);
            match entries.binary_search_by_key(&name, |(name, _)| name) {
                Ok(found) => return self.inode(entries[found].1).map(Some),
                Err(0) => high = middle,
                Err(_) => low = middle + 1,
            }
        }
        Ok(None)
    }
}

/// The names in one block of a folder, with their inodes' slots.
fn entries(block: &[u8]) -> Vec<(&[u8], u64)> {
    let name_at = |index| number(block, index * FOLDER_ENTRY + 8, 2) as usize;
    let count = name_at(0) / FOLDER_ENTRY;
    let entry = |index| {
        let end = if index + 1 < count { name_at(index + 1) } else { block.len() };
        let padded = block.get(name_at(index)..end).unwrap_or_default();
        let name = padded.split(|byte| *byte == 0).next().unwrap_or_default();
        (name, number(block, index * FOLDER_ENTRY, 8))
    };
    (0..count).map(entry).collect()
}
