//! Writes an uncompressed EROFS, as Linux has read since 5.4.
//!
//! Block 0 holds the superblock. Files' contents follow as they come, then the folders, then the inodes.

use std::{
    fs::File,
    io::{self, BufWriter, Read, Write},
    os::unix::fs::FileExt,
    path::Path,
};

use nodeboot_api::Cause;

use super::tree::{Extent, Id, Kind, Node, ROOT, Tree};
use crate::{failure::CANNOT_WRITE, options::Limit};

const BLOCK_BITS: u8 = 12;
pub(super) const BLOCK: usize = 1 << BLOCK_BITS;
pub(super) const SUPERBLOCK_AT: u64 = 1024;
const MAGIC: u32 = 0xE0F5_E1E2;
/// An inode's number is its offset in these.
pub(super) const SLOT: usize = 32;
/// The extended form, with its data in whole blocks.
const INODE_FORMAT: u16 = 1;
pub(super) const INODE: usize = 64;
pub(super) const FOLDER_ENTRY: usize = 12;
const XATTR_HEADER: usize = 12;
/// Stands for `security.`.
const SECURITY_PREFIX: u8 = 6;
const CAPABILITY: &[u8] = b"capability";

pub(super) struct Writer {
    file: BufWriter<File>,
    length: u64,
    pub limit: Limit,
}

/// A node that can still be reached from the root.
#[derive(Clone, Copy, Default)]
struct Placed {
    number: u64,
    links: u32,
    parent: Id,
}

impl Writer {
    pub fn create(path: &Path, limit: Limit) -> io::Result<Self> {
        let file = File::options().read(true).write(true).create_new(true).open(path)?;
        let mut writer = Self { file: BufWriter::with_capacity(1 << 20, file), length: 0, limit };
        writer.put(&[0; BLOCK]).map(|()| writer)
    }

    /// A failure here is the host's, and must not pass for one of the layer.
    fn put(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.length += bytes.len() as u64;
        self.file
            .write_all(bytes)
            .map_err(|error| io::Error::other(Cause::from(error).about(CANNOT_WRITE)))
    }

    fn next_block(&self) -> io::Result<u32> {
        u32::try_from(self.length >> BLOCK_BITS).map_err(io::Error::other)
    }

    pub fn append(&mut self, length: u64, mut contents: impl Read) -> io::Result<Extent> {
        self.limit.admit(self.length.saturating_add(length)).map_err(io::Error::other)?;
        let (block, mut buffer) = (self.next_block()?, [0; 4 * BLOCK]);
        let mut left = length;
        while left > 0 {
            let count = left.min(buffer.len() as u64) as usize;
            contents.read_exact(&mut buffer[..count])?;
            buffer[count..count.next_multiple_of(BLOCK)].fill(0);
            self.put(&buffer[..count.next_multiple_of(BLOCK)])?;
            left -= count as u64;
        }
        Ok(Extent { block, length })
    }

    pub fn read(&mut self, Extent { block, length }: Extent) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        self.file.flush()?;
        self.file
            .get_ref()
            .read_exact_at(&mut bytes, u64::from(block) << BLOCK_BITS)
            .map(|()| bytes)
    }

    /// Gives the disk's length, once it is synced.
    pub fn finish(mut self, tree: &Tree) -> io::Result<u64> {
        let (order, placed) = number(tree);
        // Nothing is at offset 0, as C libraries take inode 0 for a deleted file.
        let mut inodes = vec![0; INODE];
        for id in &order {
            let node = &tree.nodes[*id];
            let Extent { block, length } = match &node.kind {
                Kind::File(extent) | Kind::Symlink(_, extent) => *extent,
                Kind::Special(_, device) => Extent { block: *device, length: 0 },
                Kind::Folder(folder) => {
                    let own = [(&b"."[..], *id), (b"..", placed[*id].parent)];
                    let entries =
                        folder.entries.iter().map(|(name, (id, _))| (&name[..], *id)).chain(own);
                    let bytes = listing(
                        entries
                            .map(|(name, id)| (name, placed[id].number, types(&tree.nodes[id]).1))
                            .collect(),
                    );
                    self.append(bytes.len() as u64, &bytes[..])?
                }
            };
            inodes.extend(inode(node, placed[*id], block, length));
        }
        let inodes = self.append(inodes.len() as u64, &inodes[..])?;
        let superblock = [
            &MAGIC.to_le_bytes()[..],
            // No checksum, and no optional feature.
            &[0; 8],
            &[BLOCK_BITS, 0],
            &(placed[ROOT].number as u16).to_le_bytes(),
            &(order.len() as u64).to_le_bytes(),
            // No time of its own.
            &[0; 12],
            &self.next_block()?.to_le_bytes(),
            &inodes.block.to_le_bytes(),
        ];
        let file = self.file.into_inner()?;
        file.write_all_at(&superblock.concat(), SUPERBLOCK_AT)?;
        file.sync_all().map(|()| self.length)
    }
}

