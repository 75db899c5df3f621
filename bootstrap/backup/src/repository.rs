//! Opens a repository, or creates it.

use std::sync::{Arc, PoisonError};

use bytesize::ByteSize;
use nodeboot_api::{Cause, Reason};
use rustic_core::{
    ConfigOptions, Credentials, FileType, KeyOptions, OpenStatus, ReadBackend, RepositoryBackends,
    RepositoryOptions, RusticResult,
    repofile::{Chunker, MasterKey},
};

use crate::{
    Progress, Store,
    backend::{Backend, path_of},
    damaged,
    lock::{Lock, Locks},
    sparse_tar::CHUNK,
};

/// About five are in memory at once.
const PACK_SIZE: ByteSize = ByteSize::mib(16);

pub struct Repository {
    store: Arc<dyn Store>,
    key: MasterKey,
    pub(crate) locks: Locks,
    pub(crate) progress: Arc<Progress>,
}

/// One use of a repository, which ends at its first failure.
pub(crate) struct Session {
    pub backend: Arc<Backend>,
    pub rustic: rustic_core::Repository<OpenStatus>,
}

fn unopened(backend: &Arc<Backend>) -> RusticResult<rustic_core::Repository<()>> {
    let backends = RepositoryBackends::new(backend.clone(), None);
    rustic_core::Repository::new(&RepositoryOptions::default().no_cache(true), &backends)
}

impl Repository {
    /// Absent if there is none at that place.
    pub fn open(
        store: Arc<dyn Store>,
        password: &str,
        progress: Arc<Progress>,
    ) -> Result<Option<Self>, Cause> {
        let backend = Arc::new(Backend::new(store.clone(), progress.clone()));
        if backend.explain(backend.list(FileType::Config))?.is_empty() {
            return Ok(None);
        }
        let (mut key, mut unusable) = (None, Vec::new());
        for id in backend.explain(backend.list(FileType::Key))? {
            *backend.only_key.lock().unwrap_or_else(PoisonError::into_inner) = Some(id);
            match unopened(&backend).and_then(|one| one.open(&Credentials::password(password))) {
                Ok(opened) => key = Some(opened.key()),
                // It has our password, and does not decrypt the config.
                Err(error) if error.is_code("C001") => unusable.push(id),
                Err(_) => backend.failure.get().map_or(Ok(()), |cause| Err(cause.clone()))?,
            }
        }
        let Some(key) = key else {
            let wrong = "the password opens none of the repository's keys\nhint: check `password` in the Secret";
            return Err(if unusable.is_empty() {
                Cause::new(Reason::WrongPassword, wrong)
            } else {
                damaged("its config cannot be read")
            });
        };
        // A host that loses the race to create a repository leaves one, and restic would stop at it.
        unusable.iter().for_each(|id| _ = store.remove(&path_of(FileType::Key, id)));
        Self::new(store, key, progress).map(Some)
    }

    pub fn open_or_create(
        store: Arc<dyn Store>,
        password: &str,
        progress: Arc<Progress>,
    ) -> Result<Self, Cause> {
        let open = || Self::open(store.clone(), password, progress.clone());
        if let Some(repository) = open()? {
            return Ok(repository);
        }
        if !store.list(FileType::Snapshot.dirname())?.is_empty() {
            return open()?.ok_or_else(|| damaged("it has backups, and its config is missing"));
        }
        let backend = Arc::new(Backend::new(store.clone(), progress.clone()));
        let mut config = ConfigOptions::default();
        (config.set_chunker, config.set_chunk_size) =
            (Some(Chunker::FixedSize), Some(ByteSize(CHUNK)));
        (config.set_datapack_size, config.set_datapack_growfactor) = (Some(PACK_SIZE), Some(0));
        let created = unopened(&backend).and_then(|one| {
            one.init(&Credentials::password(password), &KeyOptions::default(), &config)
        });
        match created {
            Ok(created) => Self::new(store.clone(), created.key(), progress.clone()),
            // Another host may have got there first. Opening that removes our key.
            Err(error) => open()?.map_or_else(|| backend.explain(Err(error)), Ok),
        }
    }

    fn new(store: Arc<dyn Store>, key: MasterKey, progress: Arc<Progress>) -> Result<Self, Cause> {
        Ok(Self { locks: Locks::new(store.clone(), key.clone())?, store, key, progress })
    }

    pub(crate) fn session(&self, lock: Option<&Lock>) -> Result<Session, Cause> {
        let backend = Arc::new(Backend::new(self.store.clone(), self.progress.clone()));
        *backend.lock.lock().unwrap_or_else(PoisonError::into_inner) =
            lock.map(|lock| lock.validity.clone());
        let rustic =
            unopened(&backend).and_then(|one| one.open(&Credentials::Masterkey(self.key.clone())));
        Ok(Session { rustic: backend.explain(rustic)?, backend })
    }
}
