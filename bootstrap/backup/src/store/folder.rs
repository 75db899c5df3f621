//! A repository in a folder.

use std::{
    fs::{self, DirBuilder, DirEntry, File},
    io::{self, ErrorKind, Read, Seek, SeekFrom, Write},
    ops::Range,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use nodeboot_api::{Cause, Reason};

use super::Store;

/// Neither we nor restic take such a name for one of the repository's.
const UNFINISHED: &str = "unfinished-";

pub struct Folder {
    /// It must exist, so that nothing is written in place of a disk that is not mounted.
    pub parent: PathBuf,
    /// Within `parent`. Its folders are made on the first write.
    pub path: PathBuf,
}

impl Folder {
    fn explain<T>(&self, result: io::Result<T>) -> Result<T, Cause> {
        result.map_err(|error| {
            let (reason, hint) = match error.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                    (Reason::RepositoryFull, "make room, or lower backup.keep")
                }
                ErrorKind::ReadOnlyFilesystem => (
                    Reason::RepositoryUnavailable,
                    "add it to ReadWritePaths= with `systemctl edit nodeboot`",
                ),
                _ => (
                    Reason::RepositoryUnavailable,
                    "check that the folder above it is there, on this host",
                ),
            };
            Cause::new(
                reason,
                format!("cannot use the repository {}: {error}\nhint: {hint}", self.path.display()),
            )
        })
    }

    /// A file that is missing is no error, unless the whole disk is.
    fn found<T>(&self, result: io::Result<T>) -> Result<Option<T>, Cause> {
        self.explain(match result {
            Err(error) if error.kind() == ErrorKind::NotFound && self.parent.is_dir() => Ok(None),
            result => result.map(Some),
        })
    }

    fn files(&self, folder: &Path) -> Result<Vec<DirEntry>, Cause> {
        let mut files = Vec::new();
        for entry in self.found(fs::read_dir(folder))?.into_iter().flatten() {
            let entry = self.explain(entry)?;
            match entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                true => files.extend(self.files(&entry.path())?),
                false => files.push(entry),
            }
        }
        Ok(files)
    }

    fn create(&self, folder: &Path) -> io::Result<()> {
        let Some(above) = folder.parent().filter(|_| folder != self.parent && !folder.is_dir())
        else {
            return Ok(());
        };
        self.create(above)?;
        match DirBuilder::new().mode(0o700).create(folder) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            _ => File::open(above)?.sync_all(),
        }
    }

    fn put(&self, path: &Path, parts: &[Bytes], if_absent: bool) -> io::Result<bool> {
        let folder = path.parent().unwrap_or(path);
        self.create(folder)?;
        let mut file = tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(folder)?;
        parts.iter().try_for_each(|part| file.as_file_mut().write_all(part))?;
        file.as_file().sync_all()?;
        match if if_absent { file.persist_noclobber(path) } else { file.persist(path) } {
            Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => Ok(false),
            Err(failure) => Err(failure.error),
            Ok(_) => File::open(folder)?.sync_all().map(|()| true),
        }
    }
}

impl Store for Folder {
    fn list(&self, folder: &str) -> Result<Vec<(String, u64)>, Cause> {
        let mut listed = Vec::new();
        for file in self.files(&self.path.join(folder))? {
            // One that has just gone is still listed, as it might be in a bucket.
            let size = self.found(file.metadata())?.map_or(0, |about| about.len());
            listed.push((file.file_name().to_string_lossy().into_owned(), size));
        }
        Ok(listed)
    }

    fn read(&self, path: &str, range: Option<Range<u64>>) -> Result<Option<Vec<u8>>, Cause> {
        let path = self.path.join(path);
        let Some(Range { start, end }) = range else { return self.found(fs::read(path)) };
        self.found(File::open(path).and_then(|mut file| {
            let mut bytes = Vec::with_capacity((end - start) as usize);
            file.seek(SeekFrom::Start(start))?;
            file.take(end - start).read_to_end(&mut bytes).map(|_| bytes)
        }))
    }

    fn write(&self, path: &str, parts: &[Bytes], if_absent: bool) -> Result<bool, Cause> {
        self.explain(self.put(&self.path.join(path), parts, if_absent))
    }

    fn remove(&self, path: &str) -> Result<(), Cause> {
        self.found(fs::remove_file(self.path.join(path))).map(drop)
    }

    fn remove_unfinished(&self) {
        // Locks are written even while the repository is held alone.
        for folder in ["data", "index", "snapshots"] {
            let files = self.files(&self.path.join(folder)).unwrap_or_default().into_iter();
            let unfinished =
                files.filter(|file| file.file_name().to_string_lossy().starts_with(UNFINISHED));
            unfinished.for_each(|file| _ = fs::remove_file(file.path()));
        }
    }
}
