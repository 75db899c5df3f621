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

use super::{Cache, bytes_on_disk, children, digest_in, is_still, read_json};
use crate::{
    Content, Disk, Launch, Request, Requester,
    disk::{self, Evidence},
    download::refuse_a_web_page,
    failure::Explain,
};

pub(super) const RECORD: &str = "entry.json";
pub(super) const DISK: &str = "disk";
pub(super) const DOWNLOAD: &str = "download";
/// Holds the path in the archive, where one was named.
pub(super) const MEMBER: &str = "member";
pub(super) const PINNED: &str = "pinned";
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

    /// Makes the checks of a download again, which 0.1.0 or a request with a hash made fewer of.
    pub(crate) fn inspect(&self, request: &Request) -> Result<(), Cause> {
        match self.content {
            Content::Image => self.inspect_disk(request.evidence(self.record.crc32.is_some())),
            Content::File => refuse_a_web_page(&self.path(), request),
            Content::Container => Ok(()),
        }
    }

    pub(super) fn inspect_disk(&self, evidence: Evidence) -> Result<(), Cause> {
        let open = |path| File::open(path).explain("cannot read it");
        disk::inspect(&open(self.path())?, evidence)?;
        // Half a VMDK converts to a qcow2 that is whole.
        match self.download().filter(|_| self.record.crc32.is_some()) {
            Some(original) => disk::check_length(&open(original)?),
            None => Ok(()),
        }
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

    /// By the rules of 0.1.0, which took no account of expiry.
    pub(crate) fn was_signed_by(&self, keys: &[u8]) -> bool {
        self.folder.join(format!("signed.{}", digest_of([keys]))).exists()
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

pub(super) fn mark(folder: &Path, name: &str) -> io::Result<()> {
    File::create(folder.join(name)).map(drop)
}

fn namespace_mark(namespace: &str) -> String {
    format!("{NAMESPACE}{namespace}")
}

fn signed_mark(keys: &[u8]) -> String {
    format!("signature.{}", digest_of([keys]))
}

/// An entry, as `list` shows it.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    pub digest: Digest,
    pub content: Content,
    pub source: String,
    /// The path in the archive, where one was named.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member: Option<String>,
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
    pub(super) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Those that have proved access.
    pub(crate) fn namespaces(&self) -> Vec<String> {
        let marks = children(self.folder()).unwrap_or_default();
        let named =
            marks.iter().filter_map(|mark| mark.file_name()?.to_str()?.strip_prefix(NAMESPACE));
        named.map(Into::into).collect()
    }
}

impl Cache {
    /// The entry, if it is there and looks whole.
    pub(crate) fn open(&self, content: Content, digest: &Digest) -> Option<Entry> {
        self.open_member(content, digest, None)
    }

    /// The same, if the namespace has proved access to it.
    #[doc(hidden)]
    pub fn find(
        &self,
        content: Content,
        digest: &Digest,
        member: Option<&str>,
        namespace: &str,
    ) -> Option<Entry> {
        let tenant = Requester::Tenant { namespace: namespace.into(), file_roots: Vec::new() };
        self.open_member(content, digest, member).filter(|entry| entry.permits(&tenant))
    }

    /// Each member of an archive is an entry of its own, and so is its boot disk.
    pub(crate) fn open_member(
        &self,
        content: Content,
        digest: &Digest,
        member: Option<&str>,
    ) -> Option<Entry> {
        self.open_folder(content, digest, self.path(content, digest, member))
    }

    /// The entries that were made from one download.
    pub(crate) fn open_all_members(
        &self,
        content: Content,
        digest: &Digest,
    ) -> impl Iterator<Item = Entry> {
        let folders = children(&self.folder(content)).unwrap_or_default().into_iter();
        let ours = folders.filter(move |folder| digest_in(folder).as_ref() == Some(digest));
        ours.filter_map(move |folder| self.open_folder(content, digest, folder))
    }

    pub(super) fn open_folder(
        &self,
        content: Content,
        digest: &Digest,
        folder: PathBuf,
    ) -> Option<Entry> {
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
                let Some(digest) = digest_in(&folder) else { continue };
                let Ok(modified) = fs::metadata(&folder).and_then(|about| about.modified()) else {
                    continue;
                };
                let record: Option<Record> = read_json(&folder.join(RECORD));
                let path = folder.join(used_file(content));
                listed.push(Listed {
                    content,
                    disk: record.as_ref().and_then(|record| record.disk),
                    source: record.map(|record| record.source).unwrap_or_default(),
                    member: fs::read_to_string(folder.join(MEMBER)).ok(),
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
        let listed = self.list()?.into_iter().filter(|entry| entry.pinned);
        let marks = listed.map(|entry| (entry.folder().join(PINNED), entry.digest));
        let waiting = children(&self.root.join("pins")).explain(self.cannot_read())?;
        let waiting = waiting.iter().filter_map(|path| Some((path.clone(), digest_in(path)?)));
        let is_meant = |digest: &Digest| {
            digest.to_string().starts_with(start) || digest.hex().starts_with(start)
        };
        let meant: Vec<_> = marks.chain(waiting).filter(|(_, digest)| is_meant(digest)).collect();
        if meant.is_empty() || meant.iter().any(|(_, digest)| *digest != meant[0].1) {
            let message = format!("{} pinned entries start with `{start}`", meant.len());
            return Err(Cause::new(Reason::Invalid, message));
        }
        meant.iter().try_for_each(|(mark, _)| fs::remove_file(mark)).explain(self.cannot_write())
    }
}

pub(super) fn is_pinned(folder: &Path) -> bool {
    folder.join(PINNED).exists()
}

/// Each VM has a hard link to its base image.
pub(super) fn vms_on(disk: &Path) -> u64 {
    fs::metadata(disk).map_or(0, |about| about.nlink().saturating_sub(1))
}
