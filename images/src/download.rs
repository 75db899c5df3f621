//! Fills a partial entry from an origin, and checks what came.

use std::{
    fs::{self, File},
    io::Read,
    path::Path,
};

use nodeboot_api::{Algorithm, Cause, Digest, Reason, Transfer};

use crate::{
    Content, FetchOptions, Loan, Progress, Request,
    cache::{Partial, Record, ensure_room},
    convert,
    disk::{self, Found},
    failure::{CANNOT_WRITE, Explain, refused},
    options::Limit,
    origin::{Answer, Ask, Origin, Origins, Resuming, Validator},
    pull::Expected,
    stream::{Hasher, Pass, Passed, Unpack},
};

/// For an origin that drops connections and cannot resume.
const MOST_STARTS: u32 = 3;

pub(crate) struct Download<'a> {
    pub options: &'a FetchOptions,
    pub request: &'a Request,
    pub expected: &'a Expected,
    pub progress: Progress<'a>,
}

pub(crate) enum Outcome {
    Built {
        digest: Digest,
        record: Record,
        validator: Option<Validator>,
    },
    /// The origin still has the version that was given as known.
    Unchanged,
}

impl Download<'_> {
    /// Takes the bytes from another host, in one piece.
    pub fn borrow(&self, partial: &Partial, loan: Loan<impl Read>) -> Result<Record, Cause> {
        self.download_limit().admit(loan.length)?;
        partial.begin(0, None, Some(loan.length)).explain(CANNOT_WRITE)?;
        ensure_room(&partial.download(), loan.length)?;
        let passed = self.pass(partial, 0, Some(loan.length), loan.bytes.take(loan.length))?;
        let passed = self.check_digest(partial, passed)?;
        self.finish(partial, passed.unpacked)
    }

    pub fn run(
        &self,
        partial: &Partial,
        origins: &Origins,
        origin: &Origin,
        known: Option<&Validator>,
    ) -> Result<Outcome, Cause> {
        let mut resumable = partial.resumable(self.expected.digest.is_some());
        let mut starts = 0;
        loop {
            starts += 1;
            let resume = resumable.take();
            let ask = match (&resume, known) {
                (Some((kept, version)), _) => Ask::Rest(*kept, version),
                (None, Some(version)) => Ask::Newer(version),
                (None, None) => Ask::Whole,
            };
            let Answer::Body(body) = origins.open(origin, ask)? else {
                return Ok(Outcome::Unchanged);
            };
            let (kept, total, validator) = (body.offset, body.total, body.validator.clone());
            self.download_limit().admit(total.unwrap_or_default())?;
            partial.begin(kept, validator.clone(), total).explain(CANNOT_WRITE)?;
            ensure_room(&partial.download(), body.room)?;

            let mut rest = Resuming::new(origins, origin, body);
            let passed = self.pass(partial, kept, total, &mut rest);
            match passed.and_then(|passed| self.check_digest(partial, passed)) {
                Ok(passed) => {
                    let record = self.finish(partial, passed.unpacked)?;
                    return Ok(Outcome::Built { digest: passed.digest, record, validator });
                }
                // The kept bytes may be the ones at fault.
                Err(cause) if cause.reason == Reason::HashMismatch && kept > 0 => {}
                Err(_) if rest.must_start_over && starts < MOST_STARTS => {}
                Err(cause) => return Err(cause),
            }
        }
    }

    fn download_limit(&self) -> Limit {
        match self.request.content {
            Content::Image | Content::Container => {
                Limit(self.options.max_download_size, "--max-download-size")
            }
            Content::File => Limit(self.options.max_init_file_size, "--max-init-file-size"),
        }
    }

    fn unpacked_limit(&self) -> Limit {
        Limit(self.options.max_unpacked_size, "--max-unpacked-size")
    }

    fn pass(
        &self,
        partial: &Partial,
        kept: u64,
        total: Option<u64>,
        rest: impl Read,
    ) -> Result<Passed, Cause> {
        let (download, disk) = (partial.download(), partial.disk());
        let advance = |bytes| {
            self.download_limit().admit(bytes)?;
            (self.progress)(Transfer { bytes, total }).then_some(()).ok_or_else(Partial::stopped)
        };
        let unpack = Unpack {
            to: &disk,
            limit: self.unpacked_limit(),
            memory: self.options.max_unpack_memory,
        };
        let pass = Pass {
            algorithm: self.expected.digest.as_ref().map_or(Algorithm::Sha256, Digest::algorithm),
            download: &download,
            kept,
            unpack: Some(unpack).filter(|_| self.request.content == Content::Image),
            advance: &advance,
        };
        match kept {
            0 => pass.run(rest),
            _ => pass.run(File::open(&download).explain(CANNOT_WRITE)?.take(kept).chain(rest)),
        }
    }

    fn check_digest(&self, partial: &Partial, passed: Passed) -> Result<Passed, Cause> {
        let Some(expected) = self.expected.digest.as_ref().filter(|d| **d != passed.digest) else {
            return Ok(passed);
        };
        let is_of_the_disk =
            || Hasher::of_file(expected.algorithm(), &partial.disk()).is_ok_and(|d| d == *expected);
        let hint = if matches!(passed.unpacked, Some(Ok(_))) && is_of_the_disk() {
            "\nhint: the hash given is that of the unpacked image; give that of the file as downloaded"
        } else if is_a_page(&partial.download()) {
            "\nhint: the download is an HTML or XML page"
        } else if self.request.resolved.is_some() {
            "\nhint: the file has changed since this revision first fetched it; give its hash to move on"
        } else {
            ""
        };
        let message = format!("expected {expected}, got {}{hint}", passed.digest);
        Err(Cause::new(Reason::HashMismatch, message))
    }

    /// Leaves a bootable disk in the partial entry, and describes it.
    fn finish(
        &self,
        partial: &Partial,
        unpacked: Option<Result<u32, Cause>>,
    ) -> Result<Record, Cause> {
        self.expected.check_signature(&partial.download())?;
        let mut crc32 = unpacked.transpose()?;
        let length =
            |path: &Path| fs::metadata(path).map(|about| about.len()).explain(CANNOT_WRITE);
        let inspect = |path: &Path| disk::inspect(&File::open(path).explain(CANNOT_WRITE)?, disk::Evidence::None);
        let source = self.request.source.to_string();
        if self.request.content == Content::File {
            return Ok(Record {
                source,
                length: length(&partial.download())?,
                disk: None,
                crc32,
                launch: None,
            });
        }
        let mut path = if crc32.is_some() { partial.disk() } else { partial.download() };
        let mut found = inspect(&path)?;
        if let Found::Foreign(driver) = found {
            convert::to_qcow2(driver, &path, &partial.converted(), self.unpacked_limit())?;
            path = partial.converted();
            found = inspect(&path)?;
            let synced = File::open(&path).and_then(|file| file.sync_all());
            crc32 = Some(synced.and_then(|()| Hasher::crc_of_file(&path)).explain(CANNOT_WRITE)?);
        }
        let Found::Ready(disk) = found else { return Err(refused("it did not convert to qcow2")) };
        fs::rename(&path, partial.disk()).explain(CANNOT_WRITE)?;
        Ok(Record {
            source,
            length: length(&partial.disk())?,
            disk: Some(disk),
            crc32,
            launch: None,
        })
    }
}

fn is_a_page(path: &Path) -> bool {
    let head = File::open(path).and_then(|file| {
        let mut head = Vec::new();
        file.take(1024).read_to_end(&mut head).map(|_| head)
    });
    head.as_deref().is_ok_and(disk::is_markup)
}