/// The reachable nodes, the root first, and by id what each has been given.
fn number(tree: &Tree) -> (Vec<Id>, Vec<Placed>) {
    let (mut order, mut placed) = (vec![ROOT], vec![Placed::default(); tree.nodes.len()]);
    placed[ROOT].links = 1;
    let (mut offset, mut done) = (INODE, 0);
    while let Some(&id) = order.get(done) {
        placed[id].number = (offset / SLOT) as u64;
        (offset, done) =
            (offset + INODE + xattrs(&tree.nodes[id]).len().next_multiple_of(SLOT), done + 1);
        let Kind::Folder(folder) = &tree.nodes[id].kind else { continue };
        placed[id].links += 1;
        for &(child, _) in folder.entries.values() {
            order.extend((placed[child].links == 0).then_some(child));
            (placed[child].links, placed[child].parent) = (placed[child].links + 1, id);
            placed[id].links += u32::from(matches!(tree.nodes[child].kind, Kind::Folder(_)));
        }
    }
    (order, placed)
}

/// Its type in a mode, and in a folder's entry.
fn types(node: &Node) -> (u16, u8) {
    match node.kind {
        Kind::File(_) => (0o100000, 1),
        Kind::Folder(_) => (0o040000, 2),
        Kind::Special(bits @ 0o020000, _) => (bits, 3),
        Kind::Special(bits @ 0o060000, _) => (bits, 4),
        Kind::Special(bits, _) => (bits, 5),
        Kind::Symlink(..) => (0o120000, 7),
    }
}

fn xattrs(node: &Node) -> Vec<u8> {
    let value = &node.about.capabilities;
    if value.is_empty() {
        return Vec::new();
    }
    let head = [CAPABILITY.len() as u8, SECURITY_PREFIX, value.len() as u8, 0];
    let mut bytes = [&[0; XATTR_HEADER][..], &head, CAPABILITY, value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn inode(node: &Node, placed: Placed, block: u32, length: u64) -> Vec<u8> {
    let (about, xattrs) = (&node.about, xattrs(node));
    let xattr_words = xattrs.len().checked_sub(XATTR_HEADER).map_or(0, |rest| rest as u16 / 4 + 1);
    let fields = [
        &INODE_FORMAT.to_le_bytes()[..],
        &xattr_words.to_le_bytes(),
        &(types(node).0 | about.mode).to_le_bytes(),
        &[0; 2],
        &length.to_le_bytes(),
        &block.to_le_bytes(),
        &(placed.number as u32).to_le_bytes(),
        &about.user.to_le_bytes(),
        &about.group.to_le_bytes(),
        &about.modified.to_le_bytes(),
        &[0; 4],
        &placed.links.to_le_bytes(),
        &[0; 16],
        &xattrs,
    ];
    let mut bytes = fields.concat();
    bytes.resize(bytes.len().next_multiple_of(SLOT), 0);
    bytes
}

/// A folder's contents. Each block has some entries, in order of name, and then their names.
fn listing(mut entries: Vec<(&[u8], u64, u8)>) -> Vec<u8> {
    entries.sort();
    let (mut bytes, mut rest) = (Vec::new(), &entries[..]);
    while !rest.is_empty() {
        bytes.resize(bytes.len().next_multiple_of(BLOCK), 0);
        let sizes = rest.iter().scan(0, |size, (name, ..)| {
            *size += FOLDER_ENTRY + name.len();
            Some(*size)
        });
        let here;
        (here, rest) = rest.split_at(sizes.take_while(|size| *size <= BLOCK).count());
        let mut name_at = here.len() * FOLDER_ENTRY;
        for (name, number, kind) in here {
            bytes.extend(
                [&number.to_le_bytes()[..], &(name_at as u16).to_le_bytes(), &[*kind, 0]].concat(),
            );
            name_at += name.len();
        }
        bytes.extend(here.iter().flat_map(|(name, ..)| *name));
    }
    bytes
}
