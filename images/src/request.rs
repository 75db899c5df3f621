//! What to pull, and for whom.

use std::path::PathBuf;

use nodeboot_api::{Artifact, Cause, Checksum, Credentials, Digest, Reason, Source, Transfer};
use serde::{Deserialize, Serialize};

use crate::disk::Evidence;

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub content: Content,
    pub source: Source,
    pub checksum: Option<Checksum>,
    /// What the same URL and checksum resolved to before, which the bytes are held to.
    pub resolved: Option<Digest>,
    pub signed: Option<Signed>,
    /// The path of the disk to take from an archive, in place of its boot disk.
    pub member: Option<String>,
    pub credentials: Credentials,
    pub requester: Requester,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Content {
    /// Unpacked and checked as a disk.
    Image,
    /// Kept as it is.
    File,
    /// A container image, made into one read-only file system.
    Container,
}

/// A demand for an OpenPGP signature.
#[derive(Clone, Debug, PartialEq)]
pub struct Signed {
    pub keys: Vec<u8>,
    /// Absent when the checksum file is clear-signed.
    pub signature: Option<Source>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Requester {
    /// The host's operator, filling the cache for all: even local files become public.
    Seeder,
    /// The host's operator, for VMs of their own.
    Operator,
    /// A namespace of a cluster.
    Tenant { namespace: String, file_roots: Vec<PathBuf> },
}

/// Hears how far a download is. Answering `false` stops it.
pub type Progress<'a> = &'a dyn Fn(Transfer) -> bool;

impl Request {
    pub fn new(content: Content, artifact: &Artifact, requester: Requester) -> Result<Self, Cause> {
        let invalid = |error: &dyn std::error::Error| Cause::new(Reason::Invalid, error);
        let signed = artifact.signature.as_ref().map(|signature| {
            let url = signature.url.as_deref().map(str::parse::<Source>).transpose();
            url.map(|url| Signed { keys: signature.keys.clone().into(), signature: url })
        });
        Ok(Self {
            content,
            source: artifact.source().map_err(|error| invalid(&error))?,
            checksum: artifact.checksum().map_err(|error| invalid(&error))?,
            resolved: None,
            signed: signed.transpose().map_err(|error| invalid(&error))?,
            member: artifact.member.clone(),
            credentials: Credentials::default(),
            requester,
        })
    }

    /// Whether the user gave anything to check the bytes against.
    pub(crate) fn is_verifiable(&self) -> bool {
        self.checksum.is_some() || self.signed.is_some() || self.source.is_immutable()
    }

    /// What vouches for a disk that this request got, given whether it came packed.
    pub(crate) fn evidence(&self, was_packed: bool) -> Evidence {
        match &self.source {
            _ if self.is_verifiable() => Evidence::Verified,
            Source::Registry(_) => Evidence::Complete,
            _ if was_packed => Evidence::Complete,
            _ => Evidence::None,
        }
    }

    pub(crate) fn known_digest(&self) -> Option<&Digest> {
        match &self.checksum {
            Some(Checksum::Digest(digest)) => Some(digest),
            _ => self.resolved.as_ref(),
        }
    }
}

impl Requester {
    pub(crate) fn namespace(&self) -> Option<&str> {
        match self {
            Self::Tenant { namespace, .. } => Some(namespace),
            Self::Seeder | Self::Operator => None,
        }
    }
}
