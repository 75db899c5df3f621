//! Other hosts' caches as a source, and this one as theirs. The way between hosts is the caller's.

use std::{fs::File, io::Read};

use nodeboot_api::{CachedImage, Cause, Digest};

use crate::{Cache, Content, Entry, Progress, Requester};

/// The bytes of one download, as they came from its origin.
pub struct Loan<R> {
    pub bytes: R,
    pub length: u64,
    /// Anybody could have fetched them from there.
    pub public: bool,
}

pub type Offers<'a> = Box<dyn Iterator<Item = Loan<Box<dyn Read>>> + 'a>;

pub trait Neighbours {
    /// Each host that will send these bytes, in turn. Nothing that they send is trusted.
    fn ask<'a>(
        &'a self,
        content: Content,
        digest: &'a Digest,
        progress: Progress<'a>,
    ) -> Offers<'a>;

    /// Hears why what the last of them sent was thrown away.
    fn passed_over(&self, why: &Cause);
}

impl Entry {
    pub(crate) fn lend(&self) -> Option<Loan<File>> {
        let bytes = File::open(self.download()?).ok()?;
        Some(Loan { length: bytes.metadata().ok()?.len(), bytes, public: self.is_public() })
    }
}

impl Cache {
    /// The download, if this namespace could use it here.
    pub fn lend(&self, content: Content, digest: &Digest, namespace: &str) -> Option<Loan<File>> {
        let borrower = Requester::Tenant { namespace: namespace.into(), file_roots: Vec::new() };
        // All members of an archive have the same download, from which the borrower takes its own.
        let entries = self.open_all_members(content, digest);
        entries.filter(|entry| entry.permits(&borrower)).find_map(|entry| entry.lend())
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
