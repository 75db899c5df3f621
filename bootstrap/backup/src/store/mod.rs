//! Where a repository's files are.

mod bucket;
mod folder;

use std::ops::Range;

pub use bucket::Bucket;
use bytes::Bytes;
pub use folder::Folder;
use nodeboot_api::Cause;

/// Paths are relative to the repository. A write is whole and durable, or absent.
pub trait Store: Send + Sync + 'static {
    /// The name and size of each file in a folder and in the folders in it.
    fn list(&self, folder: &str) -> Result<Vec<(String, u64)>, Cause>;
    /// Absent if there is no such file. It is short if the file is.
    fn read(&self, path: &str, range: Option<Range<u64>>) -> Result<Option<Vec<u8>>, Cause>;
    /// With `if_absent`, writes nothing and returns false if it already exists.
    fn write(&self, path: &str, parts: &[Bytes], if_absent: bool) -> Result<bool, Cause>;
    /// One that is not there is no error.
    fn remove(&self, path: &str) -> Result<(), Cause>;
    /// Removes what killed writers have left. Nobody else may be writing.
    fn remove_unfinished(&self) {}
}
