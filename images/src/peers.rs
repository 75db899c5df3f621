//! Fetching from other hosts' caches, and serving this one to them. The caller has the transport.

use std::{fs::File, io::Read};

use nodeboot_api::{CachedImage, Cause, Digest};

use crate::{Cache, Content, Entry, Progress, Requester};

/// The bytes of one download, as they came from its origin.
pub struct PeerDownload<R> {
    pub bytes: R,
    pub length: u64,
    /// Anybody could have fetched them from there.
    pub public: bool,
}

pub type PeerDownloads<'a> = Box<dyn Iterator<Item = PeerDownload<Box<dyn Read>>> + 'a>;

pub trait PeerSource {
    /// Each host that will send these bytes, in turn. Nothing that they send is trusted.
    fn ask<'a>(
        &'a self,
        content: Content,
        digest: &'a Digest,
        progress: Progress<'a>,
    ) -> PeerDownloads<'a>;

    /// Called when what the last peer sent has been discarded.
    fn passed_over(&self, why: &Cause);
}

impl Entry {
    pub(crate) fn lend(&self) -> Option<PeerDownload<File>> {
        let bytes = File::open(self.download()?).ok()?;
        Some(PeerDownload { length: bytes.metadata().ok()?.len(), bytes, public: self.is_public() })
    }
}

impl Cache {
    /// The download, if this namespace could use it here.
    pub fn lend(
        &self,
        content: Content,
        digest: &Digest,
        namespace: &str,
    ) -> Option<PeerDownload<File>> {
        let client = Requester::Tenant { namespace: namespace.into(), file_roots: Vec::new() };
        // All members of an archive have the same download, from which the client takes its own.
        let entries = self.open_all_members(content, digest);
        entries.filter(|entry| entry.permits(&client)).find_map(|entry| entry.lend())
    }

    /// The `most` last used of the images that a namespace could use, in order of digest.
    pub fn lendable(&self, most: usize) -> Result<Vec<CachedImage>, Cause> {
        let images = self.list()?.into_iter().rev().filter(|one| one.content == Content::Image);
        let lendable = images.filter_map(|listed| {
            let namespaces = if listed.public { Vec::new() } else { listed.namespaces() };
            (listed.public || !namespaces.is_empty())
                .then_some(CachedImage { digest: listed.digest, namespaces })
        });
        let mut images: Vec<_> = lendable.take(most).collect();
        images.sort_by(|one, other| one.digest.cmp(&other.digest));
        images.dedup_by(|member, kept| {
            let is_same = member.digest == kept.digest;
            if is_same && (member.namespaces.is_empty() || kept.namespaces.is_empty()) {
                kept.namespaces.clear();
            } else if is_same {
                kept.namespaces.append(&mut member.namespaces);
                kept.namespaces.sort();
                kept.namespaces.dedup();
            }
            is_same
        });
        Ok(images)
    }
}
