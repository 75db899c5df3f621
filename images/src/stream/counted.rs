use std::io::{self, Read};

use nodeboot_api::Cause;

/// Tells `check` the count of bytes so far after each read, and fails if that does.
pub(crate) struct Counted<R, F> {
    reader: R,
    check: F,
    count: u64,
}

impl<R, F> Counted<R, F> {
    pub fn new(reader: R, check: F) -> Self {
        Self { reader, check, count: 0 }
    }
}

impl<R: Read, F: Fn(u64) -> Result<(), Cause>> Read for Counted<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        self.count += count as u64;
        (self.check)(self.count).map(|()| count).map_err(io::Error::other)
    }
}
