//! Names that users give, and names derived from them.

use std::{fmt, str::FromStr};

use sha2::{Digest, Sha256};

use crate::text::as_text;

/// The SHA-256, in hex, of a list of parts. No two lists share one, wherever they are split.
pub fn digest_of(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.as_ref().len() as u64).to_be_bytes());
        hasher.update(part);
    }
    hex::encode(hasher.finalize())
}

/// `name` if it has at most `limit` characters, or else its start and a hash of the whole.
pub fn shortened(name: &str, limit: usize) -> String {
    const HASH_LENGTH: usize = 10;
    if name.len() <= limit {
        return name.to_owned();
    }
    let start: String = name.chars().take(limit - HASH_LENGTH - 1).collect();
    format!("{}-{}", start.trim_end_matches(['-', '.']), &digest_of([name])[..HASH_LENGTH])
}

pub(crate) fn is_dns_label(name: &str) -> bool {
    name.len() <= 63 && is_dns_word(name)
}

/// Safe in a hosts file and on a line of a guest's report.
pub(crate) fn is_plain_name(name: &str) -> bool {
    name.len() <= 63
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
}

pub fn is_dns_subdomain(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(is_dns_word)
}

/// By Kubernetes' rules for labels, which taints share.
pub(crate) fn is_label(key: &str, value: &str) -> bool {
    let is_word = |word: &str| {
        word.len() <= 63
            && word.trim_matches(['-', '_', '.']) == word
            && word.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
    };
    let (prefix, name) = key.split_once('/').map_or((None, key), |(one, two)| (Some(one), two));
    prefix.is_none_or(is_dns_subdomain) && !name.is_empty() && is_word(name) && is_word(value)
}

fn is_dns_word(word: &str) -> bool {
    !word.is_empty()
        && !word.starts_with('-')
        && !word.ends_with('-')
        && word.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
}

/// The name of a variable: printable ASCII without `=`, as Kubernetes has it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EnvName(String);

impl EnvName {
    /// Assigning one of these ends bash or dash, so the variables' file could not be sourced.
    const SHELL_OWNED: [&str; 7] =
        ["BASHOPTS", "BASH_VERSINFO", "EUID", "OPTIND", "PPID", "SHELLOPTS", "UID"];

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether every shell can set it. Only a container's own variables may have other names.
    pub fn is_shell_name(&self) -> bool {
        !self.0.starts_with(|c: char| c.is_ascii_digit())
            && self.0.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
    }

    /// Why no variable may have this name, if none may.
    pub(crate) fn reservation(&self) -> Option<&'static str> {
        self.0
            .starts_with("NODEBOOT_")
            .then_some("names that start with NODEBOOT_ are set by nodeboot")
    }

    /// Why a variable that a shell reads may not have this name, if it may not.
    pub(crate) fn shell_refusal(&self) -> Option<&'static str> {
        if self.is_shell_name() {
            Self::SHELL_OWNED.contains(&self.as_str()).then_some("the shell keeps it for itself")
        } else {
            Some(
                "it is not a variable name to a shell; use letters, digits and _, and no digit first",
            )
        }
    }
}

impl FromStr for EnvName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let is_allowed = |b: u8| (b' '..=b'~').contains(&b) && b != b'=';
        if (1..=128).contains(&name.len()) && name.bytes().all(is_allowed) {
            Ok(Self(name.to_owned()))
        } else {
            Err(format!(
                "`{name}` is not a variable name; use up to 128 printable ASCII characters, and no ="
            ))
        }
    }
}

impl fmt::Display for EnvName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

as_text!(EnvName, {"type": "string", "maxLength": 128, "pattern": "^[ -<>-~]+$"});

/// A unicast Ethernet address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mac(pub [u8; 6]);

impl FromStr for Mac {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut octets = [0; 6];
        let well_formed = text.split(':').all(|pair| pair.len() == 2)
            && hex::decode_to_slice(text.replace(':', ""), &mut octets).is_ok();
        if well_formed && octets[0] & 1 == 0 {
            Ok(Self(octets))
        } else {
            Err(format!("`{text}` is not a unicast MAC address; write one like 52:54:00:12:34:56"))
        }
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|octet| format!("{octet:02x}")).join(":"))
    }
}

as_text!(Mac, {
    "type": "string",
    "maxLength": 17,
    "pattern": "^[0-9a-fA-F][02468aceACE](:[0-9a-fA-F]{2}){5}$"
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_stay_valid_and_distinct() {
        let long = format!("{}.{}", "a".repeat(51), "b".repeat(200));
        let (one, other) = (shortened(&format!("{long}1"), 63), shortened(&format!("{long}2"), 63));
        assert!(is_dns_label(&one), "{one}");
        assert_ne!(one, other);
        assert_eq!(shortened("web", 63), "web");
    }

    #[test]
    fn macs_are_unicast() {
        assert_eq!("52:54:00:AB:cd:01".parse::<Mac>().unwrap().to_string(), "52:54:00:ab:cd:01");
        for wrong in ["53:54:00:ab:cd:01", "52:54:00", "5254.00ab.cd01", "é:54:00:ab:cd:01"] {
            assert!(wrong.parse::<Mac>().is_err(), "{wrong}");
        }
    }
}
