//! One pass over a download, with each stage on a thread of its own.
//!
//! ```text
//!            ┌─> hash
//! origin ────┼─> keep ──────────────> download
//!            └─> unpack ──> write ──> disk        (only if it is packed)
//! ```

mod archive;
mod chunks;
mod counted;
mod decoders;
mod hasher;
mod pax_sparse;
mod sparse;
mod unpack;

use std::{
    io::{self, Read},
    path::Path,
    sync::mpsc::{Receiver, SyncSender},
    thread::{self, ScopedJoinHandle},
};

use chunks::{Chunk, ChunkReader, Pool};
pub(crate) use counted::Counted;
pub(crate) use decoders::Compression;
pub(crate) use hasher::Hasher;
use nodeboot_api::{Algorithm, Cause, Digest, Reason, Size};
use sparse::SparseWriter;
pub(crate) use unpack::peek;

use crate::{
    failure::{CANNOT_WRITE, Explain},
    options::Limit,
};

pub(crate) struct Pass<'a> {
    pub algorithm: Algorithm,
    pub download: &'a Path,
    /// How much of the input is in `download` already.
    pub kept: u64,
    /// Absent for a file that is not to be unpacked.
    pub unpack: Option<Unpack<'a>>,
    /// Hears the count of bytes read so far, and may stop the pass.
    pub advance: &'a dyn Fn(u64) -> Result<(), Cause>,
}

#[derive(Clone, Copy)]
pub(crate) struct Unpack<'a> {
    pub to: &'a Path,
    pub limit: Limit,
    pub memory: Size,
}

impl Unpack<'_> {
    fn admit(&self, bytes: u64) -> Result<(), Cause> {
        self.limit.admit(bytes).map_err(|cause| cause.about("unpacked"))
    }
}

pub(crate) struct Passed {
    pub digest: Digest,
    /// For a packed download: the CRC-32 of what it unpacked to, or why it would not unpack.
    pub unpacked: Option<Result<u32, Cause>>,
}

/// Why unpacking stopped.
enum Stop {
    /// The bytes make no sense. The digest is still wanted, as a mismatch would be the real cause.
    Malformed(Cause),
    Fatal(Cause),
}

impl Pass<'_> {
    pub fn run(self, input: impl Read) -> Result<Passed, Cause> {
        let mut input = Counted::new(input, self.advance);
        let pool = Pool::new();
        let first = pool.fill(&mut input).explain("cannot read it")?;
        let unpacking = self.unpack.filter(|_| unpack::is_packed(&first));
        let (algorithm, download, kept) = (self.algorithm, self.download, self.kept);
        thread::scope(|scope| {
            let (to_hash, chunks) = chunks::queue();
            let hashed = scope.spawn(move || hash(algorithm, chunks));
            let (to_keep, chunks) = chunks::queue();
            let written = scope.spawn(move || keep(download, kept, chunks));
            let (to_unpack, chunks) = chunks::queue();
            let unpacked = unpacking.map(|how| scope.spawn(move || unpack_and_write(how, chunks)));

            let fed =
                self.feed(first, &pool, input, [to_hash, to_keep], unpacking.map(|_| to_unpack));
            let (digest, written, unpacked) = (join(hashed), join(written), unpacked.map(join));
            fed?;
            written.explain(CANNOT_WRITE)?;
            let unpacked = match unpacked {
                Some(Err(Stop::Fatal(cause))) => return Err(cause),
                Some(Err(Stop::Malformed(cause))) => Some(Err(cause)),
                Some(Ok(crc)) => Some(Ok(crc)),
                None => None,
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

fn unpack_and_write(how: Unpack, chunks: Receiver<Chunk>) -> Result<u32, Stop> {
    let mut input = ChunkReader::new(chunks);
    let (to_write, chunks) = chunks::queue();
    let (unpacked, written) = thread::scope(|scope| {
        let written = scope.spawn(move || write_disk(how.to, chunks));
        let unpacked = unpack::unpack(&mut input, how, &mut |disk| {
            let pool = Pool::new();
            loop {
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
    let outcome = match unpacked.map_err(io::Error::downcast::<Cause>) {
        Ok(()) => Ok(crc),
        Err(Ok(cause)) => return Err(Stop::Fatal(cause)),
        Err(Err(error)) => {
            // Both xz and zstd say so only in words.
            let needs_memory = error.to_string().to_lowercase().contains("memory");
            let hint = if needs_memory { "\nhint: raise --max-unpack-memory" } else { "" };
            let message = format!("it cannot be unpacked: {error}{hint}");
            Err(Stop::Malformed(Cause::new(Reason::ImageRefused, message)))
        }
    };
    input.discard_rest();
    outcome
}

fn write_disk(path: &Path, chunks: Receiver<Chunk>) -> io::Result<u32> {
    let (mut writer, mut crc) = (SparseWriter::open(path, 0)?, crc32fast::Hasher::new());
    for chunk in chunks {
        crc.update(&chunk);
        writer.write(&chunk)?;
    }
    writer.finish().map(|()| crc.finalize())
}
