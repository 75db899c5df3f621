//! Opens a repository, or creates it.

use std::{
    error::Error,
    sync::{Arc, PoisonError},
};

use bytesize::ByteSize;
use nodeboot_api::{Cause, Reason};
use rustic_core::{
    ConfigOptions, Credentials, FileType, KeyOptions, OpenStatus, ReadBackend, RepositoryBackends,
    RepositoryOptions, RusticError, RusticResult,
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

/// Whether a key took the password, and then failed to decrypt the config.
fn is_config_undecryptable(error: &RusticError) -> bool {
    const MAC_CHECK_FAILED: &str = "C001";
    let cause = error.source().and_then(|cause| cause.downcast_ref::<Box<RusticError>>());
    cause.is_some_and(|cause| cause.is_code(MAC_CHECK_FAILED))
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
                Err(error) if is_config_undecryptable(&error) => unusable.push(id),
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

#[cfg(test)]
mod tests {
    use std::{fs, path::Path};

    use super::*;
    use crate::Folder;

    fn open(path: &Path, password: &str) -> Result<(), Reason> {
        let store = Arc::new(Folder { parent: path.parent().unwrap().into(), path: path.into() });
        let opened = Repository::open_or_create(store, password, Arc::default());
        opened.map(drop).map_err(|cause| cause.reason)
    }

    fn keys(path: &Path) -> Vec<String> {
        let entries = fs::read_dir(path.join("keys")).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    #[test]
    fn only_the_key_of_a_host_that_lost_the_race_to_create_it_is_removed() {
        let folder = tempfile::tempdir().unwrap();
        let create = |name, password| {
            let path = folder.path().join(name);
            open(&path, password).unwrap();
            (keys(&path).remove(0), path)
        };
        let (own, path) = create("winner", "sesame");
        let [loser, stranger] =
            [("loser", "sesame"), ("stranger", "other")].map(|(name, password)| {
                let (key, from) = create(name, password);
                fs::copy(from.join("keys").join(&key), path.join("keys").join(&key)).unwrap();
                key
            });
        open(&path, "sesame").unwrap();
        assert_eq!(
            [own, loser, stranger].map(|key| keys(&path).contains(&key)),
            [true, false, true]
        );
    }

    #[test]
    fn a_damaged_config_is_not_taken_for_a_wrong_password_and_costs_no_key() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("repository");
        open(&path, "sesame").unwrap();
        assert_eq!(open(&path, "wrong"), Err(Reason::WrongPassword));
        fs::write(path.join("config"), [7; 155]).unwrap();
        assert_eq!((open(&path, "sesame"), keys(&path).len()), (Err(Reason::BackupDamaged), 1));
    }
}
