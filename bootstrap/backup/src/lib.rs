//! Backs volumes up to a restic repository, and restores them. `rustic_core` knows the format.
//!
//! A backup is one snapshot, with a sparse tar for each volume, so that holes cost nothing and
//! `restic dump | tar -x` restores it. Every call blocks.
#![doc(hidden)]

mod store;

mod backend;
mod lock;
mod sparse_tar;

mod repository;
mod snapshots;

mod restore;
mod retention;
mod save;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use nodeboot_api::Backup;
use nodeboot_api::{Cause, Reason};
pub use repository::Repository;
pub use restore::Destination;
pub use save::{Origin, VolumeSource};
pub use snapshots::missing;
pub use sparse_tar::write_sparsely;
pub use store::{Bucket, Folder, Store};

/// Shared between some work and whoever watches it.
#[derive(Default)]
pub struct Progress {
    done: AtomicU64,
    total: AtomicU64,
    is_cancelled: AtomicBool,
}

impl Progress {
    /// Bytes done, and bytes in all.
    pub fn get(&self) -> (u64, u64) {
        (self.done.load(Relaxed), self.total.load(Relaxed))
    }

    pub fn set(&self, done: u64, total: u64) {
        self.done.store(done, Relaxed);
        self.total.store(total, Relaxed);
    }

    pub fn add(&self, bytes: usize) {
        self.done.fetch_add(bytes as u64, Relaxed);
    }

    pub fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    /// Fails once it is cancelled.
    pub fn check(&self) -> Result<(), Cause> {
        match self.is_cancelled.load(Relaxed) {
            true => Err(Cause::new(Reason::Interrupted, "it was cancelled")),
            false => Ok(()),
        }
    }
}

fn damaged(why: impl std::fmt::Display) -> Cause {
    let hint = "hint: run `restic check --read-data` on the repository, or use an earlier backup";
    Cause::new(Reason::BackupDamaged, format!("{why}\n{hint}"))
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes))
}
