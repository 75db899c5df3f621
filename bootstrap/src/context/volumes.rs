//! Volumes: sparse raw files, each beside a note of whose it is.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use anyhow::{Context, ensure};
use nodeboot_api::{Attachment, Cause, Key, Reason, Size, StoredVolume, VolumeId};
use nodeboot_machine::Identity;
use nodeboot_worker::Report;

use crate::{durable, status_store::StatusStore};

/// The extension of a volume that is being restored.
const RESTORED: &str = "restored";

pub struct Volumes {
    /// The default pool has no name.
    pools: BTreeMap<Option<String>, PathBuf>,
    /// Keeps a list that was read earlier from being posted later.
    listing: Mutex<()>,
}

pub fn identity_of(volume: &VolumeId) -> Identity {
    let Key { namespace, name } = volume.instance.clone();
    Identity { site: volume.site.clone(), namespace, name }
}

fn id_of(identity: &Identity, volume: &str) -> VolumeId {
    let instance = Key::new(&identity.namespace, &identity.name);
    VolumeId { site: identity.site.clone(), instance, name: volume.to_owned() }
}

pub fn ensure_detached(volume: &VolumeId, store: &StatusStore) -> Result<(), Cause> {
    let has_it = |report: &Report| report.attached.contains(&volume.name);
    match store.read(|now| now.reports.get(&identity_of(volume)).is_some_and(has_it)) {
        true => Err(Cause::new(Reason::Pending, format!("the VM of {} has it", volume.instance))),
        false => Ok(()),
    }
}

fn file_name(identity: &Identity, volume: &str) -> String {
    format!("{}.{}.raw", identity.domain(), volume.replace('/', "-"))
}

impl Volumes {
    pub fn new(data_dir: &Path, named: &[(String, String)]) -> anyhow::Result<Self> {
        let mut pools = BTreeMap::from([(None, data_dir.join("volumes"))]);
        durable::create_dir_all(&pools[&None])?;
        for (name, folder) in named {
            let path = fs::canonicalize(folder)
                .with_context(|| format!("pool {name}: cannot use {folder}"))?;
            ensure!(path.is_dir(), "pool {name}: {folder} is not a folder");
            pools.insert(Some(name.clone()), path);
        }
        Ok(Self { pools, listing: Mutex::default() })
    }

    pub fn path(&self, identity: &Identity, volume: &Attachment) -> Result<PathBuf, Cause> {
        // Data is never moved, so a file that exists decides.
        if let Some(existing) = self.find(identity, &volume.name) {
            return Ok(existing);
        }
        let pool = self.pools.get(&volume.pool).ok_or_else(|| {
            let pool = volume.pool.as_deref().unwrap_or_default();
            Cause::new(
                Reason::HostError,
                format!(
                    "this host has no pool {pool}\nhint: start its daemon with --pool {pool}=DIR"
                ),
            )
        })?;
        Ok(pool.join(file_name(identity, &volume.name)))
    }

    /// Fails if a pool is unknown, or if an empty volume would stand in for data.
    pub fn check(&self, identity: &Identity, volumes: &[Attachment]) -> Result<(), Cause> {
        for volume in volumes {
            let (path, name) = (self.path(identity, volume)?, &volume.name);
            if path.exists() || self.to_adopt(identity, volume).is_some() {
                continue;
            }
            if volume.exists || volume.adopt_from.is_some() {
                let hint = "hint: put the file back, or get it from a backup with `nodeboot restore` or a NodeOperation with `restore: {}`; to start empty, remove the NodeConfig and then the volume";
                let message = format!("volume {name} is missing from {}\n{hint}", path.display());
                return Err(Cause::new(Reason::VolumeLost, message));
            }
            if volume.restore.is_some() {
                return Err(Cause::new(
                    Reason::Restoring,
                    format!("volume {name} has yet to be restored"),
                ));
            }
            if let Some(copy) = self.copy_without_note(identity, name) {
                let message = format!(
                    "volume {name} would start empty, and {} may be its data\nhint: rename that to {} to use it, or move it away",
                    copy.display(),
                    file_name(identity, name)
                );
                return Err(Cause::new(Reason::VolumeConflict, message));
            }
        }
        Ok(())
    }

    /// The other site's volume that a new one is to take over, with its file.
    fn to_adopt(&self, identity: &Identity, volume: &Attachment) -> Option<(VolumeId, PathBuf)> {
        let site = volume.adopt_from.clone().filter(|_| !volume.exists)?;
        let foreign = Identity { site, ..identity.clone() };
        let path = self.find(&foreign, &volume.name)?;
        Some((id_of(&foreign, &volume.name), path))
    }

    /// A file that was copied here without its `.json`, and is named as this volume would be at another site.
    fn copy_without_note(&self, identity: &Identity, volume: &str) -> Option<PathBuf> {
        fn without_hash(file: &str) -> Option<(&str, &str)> {
            let (domain, volume) = file.split_once('.')?;
            Some((domain.rsplit_once('-')?.0, volume))
        }
        let own = file_name(identity, volume);
        self.files("raw").find(|data| {
            let name = data.file_name().and_then(|name| name.to_str());
            name.and_then(without_hash) == without_hash(&own)
                && !data.with_extension("json").exists()
        })
    }

    pub fn find(&self, identity: &Identity, volume: &str) -> Option<PathBuf> {
        let name = file_name(identity, volume);
        self.pools.values().map(|pool| pool.join(&name)).find(|path| path.exists())
    }

