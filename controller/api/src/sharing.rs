//! Images on hosts: what each has, what it is to fetch ahead, and which others it may ask.

use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Cause, Digest, Key, NextStatus, Pinned, Sealed, Transfer, digest_of, is_default};

/// The hosts to ask for a VM's files before their origin.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sources {
    pub peers: Vec<Peer>,
    pub ticket: Ticket,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Peer {
    pub host: String,
    #[schemars(with = "String")]
    pub address: SocketAddr,
    /// The public key that it must prove.
    pub key: String,
    /// It had only been told to fetch the image, and may not have begun.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fetching: bool,
}

/// The controller's word that one host may have these files for one namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ticket {
    pub digests: Vec<Digest>,
    pub signature: String,
}

impl Ticket {
    /// What is signed. `bearer` is the public key of the host that may show it.
    pub fn statement(bearer: &str, namespace: &str, digests: &[Digest]) -> String {
        let parties = ["nodeboot ticket v1", bearer, namespace].map(String::from);
        digest_of(parties.into_iter().chain(digests.iter().map(ToString::to_string)))
    }
}

/// Where a host serves its cache to the others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PeerPort {
    /// Absent when it cannot listen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub port: Option<u16>,
    pub key: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CachedImage {
    pub digest: Digest,
    /// Those that have proved access to it. Empty for an image that is public.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
}

/// A NodeConfig's files, for a host to cache and keep.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Prewarm {
    pub config: Key,
    /// The revision, leaving out each instance's own networks.
    pub template: String,
    pub image: Pinned,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub init_file: Option<Pinned>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub containers: Vec<Pinned>,
    /// The files' credentials, if they have any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sealed: Option<Sealed>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sources: Option<Sources>,
}

/// How far one host is with one [`Prewarm`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PrewarmReport {
    pub config: Key,
    pub template: String,
    pub files: NextStatus,
}

/// How far all matching hosts are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PrewarmStatus {
    #[schemars(with = "i32")]
    pub hosts: u32,
    #[schemars(with = "i32")]
    pub ready: u32,
    /// Of the downloads that are under way, together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress: Option<Transfer>,
    /// Why the first host that failed did so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Cause>,
}
