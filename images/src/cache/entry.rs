//! One cached image or file.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

use jiff::Timestamp;
use nodeboot_api::{Cause, Digest, Reason, digest_of};
use serde::{Deserialize, Serialize};

use super::{Cache, bytes_on_disk, children, is_still, read_json};
use crate::{Content, Disk, Launch, Requester, failure::Explain};

pub(super) const RECORD: &str = "entry.json";
pub(super) const DISK: &str = "disk";
pub(super) const DOWNLOAD: &str = "download";
const PINNED: &str = "pinned";
const PUBLIC: &str = "public";
const NAMESPACE: &str = "namespace.";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Record {
    /// Where it first came from, without credentials.
    pub source: String,
    /// Of the file that is used.
    pub length: u64,
    pub disk: Option<Disk>,
    /// Of the disk, where it is not the download itself and so has no digest.
    pub crc32: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub launch: Option<Box<Launch>>,
}

/// Who has shown that they can get an entry's bytes by themselves.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Grant {
    Public,
    Namespace(String),
    OperatorOnly,
}

impl Grant {
    pub fn new(public: bool, requester: &Requester) -> Self {
        match requester.namespace() {
            _ if public => Self::Public,
            Some(namespace) => Self::Namespace(namespace.to_owned()),
            None => Self::OperatorOnly,
        }
    }

    pub(super) fn record_in(&self, folder: &Path) -> io::Result<()> {
        match self {
            Self::Public => {
                mark(folder, PUBLIC)?;
                fs::set_permissions(folder, fs::Permissions::from_mode(0o755))
            }
            Self::Namespace(namespace) => mark(folder, &namespace_mark(namespace)),
            Self::OperatorOnly => Ok(()),
        }
    }
}

/// An entry in use. It is not collected while this lives.
#[derive(Debug)]
pub struct Entry {
    pub(super) folder: PathBuf,
    pub(super) content: Content,
    pub(super) record: Record,
    pub(super) lock: File,
    pub digest: Digest,
}

impl Entry {
    /// The ready disk, or the file.
    pub fn path(&self) -> PathBuf {
        self.folder.join(used_file(self.content))
    }

    pub fn disk(&self) -> Option<Disk> {
        self.record.disk
    }

    /// What a container image says to run.
    pub fn launch(&self) -> Option<&Launch> {
        self.record.launch.as_deref()
    }

    /// Keeps it from collection until it is unpinned.
    pub fn pin(&self) -> Result<(), Cause> {
        mark(&self.folder, PINNED).and_then(|()| self.lock.sync_all()).explain("cannot pin it")
    }

    /// The bytes as downloaded, unless collection has dropped them.
    pub(crate) fn download(&self) -> Option<PathBuf> {
        let path =
            if self.record.crc32.is_some() { self.folder.join(DOWNLOAD) } else { self.path() };
        path.exists().then_some(path)
    }

    pub(crate) fn is_public(&self) -> bool {
        self.folder.join(PUBLIC).exists()
    }

    pub(crate) fn permits(&self, requester: &Requester) -> bool {
        let has_proved = |namespace| self.folder.join(namespace_mark(namespace)).exists();
        self.is_public() || requester.namespace().is_none_or(has_proved)
    }

    pub(crate) fn is_signed_by(&self, keys: &[u8]) -> bool {
        self.folder.join(signed_mark(keys)).exists()
    }

    pub(crate) fn record_signature(&self, keys: &[u8]) -> Result<(), Cause> {
        mark(&self.folder, &signed_mark(keys)).explain("cannot record its signature")
    }

    pub(crate) fn touch(&self) {
        // A reader that may not write to the cache can still use it.
        let _ = self.lock.set_modified(SystemTime::now());
    }
}

pub(super) fn used_file(content: Content) -> &'static str {
    match content {
        Content::Image | Content::Container => DISK,
        Content::File => DOWNLOAD,
    }
}

fn mark(folder: &Path, name: &str) -> io::Result<()> {
    File::create(folder.join(name)).map(drop)
}

fn namespace_mark(namespace: &str) -> String {
    format!("{NAMESPACE}{namespace}")
}

