//! Which restic snapshots are whose backups. A snapshot's host is `INSTANCE.NAMESPACE`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use nodeboot_api::{Backup, BackupInfo, BackupRef, Cause, Key, Reason, Size};
use pariter::IteratorExt;
use rustic_core::{
    FileType, ReadBackend,
    repofile::{SnapshotFile, SnapshotId},
};

use crate::{Repository, damaged, repository::Session};

/// The tag of a snapshot that has this layout.
pub(crate) const FORMAT: &str = "nodeboot/v1";
/// Requests to a bucket mostly wait.
pub(crate) const PARALLEL_READS: usize = 8;
/// As restic shows an id.
const SHORT_ID: usize = 8;

pub(crate) struct Snapshots {
    /// Ours, oldest first.
    pub all: Vec<(Backup, SnapshotFile)>,
    /// One that cannot be read may be anybody's.
    pub unreadable: Option<Cause>,
}

pub(crate) fn tag<'a>(snapshot: &'a SnapshotFile, name: &'a str) -> impl Iterator<Item = &'a str> {
    snapshot.tags.iter().filter_map(move |tag| tag.strip_prefix(name)?.strip_prefix('='))
}

pub(crate) fn backup_of(snapshot: &SnapshotFile) -> Option<Backup> {
    let (name, namespace) =
        snapshot.hostname.rsplit_once('.').filter(|_| snapshot.tags.contains(FORMAT))?;
    let volumes = tag(snapshot, "volume").map(|volume| {
        let (name, size) = volume.split_once(':')?;
        Some((name.into(), Size(size.parse().ok()?)))
    });
    // The API server keeps whole seconds, and what comes back must compare equal.
    let time = jiff::Timestamp::from_second(snapshot.time.timestamp().as_second()).ok()?;
    Some(Backup {
        instance: Key::new(namespace, name),
        info: BackupInfo { id: snapshot.id.to_hex()[..SHORT_ID].into(), time: Time(time) },
        site: tag(snapshot, "site").next()?.into(),
        volumes: volumes.collect::<Option<_>>()?,
        is_clean: snapshot.tags.contains("clean"),
    })
}

impl Session {
    pub fn snapshots(&self) -> Result<Snapshots, Cause> {
        let list = || self.backend.explain(self.backend.list(FileType::Snapshot));
        let read = |id| {
            let own = SnapshotId::from(id);
            (
                id,
                self.rustic
                    .get_file::<SnapshotFile>(&own)
                    .map(|file| SnapshotFile { id: own, ..file }),
            )
        };
        let ids = list()?.into_iter();
        let files = std::thread::scope(|scope| {
            Vec::from_iter(ids.parallel_map_scoped_custom(
                scope,
                |options| options.threads(PARALLEL_READS),
                read,
            ))
        });
        let mut snapshots = Snapshots { all: Vec::new(), unreadable: None };
        for (id, file) in files {
            match file {
                Ok(file) => snapshots.all.extend(backup_of(&file).map(|backup| (backup, file))),
                Err(_) if let Some(cause) = self.backend.failure.get() => return Err(cause.clone()),
                // Unless another host has just forgotten it.
                Err(_) if list()?.contains(&id) => {
                    snapshots.unreadable =
                        Some(damaged(format!("the snapshot {id} cannot be read")))
                }
                Err(_) => {}
            }
        }
        snapshots.all.sort_by_key(|(_, file)| file.time.timestamp());
        Ok(snapshots)
    }
}

impl Snapshots {
    pub fn find(
        &self,
        instance: &Key,
        wanted: &BackupRef,
    ) -> Result<&(Backup, SnapshotFile), Cause> {
        let mut own = self.all.iter().rev().filter(|(backup, _)| backup.instance == *instance);
        let (found, which) = match wanted {
            BackupRef::Id(id) => {
                (own.find(|(_, file)| file.id.to_hex().starts_with(id)), format!(" {id}"))
            }
            _ => (own.next().filter(|_| self.unreadable.is_none()), String::new()),
        };
        found.ok_or_else(|| {
            self.unreadable.clone().unwrap_or_else(|| {
                missing(format!("the repository has no backup{which} of {instance}"))
            })
        })
    }
}

pub fn missing(what: impl std::fmt::Display) -> Cause {
    let hint =
        "hint: `nodeboot backups` lists those that it has; a volume without `restore` starts empty";
    Cause::new(Reason::BackupMissing, format!("{what}\n{hint}"))
}

impl Repository {
    /// Those of one namespace, oldest first.
    pub fn backups(&self, namespace: &str) -> Result<Vec<Backup>, Cause> {
        let all = self.session(None)?.snapshots()?.all.into_iter().map(|(backup, _)| backup);
        Ok(all.filter(|backup| backup.instance.namespace == namespace).collect())
    }
}
