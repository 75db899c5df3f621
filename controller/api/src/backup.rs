//! Backups: where they go, when, and which one to restore.

use std::{
    collections::BTreeMap,
    fmt,
    path::{Component, PathBuf},
    str::FromStr,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Credentials, Key, Sealed, SecretRef, Size, Span, text::as_text};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct BackupPolicy {
    /// A restic repository: s3://BUCKET/PATH, or a folder on each host. It is created if it is absent.
    #[schemars(length(min = 1, max = 1024))]
    pub repository: String,
    /// A Secret with the repository's `password`, and any credentials for S3.
    pub secret_ref: SecretRef,
    /// How often to back each instance up; 1m at least. Default: only on demand.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub every: Option<Span>,
    /// How many of each instance's backups to keep. Default: all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1))]
    pub keep: Option<u32>,
}

/// One backup in a repository.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Backup {
    pub instance: Key,
    pub info: BackupInfo,
    pub site: String,
    pub volumes: BTreeMap<String, Size>,
    /// Whether the guest's file systems were frozen, or it was off.
    pub is_clean: bool,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Repository {
    /// The prefix is empty or ends in a slash.
    S3 { bucket: String, prefix: String },
    /// Without `..`, and absolute or not.
    Folder(PathBuf),
}

impl FromStr for Repository {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        if text.is_empty() || text.contains(char::is_control) {
            return Err("give s3://BUCKET/PATH or a folder");
        }
        if text.split('/').any(|part| part == "..") {
            return Err("it cannot have .. in it");
        }
        if let Some(rest) = text.strip_prefix("s3://") {
            let mut parts = rest.split('/').filter(|part| !part.is_empty() && *part != ".");
            let is_name = |name: &&str| {
                name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
            };
            let bucket = parts.next().filter(is_name).ok_or("write s3://BUCKET/PATH")?.into();
            return Ok(Self::S3 { bucket, prefix: parts.flat_map(|part| [part, "/"]).collect() });
        }
        let path = text.strip_prefix("file://").unwrap_or(text);
        if path.split('/').next().is_some_and(|first| first.contains(':')) {
            return Err("give s3://BUCKET/PATH or a folder; an endpoint goes in the Secret");
        }
        let path = PathBuf::from(path);
        Ok(Self::Folder(path.components().filter(|one| *one != Component::CurDir).collect()))
    }
}

/// Which of an instance's backups.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum BackupRef {
    #[default]
    Latest,
    /// A restic snapshot's id, or the start of it.
    Id(String),
}

impl FromStr for BackupRef {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_id = (8..=64).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_hexdigit());
        match text {
            "latest" => Ok(Self::Latest),
            _ if is_id => Ok(Self::Id(text.to_ascii_lowercase())),
            _ => Err("give `latest`, or a backup's id as `nodeboot backups` lists it".into()),
        }
    }
}

impl fmt::Display for BackupRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if let Self::Id(id) = self { id } else { "latest" })
    }
}

as_text!(BackupRef, {"type": "string", "maxLength": 64, "pattern": "^(latest|[0-9a-fA-F]{8,64})$"});

/// A NodeConfig's `backup`, as an instance's host is told of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BackupTarget {
    pub repository: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub keep: Option<u32>,
    /// The Secret's keys and values.
    pub sealed: Sealed,
}

/// What a host finds when it opens a [`BackupTarget`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BackupPayload {
    /// Whom it was sealed for, so that a copy in another namespace's instance opens nothing.
    pub namespace: String,
    pub credentials: Credentials,
}

impl BackupPayload {
    pub fn password(&self) -> Option<&str> {
        self.credentials.get(&["password", "RESTIC_PASSWORD"]).filter(|text| !text.is_empty())
    }
}

/// One backup in a repository.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BackupInfo {
    pub id: String,
    /// The moment that it shows, by its host's clock.
    pub time: Time,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repository_is_read_however_its_slashes_are_written() {
        let s3 = |prefix: &str| Ok(Repository::S3 { bucket: "b".into(), prefix: prefix.into() });
        for (text, read) in [
            ("s3://b", s3("")),
            (" s3://b//site/./a/\n", s3("site/a/")),
            ("file:///srv/b/", Ok(Repository::Folder("/srv/b".into()))),
            ("./site", Ok(Repository::Folder("site".into()))),
        ] {
            assert_eq!(text.parse(), read);
        }
        for text in ["", "s3://", "s3://b?x/y", "s3:https://a/b", "gs://b", "a/../b", "s3://b/.."] {
            assert!(text.parse::<Repository>().is_err(), "{text}");
        }
    }
}
