//! Makes one backup.

use std::{
    collections::VecDeque,
    io::{self, BufReader, Cursor, Read},
    ops::Range,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
};

use jiff::{Timestamp, tz::TimeZone};
use nodeboot_api::{Cause, Key, Reason};
use rustic_core::{
    BackupOptions, ReadSource, ReadSourceEntry, RusticResult,
    repofile::{Metadata, Node, NodeType, SnapshotFile},
};

use crate::{
    Backup, Repository,
    backend::Backend,
    damaged,
    snapshots::{FORMAT, backup_of, tag},
    sparse_tar::{self, CHUNK, TRAILER},
};

/// Whose backup it is.
pub struct Origin {
    pub site: String,
    pub instance: Key,
    /// The UID of the NodeOperation, which makes one backup however often it is taken up.
    pub operation: String,
}

/// Fills a buffer from an offset.
pub type ReadAt = Box<dyn FnMut(u64, &mut [u8]) -> io::Result<()> + Send>;

pub struct VolumeSource {
    pub name: String,
    pub size: u64,
    /// Those that are not holes, in order.
    pub extents: Vec<Range<u64>>,
    pub read_at: ReadAt,
}

impl Repository {
    /// `capture` is called once the repository is ready. It gives the volumes as they are at one
    /// moment, and whether their file systems are clean.
    pub fn back_up(
        &self,
        origin: &Origin,
        capture: impl FnOnce() -> Result<(Vec<VolumeSource>, bool), Cause>,
    ) -> Result<Backup, Cause> {
        let lock = self.locks.shared(&self.progress)?;
        let session = self.session(Some(&lock))?;
        let is_it = |file: &SnapshotFile| tag(file, "operation").any(|uid| uid == origin.operation);
        if let Some((made, _)) = session.snapshots()?.all.into_iter().find(|(_, file)| is_it(file))
        {
            return Ok(made);
        }
        let backend = session.backend;
        let rustic = backend.explain(session.rustic.to_indexed_ids())?;

        let time = Timestamp::now().to_zoned(TimeZone::UTC);
        let (mut volumes, is_clean) = capture()?;
        volumes.sort_by_key(|volume| file_name(&volume.name));
        let Origin { site, instance, operation } = origin;
        let hostname = format!("{}.{}", instance.name, instance.namespace);
        let mut snapshot = SnapshotFile { time, hostname, ..SnapshotFile::default() };
        let sizes = volumes.iter().map(|volume| format!("volume={}:{}", volume.name, volume.size));
        let tags = [FORMAT.into(), format!("site={site}"), format!("operation={operation}")];
        tags.into_iter()
            .chain(sizes)
            .chain(is_clean.then(|| "clean".into()))
            .for_each(|tag| snapshot.tags.add(tag));

        let entries = volumes
            .into_iter()
            .map(|volume| entry(volume, &backend))
            .collect::<io::Result<Vec<_>>>()?;
        let mut options = BackupOptions::default();
        // Rustic would take a file of the same size and time for unchanged.
        options.parent_opts.force = true;
        let saved = rustic.archive(&options, &Files(Mutex::new(entries)), snapshot, &["/".into()]);
        backup_of(&backend.explain(saved)?).ok_or_else(|| damaged("its snapshot is malformed"))
    }
}

pub(crate) fn file_name(volume: &str) -> String {
    format!("{volume}.tar")
}

type Entry = ReadSourceEntry<Box<dyn Read + Send>>;

fn entry(volume: VolumeSource, backend: &Arc<Backend>) -> io::Result<Entry> {
    let VolumeSource { name, size, extents, read_at } = volume;
    let extents = sparse_tar::in_chunks(extents, size);
    let (head, length) =
        (sparse_tar::head(&format!("{name}.raw"), size, &extents)?, sparse_tar::length(&extents));
    let (done, total) = backend.progress.get();
    backend.progress.set(done, total + length);

    let tail = io::repeat(0).take(length.next_multiple_of(512) - length + TRAILER.len() as u64);
    let meta = Metadata {
        mode: Some(0o600),
        size: head.len() as u64 + length + tail.limit(),
        ..Metadata::default()
    };
    let path = PathBuf::from(file_name(&name));
    let data = Extents { name, left: extents.into(), read_at, backend: backend.clone() };
    let tar =
        Cursor::new(head).chain(BufReader::with_capacity(2 * CHUNK as usize, data)).chain(tail);
    Ok(Entry {
        node: Node::new_node(path.as_os_str(), NodeType::File, meta),
        path,
        open: Some(Box::new(tar)),
    })
}

struct Files(Mutex<Vec<Entry>>);

impl ReadSource for Files {
    type Open = Box<dyn Read + Send>;
    type Iter = std::vec::IntoIter<RusticResult<Entry>>;

    fn size(&self) -> RusticResult<Option<u64>> {
        Ok(None)
    }

    fn entries(&self) -> Self::Iter {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        Vec::from_iter(entries.drain(..).map(Ok)).into_iter()
    }
}

struct Extents {
    name: String,
    left: VecDeque<Range<u64>>,
    read_at: ReadAt,
    backend: Arc<Backend>,
}

impl Read for Extents {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(extent) = self.left.front_mut() else { return Ok(0) };
        let count = (extent.end - extent.start).min(buffer.len() as u64) as usize;
        let read = self.backend.progress.check().and_then(|()| {
            (self.read_at)(extent.start, &mut buffer[..count]).map_err(|error| {
                Cause::new(Reason::HostError, format!("cannot read volume {}: {error}", self.name))
            })
        });
        read.map_err(|cause| io::Error::other(self.backend.failure.get_or_init(|| cause).clone()))?;
        extent.start += count as u64;
        self.left.pop_front_if(|extent| extent.is_empty());
        self.backend.progress.add(count);
        Ok(count)
    }
}
