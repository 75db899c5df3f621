//! Turns a container image into one read-only disk that a guest can mount.
//!
//! ```text
//! layer ──> hash ──> unpack ──> tar ──> contents ──────────────> the disk's data blocks
//!                                 └───> names, owners, modes ──> a tree in memory ──> its inodes
//! ```
//!
//! No path from a layer ever names a file of the host.

mod erofs;
mod launch;
mod layer;
mod process;
mod reader;
#[cfg(test)]
mod tests;
mod tree;

use std::{
    cell::Cell,
    io::{self, Read},
};

pub use launch::Launch;
use nodeboot_api::{Cause, Digest, Reason, Source, Transfer, digest_of};
pub use process::ProcessSettings;

use self::{erofs::Writer, launch::Config, tree::Tree};
use crate::{
    Cache, Content, Disk, Entry, FetchOptions, Format, Progress, Request,
    cache::{Grant, Partial, Record, ensure_room},
    failure::{CANNOT_WRITE, Explain, failed},
    options::Limit,
    origin::{Answer, ContainerImage, Origin, Origins, ReadMode, Resuming},
    stream::{Counted, Hasher},
};

/// Also says whether it was downloaded.
pub(crate) fn pull(
    cache: &Cache,
    options: &FetchOptions,
    request: &Request,
    origins: &Origins,
    progress: Progress,
) -> Result<(Entry, bool), Cause> {
    let cached = |digest: &Digest| {
        cache.open(Content::Container, digest).filter(|entry| entry.permits(&request.requester))
    };
    if let Some(entry) = request.known_digest().and_then(cached) {
        if entry.process_settings().is_none() {
            // A cached image must run with no registry in reach, if only as it did in 0.1.0.
            let image = origins.container(Some(&entry.digest));
            let _ = image.and_then(|image| complete(&entry, &image.config));
        }
        return Ok((entry, false));
    }
    let image = origins.container(request.known_digest())?;
    // A tenant's own registry must not hold up another's pull of the same digest.
    let grant = Grant::new(image.public, &request.requester);
    let whence = image.layers.first().map(|(origin, _)| origin.location());
    let partial = cache.claim(
        &digest_of([format!("container {grant:?} {whence:?} {}", image.digest)]),
        progress,
    )?;
    if let Some(entry) = cached(&image.digest) {
        partial.discard();
        return complete(&entry, &image.config).map(|()| (entry, false));
    }
    let total = image.layers.iter().fold(0, |sum: u64, (_, size)| sum.saturating_add(*size));
    let (digest, config) = (image.digest.clone(), image.config.clone());
    let build = Build { options, origins, progress, total, done: Cell::new(0) };
    match build.run(&partial, image, &request.source) {
        Ok(record) => {
            let entry = partial.commit(Content::Container, &digest, record, &grant)?;
            complete(&entry, &config).map(|()| (entry, true))
        }
        Err(cause) => {
            partial.discard();
            Err(cause)
        }
    }
}

/// Gives an entry its process settings, if it lacks them.
fn complete(entry: &Entry, config: &[u8]) -> Result<(), Cause> {
    match entry.process_settings() {
        Some(_) => Ok(()),
        None => process::record(entry, &Config::parse(config)?).explain(CANNOT_WRITE),
    }
}

struct Build<'a> {
    options: &'a FetchOptions,
    origins: &'a Origins<'a>,
    progress: Progress<'a>,
    /// The bytes of all layers, and of those that are done.
    total: u64,
    done: Cell<u64>,
}

impl Build<'_> {
    fn run(
        &self,
        partial: &Partial,
        image: ContainerImage,
        source: &Source,
    ) -> Result<Record, Cause> {
        Limit(self.options.max_download_size, "--max-download-size").admit(self.total)?;
        partial.begin(0, None, Some(self.total)).explain(CANNOT_WRITE)?;
        ensure_room(&partial.disk(), self.total)?;
        let limit = Limit(self.options.max_unpacked_size, "--max-unpacked-size");
        let (mut tree, mut disk) =
            (Tree::default(), Writer::create(&partial.disk(), limit).explain(CANNOT_WRITE)?);
        for (index, (origin, size)) in image.layers.iter().enumerate() {
            self.add(origin, *size, &mut tree, &mut disk)
                .map_err(|cause| cause.about(format!("layer {}", index + 1)))?;
        }
        let launch = Launch::of(&image.config, &mut tree, &mut disk)?;
        let length = disk.finish(&tree).explain(CANNOT_WRITE)?;
        Ok(Record {
            source: source.to_string(),
            length,
            disk: Some(Disk { format: Format::Raw, virtual_size: length }),
            crc32: Some(Hasher::crc_of_file(&partial.disk()).explain(CANNOT_WRITE)?),
            launch: Some(launch.into()),
        })
    }

    fn add(
        &self,
        origin: &Origin,
        size: u64,
        tree: &mut Tree,
        disk: &mut Writer,
    ) -> Result<(), Cause> {
        let (Answer::Body(body), Some(expected)) =
            (self.origins.open(origin, ReadMode::Whole)?, &origin.digest)
        else {
            return Err(failed("the registry did not send it"));
        };
        let advance = |bytes: u64| {
            let transfer = Transfer { bytes: self.done.get() + bytes, total: Some(self.total) };
            (self.progress)(transfer).then_some(()).ok_or_else(Partial::stopped)
        };
        let bytes = Counted::new(Resuming::new(self.origins, origin, body).take(size), advance);
        let mut input = Hashed(bytes, Hasher::new(expected.algorithm()));
        let applied = layer::apply(&mut input, self.options.max_unpack_memory, tree, disk);
        // Where the bytes make no sense, a mismatch would be the real cause.
        if applied.as_ref().err().is_none_or(|cause| cause.reason == Reason::ImageRefused) {
            io::copy(&mut input, &mut io::sink()).explain("cannot read it")?;
            let actual = input.1.finish();
            if actual != *expected {
                return Err(Cause::new(
                    Reason::HashMismatch,
                    format!("expected {expected}, got {actual}"),
                ));
            }
        }
        self.done.set(self.done.get() + size);
        applied
    }
}

struct Hashed<R>(R, Hasher);

impl<R: Read> Read for Hashed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|count| self.1.update(&buffer[..*count]))
    }
}
