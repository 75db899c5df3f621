//! Images that are made from a VM's disk. They have no origin, and only hosts' caches have them.

use std::{cell::Cell, fs::File, path::Path};

use nodeboot_api::{Algorithm, Cause, Checksum, Credentials, Digest, Reason, Source, digest_of};

use crate::{
    Cache, Content, Entry, FetchOptions, Format, PeerDownloads, PeerSource, Progress, Pulled,
    Request, Requester,
    cache::{Grant, Record},
    convert,
    disk::{self, Evidence, Found},
    failure::{CANNOT_WRITE, Explain, refused},
    pull::without_origin,
    stream::Hasher,
};

/// What `nodeboot-images list` shows as their source.
const SOURCE: &str = "baked";

/// Caches a qcow2 layer and its base as one image, which only the requester may use.
pub fn add_baked(
    cache: &Cache,
    options: &FetchOptions,
    top: &Path,
    (base, format): (&Path, Format),
    requester: &Requester,
) -> Result<Entry, Cause> {
    let partial = cache.claim(&digest_of([SOURCE, &top.to_string_lossy()]), &|_| true)?;
    let flatten = || {
        partial.begin(0, None, None).explain(CANNOT_WRITE)?;
        let base = convert::layer(if format == Format::Raw { "raw" } else { "qcow2" }, base, None);
        let (layers, path) = (convert::layer("qcow2", top, Some(base)), partial.disk());
        // Other hosts take it as a download.
        convert::flatten(&layers, top, &path, options.download_limit())?;
        let file = File::open(&path).explain(CANNOT_WRITE)?;
        let length = file.sync_all().and_then(|()| file.metadata()).explain(CANNOT_WRITE)?.len();
        let Found::Ready(disk) = disk::inspect(&file, Evidence::Verified)? else {
            return Err(refused("it did not convert to qcow2"));
        };
        let record =
            Record { source: SOURCE.into(), length, disk: Some(disk), crc32: None, launch: None };
        Ok((Hasher::of_file(Algorithm::Sha256, &path).explain(CANNOT_WRITE)?, record))
    };
    match flatten() {
        Ok((digest, record)) => {
            partial.commit(Content::Image, &digest, record, &Grant::new(false, requester))
        }
        Err(cause) => {
            partial.discard();
            Err(cause)
        }
    }
}

/// From the cache, or else from other hosts.
pub fn pull_baked(
    cache: &Cache,
    options: &FetchOptions,
    digest: &Digest,
    requester: Requester,
    progress: Progress,
    peers: Option<&dyn PeerSource>,
) -> Result<Pulled, Cause> {
    let request = Request {
        content: Content::Image,
        source: Source::File(SOURCE.into()),
        checksum: Some(Checksum::Digest(digest.clone())),
        resolved: None,
        signed: None,
        member: None,
        credentials: Credentials::default(),
        requester,
    };
    let peers = RememberingPeers { peers, last_failure: Cell::new(None) };
    let pulled = without_origin(cache, options, &request, progress, Some(&peers))?;
    let missing = |why: &str| {
        Cause::new(
            Reason::BakedImageMissing,
            format!("the baked image {digest} is not on this host, and {why}"),
        )
    };
    pulled.ok_or_else(|| match peers.last_failure.take() {
        None => missing("no other has sent it"),
        Some(cause) if cause.reason == Reason::HashMismatch => {
            missing("another's copy is damaged\nhint: run `nodeboot-images verify` on the hosts that have it")
        }
        Some(cause) if cause.reason == Reason::OriginUnreachable => missing(&cause.message),
        Some(cause) => cause.about(format!("the baked image {digest}")),
    })
}

/// With no origin to fall back on, why a peer's copy was of no use is why the pull has failed.
struct RememberingPeers<'a> {
    peers: Option<&'a dyn PeerSource>,
    last_failure: Cell<Option<Cause>>,
}

impl PeerSource for RememberingPeers<'_> {
    fn ask<'a>(
        &'a self,
        content: Content,
        digest: &'a Digest,
        progress: Progress<'a>,
    ) -> PeerDownloads<'a> {
        Box::new(self.peers.into_iter().flat_map(move |peers| peers.ask(content, digest, progress)))
    }

    fn passed_over(&self, why: &Cause) {
        self.peers.iter().for_each(|peers| peers.passed_over(why));
        self.last_failure.set(Some(why.clone()));
    }
}
