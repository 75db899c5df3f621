//! A repository in S3.

use std::ops::Range;

use bytes::Bytes;
use nodeboot_api::{Cause, Reason};
use nodeboot_images::S3Client;

use super::Store;

pub struct Bucket {
    pub client: S3Client,
    /// Empty, or ending in a slash.
    pub prefix: String,
}

fn explain(cause: Cause) -> Cause {
    let is_full =
        cause.reason == Reason::DiskFull || cause.message.to_lowercase().contains("quota");
    let reason = if is_full { Reason::RepositoryFull } else { Reason::RepositoryUnavailable };
    Cause::new(reason, format!("cannot use the repository: {}", cause.message))
}

impl Bucket {
    fn key(&self, path: &str) -> String {
        format!("{}{path}", self.prefix)
    }
}

impl Store for Bucket {
    fn list(&self, folder: &str) -> Result<Vec<(String, u64)>, Cause> {
        let objects = self.client.list(&self.key(&format!("{folder}/"))).map_err(explain)?;
        let name = |key: String| key.rsplit('/').next().unwrap_or_default().to_owned();
        Ok(objects.into_iter().map(|(key, size)| (name(key), size)).collect())
    }

    fn read(&self, path: &str, range: Option<Range<u64>>) -> Result<Option<Vec<u8>>, Cause> {
        self.client.get(&self.key(path), range).map_err(explain)
    }

    fn write(&self, path: &str, parts: &[Bytes], if_absent: bool) -> Result<bool, Cause> {
        self.client.put(&self.key(path), parts.concat(), if_absent).map_err(explain)
    }

    fn remove(&self, path: &str) -> Result<(), Cause> {
        self.client.delete(&self.key(path)).map_err(explain)
    }
}
