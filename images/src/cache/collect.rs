//! Garbage collection.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use jiff::Timestamp;
use nodeboot_api::{Cause, Size};
use serde::Serialize;

use super::{
    Cache, LastSeen, Listed, bytes_on_disk, children, digest_in,
    entry::{DOWNLOAD, is_pinned, vms_on},
    is_still, read_json,
};
use crate::{Content, failure::Explain};

/// With neither limit, all that is not in use goes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Collection {
    pub max_size: Option<Size>,
    pub max_age: Option<Duration>,
    pub dry_run: bool,
}

#[derive(Debug, Serialize)]
pub struct Removal {
    pub what: &'static str,
    pub path: PathBuf,
    pub bytes: u64,
}

struct Sweep {
    how: Collection,
    size: u64,
    removals: Vec<Removal>,
}

impl Cache {
    pub fn bytes_on_disk(&self) -> Size {
        Size(bytes_on_disk(&self.root))
    }

    /// Removes what is cheapest to lose first, and within each kind the least recently used.
    pub fn collect(&self, how: Collection) -> Result<Vec<Removal>, Cause> {
        let mut sweep = Sweep { how, size: self.bytes_on_disk().0, removals: Vec::new() };
        self.sweep(&mut sweep, &self.list()?).explain(self.cannot_write())?;
        Ok(sweep.removals)
    }

    fn sweep(&self, sweep: &mut Sweep, entries: &[Listed]) -> io::Result<()> {
        for path in children(&self.root.join("aside"))? {
            sweep.remove("set aside", &path, 0, || remove_folder(&path))?;
        }
        for path in children(&self.root.join("partial"))? {
            let touched = fs::metadata(path.join(DOWNLOAD)).and_then(|about| about.modified());
            let touched = touched.ok().and_then(|time| time.try_into().ok()).unwrap_or_default();
            if let Some(_lock) = claim(&path).filter(|_| sweep.wants(touched)) {
                sweep.remove("unfinished download", &path, 0, || remove_folder(&path))?;
            }
        }
        let unpinned: Vec<_> =
            entries.iter().filter(|entry| !entry.pinned && !entry.held).collect();
        for entry in unpinned.iter().filter(|entry| entry.content == Content::Image) {
            let folder = entry.folder().to_owned();
            let download = folder.join(DOWNLOAD);
            if let Some(lock) =
                claim(&folder).filter(|_| download.exists() && sweep.wants(entry.last_used))
            {
                sweep.remove("packed copy", &download, 0, || {
                    fs::remove_file(&download)?;
                    lock.set_modified(entry.last_used.into())
                })?;
            }
        }
        for entry in unpinned {
            let folder = entry.folder().to_owned();
            let Some(_lock) = claim(&folder).filter(|_| sweep.wants(entry.last_used)) else {
                continue;
            };
            // It may have been taken into use since it was listed.
            if vms_on(&entry.path) == 0
                && !is_pinned(&folder)
                && !self.held()?.contains(&entry.digest)
            {
                let counted = sweep.removals.iter().filter(|gone| gone.path.starts_with(&folder));
                let counted =
                    if sweep.how.dry_run { counted.map(|gone| gone.bytes).sum() } else { 0 };
                sweep.remove("entry", &folder, counted, || self.discard(&folder))?;
            }
        }
        if sweep.how.dry_run { Ok(()) } else { self.forget_dead_urls() }
    }

    /// Out of use in one step, so that a kill leaves no half of an entry.
    fn discard(&self, folder: &Path) -> io::Result<()> {
        match self.set_aside(folder) {
            // A full disk has no room for the move. An entry without its record is not used.
            Err(error) if error.kind() == io::ErrorKind::StorageFull => remove_folder(folder),
            moved => remove_folder(&moved?),
        }
    }

    fn forget_dead_urls(&self) -> io::Result<()> {
        let mut cached = children(&self.folder(Content::Image))?;
        cached.extend(children(&self.folder(Content::File))?);
        let cached: BTreeSet<_> = cached.iter().filter_map(|folder| digest_in(folder)).collect();
        let is_dead = |seen: LastSeen| !cached.contains(&seen.digest);
        let notes = children(&self.root.join("urls"))?;
        notes.iter().filter(|path| read_json(path).is_some_and(is_dead)).for_each(|path| {
            let _ = fs::remove_file(path);
        });
        Ok(())
    }
}

impl Sweep {
    fn wants(&self, last_used: Timestamp) -> bool {
        let Collection { max_size, max_age, .. } = self.how;
        let age = Timestamp::now().duration_since(last_used).try_into().unwrap_or(Duration::ZERO);
        max_size.is_some_and(|most| self.size > most.0)
            || max_age.is_some_and(|most| age >= most)
            || (max_size, max_age) == (None, None)
    }

    fn remove(
        &mut self,
        what: &'static str,
        path: &Path,
        counted: u64,
        act: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        let bytes = bytes_on_disk(path).saturating_sub(counted);
        if !self.how.dry_run {
            act()?;
        }
        self.size = self.size.saturating_sub(bytes);
        self.removals.push(Removal { what, path: path.to_owned(), bytes });
        Ok(())
    }
}

/// The folder's lock, unless somebody is using it.
fn claim(folder: &Path) -> Option<File> {
    File::open(folder).ok().filter(|lock| lock.try_lock().is_ok() && is_still(folder, lock))
}

/// Another collection may be removing it too.
fn remove_folder(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}
