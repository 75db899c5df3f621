//! Gets a request's bytes, from the cache where it can.

use std::fs::File;

use jiff::Timestamp;
use nodeboot_api::{Cause, Checksum, Digest, Reason, Source, digest_of};

use crate::{
    Cache, Content, Entry, FetchOptions, Neighbours, Progress, Request, Requester,
    cache::{Grant, LastSeen, Partial},
    checksums,
    download::{Download, Outcome},
    failure::failed,
    origin::Origins,
    signature::Keyring,
};

#[derive(Debug)]
pub struct Pulled {
    pub entry: Entry,
    /// False when the user gave no hash or signature to check the bytes against.
    pub verified: bool,
    /// False when it was in the cache.
    pub downloaded: bool,
}

pub fn pull(
    cache: &Cache,
    options: &FetchOptions,
    request: &Request,
    progress: Progress,
) -> Result<Pulled, Cause> {
    pull_among(cache, options, request, progress, None)
}

/// Where the digest is known beforehand, other hosts are asked before the origin.
pub fn pull_among(
    cache: &Cache,
    options: &FetchOptions,
    request: &Request,
    progress: Progress,
    neighbours: Option<&dyn Neighbours>,
) -> Result<Pulled, Cause> {
    let origins = Origins::new(options, request);
    let pull = Pull { cache, options, request, progress, origins, neighbours };
    let pulled = match request.content {
        Content::Container => crate::container::pull(cache, options, request, progress),
        Content::Image | Content::File => pull.run(),
    };
    let (entry, downloaded) = pulled.map_err(|cause| cause.about(&request.source))?;
    entry.touch();
    Ok(Pulled { entry, verified: request.is_verifiable(), downloaded })
}

struct Pull<'a> {
    cache: &'a Cache,
    options: &'a FetchOptions,
    request: &'a Request,
    progress: Progress<'a>,
    origins: Origins<'a>,
    neighbours: Option<&'a dyn Neighbours>,
}

/// What the bytes must be, as far as that is known before they come.
#[derive(Default)]
pub(crate) struct Expected {
    pub digest: Option<Digest>,
    /// A detached signature that is still to be checked against the bytes themselves.
    pub signature: Option<(Keyring, Vec<u8>)>,
}

impl Expected {
    pub fn check_signature(&self, download: &std::path::Path) -> Result<(), Cause> {
        let Some((keys, signature)) = &self.signature else { return Ok(()) };
        keys.check_detached(signature, || File::open(download))
    }
}

