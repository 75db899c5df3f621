//! Decentralised identifiers, of the three methods that the AT Protocol uses.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{KeyError, PublicKey};

const KEY: &str = "did:key:";
const WEB: &str = "did:web:";
const PLC: &str = "did:plc:";
/// Room for the longest host name and a port. It also bounds base58, which takes quadratic time.
const LONGEST: usize = 300;
/// Fixed by the did:plc specification.
const PLC_LENGTH: usize = 24;

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum DidError {
    #[error("a DID is at most {LONGEST} characters long")]
    TooLong,
    #[error("`{0}` is not a did:key, did:web or did:plc")]
    Method(String),
    #[error("`{0}` holds no key: {1}")]
    Key(String, KeyError),
    #[error("`{0}` must read did:web:HOST or did:web:HOST%3APORT")]
    Web(String),
    #[error("`{0}` must end in {PLC_LENGTH} characters of a-z and 2-7")]
    Plc(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Did(String);

impl Did {
    pub(crate) fn of(key: &PublicKey) -> Self {
        Self(format!("{KEY}{}", key.to_multibase()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The first part of a subscriber's public host name.
    pub fn label(&self) -> String {
        self.0.to_ascii_lowercase().replace(':', "-")
    }

    pub fn is_web(&self) -> bool {
        self.0.starts_with(WEB)
    }

    /// The key that a did:key spells out.
    pub fn key(&self) -> Option<PublicKey> {
        PublicKey::from_multibase(self.0.strip_prefix(KEY)?).ok()
    }

    /// Where the document of a did:web or did:plc is published.
    pub fn document_url(&self, plc_directory: &str) -> Option<String> {
        if let Some(host) = self.0.strip_prefix(WEB) {
            return Some(format!("https://{}/.well-known/did.json", host.replace("%3A", ":")));
        }
        self.0.starts_with(PLC).then(|| format!("{}/{self}", plc_directory.trim_end_matches('/')))
    }
}

impl TryFrom<String> for Did {
    type Error = DidError;

    fn try_from(text: String) -> Result<Self, DidError> {
        if text.len() > LONGEST {
            return Err(DidError::TooLong);
        }
        if let Some(key) = text.strip_prefix(KEY) {
            PublicKey::from_multibase(key).map_err(|cause| DidError::Key(text.clone(), cause))?;
        } else if let Some(host) = text.strip_prefix(WEB) {
            if !is_host_and_port(host) {
                return Err(DidError::Web(text));
            }
        } else if let Some(id) = text.strip_prefix(PLC) {
            let is_base32 = id.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'2'..=b'7'));
            if id.len() != PLC_LENGTH || !is_base32 {
                return Err(DidError::Plc(text));
            }
        } else {
            return Err(DidError::Method(text));
        }
        Ok(Self(text))
    }
}

fn is_host_and_port(text: &str) -> bool {
    let (host, port) = text.split_once("%3A").unwrap_or((text, "443"));
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    host.split('.').all(is_label) && !port.starts_with('+') && port.parse::<u16>().is_ok()
}

impl FromStr for Did {
    type Err = DidError;

    fn from_str(text: &str) -> Result<Self, DidError> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for Did {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
