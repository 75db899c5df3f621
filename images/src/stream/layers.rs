//! Works out which disk is left once an image's layers are applied in order, as OCI changesets.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufReader, Read},
    path::Path,
};

use nodeboot_api::Cause;

use super::{
    Counted, Stop, Unpack,
    archive::{self, Node},
    contents::Contents,
    decoders::Compression,
    unpack::peek,
};

const WHITEOUT: &str = ".wh.";
const OPAQUE: &str = ".wh..wh..opq";

pub(crate) struct Overlay<'a> {
    how: Unpack<'a>,
    merged: Contents<'a>,
    /// For each disk, the last layer that wrote it.
    writers: BTreeMap<String, usize>,
    /// For each layer, the disk that it would give if it stood alone.
    own_disks: Vec<Option<String>>,
}

pub(crate) enum Applied {
    Changeset,
    /// So the image is an artifact, whose layers are separate files.
    NoTar,
}

pub(crate) struct LayerDisk {
    pub layer: usize,
    /// Absent where the layer alone gives the same disk.
    pub path: Option<String>,
}

impl<'a> Overlay<'a> {
    pub fn new(how: Unpack<'a>) -> Self {
        let merged = Contents::new(how.member);
        Self { how, merged, writers: BTreeMap::new(), own_disks: Vec::new() }
    }

    /// Takes the next layer, lowest first.
    pub fn apply(&mut self, layer: &Path) -> Result<Applied, Cause> {
        self.read(layer).map_err(|error| Stop::from(error).into())
    }

    fn read(&mut self, layer: &Path) -> io::Result<Applied> {
        let how = self.how;
        let (head, input) = peek(File::open(layer)?)?;
        let input = BufReader::with_capacity(128 << 10, input);
        let input: Box<dyn Read> = match Compression::of(&head) {
            Some(compression) => compression.decoder(input, how.memory)?,
            None => Box::new(input),
        };
        let (head, input) = peek(Counted::new(input, |count| how.admit(count)))?;
        // A tar of no files is all zeros.
        if !archive::is_tar(&head) && head.iter().any(|byte| *byte != 0) {
            return Ok(Applied::NoTar);
        }
        // Whiteouts hide only what lower layers wrote, so this layer's files are kept apart.
        let mut own = Contents::new(how.member);
        archive::for_each_entry(input, how, |path, node| {
            own.add_entry(path)?;
            self.hide(path, matches!(node, Node::Folder));
            match node {
                Node::File(file, head, content) => own.add_file(file, head, content).map(drop),
                Node::Folder | Node::Other => Ok(()),
            }
        })?;
        self.merged.overlay(&own)?;
        let (disks, index) = (own.candidates(), self.own_disks.len());
        self.writers.extend(disks.iter().map(|disk| (disk.path.clone(), index)));
        self.own_disks.push(own.boot_disk().ok().map(|disk| disk.path.clone()));
        Ok(Applied::Changeset)
    }

    /// Removes what an entry of an upper layer covers.
    fn hide(&mut self, path: &str, is_folder: bool) {
        let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
        let covered = match name.strip_prefix(WHITEOUT) {
            _ if name == OPAQUE => return self.merged.empty_folder(folder.trim_end_matches('/')),
            Some(hidden) => format!("{folder}{hidden}"),
            None if is_folder => return self.merged.remove_file(path),
            None => path.to_owned(),
        };
        if !covered.is_empty() {
            self.merged.remove_file(&covered);
            self.merged.empty_folder(&covered);
        }
    }

    pub fn boot_disk(&self) -> Result<LayerDisk, Cause> {
        let refused = |error| crate::failure::refused(format!("with its layers applied, {error}"));
        let path = &self.merged.boot_disk().map_err(refused)?.path;
        let layer = self.writers[path];
        let is_its_own = self.own_disks[layer].as_ref() == Some(path);
        Ok(LayerDisk { layer, path: (!is_its_own).then(|| path.clone()) })
    }
}
