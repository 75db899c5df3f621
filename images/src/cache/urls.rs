//! What a URL with no hash led to when it was last fetched.

use std::path::PathBuf;

use jiff::Timestamp;
use nodeboot_api::{Digest, digest_of};
use serde::{Deserialize, Serialize};

use super::{Cache, read_json, write_json};
use crate::origin::Validator;

#[derive(Serialize, Deserialize)]
pub(crate) struct LastSeen {
    pub digest: Digest,
    pub validator: Option<Validator>,
    pub at: Timestamp,
}

impl Cache {
    pub(crate) fn last_seen(&self, name: &str) -> Option<LastSeen> {
        read_json(&self.url_path(name))
    }

    pub(crate) fn remember(&self, name: &str, seen: &LastSeen) {
        // Without the note, the next pull downloads it again and no more is lost.
        let _ = write_json(&self.url_path(name), seen);
    }

    fn url_path(&self, name: &str) -> PathBuf {
        self.root.join("urls").join(digest_of([name]))
    }
}
