//! Files on the host.

use std::{
    fs::{self, File},
    io::{Seek, SeekFrom},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use nodeboot_api::Cause;

use super::{Answer, Body, ReadMode, Validator};
use crate::{Requester, failure::failed};

/// The file that `path` means to this requester. A tenant learns nothing of files outside its roots.
pub(super) fn admit(path: &Path, requester: &Requester) -> Result<PathBuf, Cause> {
    let Requester::Tenant { file_roots, .. } = requester else { return Ok(path.to_owned()) };
    let under = |root: &PathBuf| {
        let root = root.canonicalize().ok()?;
        root.join(path).canonicalize().ok().filter(|found| found.starts_with(&root))
    };
    let outside = "there is no such file under a --file-root of this host";
    file_roots.iter().find_map(under).ok_or_else(|| failed(outside))
}

pub(super) fn open(path: &Path, ask: ReadMode) -> Result<Answer, Cause> {
    // Opening a pipe would wait for a writer.
    if !fs::metadata(path).map_err(failed)?.is_file() {
        return Err(failed("it is not a regular file"));
    }
    let mut file = File::open(path).map_err(failed)?;
    let about = file.metadata().map_err(failed)?;
    let version =
        format!("{}-{}-{}.{}", about.ino(), about.len(), about.ctime(), about.ctime_nsec());
    let validator = Validator::Tag(version);
    let offset = match ask {
        ReadMode::Newer(known) if *known == validator => return Ok(Answer::Unchanged),
        ReadMode::Rest(offset, known) if *known == validator => offset.min(about.len()),
        _ => 0,
    };
    file.seek(SeekFrom::Start(offset)).map_err(failed)?;
    Ok(Answer::Body(Body {
        reader: Box::new(file),
        offset,
        total: Some(about.len()),
        room: (about.len() - offset).min(about.blocks() * 512),
        validator: Some(validator),
    }))
}
