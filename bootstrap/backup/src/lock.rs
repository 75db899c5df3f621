//! Restic's locks, which rustic does not take. They keep pruning, ours or restic's, from all other work.
//!
//! A holder writes its lock, then looks at the others'. Ours are written anew every few seconds,
//! under a new name, so one that stays is stale whatever anybody's clock says.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError, mpsc},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use aes256ctr_poly1305aes::{Aes256CtrPoly1305Aes, aead::Aead};
use jiff::{SignedDuration, Timestamp};
use nodeboot_api::{Cause, Reason};
use rustic_core::repofile::MasterKey;
use serde::{Deserialize, Serialize};

use crate::{Progress, Store, damaged, sha256};

const REFRESH_EVERY: Duration = Duration::from_secs(5);
/// A holder that has not refreshed for this long changes nothing more.
const VALID_FOR: Duration = Duration::from_secs(45);
const STALE_AFTER: Duration = Duration::from_secs(90);
/// Restic's own rule, for its own locks.
const RESTICS_STALE_AFTER: SignedDuration = SignedDuration::from_mins(30);
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// Others wait while pruning does, so it gives up and leaves the work to a later backup.
const EXCLUSIVE_WAIT: Duration = Duration::from_secs(120);
const OUR_USER: &str = "nodeboot";
const NONCE: usize = 16;
/// The first byte of a file that is compressed with zstd.
const COMPRESSED: u8 = 2;

#[derive(Clone, Serialize, Deserialize)]
struct LockFile {
    time: Timestamp,
    exclusive: bool,
    #[serde(default)]
    hostname: String,
    #[serde(default)]
    username: String,
    #[serde(default)]
    pid: u32,
}

#[derive(Clone)]
pub(crate) struct Locks {
    store: Arc<dyn Store>,
    key: [u8; 64],
}

/// Until when a lock is known to be ours.
#[derive(Clone)]
pub(crate) struct Validity(Arc<Mutex<Instant>>);

impl Validity {
    pub fn check(&self) -> Result<(), Cause> {
        let until = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let lost = || {
            Cause::new(
                Reason::RepositoryUnavailable,
                "its lock on the repository could not be kept",
            )
        };
        (Instant::now() < until).then_some(()).ok_or_else(lost)
    }
}