    fn files(&self, extension: &str) -> impl Iterator<Item = PathBuf> {
        let entries = self.pools.values().flat_map(fs::read_dir).flatten().flatten();
        entries
            .map(|entry| entry.path())
            .filter(move |path| path.extension().is_some_and(|its| its == extension))
    }

    /// Where a restore writes the volume before it takes its place.
    pub fn restored_path(
        &self,
        identity: &Identity,
        volume: &Attachment,
    ) -> Result<PathBuf, Cause> {
        Ok(self.path(identity, volume)?.with_extension(RESTORED))
    }

    /// The restored files that wait to take their places, each with its volume's name.
    pub fn restored(&self, identity: &Identity) -> impl Iterator<Item = (String, PathBuf)> {
        let stem = format!("{}.", identity.domain());
        self.files(RESTORED).filter_map(move |path| {
            Some((path.file_stem()?.to_str()?.strip_prefix(&stem)?.to_owned(), path))
        })
    }

    /// The VM must be off, or not have these volumes.
    pub fn swap_in_restored(&self, identity: &Identity, store: &StatusStore) -> Result<(), Cause> {
        for (name, restored) in Vec::from_iter(self.restored(identity)) {
            durable::write(&restored.with_extension("json"), &id_of(identity, &name))?;
            fs::rename(&restored, restored.with_extension("raw"))?;
        }
        self.pools.values().try_for_each(|pool| durable::sync_folder(pool))?;
        self.publish(store);
        Ok(())
    }

    /// Makes or grows each, and notes that it exists.
    pub fn provide(
        &self,
        identity: &Identity,
        volumes: &mut [Attachment],
        store: &StatusStore,
    ) -> Result<(), Cause> {
        if volumes.is_empty() {
            return Ok(());
        }
        let provided = self.check(identity, volumes).and_then(|()| {
            volumes.iter_mut().try_for_each(|volume| {
                let id = id_of(identity, &volume.name);
                if self.find(identity, &volume.name).is_none()
                    && let Some((foreign, data)) = self.to_adopt(identity, volume)
                {
                    ensure_detached(&foreign, store)?;
                    adopt(&data, &data.with_file_name(file_name(identity, &volume.name)), &id)?;
                }
                make(&self.path(identity, volume)?, &id, volume.size)?;
                volume.exists = true;
                Ok(())
            })
        });
        self.publish(store);
        provided
    }

    /// The named ones, with their folders.
    pub fn pools(&self) -> impl Iterator<Item = (&String, &PathBuf)> {
        self.pools.iter().filter_map(|(name, folder)| Some((name.as_ref()?, folder)))
    }

    pub fn delete(&self, volume: &VolumeId, store: &StatusStore) -> Result<(), Cause> {
        ensure_detached(volume, store)?;
        self.erase(&identity_of(volume), &volume.name, store)
    }

    /// For a volume that a move brings. It has no length yet.
    pub fn create(&self, identity: &Identity, volume: &Attachment) -> Result<File, Cause> {
        let path = self.path(identity, volume)?;
        if path.exists() {
            return Err(Cause::new(
                Reason::VolumeConflict,
                format!("it has volume {} already", volume.name),
            ));
        }
        make(&path, &id_of(identity, &volume.name), Size(0))?;
        Ok(File::options().write(true).open(path)?)
    }

    /// Whether or not a VM has it.
    pub fn erase(
        &self,
        identity: &Identity,
        volume: &str,
        store: &StatusStore,
    ) -> Result<(), Cause> {
        for pool in self.pools.values() {
            let data = pool.join(file_name(identity, volume));
            let files =
                ["raw", "new", RESTORED, "json"].map(|extension| data.with_extension(extension));
            files.iter().filter(|path| path.exists()).try_for_each(fs::remove_file)?;
            durable::sync_folder(pool)?;
        }
        self.publish(store);
        Ok(())
    }

    /// Says whether the list has changed.
    pub fn publish(&self, store: &StatusStore) -> bool {
        let _alone = self.listing.lock().unwrap_or_else(PoisonError::into_inner);
        let stored = self.files("raw").filter_map(|data| {
            let id = durable::read(&data.with_extension("json")).ok()??;
            Some((id, Size(fs::metadata(data).ok()?.len())))
        });
        let by_id: BTreeMap<VolumeId, Size> = stored.collect();
        let volumes: Vec<_> =
            by_id.into_iter().map(|(id, size)| StoredVolume { id, size, claimed: false }).collect();
        store.change(|now| std::mem::replace(&mut now.volumes, volumes) != now.volumes)
    }
}

/// The data has a note beside it at every moment.
fn adopt(from: &Path, to: &Path, id: &VolumeId) -> io::Result<()> {
    durable::write(&to.with_extension("json"), id)?;
    fs::rename(from, to)?;
    durable::sync_folder(to.parent().unwrap_or(to))?;
    fs::remove_file(from.with_extension("json"))
}

fn make(path: &Path, id: &VolumeId, size: Size) -> io::Result<()> {
    let note = path.with_extension("json");
    if !note.exists() {
        durable::write(&note, id)?;
    }
    let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;
    if file.metadata()?.len() < size.0 {
        file.set_len(size.0.next_multiple_of(512))?;
    }
    file.sync_all()?;
    durable::sync_folder(path.parent().unwrap_or(path))
}
