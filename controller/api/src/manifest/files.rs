//! Finds and loads manifest files.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::{Artifact, Checksum, Source};

/// Ten times the largest bundles that projects publish, and far below any disk image.
const LARGEST_FILE: u64 = 32 << 20;

pub struct File {
    pub name: String,
    /// Where its relative paths start.
    pub folder: PathBuf,
    pub text: String,
}

/// The file at `path`, or the manifests directly in that folder, in order of name.
pub fn load(path: &Path) -> Vec<Result<File, String>> {
    let failed = |path: &Path, error: io::Error| format!("{}: {error}", path.display());
    let paths = if path.is_dir() { manifests_in(path) } else { Ok(vec![path.to_owned()]) };
    match paths {
        Ok(paths) => paths.iter().map(|path| open(path).map_err(|e| failed(path, e))).collect(),
        Err(error) => vec![Err(failed(path, error))],
    }
}

fn manifests_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_ascii_lowercase();
        // Editors and macOS leave dot files beside the real ones.
        if !name.starts_with('.') && [".yaml", ".yml", ".json"].iter().any(|e| name.ends_with(e)) {
            paths.push(entry.path());
        }
    }
    if paths.is_empty() {
        return Err(io::Error::other("the folder has no .yaml, .yml or .json file"));
    }
    paths.sort();
    Ok(paths)
}

fn open(path: &Path) -> io::Result<File> {
    if path == Path::new("-") {
        let text = text_of(io::stdin())?;
        return Ok(File { name: "stdin".into(), folder: std::env::current_dir()?, text });
    }
    let text = text_of(fs::File::open(path)?)?;
    let folder = std::path::absolute(path)?.parent().unwrap_or(path).canonicalize()?;
    Ok(File { name: path.display().to_string(), folder, text })
}

fn text_of(input: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    if input.take(LARGEST_FILE + 1).read_to_end(&mut bytes)? as u64 > LARGEST_FILE {
        return Err(io::Error::other("the file is over the limit of 32 MiB"));
    }
    let mut decoder = DecodeReaderBytesBuilder::new();
    io::read_to_string(decoder.utf8_passthru(true).strip_bom(true).build(bytes.as_slice()))
}

/// Starts an artifact's relative paths at `folder`. What does not parse is left for validation.
pub fn anchor(artifact: &mut Artifact, folder: &Path) {
    let anchor_url = |url: &mut String| {
        if let Ok(source @ Source::File(_)) = url.parse() {
            *url = source.anchored(folder).to_unredacted();
        }
    };
    anchor_url(&mut artifact.url);
    if let Ok(Some(checksum @ Checksum::File(Source::File(_)))) = artifact.checksum() {
        artifact.hash = Some(checksum.anchored(folder).to_unredacted());
    }
    if let Some(url) = artifact.signature.as_mut().and_then(|signature| signature.url.as_mut()) {
        anchor_url(url);
    }
}
