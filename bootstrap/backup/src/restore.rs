//! Writes volumes out of a backup, and checks every chunk against its id.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use bytes::{Buf, Bytes};
use nodeboot_api::{BackupRef, Cause, Key, Reason, Size};
use pariter::IteratorExt;
use rustic_core::{DataId, repofile::BlobType};
use serde::{Deserialize, Serialize};

use crate::{
    Backup, Repository, damaged,
    save::file_name,
    sha256,
    snapshots::{PARALLEL_READS, missing},
    sparse_tar,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Destination {
    pub volume: String,
    pub from: BackupRef,
    /// What the volume is declared to be. The backup's may be smaller.
    pub size: Size,
    /// A new file. It is whole and on disk only if the restore succeeds.
    pub path: PathBuf,
}

impl Repository {
    /// Gives the backup that each came from.
    pub fn restore(
        &self,
        instance: &Key,
        destinations: &[Destination],
    ) -> Result<Vec<Backup>, Cause> {
        // A repository that is full or read-only takes no lock. Pruning could then fail a restore, and no more.
        let _lock = self.locks.shared(&self.progress).ok();
        let session = self.session(None)?;
        let (snapshots, backend) = (session.snapshots()?, session.backend);
        let rustic = backend.explain(session.rustic.to_indexed())?;

        let mut files = Vec::new();
        for destination @ Destination { volume, from, size, .. } in destinations {
            let (backup, snapshot) = snapshots.find(instance, from)?;
            let id = &backup.info.id;
            let saved = *backup
                .volumes
                .get(volume)
                .ok_or_else(|| missing(format!("backup {id} has no volume {volume}")))?;
            if saved.0 > size.0.next_multiple_of(512) {
                let message = format!(
                    "volume {volume} is {size}, and {saved} in backup {id}\nhint: raise its size to that"
                );
                return Err(Cause::new(Reason::VolumeTooSmall, message));
            }
            let node = rustic.node_from_path(snapshot.tree, Path::new(&file_name(volume)));
            files.push((destination, backup, backend.explain(node)?));
        }
        self.progress.set(0, files.iter().map(|(.., node)| node.meta.size).sum());

        let chunk = |id: DataId| {
            let bytes = backend.explain(rustic.cat_blob(BlobType::Data, id.to_hex().as_str()))?;
            self.progress.add(bytes.len());
            (sha256(&bytes) == id.to_hex().as_str())
                .then_some(bytes)
                .ok_or_else(|| damaged(format!("the chunk {id} has other content")))
        };
        let mut restored = Vec::new();
        for (Destination { volume, size, path, .. }, backup, node) in files {
            let written = std::thread::scope(|scope| {
                let ids = node.content.unwrap_or_default().into_iter();
                let rest = ids.parallel_map_scoped_custom(
                    scope,
                    |options| options.threads(PARALLEL_READS),
                    chunk,
                );
                write(Chunks { current: Bytes::new(), rest }, path, size.0.next_multiple_of(512))
            });
            written.map_err(|error| {
                explain(error).about(format!("volume {volume} of backup {}", backup.info.id))
            })?;
            restored.push(backup.clone());
        }
        Ok(restored)
    }
}

fn write(tar: impl Read, path: &Path, size: u64) -> io::Result<()> {
    let file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    file.set_len(size)?;
    sparse_tar::extract(tar, &file, size)?;
    file.sync_all()?;
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

fn explain(error: io::Error) -> Cause {
    error.downcast().unwrap_or_else(|error| match error.raw_os_error() {
        Some(_) => error.into(),
        None => damaged(error),
    })
}

struct Chunks<I> {
    current: Bytes,
    rest: I,
}

impl<I: Iterator<Item = Result<Bytes, Cause>>> Read for Chunks<I> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() {
            let Some(next) = self.rest.next() else { return Ok(0) };
            self.current = next.map_err(io::Error::other)?;
        }
        (&mut self.current).reader().read(buffer)
    }
}
