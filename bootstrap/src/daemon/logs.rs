//! Reads a VM's logs, masked.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Read},
    os::unix::fs::MetadataExt,
    time::Duration,
};

use anyhow::{Context, ensure};
use nodeboot_machine::{Identity, Log};
use nodeboot_worker::Record;
use tokio::sync::mpsc::Sender;

use crate::{
    context::{HostContext, InstanceDir},
    durable,
    fetch::open_payload,
    instance::Mask,
};

const FOLLOW_EVERY: Duration = Duration::from_millis(200);
/// A longer line is passed on in pieces.
const LONGEST_LINE: u64 = 1 << 20;
const BATCH: usize = 64 << 10;

pub struct LogReader {
    pub identity: Identity,
    pub log: Log,
    pub previous: bool,
    pub follow: bool,
}

impl LogReader {
    /// Blocks until the log ends, its VM is gone, or nobody listens.
    pub fn run(&self, host: &HostContext, out: &Sender<String>) -> anyhow::Result<()> {
        let dir = InstanceDir::of(&host.data_dir, &self.identity);
        let (folder, mask) = if self.previous {
            ensure!(dir.previous().0.exists(), "it has had no earlier VM");
            (dir.previous(), Mask::default())
        } else {
            let built = durable::read::<Record>(&dir.record())?.and_then(|record| record.built);
            let vm = built.context("it has no VM yet\nhint: its status says why")?.vm;
            (dir.vm(), Mask::of(&open_payload(host, &self.identity.namespace, &vm.sealed)?))
        };
        let inode = |path: &std::path::Path| fs::metadata(path).ok().map(|about| about.ino());
        let (path, own_folder) = (folder.log(self.log), File::open(&folder.0)?);
        let mut lines = Lines { mask, out, pending: Vec::new() };
        let mut current = None;
        for part in folder.log_parts(self.log) {
            lines.pass_on(current.insert(BufReader::new(File::open(part)?)))?;
        }
        // The open folder keeps its inode from going to the next VM's, whose secrets differ.
        let is_same_vm = || inode(&folder.0) == own_folder.metadata().ok().map(|about| about.ino());
        while self.follow && !self.previous && !out.is_closed() && is_same_vm() {
            std::thread::sleep(FOLLOW_EVERY);
            let is_rotated = current
                .as_ref()
                .and_then(|open| open.get_ref().metadata().ok())
                .map(|about| about.ino())
                != inode(&path);
            current.iter_mut().try_for_each(|open| lines.pass_on(open))?;
            if is_rotated {
                current = File::open(&path).ok().map(BufReader::new);
            }
        }
        lines.send(lines.pending.len())
    }
}

/// Masks whole lines only, since half of a secret would not be recognised.
struct Lines<'a> {
    mask: Mask,
    out: &'a Sender<String>,
    pending: Vec<u8>,
}

impl Lines<'_> {
    fn pass_on(&mut self, file: &mut BufReader<File>) -> anyhow::Result<()> {
        while file.take(LONGEST_LINE).read_until(b'\n', &mut self.pending)? > 0 {
            let is_whole =
                self.pending.ends_with(b"\n") || self.pending.len() as u64 >= LONGEST_LINE;
            if is_whole && self.pending.len() >= BATCH {
                self.send(self.pending.len())?;
            }
        }
        self.send(self.pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1))
    }

    fn send(&mut self, length: usize) -> anyhow::Result<()> {
        if length > 0 {
            self.out.blocking_send(self.mask.apply(self.pending.drain(..length).as_slice()))?;
        }
        Ok(())
    }
}