impl Pull<'_> {
    fn run(&self) -> Result<(Entry, bool), Cause> {
        let Request { source, signed, checksum, .. } = self.request;
        let by_name = || {
            let applies = source.is_immutable() && checksum.is_none();
            Some(applies.then(|| self.cache.last_seen(&source.to_string()))??.digest)
        };
        let known = self.request.known_digest().cloned().or_else(by_name);
        let vouched = |entry: &Entry| signed.as_ref().is_none_or(|by| entry.is_signed_by(&by.keys));
        if let Some(entry) = known.and_then(|digest| self.open(&digest)).filter(vouched) {
            return Ok((entry, false));
        }
        let (entry, downloaded) = self.fetch(self.expectation()?)?;
        if let Some(by) = signed {
            entry.record_signature(&by.keys)?;
        }
        Ok((entry, downloaded))
    }

    fn open(&self, digest: &Digest) -> Option<Entry> {
        let Request { content, requester, source, .. } = self.request;
        // Reading the file again is what opens a private entry to all.
        let seeds = *requester == Requester::Seeder && matches!(source, Source::File(_));
        let entry = self.cache.open(*content, digest);
        entry.filter(|entry| entry.permits(requester) && (entry.is_public() || !seeds))
    }

    /// A cached entry, if a pending signature can be checked against it.
    fn reuse(&self, digest: &Digest, expected: &Expected) -> Result<Option<Entry>, Cause> {
        let Some(entry) = self.open(digest) else { return Ok(None) };
        match (&expected.signature, entry.download()) {
            (None, _) => Ok(Some(entry)),
            (Some(_), Some(download)) => expected.check_signature(&download).map(|()| Some(entry)),
            (Some(_), None) => Ok(None),
        }
    }

    fn expectation(&self) -> Result<Expected, Cause> {
        let Request { checksum, signed, .. } = self.request;
        let mut expected =
            Expected { digest: self.request.known_digest().cloned(), signature: None };
        let mut clear_signed_by = None;
        if let Some(by) = signed {
            let keys = Keyring::parse(&by.keys)?;
            match &by.signature {
                Some(url) => expected.signature = Some((keys, self.read("signature", url)?)),
                None => clear_signed_by = Some(keys),
            }
        }
        match checksum {
            Some(Checksum::File(url)) if expected.digest.is_none() || signed.is_some() => {
                let file = self.read("checksum file", url)?;
                let listed = self.listed_in(url, file, clear_signed_by, &mut expected);
                let listed = listed.map_err(|cause| cause.about(format!("checksum file {url}")))?;
                if let Some(earlier) =
                    expected.digest.replace(listed.clone()).filter(|d| *d != listed)
                {
                    let message =
                        format!("this revision is held to {earlier}, and {url} now gives {listed}");
                    return Err(Cause::new(Reason::HashMismatch, message));
                }
            }
            _ if clear_signed_by.is_some() => {
                let message =
                    "give the URL of a signature, or a clear-signed checksum file as the hash";
                return Err(Cause::new(Reason::SignatureInvalid, message));
            }
            _ => {}
        }
        Ok(expected)
    }

    fn listed_in(
        &self,
        url: &Source,
        mut file: Vec<u8>,
        clear_signed_by: Option<Keyring>,
        expected: &mut Expected,
    ) -> Result<Digest, Cause> {
        if let Some(keys) = clear_signed_by {
            file = keys.open_clear_signed(&file)?;
        }
        // A detached signature that is not the checksum file's must be the image's.
        expected.signature.take_if(|(keys, by)| keys.check_detached(by, || Ok(&file[..])).is_ok());
        checksums::find(&file, url, &self.request.source)
    }

    fn read(&self, what: &str, source: &Source) -> Result<Vec<u8>, Cause> {
        self.origins.read_small(source).map_err(|cause| cause.about(format!("{what} {source}")))
    }

    fn download<'d>(&'d self, expected: &'d Expected) -> Download<'d> {
        let Self { options, request, progress, .. } = *self;
        let is_image = request.content == Content::Image;
        let unpack = is_image.then(|| crate::stream::Unpack::new(options, None));
        Download { options, request, expected, unpack, progress }
    }

    /// A host that fails or lies costs only time, so all failures but being stopped are passed over.
    fn borrow(&self, expected: &Expected) -> Result<Option<(Entry, bool)>, Cause> {
        let Request { content, requester, .. } = self.request;
        let Some((neighbours, digest)) = self.neighbours.zip(expected.digest.as_ref()) else {
            return Ok(None);
        };
        let name =
            digest_of([format!("borrowed {content:?} {:?} {digest}", requester.namespace())]);
        let partial = self.cache.claim(&name, self.progress)?;
        if let Ok(Some(entry)) = self.reuse(digest, expected) {
            partial.discard();
            return Ok(Some((entry, false)));
        }
        for loan in neighbours.ask(*content, digest, self.progress) {
            let grant = Grant::new(loan.public, requester);
            match self.download(expected).borrow(&partial, loan) {
                Ok(record) => {
                    return Ok(Some((partial.commit(*content, digest, record, &grant)?, true)));
                }
                Err(cause) if cause.reason == Reason::Stopped => break,
                Err(cause) => neighbours.passed_over(&cause),
            }
        }
        partial.discard();
        if (self.progress)(<_>::default()) { Ok(None) } else { Err(Partial::stopped()) }
    }

    fn fetch(&self, mut expected: Expected) -> Result<(Entry, bool), Cause> {
        let (Request { source, content, requester, .. }, began) = (self.request, Timestamp::now());
        let cached = |expected: &Expected| match &expected.digest {
            Some(digest) => self.reuse(digest, expected),
            None => Ok(None),
        };
        if let Some(entry) = cached(&expected)? {
            return Ok((entry, false));
        }
        if let Some(borrowed) = self.borrow(&expected)? {
            return Ok(borrowed);
        }
        let origin = self.origins.locate_layers(source)?.0;
        let named_by_url = expected.digest.is_none();
        expected.digest = expected.digest.or(origin.digest.clone());
        if source.is_immutable() && expected.digest.is_none() {
            return Err(failed(
                "its mirror is no registry, so its digest proves nothing; give a hash",
            ));
        }
        // A tenant's own server must neither hold up nor speak for another's pull of the same name.
        let grant = Grant::new(origin.public, requester);
        let whence = format!("{content:?} {grant:?} {}", origin.location());
        let note = match source.is_immutable() {
            true => source.to_string(),
            false => format!("{whence} {}", source.to_unredacted()),
        };
        let remember = |digest: &Digest, validator| {
            if named_by_url {
                let seen = LastSeen { digest: digest.clone(), validator, at: Timestamp::now() };
                self.cache.remember(&note, &seen);
            }
        };
        let name =
            expected.digest.as_ref().map_or(note.clone(), |digest| format!("{whence} {digest}"));
        let partial = self.cache.claim(&digest_of([name]), self.progress)?;

        // Another process may have fetched it while this one waited.
        let mut earlier = None;
        let mut done = cached(&expected).unwrap_or_default();
        if let Some(seen) = self.cache.last_seen(&note).filter(|_| expected.digest.is_none()) {
            // A signature that fails on the old bytes may be for new ones.
            match self.reuse(&seen.digest, &expected).unwrap_or_default() {
                Some(entry) if seen.at > began && seen.at <= Timestamp::now() => done = Some(entry),
                entry => earlier = entry.zip(seen.validator),
            }
        }
        if let Some(entry) = done {
            partial.discard();
            if source.is_immutable() {
                remember(&entry.digest, None);
            }
            return Ok((entry, false));
        }
        let known = earlier.as_ref().map(|(_, validator)| validator);
        match (self.download(&expected).run(&partial, &self.origins, &origin, known), earlier) {
            (Ok(Outcome::Built { digest, record, validator }), _) => {
                // Before the commit, which lets the waiters in.
                remember(&digest, validator);
                Ok((partial.commit(*content, &digest, record, &grant)?, true))
            }
            (Ok(Outcome::Unchanged), earlier) => {
                partial.discard();
                let lost = || failed("the server answered 304 unasked");
                Ok((earlier.ok_or_else(lost)?.0, false))
            }
            (Err(cause), _)
                if matches!(cause.reason, Reason::OriginUnreachable | Reason::Stopped) =>
            {
                partial.pause();
                Err(cause)
            }
            (Err(cause), _) => {
                partial.discard();
                Err(cause)
            }
        }
    }
}
