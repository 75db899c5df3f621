//! Decides which file of an archive is the disk to boot.

use std::{
    collections::BTreeMap,
    io::{self, Read},
};

use super::descriptor;
use crate::disk;

/// A disk comes with a few notes at most. More files than this are a root file system.
const MOST_FILES: usize = 100;
/// Bounds the memory that a listing takes, with `LONGEST_PATH`.
const MOST_DISKS: usize = 1000;
/// Linux's limit.
const LONGEST_PATH: usize = 4096;
/// How many names a message gives.
const MOST_NAMED: usize = 8;
/// Ubuntu's config drive, the largest in common use, has 10 MiB.
const LARGEST_CONFIG_DRIVE: u64 = 16 << 20;
/// Where a containerDisk keeps its disk.
const DISK_FOLDER: &str = "disk/";
const DISK_SUFFIXES: [&str; 8] = ["img", "raw", "qcow2", "vmdk", "vdi", "vhd", "vhdx", "iso"];
const PACKED_SUFFIXES: [&str; 4] = ["gz", "xz", "zst", "bz2"];
const HINT: &str = "hint: name the disk with osImage.member, or `pull --member`";

/// A regular file in an archive.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Member {
    /// Its position among the archive's entries.
    pub index: usize,
    pub path: String,
    pub size: u64,
}

/// What is known of an archive so far.
#[derive(Default)]
pub(super) struct Contents<'a> {
    /// The path that the user asked for. No other file then counts as a disk.
    named: Option<&'a str>,
    disks: BTreeMap<String, Member>,
    /// The first few of the other files, for a message.
    others: Vec<String>,
    entries: usize,
    /// The first hard disk of the machine that an OVF or a box's metadata describes.
    described: Option<String>,
}

/// One spelling for `./a//b`, `/a/b` and `a/b/`.
pub(crate) fn normalized(path: &str) -> String {
    path.split('/').filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/")
}

impl<'a> Contents<'a> {
    pub fn new(named: Option<&'a str>) -> Self {
        Self { named, ..Self::default() }
    }

    /// Notes an entry of any type. It replaces an earlier one of the same path.
    pub fn add_entry(&mut self, path: &str) -> io::Result<()> {
        if path.len() > LONGEST_PATH {
            return Err(io::Error::other("a path in it is over the limit of 4096 bytes"));
        }
        self.entries += 1;
        self.disks.remove(path);
        Ok(())
    }

    /// Says whether the file could be the disk. If not, some of `content` may have been read.
    pub fn add_file(&mut self, file: Member, head: &[u8], content: impl Read) -> io::Result<bool> {
        let is_disk = match self.named {
            Some(named) => file.path == named,
            None => !is_hidden(&file.path) && (disk::has_magic(head) || is_disk_name(&file.path)),
        };
        if is_disk {
            self.insert(file)?;
        } else if !is_hidden(&file.path) {
            self.described = descriptor::first_disk(&file.path, content)?.or(self.described.take());
            self.others.extend((self.others.len() <= MOST_NAMED).then_some(file.path));
        }
        Ok(is_disk)
    }

    fn insert(&mut self, disk: Member) -> io::Result<()> {
        self.disks.insert(disk.path.clone(), disk);
        if self.disks.len() > MOST_DISKS {
            return Err(io::Error::other(format!("it holds over {MOST_DISKS} disks\n{HINT}")));
        }
        Ok(())
    }

    pub fn remove_file(&mut self, path: &str) {
        self.disks.remove(path);
    }

    /// The empty path is the root.
    pub fn empty_folder(&mut self, folder: &str) {
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        self.disks.retain(|path, _| !path.starts_with(&prefix));
    }

    /// Lays another archive's candidates over these.
    pub fn overlay(&mut self, upper: &Self) -> io::Result<()> {
        upper.candidates().into_iter().try_for_each(|disk| self.insert(disk.clone()))?;
        self.others.extend(upper.others.iter().cloned());
        self.others.truncate(MOST_NAMED + 1);
        Ok(())
    }

    /// The files that could be the boot disk.
    pub fn candidates(&self) -> Vec<&Member> {
        let all = self.disks.values();
        let in_folder: Vec<_> = all.clone().filter(|d| d.path.starts_with(DISK_FOLDER)).collect();
        let is_a_tree = self.entries > MOST_FILES && self.named.is_none();
        if in_folder.is_empty() && !is_a_tree { all.collect() } else { in_folder }
    }

    pub fn boot_disk(&self) -> io::Result<&Member> {
        let mut disks = self.candidates();
        disks.sort_by_key(|disk| std::cmp::Reverse(disk.size));
        if let Some(first) = disks.iter().find(|disk| Some(&disk.path) == self.described.as_ref()) {
            return Ok(first);
        }
        let others = || listed(self.others.iter());
        let why = match (&disks[..], self.named) {
            ([only], _) => return Ok(only),
            ([largest, next, ..], _) if next.size <= LARGEST_CONFIG_DRIVE.min(largest.size / 4) => {
                return Ok(largest);
            }
            ([], Some(named)) => format!("it has no file {}, but: {}", quoted(named), others()),
            ([], None) if self.entries > MOST_FILES => {
                format!("it holds a tree of files, not one disk\n{HINT}")
            }
            ([], None) if self.others.is_empty() => "it holds no disk".to_owned(),
            ([], None) => format!("it holds no disk, only: {}\n{HINT}", others()),
            (disks, _) => {
                let count = if disks.len() == 2 { "two".into() } else { disks.len().to_string() };
                let names = listed(disks.iter().map(|disk| &disk.path));
                format!("it holds {count} disks: {names}\n{HINT}")
            }
        };
        Err(io::Error::other(why))
    }
}

fn listed<'p>(paths: impl ExactSizeIterator<Item = &'p String>) -> String {
    let more = (paths.len() > MOST_NAMED).then(|| "and more".to_owned());
    paths.take(MOST_NAMED).map(|path| quoted(path)).chain(more).collect::<Vec<_>>().join(", ")
}

fn quoted(path: &str) -> String {
    format!("`{}`", crate::failure::one_line(path, 120))
}

/// macOS adds a `._NAME` beside each file, and container layers a `.wh.NAME`.
fn is_hidden(path: &str) -> bool {
    path.rsplit('/').next().is_some_and(|name| name.starts_with('.'))
}

fn is_disk_name(path: &str) -> bool {
    let name = path.to_ascii_lowercase();
    let suffix = name.rsplit('.').find(|suffix| !PACKED_SUFFIXES.contains(suffix));
    let is_container_disk = name.starts_with(DISK_FOLDER) && !name.contains('.');
    suffix.is_some_and(|suffix| DISK_SUFFIXES.contains(&suffix)) || is_container_disk
}
