//! A container's files as its layers leave them, without their contents.

use std::collections::{BTreeMap, VecDeque};

use nodeboot_api::Cause;

use crate::failure::refused;

/// Of the whole image's names, links and nodes: about a million files, several times what the largest have.
const MOST_MEMORY: usize = 256 << 20;
const MEMORY_OF_A_NAME: usize = 200;
/// Through folders and links, for the whole image. A million files take a fifth of it.
const MOST_STEPS: u32 = 50_000_000;
/// Linux's own limits.
pub(super) const MOST_LINKS: u32 = 40;
const LONGEST_NAME: usize = 255;

pub(super) type Id = usize;
pub(super) const ROOT: Id = 0;

#[derive(Clone, Default)]
pub(super) struct InodeMetadata {
    /// Without the bits for its type.
    pub mode: u16,
    pub user: u32,
    pub group: u32,
    pub modified: u64,
    /// The value of `security.capability`.
    pub capabilities: Vec<u8>,
}

/// Some bytes on the disk, from the start of a block.
#[derive(Clone, Copy, Default)]
pub(super) struct Extent {
    pub block: u32,
    pub length: u64,
}

pub(super) enum Kind {
    Folder(Folder),
    File(Extent),
    /// The extent holds its target too.
    Symlink(Box<[u8]>, Extent),
    /// A device or a pipe: its type's bits in a mode, and its device number.
    Special(u16, u32),
}

#[derive(Default)]
pub(super) struct Folder {
    /// Each with the last layer that touched it.
    pub entries: BTreeMap<Box<[u8]>, (Id, u32)>,
    /// The last layer that hid all that earlier ones had here.
    cleared_by: u32,
}

pub(super) struct Node {
    pub about: InodeMetadata,
    pub kind: Kind,
}

/// Nodes stay in the list when they are removed, so nothing is ever freed by recursion.
pub(super) struct Tree {
    pub nodes: Vec<Node>,
    layer: u32,
    memory: usize,
    steps: u32,
}

/// What to do about a folder that is missing on the way.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Missing {
    Make,
    Fail,
}

impl Default for Tree {
    fn default() -> Self {
        Self { nodes: vec![plain_folder()], layer: 0, memory: 0, steps: 0 }
    }
}

fn plain_folder() -> Node {
    Node {
        about: InodeMetadata { mode: 0o755, ..InodeMetadata::default() },
        kind: Kind::Folder(Folder::default()),
    }
}

pub(super) fn segments(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|byte| *byte == b'/').filter(|segment| !matches!(*segment, b"" | b"."))
}

impl Tree {
    pub fn begin_layer(&mut self) {
        self.layer += 1;
    }

    /// For each entry of a layer too, whether or not it leaves anything.
    pub fn step(&mut self) -> Result<(), Cause> {
        self.steps += 1;
        (self.steps <= MOST_STEPS)
            .then_some(())
            .ok_or_else(|| refused("its paths are too many and too long to follow"))
    }

    fn hold(&mut self, text: &[u8]) -> Result<(), Cause> {
        self.memory += MEMORY_OF_A_NAME + text.len();
        (self.memory <= MOST_MEMORY)
            .then_some(())
            .ok_or_else(|| refused("it has too many files; the limit is about a million"))
    }

    fn folder(&mut self, id: Id) -> Option<&mut Folder> {
        match &mut self.nodes[id].kind {
            Kind::Folder(folder) => Some(folder),
            _ => None,
        }
    }

    pub fn child(&mut self, parent: Id, name: &[u8]) -> Option<Id> {
        Some(self.folder(parent)?.entries.get(name)?.0)
    }

    /// Follows links as a process inside would, so nothing leads above the root. Also gives the path without them.
    pub fn walk(&mut self, path: &[u8], missing: Missing) -> Result<(Id, Vec<u8>), Cause> {
        let unreachable = |why| refused(format!("`{}` {why}", path.escape_ascii()));
        let mut ahead: VecDeque<Vec<u8>> = segments(path).map(Into::into).collect();
        let (mut behind, mut links, layer) = (Vec::<(Id, Vec<u8>)>::new(), 0, self.layer);
        while let Some(name) = ahead.pop_front() {
            self.step()?;
            let parent = behind.last().map_or(ROOT, |(id, _)| *id);
            if name == b".." {
                behind.pop();
                continue;
            }
            let entries =
                &mut self.folder(parent).ok_or_else(|| unreachable("lies under a file"))?.entries;
            let id = match entries.get_mut(&name[..]) {
                Some((id, touched)) => {
                    *touched = if missing == Missing::Make { layer } else { *touched };
                    *id
                }
                None if missing == Missing::Make => self.add(parent, &name, plain_folder())?,
                None => return Err(unreachable("does not exist")),
            };
            let Kind::Symlink(target, _) = &self.nodes[id].kind else {
                behind.push((id, name));
                continue;
            };
            links += 1;
            if links > MOST_LINKS {
                return Err(unreachable("leads through too many links"));
            }
            behind.retain(|_| !target.starts_with(b"/"));
            segments(target).rev().for_each(|segment| ahead.push_front(segment.into()));
        }
        let names: Vec<&[u8]> = behind.iter().map(|(_, name)| &name[..]).collect();
        Ok((behind.last().map_or(ROOT, |(id, _)| *id), [&b"/"[..], &names.join(&b'/')].concat()))
    }

    /// Replaces whatever has the name, but a folder over a folder keeps what is in it.
    pub fn add(&mut self, parent: Id, name: &[u8], node: Node) -> Result<Id, Cause> {
        let merged = self
            .child(parent, name)
            .filter(|old| matches!(node.kind, Kind::Folder(_)) && self.folder(*old).is_some());
        if let Kind::Symlink(target, _) = &node.kind {
            self.hold(target)?;
        }
        let id = merged.unwrap_or(self.nodes.len());
        match merged {
            Some(id) => self.nodes[id].about = node.about,
            None => self.nodes.push(node),
        }
        self.link(parent, name, id).map(|()| id)
    }

    pub fn link(&mut self, parent: Id, name: &[u8], id: Id) -> Result<(), Cause> {
        self.hold(name)?;
        let (layer, is_name) =
            (self.layer, name.len() <= LONGEST_NAME && name != b".." && !name.contains(&0));
        let folder = self.folder(parent).filter(|_| is_name);
        let folder = folder.ok_or_else(|| {
            refused(format!("`{}` cannot be a file's name there", name.escape_ascii()))
        })?;
        folder.entries.insert(name.into(), (id, layer));
        Ok(())
    }

    /// Hides what earlier layers had under this name.
    pub fn white_out(&mut self, parent: Id, name: &[u8]) {
        let layer = self.layer;
        let Some(folder) = self.folder(parent) else { return };
        match folder.entries.get(name).copied() {
            Some((id, touched)) if touched == layer => self.clear(id),
            _ => _ = folder.entries.remove(name),
        }
    }

    /// Hides all that earlier layers had in this folder.
    pub fn clear(&mut self, id: Id) {
        let (mut ahead, layer) = (vec![id], self.layer);
        while let Some(id) = ahead.pop() {
            if let Some(folder) = self.folder(id).filter(|folder| folder.cleared_by != layer) {
                folder.cleared_by = layer;
                folder.entries.retain(|_, (_, touched)| *touched == layer);
                ahead.extend(folder.entries.values().map(|(id, _)| *id));
            }
        }
    }
}
