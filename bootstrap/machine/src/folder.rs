//! The files of one VM.

use std::{
    borrow::Cow,
    fs::{self, DirBuilder, File},
    io::{self, Write},
    net::IpAddr,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    process::Command,
};

use crate::{Error, Format, Seed, error::Explain, guest::peers_disk};

/// Its files have the suffixes that AppArmor's helper for libvirt may read.
#[derive(Clone, Debug)]
pub struct Folder(pub PathBuf);

/// The image that a root disk is a copy-on-write layer over.
pub struct Base<'a> {
    pub path: &'a Path,
    pub format: Format,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Log {
    Console,
    Init,
    Report,
}

impl Log {
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Console => "console.log",
            Self::Init => "init.log",
            Self::Report => "report.log",
        }
    }
}

impl Folder {
    pub(crate) fn root(&self) -> PathBuf {
        self.0.join("root.qcow2")
    }

    pub(crate) fn base(&self, format: Format) -> PathBuf {
        self.0.join(base_name(format))
    }

    pub(crate) fn seed(&self) -> PathBuf {
        self.0.join("seed.img")
    }

    pub(crate) fn ignition(&self) -> PathBuf {
        self.0.join("ignition.json")
    }

    pub(crate) fn container(&self, index: usize) -> PathBuf {
        self.0.join(format!("container-{index}.img"))
    }

    pub(crate) fn peers(&self) -> PathBuf {
        self.0.join("peers.img")
    }

    /// Only a VM that has moved has it here. Libvirt keeps the others'.
    pub(crate) fn nvram(&self) -> PathBuf {
        self.0.join("nvram.fd")
    }

    pub fn log(&self, log: Log) -> PathBuf {
        self.0.join(log.file_name())
    }

    /// The files of a log that exist, oldest first. Libvirt's log daemon rotates them.
    pub fn log_parts(&self, log: Log) -> Vec<PathBuf> {
        let rotated = (0..).map(|age| self.0.join(format!("{}.{age}", log.file_name())));
        let all = std::iter::once(self.log(log)).chain(rotated);
        let mut parts: Vec<_> = all.take_while(|path| path.exists()).collect();
        parts.reverse();
        parts
    }

    /// The last `most` bytes of a log.
    pub fn log_tail(&self, log: Log, most: u64) -> Vec<u8> {
        use std::io::{Read, Seek, SeekFrom};
        let mut tail = Vec::new();
        for path in self.log_parts(log).iter().rev() {
            let (mut part, wanted) = (Vec::new(), most - tail.len() as u64);
            let read = File::open(path).and_then(|mut file| {
                file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(wanted)))?;
                file.take(wanted).read_to_end(&mut part)
            });
            tail.splice(..0, part);
            if read.is_err() || tail.len() as u64 == most {
                break;
            }
        }
        tail
    }

    /// Makes the folder anew. Only its owner and QEMU's group may enter it.
    pub fn create(
        &self,
        base: Base,
        disk_size: u64,
        seed: &Seed,
        qemu_group: Option<u32>,
    ) -> Result<(), Error> {
        let doing = format!("cannot write to {}", self.0.display());
        self.remove()?;
        self.make(qemu_group)
            .and_then(|()| link(base.path, &self.base(base.format)))
            .explain(&doing)?;
        std::thread::scope(|scope| {
            let layer = scope.spawn(|| self.create_root(base.format, disk_size));
            let seeded = self.write_seed(seed).explain(&doing);
            layer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(seeded)
        })?;
        [&self.root(), &self.0]
            .iter()
            .try_for_each(|path| File::open(path)?.sync_all())
            .explain(&doing)
    }

    /// An empty layer over the base.
    #[doc(hidden)]
    pub fn create_root(&self, base: Format, size: u64) -> Result<(), Error> {
        let (backing, root) = (["-u", "-F", base.name(), "-b", &base_name(base)], self.root());
        let mut create = Command::new("qemu-img");
        run(create
            .args(["create", "-q", "-f", "qcow2"])
            .args(backing)
            .arg(&root)
            .arg(size.to_string()))?;
        fs::set_permissions(&root, fs::Permissions::from_mode(0o600))
            .explain(format!("cannot write to {}", self.0.display()))
    }

    pub(crate) fn make(&self, qemu_group: Option<u32>) -> io::Result<()> {
        DirBuilder::new().mode(0o700).create(&self.0)?;
        std::os::unix::fs::chown(&self.0, None, qemu_group)?;
        fs::set_permissions(&self.0, fs::Permissions::from_mode(0o710))
    }

    /// Gives the VM its containers' disks, in order.
    pub fn add_containers(&self, disks: &[PathBuf]) -> Result<(), Error> {
        let linked = disks
            .iter()
            .enumerate()
            .try_for_each(|(index, disk)| link(disk, &self.container(index)));
        self.tell_peers([])?;
        let synced = linked.and_then(|()| {
            [&self.peers(), &self.0].iter().try_for_each(|path| File::open(path)?.sync_all())
        });
        synced.explain(format!("cannot write to {}", self.0.display()))
    }

    /// The guest reads this disk again every second, so it is written in place.
    pub fn tell_peers<'a>(
        &self,
        peers: impl IntoIterator<Item = (&'a str, IpAddr)>,
    ) -> Result<(), Error> {
        let file =
            File::options().write(true).create(true).truncate(false).mode(0o644).open(self.peers());
        file.and_then(|mut file| file.write_all(&peers_disk(peers)))
            .explain(format!("cannot write {}", self.peers().display()))
    }

    fn write_seed(&self, seed: &Seed) -> io::Result<()> {
        let mut contents: Vec<_> =
            seed.files.iter().map(|(name, bytes)| (*name, Cow::from(bytes))).collect();
        for (name, content) in &seed.container_files {
            contents.push((name, content.read()?));
        }
        let image = crate::seed::fat_image(&contents)?;
        let files = [(self.seed(), Some(&image)), (self.ignition(), seed.ignition.as_ref())];
        for (path, bytes) in files.into_iter().filter_map(|(path, bytes)| Some((path, bytes?))) {
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
            file.write_all(bytes)?;
            file.sync_all()?;
        }
        Ok(())
    }

    /// The VM must be off.
    pub fn grow_root(&self, size: u64) -> Result<(), Error> {
        let mut resize = Command::new("qemu-img");
        run(resize
            .args(["resize", "-q", "-f", "qcow2"])
            .arg(self.root())
            .arg(size.next_multiple_of(512).to_string()))
    }

    pub fn remove(&self) -> Result<(), Error> {
        match fs::remove_dir_all(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.explain(format!("cannot remove {}", self.0.display())),
        }
    }
}

/// With a link of its own, the VM keeps an image whatever happens to the cache.
pub(crate) fn link(image: &Path, link: &Path) -> io::Result<()> {
    match fs::hard_link(image, link) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
            fs::copy(image, link).and_then(|_| File::open(link)?.sync_all())
        }
        linked => linked,
    }
}

fn base_name(format: Format) -> String {
    format!("base.{}", format.name())
}

pub(crate) fn run(command: &mut Command) -> Result<(), Error> {
    let doing = format!("cannot run {}", command.get_program().display());
    let output = command.env("LC_ALL", "C").output().explain(doing)?;
    let said = || Error::of_host(String::from_utf8_lossy(&output.stderr).trim().to_owned());
    output.status.success().then_some(()).ok_or_else(said)
}
