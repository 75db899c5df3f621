//! Formats a volume that a container mounts, if it is empty.
//!
//! The host does it, since only the host can make it atomic: a power cut leaves the volume either
//! empty or formatted. So no half-made file system ever has to be told from somebody's data.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
    process::Command,
};

use rustix::{fs::SeekFrom, io::Errno};

use crate::{Error, Volume, error::Explain, folder::run, host_program::locate};

static ZEROS: [u8; 64 << 10] = [0; 64 << 10];

impl Volume {
    /// Gives it ext4 if every byte of it is zero. Its VM must be off.
    pub fn format_if_empty(&self) -> Result<(), Error> {
        let doing = format!("cannot format volume {}", self.name);
        let path = fs::canonicalize(&self.path).explain(&doing)?;
        let Some(size) = size_if_empty(&path).explain(&doing)? else { return Ok(()) };
        let new = path.with_extension("new");
        let formatted =
            format(&new, size, &doing).and_then(|()| replace(&path, &new).explain(&doing));
        formatted.inspect_err(|_| drop(fs::remove_file(&new)))
    }
}

/// Reads only up to the first byte that is not zero, and skips holes.
fn size_if_empty(path: &Path) -> io::Result<Option<u64>> {
    let file = File::open(path)?;
    let about = file.metadata()?;
    if !about.is_file() {
        return Ok(None);
    }
    let (mut offset, mut buffer) = (0, vec![0; ZEROS.len()]);
    while offset < about.len() {
        offset = match rustix::fs::seek(&file, SeekFrom::Data(offset)) {
            Err(Errno::NXIO) => break,
            data => data?,
        };
        let count = file.read_at(&mut buffer, offset)?;
        if count == 0 || buffer[..count] != ZEROS[..count] {
            return Ok(None);
        }
        offset += count as u64;
    }
    Ok(Some(about.len()))
}

fn format(path: &Path, size: u64, doing: &str) -> Result<(), Error> {
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    file.and_then(|file| file.set_len(size)).explain(doing)?;
    let mut mke2fs = Command::new(locate("mke2fs", "e2fsprogs")?);
    // A small volume may grow, so it gets a large one's block size. No blocks are kept for root.
    mke2fs.args(["-q", "-F", "-t", "ext4", "-T", "default", "-m", "0"]);
    // The file is all zeros already.
    mke2fs.args(["-E", "lazy_itable_init=1,lazy_journal_init=1"]).arg(path);
    run(&mut mke2fs).map_err(|error| Error::of_host(format!("{doing}: {error}")))
}

fn replace(path: &Path, new: &Path) -> io::Result<()> {
    File::open(new)?.sync_all()?;
    fs::rename(new, path)?;
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: u64 = 16 << 20;

    fn volume(folder: &Path, size: u64, bytes: &[u8], at: u64) -> Volume {
        let path = folder.join("data.raw");
        let file = File::create(&path).unwrap();
        file.set_len(size).and_then(|()| file.write_all_at(bytes, at)).unwrap();
        Volume { name: "data".into(), path }
    }

    fn assert_sound(volume: &Volume, size: u64) {
        let mut check = Command::new(locate("e2fsck", "e2fsprogs").unwrap());
        run(check.arg("-fn").arg(&volume.path)).unwrap();
        assert_eq!(volume.path.metadata().unwrap().len(), size);
    }

    #[test]
    fn an_empty_volume_is_formatted_once_whether_or_not_it_is_sparse() {
        let folder = tempfile::tempdir().unwrap();
        for (size, zeros) in [(1 << 20, 0), (SIZE, 0), (SIZE, 1 << 20)] {
            let volume = volume(folder.path(), size, &vec![0; zeros], 4096);
            volume.format_if_empty().unwrap();
            assert_sound(&volume, size);
            let formatted = fs::read(&volume.path).unwrap();
            volume.format_if_empty().unwrap();
            assert!(fs::read(&volume.path).unwrap() == formatted);
        }
    }

    #[test]
    fn one_byte_anywhere_keeps_a_volume_as_it_is() {
        let folder = tempfile::tempdir().unwrap();
        for at in [0, 1080, SIZE / 2 + 1, SIZE - 1] {
            let volume = volume(folder.path(), SIZE, b"x", at);
            let before = fs::read(&volume.path).unwrap();
            volume.format_if_empty().unwrap();
            assert!(fs::read(&volume.path).unwrap() == before, "{at}");
        }
    }

    #[test]
    fn formatting_that_was_cut_short_is_done_again() {
        let folder = tempfile::tempdir().unwrap();
        let volume = volume(folder.path(), SIZE, b"", 0);
        fs::write(folder.path().join("data.new"), vec![0xff; 2 * SIZE as usize]).unwrap();
        volume.format_if_empty().unwrap();
        assert_sound(&volume, SIZE);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }

    #[test]
    fn a_failure_leaves_the_volume_empty() {
        let folder = tempfile::tempdir().unwrap();
        let volume = volume(folder.path(), 8192, b"", 0);
        let error = volume.format_if_empty().unwrap_err().to_string();
        assert!(error.starts_with("cannot format volume data: "), "{error}");
        assert_eq!(fs::read(&volume.path).unwrap(), [0; 8192]);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}
