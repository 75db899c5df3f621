//! A store, as rustic sees it.
//!
//! Rustic passes over a file that it cannot read, and saves the snapshot without it. So the first
//! failure of any kind is kept here, and nothing is written after it.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use bytes::Bytes;
use nodeboot_api::{Cause, Reason};
use rustic_core::{
    BytesList, ErrorKind, FileType, Id, ReadBackend, RusticError, RusticResult, WriteBackend,
};

use crate::{Progress, Store, damaged, lock::Validity};

pub(crate) struct Backend {
    pub store: Arc<dyn Store>,
    pub progress: Arc<Progress>,
    /// Of the lock that is held, if one is.
    pub lock: Mutex<Option<Validity>>,
    /// Hides the other keys.
    pub only_key: Mutex<Option<Id>>,
    pub failure: OnceLock<Cause>,
}

pub(crate) fn path_of(kind: FileType, id: &Id) -> String {
    let (folder, name) = (kind.dirname(), id.to_hex().to_string());
    match kind {
        FileType::Config => folder.into(),
        FileType::Pack => format!("{folder}/{}/{name}", &name[..2]),
        _ => format!("{folder}/{name}"),
    }
}

impl Backend {
    pub fn new(store: Arc<dyn Store>, progress: Arc<Progress>) -> Self {
        Self {
            store,
            progress,
            lock: Mutex::default(),
            only_key: Mutex::default(),
            failure: OnceLock::new(),
        }
    }

    /// Our own cause where there is one, as rustic's may only say that a channel has closed.
    pub fn explain<T>(&self, result: RusticResult<T>) -> Result<T, Cause> {
        result.map_err(|error| {
            self.failure.get().cloned().unwrap_or_else(|| damaged(error.display_log()))
        })
    }

    fn keep_failure<T>(&self, work: impl FnOnce() -> Result<T, Cause>) -> RusticResult<T> {
        self.progress.check().and_then(|()| work()).map_err(|cause| {
            RusticError::new(ErrorKind::Backend, &self.failure.get_or_init(|| cause).message)
        })
    }

    fn may_change(&self) -> Result<(), Cause> {
        self.failure.get().map_or(Ok(()), |cause| Err(cause.clone()))?;
        let lock = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        lock.as_ref().map_or(Ok(()), Validity::check)
    }

    fn read(&self, kind: FileType, id: &Id, part: Option<(u32, u32)>) -> RusticResult<Bytes> {
        let path = path_of(kind, id);
        let range =
            part.map(|(offset, length)| offset.into()..u64::from(offset) + u64::from(length));
        let bytes = self.keep_failure(|| self.store.read(&path, range))?;
        let is_whole =
            |bytes: &Vec<u8>| part.is_none_or(|(_, length)| bytes.len() == length as usize);
        // Not kept, since another host may just have forgotten a snapshot.
        let missing =
            || RusticError::new(ErrorKind::Backend, format!("{path} is missing or cut short"));
        bytes.filter(is_whole).map(Bytes::from).ok_or_else(missing)
    }
}

impl ReadBackend for Backend {
    fn location(&self) -> String {
        "the repository".into()
    }

    fn list_with_size(&self, kind: FileType) -> RusticResult<Vec<(Id, u32)>> {
        self.keep_failure(|| {
            if kind == FileType::Config {
                let config = self.store.read("config", None)?;
                return Ok(Vec::from_iter(config.map(|bytes| (Id::default(), bytes.len() as u32))));
            }
            let only_key = *self.only_key.lock().unwrap_or_else(PoisonError::into_inner);
            let files = self.store.list(kind.dirname())?.into_iter();
            let files =
                files.filter_map(|(name, size)| Some((name.parse().ok()?, size.try_into().ok()?)));
            Ok(files
                .filter(|(id, _)| kind != FileType::Key || only_key.is_none_or(|only| only == *id))
                .collect())
        })
    }

    fn read_full(&self, kind: FileType, id: &Id) -> RusticResult<Bytes> {
        self.read(kind, id, None)
    }

    fn read_partial(
        &self,
        kind: FileType,
        id: &Id,
        _: bool,
        offset: u32,
        length: u32,
    ) -> RusticResult<Bytes> {
        self.read(kind, id, Some((offset, length)))
    }

    fn warmup_path(&self, kind: FileType, id: &Id) -> String {
        path_of(kind, id)
    }
}

impl WriteBackend for Backend {
    fn write_bytes(
        &self,
        kind: FileType,
        id: &Id,
        _: bool,
        content: BytesList,
    ) -> RusticResult<()> {
        self.keep_failure(|| {
            self.may_change()?;
            match self.store.write(&path_of(kind, id), content.slice(), kind == FileType::Config)? {
                true => Ok(()),
                false => Err(Cause::new(Reason::NameTaken, "another host has just created it")),
            }
        })
    }

    fn remove(&self, kind: FileType, id: &Id, _: bool) -> RusticResult<()> {
        self.keep_failure(|| self.may_change().and_then(|()| self.store.remove(&path_of(kind, id))))
    }
}
