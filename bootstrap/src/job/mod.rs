//! Backups, restores and moves run in a process of their own, `nodeboot job`.
//!
//! That keeps their memory out of the daemon, and lets each of the two clean up after the other.
//! The daemon writes one line of JSON to it, and closes the pipe to cancel. It answers with a line
//! for each change of its status.

mod context;
mod repository;

mod nbd;

mod backup;
mod send;

mod child;
mod process;

use std::fs::{File, TryLockError};

pub use backup::BackupTask;
pub use child::{Task, run};
use nodeboot_api::{Cause, Reason};
pub use process::JobProcess;
pub use repository::RepositoryAccess;
pub use send::{Marker, SendTask};

use crate::context::InstanceDir;

/// A job holds this while it runs. One that an earlier daemon started may still be ending.
pub fn lock_instance(dir: &InstanceDir) -> Result<Option<File>, Cause> {
    let Some(folder) = dir.0.exists().then(|| File::open(&dir.0)).transpose()? else {
        return Ok(None);
    };
    match folder.try_lock() {
        Ok(()) => Ok(Some(folder)),
        Err(TryLockError::WouldBlock) => {
            Err(Cause::new(Reason::Pending, "an earlier job has yet to end"))
        }
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}
