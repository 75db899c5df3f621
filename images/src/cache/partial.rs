//! The folder in which one process at a time builds an entry.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::PathBuf,
    time::Duration,
};

use nodeboot_api::{Cause, Digest, Reason, Transfer};
use serde::{Deserialize, Serialize};

use super::{
    Cache, Entry, Grant, Record, children,
    entry::{DISK, DOWNLOAD, MEMBER, PINNED, RECORD, mark},
    is_still, read_json,
};
use crate::{Content, Progress, failure::Explain, origin::Validator};

const RESUME: &str = "resume.json";
/// How often a waiter tells of the other process's progress, and may be told to stop.
const LOOK_EVERY: Duration = Duration::from_millis(50);

pub(crate) struct Partial<'a> {
    cache: &'a Cache,
    folder: PathBuf,
    lock: File,
}

/// What the bytes kept so far are the start of.
#[derive(Serialize, Deserialize)]
struct Resume {
    validator: Option<Validator>,
    total: Option<u64>,
    /// The kept bytes were not synced, so only a digest can vouch for them after a reboot.
    boot: String,
}

impl Cache {
    /// Waits until no other process is building `name`.
    pub(crate) fn claim(&self, name: &str, progress: Progress) -> Result<Partial<'_>, Cause> {
        let parent = self.root.join("partial");
        let folder = parent.join(name);
        fs::create_dir_all(&parent).explain(self.cannot_write())?;
        loop {
            let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
            let lock = match made.and_then(|()| File::open(&folder)) {
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::NotFound | io::ErrorKind::AlreadyExists
                    ) && parent.exists() =>
                {
                    continue;
                }
                opened => opened.explain(self.cannot_write())?,
            };
            match lock.try_lock() {
                Ok(()) if is_still(&folder, &lock) => {
                    return Ok(Partial { cache: self, folder, lock });
                }
                Ok(()) => continue,
                Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(error)) => return Err(error).explain(self.cannot_write()),
            }
            let bytes = fs::metadata(folder.join(DOWNLOAD)).map_or(0, |about| about.len());
            let total = read_json::<Resume>(&folder.join(RESUME)).and_then(|resume| resume.total);
            if !progress(Transfer { bytes, total }) {
                return Err(Partial::stopped());
            }
            std::thread::sleep(LOOK_EVERY);
        }
    }
}

impl Partial<'_> {
    pub fn stopped() -> Cause {
        Cause::new(Reason::Stopped, "the download is no longer wanted")
    }

    pub fn download(&self) -> PathBuf {
        self.folder.join(DOWNLOAD)
    }

    pub fn disk(&self) -> PathBuf {
        self.folder.join(DISK)
    }

    /// For a disk on its way to being converted.
    pub fn converted(&self) -> PathBuf {
        self.folder.join("converted")
    }

    /// How many bytes can be kept, and the version that they are of.
    pub fn resumable(&self, has_digest: bool) -> Option<(u64, Validator)> {
        let resume: Resume = read_json(&self.folder.join(RESUME))?;
        let length = fs::metadata(self.download()).ok()?.len();
        // Asking for the last byte again shows that the file is still the same.
        let kept = length.min(resume.total.unwrap_or(u64::MAX).saturating_sub(1));
        let sound = (has_digest || resume.boot == boot_id()) && kept > 0;
        sound.then_some((kept, resume.validator?))
    }

    /// Drops everything but the first `kept` bytes of the download.
    pub fn begin(
        &self,
        kept: u64,
        validator: Option<Validator>,
        total: Option<u64>,
    ) -> io::Result<()> {
        let is_stale = |path: &&PathBuf| kept == 0 || **path != self.download();
        children(&self.folder)?.iter().filter(is_stale).try_for_each(fs::remove_file)?;

        let resume = Resume { validator, total, boot: boot_id() };
        fs::write(self.folder.join(RESUME), serde_json::to_vec(&resume)?)
    }

    /// Keeps the download for a later try, and nothing made from it.
    pub fn pause(self) {
        let _ = fs::remove_file(self.disk());
        if !self.download().exists() {
            self.discard();
        }
    }

    pub fn discard(self) {
        let _ = fs::remove_dir_all(&self.folder);
    }

    /// Makes it the entry for `digest`. If there is one already, that gains the grant.
    pub fn commit(
        self,
        content: Content,
        digest: &Digest,
        record: Record,
        grant: &Grant,
    ) -> Result<Entry, Cause> {
        self.commit_member(content, digest, None, record, grant)
    }

    pub fn commit_member(
        self,
        content: Content,
        digest: &Digest,
        member: Option<&str>,
        record: Record,
        grant: &Grant,
    ) -> Result<Entry, Cause> {
        let cache = self.cache;
        let committed = self.move_into_place(content, digest, member, record, grant);
        let entry = committed.explain(cache.cannot_write());
        if is_still(&self.folder, &self.lock) {
            self.discard();
        }
        entry
    }

    fn move_into_place(
        &self,
        content: Content,
        digest: &Digest,
        member: Option<&str>,
        record: Record,
        grant: &Grant,
    ) -> io::Result<Entry> {
        let (cache, parent) = (self.cache, self.cache.folder(content));
        let folder = cache.path(content, digest, member);
        let (existing, pin) =
            (|| cache.open_member(content, digest, member), cache.waiting_pin(&folder));
        member.map_or(Ok(()), |path| fs::write(self.folder.join(MEMBER), path))?;
        fs::remove_file(self.folder.join(RESUME))?;
        fs::write(self.folder.join(RECORD), serde_json::to_vec_pretty(&record)?)?;
        for path in children(&self.folder)? {
            fs::set_permissions(&path, fs::Permissions::from_mode(0o444))?;
        }
        grant.record_in(&self.folder)?;
        fs::create_dir_all(&parent)?;
        File::open(self.folder.join(RECORD))?.sync_all()?;
        self.lock.sync_all()?;
        loop {
            if let Some(existing) = existing() {
                return grant.record_in(&existing.folder).map(|()| existing);
            }
            if pin.exists() {
                mark(&self.folder, PINNED).and_then(|()| self.lock.sync_all())?;
            }
            match fs::rename(&self.folder, &folder) {
                Ok(()) => break,
                Err(error) if error.kind() != io::ErrorKind::DirectoryNotEmpty => {
                    return Err(error);
                }
                Err(_) if existing().is_some() => {}
                Err(_) => drop(cache.set_aside(&folder)?),
            }
        }
        File::open(&parent)?.sync_all()?;
        let _ = fs::remove_file(pin);
        let lock = self.lock.try_clone()?;
        lock.lock_shared()?;
        Ok(Entry { folder, content, record, lock, digest: digest.clone() })
    }
}

fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}
