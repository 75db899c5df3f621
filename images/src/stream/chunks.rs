//! Buffers that stages share and hand back, which bounds memory and spares the allocator.

use std::{
    io::{self, BufRead, Read},
    ops::Deref,
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender, SyncSender},
    },
};

const CHUNK: usize = 1 << 20;
/// Lets a stage run ahead while another waits for a core or the disk.
const QUEUED: usize = 8;

pub(super) type Chunk = Arc<Filled>;

pub(super) struct Filled {
    buffer: Vec<u8>,
    length: usize,
    home: Sender<Vec<u8>>,
}

impl Deref for Filled {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.buffer[..self.length]
    }
}

impl Drop for Filled {
    fn drop(&mut self) {
        let _ = self.home.send(std::mem::take(&mut self.buffer));
    }
}

pub(super) fn queue() -> (SyncSender<Chunk>, Receiver<Chunk>) {
    mpsc::sync_channel(QUEUED)
}

pub(super) struct Pool {
    home: Sender<Vec<u8>>,
    free: Receiver<Vec<u8>>,
}

impl Pool {
    pub fn new() -> Self {
        let (home, free) = mpsc::channel();
        Self { home, free }
    }

    /// The next chunk of `input`, which is full unless the input ends.
    pub fn fill(&self, input: &mut (impl Read + ?Sized)) -> io::Result<Chunk> {
        let mut buffer = self.free.try_recv().unwrap_or_else(|_| vec![0; CHUNK]);
        let mut length = 0;
        while length < CHUNK {
            match input.read(&mut buffer[length..])? {
                0 => break,
                count => length += count,
            }
        }
        Ok(Arc::new(Filled { buffer, length, home: self.home.clone() }))
    }
}

pub(super) struct ChunkReader {
    chunks: Receiver<Chunk>,
    current: Option<Chunk>,
    position: usize,
}

impl ChunkReader {
    pub fn new(chunks: Receiver<Chunk>) -> Self {
        Self { chunks, current: None, position: 0 }
    }

    pub fn discard_rest(self) {
        self.chunks.iter().for_each(drop);
    }
}

impl BufRead for ChunkReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.current.as_ref().is_none_or(|chunk| self.position == chunk.len()) {
            (self.current, self.position) = (self.chunks.recv().ok(), 0);
        }
        Ok(self.current.as_ref().map_or(&[], |chunk| &chunk[self.position..]))
    }

    fn consume(&mut self, count: usize) {
        self.position += count;
    }
}

impl Read for ChunkReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}