fn signed_mark(keys: &[u8]) -> String {
    format!("signed.{}", digest_of([keys]))
}

/// An entry, as `list` shows it.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    pub digest: Digest,
    pub content: Content,
    pub source: String,
    pub path: PathBuf,
    #[serde(flatten)]
    pub disk: Option<Disk>,
    pub bytes_on_disk: u64,
    pub last_used: Timestamp,
    /// By `--pin`.
    pub pinned: bool,
    /// By the current or previous revision of an instance.
    pub held: bool,
    /// How many VMs' disks stand on it.
    pub vms: u64,
    pub public: bool,
}

impl Listed {
    /// Those that have proved access.
    pub(crate) fn namespaces(&self) -> Vec<String> {
        let marks = self.path.parent().and_then(|folder| children(folder).ok()).unwrap_or_default();
        let named =
            marks.iter().filter_map(|mark| mark.file_name()?.to_str()?.strip_prefix(NAMESPACE));
        named.map(Into::into).collect()
    }
}

impl Cache {
    /// The entry, if it is there and looks whole.
    pub(crate) fn open(&self, content: Content, digest: &Digest) -> Option<Entry> {
        let folder = self.path(content, digest);
        let lock = File::open(&folder).ok()?;
        lock.lock_shared().ok()?;
        let record: Record = read_json(&folder.join(RECORD))?;
        let entry = Entry { folder, content, record, lock, digest: digest.clone() };
        let whole = fs::metadata(entry.path()).is_ok_and(|file| file.len() == entry.record.length);
        (whole && is_still(&entry.folder, &entry.lock)).then_some(entry)
    }

    /// Every entry, the least recently used first.
    pub fn list(&self) -> Result<Vec<Listed>, Cause> {
        let held = self.held().explain(self.cannot_read())?;
        let mut listed = Vec::new();
        for content in [Content::Image, Content::File, Content::Container] {
            for folder in children(&self.folder(content)).explain(self.cannot_read())? {
                let name = folder.file_name().unwrap_or_default().to_string_lossy();
                let Ok(digest) = name.replacen('-', ":", 1).parse::<Digest>() else { continue };
                let Ok(modified) = fs::metadata(&folder).and_then(|about| about.modified()) else {
                    continue;
                };
                let record: Option<Record> = read_json(&folder.join(RECORD));
                let path = folder.join(used_file(content));
                listed.push(Listed {
                    content,
                    disk: record.as_ref().and_then(|record| record.disk),
                    source: record.map(|record| record.source).unwrap_or_default(),
                    bytes_on_disk: bytes_on_disk(&folder),
                    last_used: modified.try_into().unwrap_or_default(),
                    pinned: is_pinned(&folder),
                    held: held.contains(&digest),
                    vms: vms_on(&path),
                    public: folder.join(PUBLIC).exists(),
                    digest,
                    path,
                });
            }
        }
        listed.sort_by_key(|entry| entry.last_used);
        Ok(listed)
    }

    /// By a digest, or as much of its start as tells it from the other pinned ones.
    pub fn unpin(&self, start: &str) -> Result<(), Cause> {
        let is_meant = |entry: &Listed| {
            entry.pinned
                && [&entry.digest.to_string(), entry.digest.hex()]
                    .iter()
                    .any(|text| text.starts_with(start))
        };
        let meant: Vec<Listed> = self.list()?.into_iter().filter(is_meant).collect();
        if meant.is_empty() || meant.iter().any(|entry| entry.digest != meant[0].digest) {
            let message = format!("{} pinned entries start with `{start}`", meant.len());
            return Err(Cause::new(Reason::Invalid, message));
        }
        let unpin = |entry: &Listed| fs::remove_file(entry.path.with_file_name(PINNED));
        meant.iter().try_for_each(unpin).explain(self.cannot_write())
    }
}

pub(super) fn is_pinned(folder: &Path) -> bool {
    folder.join(PINNED).exists()
}

/// Each VM has a hard link to its base image.
pub(super) fn vms_on(disk: &Path) -> u64 {
    fs::metadata(disk).map_or(0, |about| about.nlink().saturating_sub(1))
}
