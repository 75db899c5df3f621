//! Gets a request's bytes, from the cache where it can.

use std::time::Duration;

use jiff::Timestamp;
use nodeboot_api::{Cause, Digest, Reason, Source, digest_of};

use crate::{
    Cache, Content, Entry, FetchOptions, PeerSource, Progress, Request, Requester,
    cache::{Grant, LastSeen, Partial},
    container_disk::Target,
    download::{Download, Outcome},
    expected::Expected,
    failure::{CANNOT_WRITE, Explain, failed},
    origin::{Origin, Origins},
    signature::Keyring,
    stream::{Unpack, normalized},
};

#[derive(Debug)]
pub struct Pulled {
    pub entry: Entry,
    /// False when the user gave no hash or signature to check the bytes against.
    pub verified: bool,
    /// False when it was in the cache.
    pub downloaded: bool,
}

#[derive(Debug)]
#[non_exhaustive]
pub struct PullError {
    pub cause: Cause,
    /// How long the server asked to be left alone.
    pub retry_after: Option<Duration>,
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
    peers: Option<&dyn PeerSource>,
) -> Result<Pulled, Cause> {
    try_pull(cache, options, request, progress, peers).map_err(|error| error.cause)
}

/// As [`pull_among`], for a caller that will try again and must know when.
pub fn try_pull(
    cache: &Cache,
    options: &FetchOptions,
    request: &Request,
    progress: Progress,
    peers: Option<&dyn PeerSource>,
) -> Result<Pulled, PullError> {
    let origins = &Origins::new(options, request);
    let member = request.member.as_deref().map(normalized);
    let member = member.as_deref().filter(|_| request.content == Content::Image);
    let pull = Pull { cache, options, request, member, progress, origins, peers };
    let pulled = match request.content {
        Content::Container => crate::container::pull(cache, options, request, origins, progress),
        Content::Image | Content::File => pull.run(),
    };
    let (entry, downloaded) = pulled.map_err(|cause| PullError {
        retry_after: origins.retry_after().filter(|_| cause.reason == Reason::OriginUnreachable),
        cause: cause.about(&request.source),
    })?;
    entry.touch();
    Ok(Pulled { entry, verified: request.is_verifiable(), downloaded })
}

/// Nothing if neither the cache nor a peer has the request's digest. Its source is never opened.
pub(crate) fn without_origin(
    cache: &Cache,
    options: &FetchOptions,
    request: &Request,
    progress: Progress,
    peers: Option<&dyn PeerSource>,
) -> Result<Option<Pulled>, Cause> {
    let origins = &Origins::new(options, request);
    let pull = Pull { cache, options, request, member: None, progress, origins, peers };
    let found = match request.known_digest().and_then(|digest| pull.open(digest)) {
        Some(entry) => Some((entry, false)),
        None => pull.fetch_from_peers(&Expected::of(request, origins)?)?,
    };
    found.iter().for_each(|(entry, _)| entry.touch());
    Ok(found.map(|(entry, downloaded)| Pulled { entry, verified: true, downloaded }))
}

pub(crate) struct Pull<'a> {
    pub cache: &'a Cache,
    pub options: &'a FetchOptions,
    pub request: &'a Request,
    /// The request's, in its one spelling.
    pub member: Option<&'a str>,
    pub progress: Progress<'a>,
    pub origins: &'a Origins<'a>,
    peers: Option<&'a dyn PeerSource>,
}

