//! What a `hash` field says.

use std::{fmt, path::Path, str::FromStr};

use crate::{Source, SourceError, text::as_text};

/// Ordered from weaker to stronger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Algorithm {
    Sha256,
    Sha512,
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sha256 => "sha256",
            Self::Sha512 => "sha512",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest {
    algorithm: Algorithm,
    hex: String,
}

impl Digest {
    pub fn new(algorithm: Algorithm, bytes: &[u8]) -> Self {
        Self { algorithm, hex: hex::encode(bytes) }
    }

    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    pub fn hex(&self) -> &str {
        &self.hex
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ChecksumError {
    #[error("{0} is too weak to verify anything; give a SHA-256 or SHA-512 digest")]
    Weak(&'static str),
    #[error("{0} hex digits are no {1} digest")]
    Length(usize, String),
    #[error(
        "`{0}` is not a hash; give hex (SHA-256 or SHA-512), sha256:HEX, sha512:HEX, or the URL or path of a checksum file"
    )]
    Unrecognised(String),
    #[error(transparent)]
    Source(#[from] SourceError),
}

impl FromStr for Digest {
    type Err = ChecksumError;

    fn from_str(text: &str) -> Result<Self, ChecksumError> {
        let lower = text.to_ascii_lowercase();
        let (label, hex) = lower.split_once(':').unwrap_or(("", &lower));
        let (label, hex) = (label.trim(), hex.trim());
        if hex.is_empty() || !hex.bytes().all(|b| b.is_ascii_hexdigit()) {
            return Err(ChecksumError::Unrecognised(text.trim().to_owned()));
        }
        let algorithm = match (label, hex.len()) {
            ("" | "sha256", 64) => Algorithm::Sha256,
            ("" | "sha512", 128) => Algorithm::Sha512,
            ("md5", _) | ("", 32) => return Err(ChecksumError::Weak("MD5")),
            ("sha1", _) | ("", 40) => return Err(ChecksumError::Weak("SHA-1")),
            ("", length) => return Err(ChecksumError::Length(length, "SHA-256 or SHA-512".into())),
            ("sha256" | "sha512", length) => {
                return Err(ChecksumError::Length(length, label.into()));
            }
            _ => return Err(ChecksumError::Unrecognised(text.trim().to_owned())),
        };
        Ok(Self { algorithm, hex: hex.to_owned() })
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.algorithm, self.hex)
    }
}

as_text!(Digest, {"type": "string", "pattern": "^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$"});

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Checksum {
    Digest(Digest),
    /// A checksum file that lists the digest.
    File(Source),
}

impl Checksum {
    /// Starts a checksum file's relative path at `folder`.
    pub fn anchored(self, folder: &Path) -> Self {
        match self {
            Self::File(source) => Self::File(source.anchored(folder)),
            digest => digest,
        }
    }

    /// Parsing this gives the checksum again.
    pub fn to_unredacted(&self) -> String {
        match self {
            Self::Digest(digest) => digest.to_string(),
            Self::File(source) => source.to_unredacted(),
        }
    }
}

impl FromStr for Checksum {
    type Err = ChecksumError;

    fn from_str(text: &str) -> Result<Self, ChecksumError> {
        // A mistyped digest must not turn into a search for a file of that name.
        let lower = text.trim().to_ascii_lowercase();
        let names_a_file = lower.contains('/')
            || !lower.contains([':', ' ']) && (lower.contains('.') || lower.contains("sum"));
        if names_a_file { Ok(Self::File(text.parse()?)) } else { text.parse().map(Self::Digest) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_digest_is_the_same_digest() {
        let hex = "ab".repeat(32);
        let expected = Ok(Checksum::Digest(Digest::new(Algorithm::Sha256, &[0xab; 32])));
        let upper = hex.to_uppercase();
        for text in [hex.clone(), format!(" SHA256: {upper} \n"), format!("sha256:{hex}"), upper] {
            assert_eq!(text.parse(), expected, "{text}");
        }
        assert_eq!("ab".repeat(64).parse::<Digest>().unwrap().algorithm(), Algorithm::Sha512);
    }

    #[test]
    fn weak_digests_are_refused_with_what_is_accepted() {
        for weak in ["a".repeat(32), "a".repeat(40), format!("md5:{}", "a".repeat(32))] {
            let error = weak.parse::<Checksum>().unwrap_err().to_string();
            assert!(error.contains("SHA-256 or SHA-512"), "{error}");
        }
    }

    #[test]
    fn a_mistyped_digest_is_not_taken_for_a_file() {
        for wrong in ["a".repeat(63), format!("{}g", "a".repeat(63)), "sha256:9f86...".into()] {
            assert!(wrong.parse::<Checksum>().is_err(), "{wrong}");
        }
        for file in ["SHA256SUMS", "disk.img.sha256", "./digests", "https://example.com/CHECKSUM"] {
            assert!(matches!(file.parse(), Ok(Checksum::File(_))), "{file}");
        }
    }
}
