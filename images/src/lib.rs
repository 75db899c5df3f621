//! Fetches, verifies and unpacks images and init files into a cache that processes share.
//!
//! Every call blocks. Failures are [`Cause`]s, of which `OriginUnreachable` and `DiskFull` may
//! pass by themselves.

mod baked;
mod cache;
mod checksums;
mod container;
mod container_disk;
mod convert;
mod deprecated;
mod disk;
mod download;
mod expected;
mod failure;
mod key_validity;
mod options;
mod origin;
mod peers;
mod pull;
mod request;
mod signature;
mod stream;
mod truncation;

#[doc(hidden)]
pub use baked::{add_baked, pull_baked};
pub use cache::{Cache, Collection, Entry, Listed, Removal, Verdict};
pub use container::{Launch, ProcessSettings};
#[allow(deprecated)]
pub use deprecated::*;
pub use disk::{Disk, Format};
pub use nodeboot_api::Cause;
pub use options::FetchOptions;
#[doc(hidden)]
pub use origin::S3Client;
pub use peers::{PeerDownload, PeerDownloads, PeerSource};
pub use pull::{PullError, Pulled, pull, pull_among, try_pull};
pub use request::{Content, Progress, Request, Requester, Signed};
