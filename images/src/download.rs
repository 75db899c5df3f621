//! Fills a partial entry from an origin, and checks what came.

use std::{
    fs::{self, File},
    io::Read,
    path::Path,
};

use nodeboot_api::{Algorithm, Cause, Digest, Reason, Transfer};

use crate::{
    Content, FetchOptions, PeerDownload, Progress, Request,
    cache::{Partial, Record, ensure_room},
    convert,
    disk::{self, Found},
    expected::Expected,
    failure::{CANNOT_WRITE, Explain, failed, refused},
    options::Limit,
    origin::{Answer, Origin, Origins, ReadMode, Resuming, Validator},
    stream::{Hasher, Pass, Passed, Unpack, Unpacked, no_archive, peek},
};

/// For an origin that drops connections and cannot resume.
const MOST_STARTS: u32 = 3;

pub(crate) struct Download<'a> {
    pub options: &'a FetchOptions,
    pub request: &'a Request,
    pub expected: &'a Expected,
    /// Absent for bytes that are kept as they are.
    pub unpack: Option<Unpack<'a>>,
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
    pub fn copy_from_peer(
        &self,
        partial: &Partial,
        download: PeerDownload<impl Read>,
    ) -> Result<Record, Cause> {
        self.download_limit().admit(download.length)?;
        partial.begin(0, None, Some(download.length)).explain(CANNOT_WRITE)?;
        ensure_room(&partial.download(), download.length)?;
        let passed =
            self.pass(partial, 0, Some(download.length), download.bytes.take(download.length))?;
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
        let Some((passed, validator)) = self.transfer(partial, origins, origin, known)? else {
            return Ok(Outcome::Unchanged);
        };
        let record = self.finish(partial, passed.unpacked)?;
        Ok(Outcome::Built { digest: passed.digest, record, validator })
    }

    /// Gets the bytes and checks their digest. Nothing if the origin still has the `known` version.
    pub fn transfer(
        &self,
        partial: &Partial,
        origins: &Origins,
        origin: &Origin,
        known: Option<&Validator>,
    ) -> Result<Option<(Passed, Option<Validator>)>, Cause> {
        let mut resumable = partial.resumable(self.expected.digest.is_some());
        let mut starts = 0;
        loop {
            starts += 1;
            let resume = resumable.take();
            let ask = match (&resume, known) {
                (Some((kept, version)), _) => ReadMode::Rest(*kept, version),
                (None, Some(version)) => ReadMode::Newer(version),
                (None, None) => ReadMode::Whole,
            };
            let Answer::Body(body) = origins.open(origin, ask)? else { return Ok(None) };
            let (kept, total, validator) = (body.offset, body.total, body.validator.clone());
            self.download_limit().admit(total.unwrap_or_default())?;
            partial.begin(kept, validator.clone(), total).explain(CANNOT_WRITE)?;
            ensure_room(&partial.download(), body.room)?;

            let mut rest = Resuming::new(origins, origin, body);
            let passed = self.pass(partial, kept, total, &mut rest);
            match passed.and_then(|passed| self.check_digest(partial, passed)) {
                Ok(passed) => return Ok(Some((passed, validator))),
                // The kept bytes may be the ones at fault.
                Err(cause) if cause.reason == Reason::HashMismatch && kept > 0 => {}
                Err(_) if rest.must_start_over && starts < MOST_STARTS => {}
                Err(cause) => return Err(cause),
            }
        }
    }

    fn download_limit(&self) -> Limit {
        match self.request.content {
            Content::Image | Content::Container => self.options.download_limit(),
            Content::File => Limit(self.options.max_init_file_size, "--max-init-file-size"),
        }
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
        let pass = Pass {
            algorithm: self.expected.digest.as_ref().map_or(Algorithm::Sha256, Digest::algorithm),
            download: &download,
            disk: &disk,
            kept,
            unpack: self.unpack,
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
        let hint = if matches!(passed.unpacked, Unpacked::Done(_)) && is_of_the_disk() {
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
    fn finish(&self, partial: &Partial, unpacked: Unpacked) -> Result<Record, Cause> {
        self.expected.check_signature(&partial.download())?;
        let length =
            |path: &Path| fs::metadata(path).map(|about| about.len()).explain(CANNOT_WRITE);
        let source = self.request.source.to_string();
        let downloaded = length(&partial.download())?;
        let Some(how) = self.unpack else {
            refuse_a_web_page(&partial.download(), self.request)?;
            return Ok(Record {
                source,
                length: downloaded,
                disk: None,
                crc32: None,
                launch: None,
            });
        };
        let proceed = || {
            let whole = Transfer { bytes: downloaded, total: Some(downloaded) };
            (self.progress)(whole).then_some(()).ok_or_else(Partial::stopped)
        };
        let mut crc32 = match (unpacked, how.member) {
            (Unpacked::NotPacked, Some(member)) => return Err(refused(no_archive(member))),
            (Unpacked::NotPacked, None) => None,
            (Unpacked::Done(crc), _) => Some(crc),
            (Unpacked::Later(known), _) => {
                Some(how.finish(&partial.download(), &partial.disk(), known, &proceed)?)
            }
            (Unpacked::Failed(cause), _) => return Err(cause),
        };
        let evidence = self.request.evidence(crc32.is_some());
        let inspect =
            |path: &Path| disk::inspect(&File::open(path).explain(CANNOT_WRITE)?, evidence);
        let mut path = if crc32.is_some() { partial.disk() } else { partial.download() };
        let mut found = inspect(&path)?;
        if let Found::Foreign(driver) = found {
            convert::to_qcow2(driver, &path, &partial.converted(), how.limit)?;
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

fn head_of(path: &Path) -> Vec<u8> {
    File::open(path).and_then(peek).map(|(head, _)| head).unwrap_or_default()
}

fn is_a_page(path: &Path) -> bool {
    disk::is_markup(&head_of(path))
}

/// An init file may be any text, XML too, but a web page is a server's error or sign-in form.
pub(crate) fn refuse_a_web_page(file: &Path, request: &Request) -> Result<(), Cause> {
    let head = head_of(file).to_ascii_lowercase();
    let is_html = [&b"<html"[..], b"<!doctype html"]
        .iter()
        .any(|tag| head.windows(tag.len()).any(|window| window == *tag));
    if is_html && disk::is_markup(&head) && !request.is_verifiable() {
        return Err(failed(
            "it is a web page, not an init file\nhint: use the URL of the raw file",
        ));
    }
    Ok(())
}
