//! Who may come in.

use std::collections::BTreeSet;

use crate::{Did, DidError};

/// The default admits nobody.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AllowList {
    anybody: bool,
    named: BTreeSet<Did>,
}

impl AllowList {
    /// Each entry is a DID, or `*` for any that is proven.
    pub fn parse(entries: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, DidError> {
        let mut list = Self::default();
        for entry in entries {
            match entry.as_ref() {
                "*" => list.anybody = true,
                did => list.named.extend([did.parse()?]),
            }
        }
        Ok(list)
    }

    pub fn anybody() -> Self {
        Self { anybody: true, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        !self.anybody && self.named.is_empty()
    }

    pub fn admits(&self, did: &Did) -> bool {
        self.anybody || self.names(did)
    }

    /// Whether the DID is written out, and not merely covered by `*`.
    pub fn names(&self, did: &Did) -> bool {
        self.named.contains(did)
    }
}
