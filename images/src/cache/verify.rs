//! Reads entries back, and sets aside those that have changed.

use std::path::PathBuf;

use nodeboot_api::{Cause, Digest};
use serde::Serialize;

use super::{Cache, Entry, Listed};
use crate::{Content, disk::Evidence, failure::Explain, stream::Hasher};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    pub digest: Digest,
    /// Absent for a sound entry.
    pub damage: Option<String>,
    pub moved_to: Option<PathBuf>,
}

impl Cache {
    pub fn verify(&self, listed: &Listed) -> Result<Verdict, Cause> {
        let folder = listed.folder().to_owned();
        let damage = match self.open_folder(listed.content, &listed.digest, folder.clone()) {
            Some(entry) => damage(&entry),
            None => match std::fs::read_dir(&folder) {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => None,
                readable => {
                    readable.explain(format!("cannot read {}", folder.display()))?;
                    Some("a file is missing or has the wrong length".into())
                }
            },
        };
        let moved = damage.as_ref().map(|_| self.set_aside(&folder)).transpose();
        Ok(Verdict {
            digest: listed.digest.clone(),
            damage,
            moved_to: moved.explain(self.cannot_write())?,
        })
    }
}

fn damage(entry: &Entry) -> Option<String> {
    let unreadable = |error| Some(format!("it cannot be read: {error}"));
    match entry.download().map(|path| Hasher::of_file(entry.digest.algorithm(), &path)) {
        Some(Ok(digest)) if digest != entry.digest => {
            return Some(format!("it now hashes to {digest}"));
        }
        Some(Err(error)) => return unreadable(error),
        _ => {}
    }
    // Whether a hash was given is not recorded. A disk that ends early may be meant to; text is not.
    if entry.content == Content::Image
        && let Err(cause) = entry.inspect_disk(Evidence::Complete)
    {
        return cause.message.lines().next().map(String::from);
    }
    let expected = entry.record.crc32?;
    match Hasher::crc_of_file(&entry.path()) {
        Ok(crc) => (crc != expected).then(|| "the unpacked disk has changed".into()),
        Err(error) => unreadable(error),
    }
}