impl Pull<'_> {
    fn run(&self) -> Result<(Entry, bool), Cause> {
        let Request { source, signed, checksum, .. } = self.request;
        let by_name = |note: String| {
            let applies = source.is_immutable() && checksum.is_none();
            Some(applies.then(|| self.cache.last_seen(&note))??.digest)
        };
        let known = self.request.known_digest().cloned().or_else(|| by_name(self.reference_note()));
        let is_settled = known.is_some();
        // 0.1.0 took the largest layer, so what it noted stands only if the registry cannot be asked.
        let known = known.or_else(|| by_name(source.to_string()).filter(|_| self.member.is_none()));
        let mut fallback = None;
        if let Some(entry) = known.and_then(|digest| self.open(&digest)) {
            let keys = signed.as_ref().map(|by| &by.keys[..]);
            let is_signed = keys.is_none_or(|keys| entry.is_signed_by(keys));
            // It did not look at expiry either, which matters only for keys that have one.
            let was_signed = keys.filter(|keys| !is_signed && entry.was_signed_by(keys));
            let is_timeless = |keys| Keyring::parse(keys).is_ok_and(|keys| !keys.can_lapse());
            if is_settled && (is_signed || was_signed.is_some_and(is_timeless)) {
                return Ok((entry, false));
            }
            fallback = Some(entry).filter(|_| is_signed || was_signed.is_some());
        }
        let fetched = Expected::of(self.request, self.origins).and_then(|what| self.fetch(what));
        let is_no_verdict = |reason| match reason {
            Reason::OriginUnreachable | Reason::FetchFailed => true,
            // The origin has moved on from the bytes that this revision is held to.
            Reason::HashMismatch => is_settled,
            _ => false,
        };
        let (entry, downloaded) = match (fetched, fallback) {
            (Err(cause), Some(entry)) if is_no_verdict(cause.reason) => return Ok((entry, false)),
            (fetched, _) => fetched?,
        };
        if let Some(by) = signed {
            entry.record_signature(&by.keys)?;
        }
        Ok((entry, downloaded))
    }

    /// Under which the cache remembers what a reference by digest led to.
    fn reference_note(&self) -> String {
        format!("reference {:?} {:?} {}", self.request.content, self.member, self.request.source)
    }

    fn may_use(&self, entry: &Entry) -> bool {
        let Request { requester, source, .. } = self.request;
        // Reading the file again is what opens a private entry to all.
        let seeds = *requester == Requester::Seeder && matches!(source, Source::File(_));
        entry.permits(requester) && (entry.is_public() || !seeds)
    }

    /// An entry is held to this request's checks, whichever release or request made it.
    pub fn open(&self, digest: &Digest) -> Option<Entry> {
        let entry = self.cache.open_member(self.request.content, digest, self.member)?;
        (self.may_use(&entry) && entry.inspect(self.request).is_ok()).then_some(entry)
    }

    /// An entry of any member that still has the bytes as downloaded.
    pub fn with_download(&self, digest: &Digest) -> Option<Entry> {
        let mut entries = self.cache.open_all_members(self.request.content, digest);
        entries.find(|entry| self.may_use(entry) && entry.download().is_some())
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

    pub fn download<'d>(&'d self, expected: &'d Expected) -> Download<'d> {
        let Self { options, request, progress, .. } = *self;
        let unpack = (request.content == Content::Image).then(|| Unpack::new(options, self.member));
        Download { options, request, expected, unpack, progress }
    }

    /// A tenant's own server must neither hold up nor speak for another's pull of the same name.
    fn origin_key(&self, origin: &Origin) -> String {
        let grant = Grant::new(origin.public, &self.request.requester);
        format!("{:?} {grant:?} {}", self.request.content, origin.location())
    }

    /// The same folder as `fetch` claims for this layer.
    pub fn claim_layer(&self, layer: &Origin, progress: Progress) -> Result<Partial<'_>, Cause> {
        let digest = layer.digest.as_ref().map(ToString::to_string).unwrap_or_default();
        self.cache.claim(&digest_of([format!("{} {digest}", self.origin_key(layer))]), progress)
    }

    /// Takes the download from the entry of another member of the same archive.
    fn unpack_again(&self, partial: Partial, from: &Entry, expected: &Expected) -> Fetched {
        let Request { content, requester, .. } = self.request;
        let download = from.lend().ok_or_else(|| failed("its cached download has gone"));
        match download
            .and_then(|download| self.download(expected).copy_from_peer(&partial, download))
        {
            Ok(record) => {
                let grant = Grant::new(from.is_public(), requester);
                let entry =
                    partial.commit_member(*content, &from.digest, self.member, record, &grant);
                Ok((entry?, false))
            }
            Err(cause) => {
                partial.discard();
                Err(cause)
            }
        }
    }

    /// A host that fails or lies costs only time, so all failures but being stopped are passed over.
    fn fetch_from_peers(&self, expected: &Expected) -> Result<Option<(Entry, bool)>, Cause> {
        let Request { content, requester, .. } = self.request;
        let Some(digest) = &expected.digest else { return Ok(None) };
        if self.peers.is_none() && self.with_download(digest).is_none() {
            return Ok(None);
        }
        let name =
            digest_of([format!("borrowed {content:?} {:?} {digest}", requester.namespace())]);
        let claim = || self.cache.claim(&name, self.progress);
        let mut partial = claim()?;
        if let Ok(Some(entry)) = self.reuse(digest, expected) {
            partial.discard();
            return Ok(Some((entry, false)));
        }
        if let Some(sibling) = self.with_download(digest) {
            match self.unpack_again(partial, &sibling, expected) {
                // That copy has rotted.
                Err(cause) if cause.reason == Reason::HashMismatch => partial = claim()?,
                unpacked => return unpacked.map(Some),
            }
        }
        let downloads = self.peers.map(|hosts| hosts.ask(*content, digest, self.progress));
        for download in downloads.into_iter().flatten() {
            let grant = Grant::new(download.public, requester);
            match self.download(expected).copy_from_peer(&partial, download) {
                Ok(record) => {
                    let entry =
                        partial.commit_member(*content, digest, self.member, record, &grant);
                    return Ok(Some((entry?, true)));
                }
                Err(cause) if cause.reason == Reason::Stopped => break,
                Err(cause) => self.peers.iter().for_each(|hosts| hosts.passed_over(&cause)),
            }
        }
        partial.discard();
        if (self.progress)(<_>::default()) { Ok(None) } else { Err(Partial::stopped()) }
    }

    fn fetch(&self, expected: Expected) -> Fetched {
        if let Some(digest) = &expected.digest
            && let Some(entry) = self.reuse(digest, &expected)?
        {
            return Ok((entry, false));
        }
        if let Some(fetched) = self.fetch_from_peers(&expected)? {
            return Ok(fetched);
        }
        let began = Timestamp::now();
        let target = match self.origins.locate_layers(&self.request.source)? {
            (origin, Some(layers)) => {
                self.select_layer(origin, &layers, expected.digest.as_ref())?
            }
            (origin, None) => Target { origin, by_manifest: None },
        };
        self.fetch_from(&target, expected, began)
    }

    fn fetch_from(&self, target: &Target, mut expected: Expected, began: Timestamp) -> Fetched {
        let (Request { source, content, requester, .. }, origin) = (self.request, &target.origin);
        let named_by_url = expected.digest.is_none();
        if let Some(by) = &target.by_manifest
            && let Some(other) = expected.digest.take().filter(|digest| *digest != by.digest)
        {
            let message = format!("expected {other}, got {}", by.digest);
            return Err(Cause::new(Reason::HashMismatch, message));
        }
        expected.digest = expected.digest.or(origin.digest.clone());
        if source.is_immutable() && expected.digest.is_none() {
            return Err(failed(
                "its mirror is no registry, so its digest proves nothing; give a hash",
            ));
        }
        let (grant, origin_key) = (Grant::new(origin.public, requester), self.origin_key(origin));
        let note = match source.is_immutable() {
            true => self.reference_note(),
            false => format!("{origin_key} {}", source.to_unredacted()),
        };
        let remember = |digest: &Digest, validator| {
            if named_by_url {
                let seen = LastSeen { digest: digest.clone(), validator, at: Timestamp::now() };
                self.cache.remember(&note, &seen);
            }
        };
        let name = expected
            .digest
            .as_ref()
            .map_or(note.clone(), |digest| format!("{origin_key} {digest}"));
        let partial = self.cache.claim(&digest_of([name]), self.progress)?;

        // Another process may have fetched it while this one waited.
        let manifest = target.by_manifest.as_ref().map(|by| &by.digest);
        let mut earlier = None;
        let cached = manifest.or(expected.digest.as_ref());
        let mut done = cached.and_then(|digest| self.reuse(digest, &expected).unwrap_or_default());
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
        let mut download = self.download(&expected);
        if let (Some(by), Some(unpack)) = (&target.by_manifest, &mut download.unpack) {
            let collected = || failed("its entry was collected just now");
            unpack.member = Some(by.path.as_deref().ok_or_else(collected)?);
        }
        let known = earlier.as_ref().map(|(_, validator)| validator);
        match (download.run(&partial, self.origins, origin, known), earlier) {
            (Ok(Outcome::Built { digest, record, validator }), _) => {
                let digest = manifest.unwrap_or(&digest);
                if manifest.is_some() {
                    // It does not hash to the entry's digest, so nobody could use it.
                    std::fs::remove_file(partial.download()).explain(CANNOT_WRITE)?;
                }
                // Before the commit, which lets the waiters in.
                remember(digest, validator);
                Ok((partial.commit_member(*content, digest, self.member, record, &grant)?, true))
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

/// The entry, and whether anything was downloaded for it.
type Fetched = Result<(Entry, bool), Cause>;
