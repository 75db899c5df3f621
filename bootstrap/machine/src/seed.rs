//! The FAT disk from which cloud-init's NoCloud reads.

use std::{
    borrow::Cow,
    fs,
    io::{self, Cursor, Write},
    path::PathBuf,
};

use fatfs::{FileSystem, FormatVolumeOptions, FsOptions};

/// For the file system's own tables, and for rounding files up to clusters.
const OVERHEAD: usize = 128 << 10;

pub(crate) enum Content {
    Bytes(Vec<u8>),
    /// A file of the host, which is read only when the disk is written.
    CopyOf(PathBuf),
}

impl Content {
    pub fn read(&self) -> io::Result<Cow<'_, [u8]>> {
        match self {
            Self::Bytes(bytes) => Ok(bytes.into()),
            Self::CopyOf(path) => fs::read(path).map(Cow::from).map_err(|error| {
                io::Error::new(error.kind(), format!("cannot read {}: {error}", path.display()))
            }),
        }
    }
}

pub(crate) fn fat_image(files: &[(&str, impl AsRef<[u8]>)]) -> io::Result<Vec<u8>> {
    let content: usize = files.iter().map(|(_, bytes)| bytes.as_ref().len()).sum();
    let mut image =
        Cursor::new(vec![0; (content + content / 8 + OVERHEAD).next_multiple_of(OVERHEAD)]);
    fatfs::format_volume(&mut image, FormatVolumeOptions::new().volume_label(*b"CIDATA     "))?;
    image.set_position(0);
    let disk = FileSystem::new(&mut image, FsOptions::new())?;
    for (name, bytes) in files {
        disk.root_dir().create_file(name)?.write_all(bytes.as_ref())?;
    }
    disk.unmount()?;
    Ok(image.into_inner())
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn files_of_every_allowed_size_fit() {
        for size in [0, 100_000, 2 << 20, 5 << 20, 24 << 20] {
            let image =
                fat_image(&[("meta-data", vec![1; 50]), ("user-data", vec![7; size])]).unwrap();
            let disk = FileSystem::new(Cursor::new(image), FsOptions::new()).unwrap();
            let mut read = Vec::new();
            disk.root_dir().open_file("user-data").unwrap().read_to_end(&mut read).unwrap();
            assert!(read == vec![7; size]);
            assert_eq!(disk.volume_label(), "CIDATA");
        }
    }
}