/// It is released when it is dropped.
pub(crate) struct Lock {
    pub validity: Validity,
    /// The names that it has had.
    names: Arc<Mutex<Vec<String>>>,
    refresher: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.refresher.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl Locks {
    pub fn new(
        store: Arc<dyn Store>,
        MasterKey { mac, encrypt }: MasterKey,
    ) -> Result<Self, Cause> {
        let key = [encrypt, mac.k, mac.r]
            .concat()
            .try_into()
            .map_err(|_| damaged("its key is malformed"))?;
        Ok(Self { store, key })
    }

    /// Waits for as long as somebody prunes.
    pub fn shared(&self, progress: &Progress) -> Result<Lock, Cause> {
        let mut seen = BTreeMap::new();
        loop {
            let lock = self.hold(false)?;
            if self
                .others(&lock, &mut seen)?
                .iter()
                .all(|other| other.as_ref().is_some_and(|other| !other.exclusive))
            {
                return Ok(lock);
            }
            drop(lock);
            progress.check()?;
            thread::sleep(LOOK_EVERY);
        }
    }

    /// Absent if somebody else prunes, or others go on working for long.
    pub fn exclusive(&self, progress: &Progress) -> Result<Option<Lock>, Cause> {
        let (lock, began, mut seen) = (self.hold(true)?, Instant::now(), BTreeMap::new());
        loop {
            let others = self.others(&lock, &mut seen)?;
            if others.is_empty() {
                return Ok(Some(lock));
            }
            if others.iter().flatten().any(|other| other.exclusive)
                || began.elapsed() > EXCLUSIVE_WAIT
            {
                return Ok(None);
            }
            progress.check()?;
            thread::sleep(LOOK_EVERY);
        }
    }

    fn hold(&self, exclusive: bool) -> Result<Lock, Cause> {
        let validity = Validity(Arc::new(Mutex::new(Instant::now() + VALID_FOR)));
        let names = Arc::new(Mutex::new(Vec::new()));
        let mut current = self.write(exclusive, &names)?;
        let ((stop, stopped), locks) = (mpsc::channel(), self.clone());
        let (valid, all) = (validity.clone(), names.clone());
        let thread = thread::Builder::new().spawn(move || {
            while stopped.recv_timeout(REFRESH_EVERY) == Err(mpsc::RecvTimeoutError::Timeout) {
                let began = Instant::now();
                let Ok(new) = locks.write(exclusive, &all) else { continue };
                // Once it has lapsed, somebody may have acted as if it were gone.
                if valid.check().is_ok() {
                    *valid.0.lock().unwrap_or_else(PoisonError::into_inner) = began + VALID_FOR;
                }
                locks.remove(&std::mem::replace(&mut current, new));
            }
            locks.remove(&current);
        })?;
        Ok(Lock { validity, names, refresher: Some((stop, thread)) })
    }

    fn write(&self, exclusive: bool, names: &Mutex<Vec<String>>) -> Result<String, Cause> {
        let hostname = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let (username, pid) = (OUR_USER.into(), std::process::id());
        let bytes =
            self.seal(&LockFile { time: Timestamp::now(), exclusive, hostname, username, pid });
        let bytes = bytes.ok_or_else(|| Cause::new(Reason::HostError, "cannot encrypt a lock"))?;
        let name = sha256(&bytes);
        names.lock().unwrap_or_else(PoisonError::into_inner).push(name.clone());
        self.store.write(&format!("locks/{name}"), &[bytes.into()], false).map(|_| name)
    }

    /// One that cannot be removed goes stale.
    fn remove(&self, name: &str) {
        let _ = self.store.remove(&format!("locks/{name}"));
    }

    /// Those that are not stale. One that has just gone is `None`, as its holder may have written
    /// another that the listing has missed. `seen` has when each was first listed.
    fn others(
        &self,
        own: &Lock,
        seen: &mut BTreeMap<String, Instant>,
    ) -> Result<Vec<Option<LockFile>>, Cause> {
        let mut others = Vec::new();
        for (name, _) in self.store.list("locks")? {
            let is_own = own.names.lock().unwrap_or_else(PoisonError::into_inner).contains(&name);
            if is_own || name.parse::<rustic_core::Id>().is_err() {
                continue;
            }
            let Some(bytes) = self.store.read(&format!("locks/{name}"), None)? else {
                others.push(None);
                continue;
            };
            let other = self.open(&bytes).unwrap_or_else(Self::unknown);
            let first_seen = *seen.entry(name.clone()).or_insert_with(Instant::now);
            let is_stale = match other.username.as_str() {
                OUR_USER => first_seen.elapsed() > STALE_AFTER,
                _ => Timestamp::now().duration_since(other.time) > RESTICS_STALE_AFTER,
            };
            if is_stale { self.remove(&name) } else { others.push(Some(other)) }
        }
        Ok(others)
    }

    /// Stands for one that cannot be read: it may be exclusive, and goes stale as ours do.
    fn unknown() -> LockFile {
        LockFile {
            time: Timestamp::now(),
            exclusive: true,
            hostname: String::new(),
            username: OUR_USER.into(),
            pid: 0,
        }
    }

    fn seal(&self, file: &LockFile) -> Option<Vec<u8>> {
        let mut nonce = [0; NONCE];
        aws_lc_rs::rand::fill(&mut nonce).ok()?;
        let json = serde_json::to_vec(file).ok()?;
        Some([nonce.into(), self.cipher().encrypt(&nonce.into(), &json[..]).ok()?].concat())
    }

    fn open(&self, bytes: &[u8]) -> Option<LockFile> {
        let (nonce, rest) = bytes.split_first_chunk::<NONCE>()?;
        match &self.cipher().decrypt(nonce.into(), rest).ok()?[..] {
            [COMPRESSED, packed @ ..] => {
                serde_json::from_reader(zstd::Decoder::new(packed).ok()?).ok()
            }
            json => serde_json::from_slice(json).ok(),
        }
    }

    fn cipher(&self) -> Aes256CtrPoly1305Aes {
        Aes256CtrPoly1305Aes::new(&self.key.into())
    }
}
