//! One pass over a download, with each stage on a thread of its own.
//!
//! ```text
//!            ┌─> hash
//! origin ────┼─> keep ──────────────> download
//!            └─> unpack ──> write ──> disk        (only if it is packed)
//! ```
//!
//! A zip, or a tar whose first disk is not the one to boot, is unpacked from the download afterwards.

mod archive;
mod chunks;
mod contents;
mod counted;
mod decoders;
mod descriptor;
mod hasher;
mod layers;
mod pax_sparse;
mod sparse;
mod unpack;
mod zip;

use std::{
    io::{self, Read},
    path::Path,
    sync::mpsc::{Receiver, SyncSender},
    thread::{self, ScopedJoinHandle},
};

use chunks::{Chunk, ChunkReader, Pool};
pub(crate) use contents::normalized;
pub(crate) use counted::Counted;
pub(crate) use decoders::Compression;
pub(crate) use hasher::Hasher;
pub(crate) use layers::{Applied, LayerDisk, Overlay};
use nodeboot_api::{Algorithm, Cause, Digest, Reason, Size};
use sparse::SparseWriter;
use unpack::{BootDisks, Sink};
pub(crate) use unpack::{no_archive, peek};

use crate::{
    FetchOptions,
    failure::{CANNOT_WRITE, Explain},
    options::Limit,
};

pub(crate) struct Pass<'a> {
    pub algorithm: Algorithm,
    pub download: &'a Path,
    pub disk: &'a Path,
    /// How much of the input is in `download` already.
    pub kept: u64,
    /// Absent for a file that is not to be unpacked.
    pub unpack: Option<Unpack<'a>>,
    /// Hears the count of bytes read so far, and may stop the pass.
    pub advance: &'a dyn Fn(u64) -> Result<(), Cause>,
}

#[derive(Clone, Copy)]
pub(crate) struct Unpack<'a> {
    pub limit: Limit,
    pub memory: Size,
    /// The path to take from the outermost archive, in place of its boot disk.
    pub member: Option<&'a str>,
}

impl<'a> Unpack<'a> {
    pub fn new(options: &FetchOptions, member: Option<&'a str>) -> Self {
        let limit = Limit(options.max_unpacked_size, "--max-unpacked-size");
        Self { limit, memory: options.max_unpack_memory, member }
    }

    fn admit(&self, bytes: u64) -> Result<(), Cause> {
        self.limit.admit(bytes).map_err(|cause| cause.about("unpacked"))
    }

    /// Does what a pass left for later, and gives the CRC-32 of the disk. `proceed` may stop it.
    pub fn finish(
        self,
        download: &Path,
        disk: &Path,
        mut known: BootDisks,
        proceed: &dyn Fn() -> Result<(), Cause>,
    ) -> Result<u32, Cause> {
        // Each round settles at least one of the nested tars.
        loop {
            known.missed = false;
            let crc = write_unpacked(disk, proceed, |sink| {
                unpack::unpack_file(download, self, &mut known, sink)
            })?;
            if !known.missed {
                return Ok(crc);
            }
        }
    }
}

pub(crate) struct Passed {
    pub digest: Digest,
    pub unpacked: Unpacked,
}

pub(crate) enum Unpacked {
    NotPacked,
    /// With the CRC-32 of the disk.
    Done(u32),
    /// It takes [`Unpack::finish`].
    Later(BootDisks),
    Failed(Cause),
}

/// Why unpacking stopped.
enum Stop {
    /// The bytes make no sense. The digest is still wanted, as a mismatch would be the real cause.
    Malformed(Cause),
    Fatal(Cause),
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        error.downcast().map(Self::Fatal).unwrap_or_else(|error| {
            // Both xz and zstd say so only in words. Backquotes are around an archive's names.
            let said = error.to_string().to_lowercase();
            let needs_memory = said.contains("memory") && !said.contains('`');
            let hint = if needs_memory { "\nhint: raise --max-unpack-memory" } else { "" };
            let message = format!("it cannot be unpacked: {error}{hint}");
            Self::Malformed(Cause::new(Reason::ImageRefused, message))
        })
    }
}

impl From<Stop> for Cause {
    fn from(stop: Stop) -> Self {
        let (Stop::Malformed(cause) | Stop::Fatal(cause)) = stop;
        cause
    }
}

