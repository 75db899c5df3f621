//! The files of a VM's folder that go with it to another host.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Error, Folder, Format, Log, error::Explain, folder::link};

/// No name comes from the other host, so none can lead out of the folder.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FolderFile {
    Base(Format),
    Container(usize),
    Seed,
    Ignition,
    Peers,
    Root,
    Nvram,
    /// With its age, once it has been rotated.
    Log(Log, Option<usize>),
    /// Only until it is handed to libvirt.
    Tpm,
}

#[doc(hidden)]
impl Folder {
    pub fn path_of(&self, file: FolderFile) -> PathBuf {
        match file {
            FolderFile::Base(format) => self.base(format),
            FolderFile::Container(index) => self.container(index),
            FolderFile::Seed => self.seed(),
            FolderFile::Ignition => self.ignition(),
            FolderFile::Peers => self.peers(),
            FolderFile::Root => self.root(),
            FolderFile::Nvram => self.nvram(),
            FolderFile::Tpm => self.0.join("tpm.state"),
            FolderFile::Log(log, None) => self.log(log),
            FolderFile::Log(log, Some(age)) => self.0.join(format!("{}.{age}", log.file_name())),
        }
    }

    /// Those that its guest cannot change.
    pub fn read_only_files(&self, base: Format, containers: usize) -> Vec<FolderFile> {
        let optional = [FolderFile::Ignition, FolderFile::Peers]
            .into_iter()
            .filter(|file| self.path_of(*file).exists());
        let always = [FolderFile::Base(base), FolderFile::Seed].into_iter();
        always.chain((0..containers).map(FolderFile::Container)).chain(optional).collect()
    }

    pub fn log_files(&self) -> Vec<FolderFile> {
        let parts = |log| {
            (0..self.log_parts(log).len())
                .map(move |part| FolderFile::Log(log, part.checked_sub(1)))
        };
        [Log::Console, Log::Init, Log::Report].into_iter().flat_map(parts).collect()
    }

    pub fn create_empty(&self, qemu_group: Option<u32>) -> io::Result<()> {
        self.make(qemu_group)
    }

    pub fn create_file(&self, file: FolderFile) -> io::Result<File> {
        // Libvirt does not hand these to QEMU's user.
        let is_shared =
            matches!(file, FolderFile::Base(_) | FolderFile::Container(_) | FolderFile::Peers);
        File::options()
            .write(true)
            .create_new(true)
            .mode(if is_shared { 0o644 } else { 0o600 })
            .open(self.path_of(file))
    }

    pub fn link_file(&self, file: FolderFile, cached: &Path) -> io::Result<()> {
        link(cached, &self.path_of(file))
    }

    /// Refuses a root disk that would have QEMU open a file of the sender's choice.
    pub fn check_root(&self) -> Result<(), Error> {
        const INCOMPATIBLE_FEATURES: u64 = 72;
        const EXTERNAL_DATA_FILE: u64 = 1 << 2;
        let mut features = [0; 8];
        let read = File::open(self.root())
            .and_then(|root| root.read_exact_at(&mut features, INCOMPATIBLE_FEATURES));
        read.explain("cannot read the root disk")?;
        let is_plain = u64::from_be_bytes(features) & EXTERNAL_DATA_FILE == 0;
        is_plain
            .then_some(())
            .ok_or_else(|| Error::Host("the root disk names an external data file".into()))
    }

    pub fn sync(&self) -> io::Result<()> {
        let files = fs::read_dir(&self.0)?.map(|entry| Ok(entry?.path()));
        let folders = self.0.ancestors().take(2).map(|path| Ok(path.into()));
        files.chain(folders).try_for_each(|path: io::Result<PathBuf>| File::open(path?)?.sync_all())
    }
}

pub fn sha256_of(path: &Path) -> io::Result<String> {
    let (mut file, mut hasher, mut buffer) = (File::open(path)?, Sha256::new(), vec![0; 256 << 10]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex::encode(hasher.finalize())),
            count => hasher.update(&buffer[..count]),
        }
    }
}
