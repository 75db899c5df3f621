//! An instance's folder.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use nodeboot_machine::{Folder, Identity};
use nodeboot_worker::Record;

use crate::durable;

#[derive(Clone)]
pub struct InstanceDir(pub PathBuf);

impl InstanceDir {
    pub fn all_in(data_dir: &Path) -> PathBuf {
        data_dir.join("instances")
    }

    pub fn of(data_dir: &Path, identity: &Identity) -> Self {
        Self(Self::all_in(data_dir).join(identity.domain()))
    }

    pub fn record(&self) -> PathBuf {
        self.0.join("record.json")
    }

    pub fn write(&self, record: &Record) -> io::Result<()> {
        let is_new = !self.record().exists();
        fs::create_dir_all(&self.0)?;
        durable::write(&self.record(), record)?;
        self.0.parent().filter(|_| is_new).map_or(Ok(()), durable::sync_folder)
    }

    pub fn remove(&self) -> io::Result<()> {
        if self.0.exists() {
            fs::remove_dir_all(&self.0)?;
        }
        self.0.parent().map_or(Ok(()), durable::sync_folder)
    }

    pub fn vm(&self) -> Folder {
        Folder(self.0.join("vm"))
    }

    /// The logs of the VM that was last replaced, with secrets masked.
    pub fn previous(&self) -> Folder {
        Folder(self.0.join("previous"))
    }
}