impl Pass<'_> {
    pub fn run(self, input: impl Read) -> Result<Passed, Cause> {
        let mut input = Counted::new(input, self.advance);
        let pool = Pool::new();
        let first = pool.fill(&mut input).explain("cannot read it")?;
        let unpacking = self.unpack.filter(|_| unpack::is_packed(&first));
        let is_zip = self.unpack.is_some() && zip::is_zip(&first);
        let Self { algorithm, download, disk, kept, .. } = self;
        thread::scope(|scope| {
            let (to_hash, chunks) = chunks::queue();
            let hashed = scope.spawn(move || hash(algorithm, chunks));
            let (to_keep, chunks) = chunks::queue();
            let written = scope.spawn(move || keep(download, kept, chunks));
            let (to_unpack, chunks) = chunks::queue();
            let unpacked =
                unpacking.map(|how| scope.spawn(move || unpack_and_write(how, disk, chunks)));

            let fed =
                self.feed(first, &pool, input, [to_hash, to_keep], unpacking.map(|_| to_unpack));
            let (digest, written, unpacked) = (join(hashed), join(written), unpacked.map(join));
            fed?;
            written.explain(CANNOT_WRITE)?;
            let unpacked = match unpacked {
                Some(Err(Stop::Fatal(cause))) => return Err(cause),
                Some(Err(Stop::Malformed(cause))) => Unpacked::Failed(cause),
                Some(Ok(unpacked)) => unpacked,
                None if is_zip => Unpacked::Later(BootDisks::default()),
                None => Unpacked::NotPacked,
            };
            Ok(Passed { digest, unpacked })
        })
    }

    /// Reads to the end, or until a stage hangs up. That stage's result then says why.
    fn feed(
        &self,
        mut chunk: Chunk,
        pool: &Pool,
        mut input: impl Read,
        stages: [SyncSender<Chunk>; 2],
        unpacker: Option<SyncSender<Chunk>>,
    ) -> Result<(), Cause> {
        while !chunk.is_empty() {
            let mut stages = stages.iter().chain(&unpacker);
            if stages.any(|stage| stage.send(chunk.clone()).is_err()) {
                break;
            }
            chunk = pool.fill(&mut input).explain("cannot read it")?;
        }
        Ok(())
    }
}

fn join<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn hash(algorithm: Algorithm, chunks: Receiver<Chunk>) -> Digest {
    let mut hasher = Hasher::new(algorithm);
    chunks.iter().for_each(|chunk| hasher.update(&chunk));
    hasher.finish()
}

fn keep(path: &Path, kept: u64, chunks: Receiver<Chunk>) -> io::Result<()> {
    let mut writer = SparseWriter::open(path, kept)?;
    chunks.iter().try_for_each(|chunk| writer.write(&chunk))?;
    writer.finish()
}

fn unpack_and_write(how: Unpack, to: &Path, chunks: Receiver<Chunk>) -> Result<Unpacked, Stop> {
    let (mut input, mut known) = (ChunkReader::new(chunks), BootDisks::default());
    let written =
        write_unpacked(to, &|| Ok(()), |sink| unpack::unpack(&mut input, how, &mut known, sink));
    if !matches!(written, Err(Stop::Fatal(_))) {
        input.discard_rest();
    }
    written.map(|crc| if known.missed { Unpacked::Later(known) } else { Unpacked::Done(crc) })
}

/// Writes the disk that `unpack` finds, and gives its CRC-32.
fn write_unpacked(
    to: &Path,
    proceed: &dyn Fn() -> Result<(), Cause>,
    unpack: impl FnOnce(Sink) -> io::Result<()>,
) -> Result<u32, Stop> {
    let (to_write, chunks) = chunks::queue();
    let (unpacked, written) = thread::scope(|scope| {
        let written = scope.spawn(move || write_disk(to, chunks));
        let unpacked = unpack(&mut |disk| {
            let pool = Pool::new();
            loop {
                proceed().map_err(io::Error::other)?;
                let chunk = pool.fill(disk)?;
                if chunk.is_empty() {
                    return Ok(());
                }
                to_write.send(chunk).map_err(|_| io::Error::from(io::ErrorKind::BrokenPipe))?;
            }
        });
        drop(to_write);
        (unpacked, join(written))
    });
    let crc = written.explain(CANNOT_WRITE).map_err(Stop::Fatal)?;
    Ok(unpacked.map(|()| crc)?)
}

fn write_disk(path: &Path, chunks: Receiver<Chunk>) -> io::Result<u32> {
    let (mut writer, mut crc) = (SparseWriter::open(path, 0)?, crc32fast::Hasher::new());
    for chunk in chunks {
        crc.update(&chunk);
        writer.write(&chunk)?;
    }
    writer.finish().map(|()| crc.finalize())
}
