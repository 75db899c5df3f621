//! The cache on disk. docs/images.md gives its layout.
//!
//! An entry is built under `partial` and renamed into place whole. Whoever uses an entry holds a
//! shared lock on its folder, and collection takes that lock alone.

mod collect;
mod entry;
mod partial;
mod urls;
mod verify;

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

pub use collect::{Collection, Removal};
pub use entry::{Entry, Listed};
pub(crate) use entry::{Grant, Record};
use nodeboot_api::{Cause, Digest, Reason, Size, digest_of};
pub(crate) use partial::Partial;
use serde::{Serialize, de::DeserializeOwned};
pub(crate) use urls::LastSeen;
pub use verify::Verdict;

use crate::{Content, failure::Explain};

const FORMAT: &str = "v1";

#[derive(Clone, Debug)]
pub struct Cache {
    root: PathBuf,
}

impl Cache {
    /// Touches nothing until something is written.
    pub fn at(data_dir: &Path) -> Self {
        let data_dir = std::path::absolute(data_dir).unwrap_or_else(|_| data_dir.to_owned());
        Self { root: data_dir.join("cache").join(FORMAT) }
    }

    /// Keeps these digests from collection, in place of those that `owner` held before.
    pub fn hold(&self, owner: &str, digests: &[Digest]) -> Result<(), Cause> {
        let path = self.root.join("holds").join(owner);
        let written = match read_json::<Vec<Digest>>(&path) {
            held if held.as_deref().unwrap_or_default() == digests => Ok(()),
            _ if digests.is_empty() => fs::remove_file(path),
            _ => write_json(&path, &digests),
        };
        written.explain(self.cannot_write())
    }

    fn held(&self) -> io::Result<BTreeSet<Digest>> {
        let owners = children(&self.root.join("holds"))?;
        let whole = owners.iter().filter(|path| path.extension().is_none());
        Ok(whole.filter_map(|path| read_json::<Vec<Digest>>(path)).flatten().collect())
    }

    pub fn free_space(&self) -> io::Result<Size> {
        free_space(&self.root)
    }

    fn folder(&self, content: Content) -> PathBuf {
        self.root.join(match content {
            Content::Image => "images",
            Content::File => "files",
            Content::Container => "containers",
        })
    }

    fn path(&self, content: Content, digest: &Digest, member: Option<&str>) -> PathBuf {
        let member = member.map(|path| format!(".{}", digest_of([path]))).unwrap_or_default();
        self.folder(content).join(format!("{}-{}{member}", digest.algorithm(), digest.hex()))
    }

    /// Where the pin of the entry in `folder` waits, from its being set aside to its next pull.
    fn waiting_pin(&self, folder: &Path) -> PathBuf {
        let below = folder.strip_prefix(&self.root).unwrap_or(folder);
        self.root.join("pins").join(below.to_string_lossy().replace('/', "_"))
    }

    /// Takes a folder out of use in one step. Collection deletes it.
    fn set_aside(&self, path: &Path) -> io::Result<PathBuf> {
        if entry::is_pinned(path) {
            write_json(&self.waiting_pin(path), &())?;
        }
        let aside = self.root.join("aside");
        fs::create_dir_all(&aside)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let to = aside.join(format!("{name}.{}", jiff::Timestamp::now().as_nanosecond()));
        fs::rename(path, &to).map(|()| to)
    }

    pub(crate) fn cannot_write(&self) -> String {
        format!("cannot write to {}", self.root.display())
    }

    fn cannot_read(&self) -> String {
        format!("cannot read {}", self.root.display())
    }
}

/// The digest in the name of an entry's folder, or of its waiting pin.
fn digest_in(path: &Path) -> Option<Digest> {
    let name = path.file_name()?.to_str()?.rsplit('_').next()?;
    name.split('.').next()?.replacen('-', ":", 1).parse().ok()
}

fn free_space(path: &Path) -> io::Result<Size> {
    let about = rustix::fs::statvfs(path.ancestors().find(|path| path.exists()).unwrap_or(path))?;
    Ok(Size(about.f_bavail.saturating_mul(about.f_frsize)))
}

pub(crate) fn ensure_room(path: &Path, needed: u64) -> Result<(), Cause> {
    let free = free_space(path).explain("cannot measure the cache's free space")?;
    if needed <= free.0 {
        return Ok(());
    }
    let (needed, free) = (Size(needed).approximate(), free.approximate());
    let hint = "hint: make room, for one with `nodeboot-images gc`";
    Err(Cause::new(Reason::DiskFull, format!("it needs {needed} and {free} is free\n{hint}")))
}

/// What a folder holds, in order. One that is not there holds nothing.
fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        entries => entries?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?,
    };
    paths.sort();
    Ok(paths)
}

fn bytes_on_disk(path: &Path) -> u64 {
    let own = fs::symlink_metadata(path).map_or(0, |about| about.blocks() * 512);
    own + children(path).unwrap_or_default().iter().map(|child| bytes_on_disk(child)).sum::<u64>()
}

/// Whether `path` still leads to the folder that was opened, which it may not once a lock is won.
fn is_still(path: &Path, opened: &File) -> bool {
    let inode = |about: io::Result<fs::Metadata>| about.ok().map(|about| about.ino());
    inode(fs::metadata(path)) == inode(opened.metadata())
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// The temporary name is fixed, so that kills leave no pile of them.
fn write_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let new = path.with_extension("new");
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let mut file = File::create(&new)?;
    let written = file.write_all(&serde_json::to_vec_pretty(value)?).and_then(|()| file.sync_all());
    written.and_then(|()| fs::rename(&new, path)).inspect_err(|_| _ = fs::remove_file(&new))
}
