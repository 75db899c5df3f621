//! State files: versioned JSON, private to the daemon, and whole after a power cut.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    content: T,
}

pub fn read<T: DeserializeOwned>(path: &Path) -> anyhow::Result<Option<T>> {
    let parse = |bytes: Vec<u8>| {
        let Versioned::<serde_json::Value> { version, content } = serde_json::from_slice(&bytes)?;
        ensure!(version == VERSION, "it has format {version}, from a later release");
        Ok(serde_json::from_value(content)?)
    };
    let read = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes.map_err(anyhow::Error::from).and_then(parse),
    };
    read.with_context(|| format!("cannot read {}", path.display()))
}

pub fn write(path: &Path, content: &impl Serialize) -> io::Result<()> {
    use std::os::unix::fs::OpenOptionsExt;
    // One fixed name, so that kills leave no pile of temporary files.
    let (new, folder) = (path.with_extension("new"), path.parent().unwrap_or(path));
    let replace = || {
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&new)?;
        file.write_all(&serde_json::to_vec(&Versioned { version: VERSION, content })?)?;
        file.sync_all()?;
        fs::rename(&new, path)?;
        sync_folder(folder)
    };
    replace().map_err(|error| {
        let _ = fs::remove_file(&new);
        io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display()))
    })
}

/// In place, with one write. The file must be as long as it was, and fit in a sector.
pub fn overwrite(path: &Path, content: &impl Serialize) -> io::Result<()> {
    let mut file = File::options().write(true).open(path)?;
    file.write_all(&serde_json::to_vec(&Versioned { version: VERSION, content })?)?;
    file.sync_data()
}

/// Makes the names that were added to a folder, or removed from it, last through a power cut.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// As [`fs::create_dir_all`], and the new folders last through a power cut.
pub fn create_dir_all(folder: &Path) -> io::Result<()> {
    let folder = std::path::absolute(folder)?;
    let missing = folder.ancestors().take_while(|path| !path.exists()).count();
    fs::create_dir_all(&folder)?;
    folder.ancestors().skip(1).take(missing).try_for_each(sync_folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_format_is_refused_rather_than_misread() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state.json");
        write(&path, &7).unwrap();
        assert_eq!(read(&path).unwrap(), Some(7));
        fs::write(&path, r#"{"version": 2, "content": 7}"#).unwrap();
        assert!(format!("{:#}", read::<u32>(&path).unwrap_err()).contains("format 2"));
    }
}
