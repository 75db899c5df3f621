//! Writes a file with holes for its zeros, and has it on disk when the last byte has come.

use std::{fs::File, io, num::NonZeroU64, os::unix::fs::FileExt, path::Path};

use rustix::fs::{Advice, fadvise};

/// A qcow2 cluster. Smaller holes save little and cost an extent each.
const BLOCK: usize = 64 << 10;
const WRITE_BACK_EVERY: u64 = 8 << 20;

pub(super) struct SparseWriter {
    file: File,
    position: u64,
    /// Bytes before this offset are in the file already, and are passed over.
    kept: u64,
    written_back: u64,
}

impl SparseWriter {
    pub fn open(path: &Path, kept: u64) -> io::Result<Self> {
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        // On ext4, truncating to nothing also makes the close wait for the data.
        if file.metadata()?.len() != kept {
            file.set_len(kept)?;
        }
        Ok(Self { file, position: 0, kept, written_back: kept })
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let known = self.kept.saturating_sub(self.position).min(bytes.len() as u64);
        self.position += known;
        let mut rest = &bytes[known as usize..];
        while !rest.is_empty() {
            let run =
                |zero| rest.chunks(BLOCK).take_while(|b| is_zero(b) == zero).map(<[u8]>::len).sum();
            let length = match run(false) {
                0 => run(true),
                length => {
                    self.file.write_all_at(&rest[..length], self.position).map(|()| length)?
                }
            };
            self.position += length as u64;
            rest = &rest[length..];
        }
        if self.position >= self.written_back + WRITE_BACK_EVERY {
            // Starts the disk writing now, so that the final sync has little left to wait for, and
            // frees the pages that are written, which cost less to use again than new ones.
            let _ = fadvise(&self.file, 0, NonZeroU64::new(self.position), Advice::DontNeed);
            self.written_back = self.position;
        }
        Ok(())
    }

    pub fn finish(self) -> io::Result<()> {
        self.file.set_len(self.position.max(self.kept))?;
        self.file.sync_all()
    }
}

fn is_zero(block: &[u8]) -> bool {
    static ZEROS: [u8; BLOCK] = [0; BLOCK];
    block == &ZEROS[..block.len()]
}
