//! Sparse files as bsdtar and `tar --format=posix` store them, which the tar library leaves packed.
//!
//! The entry's data starts with lines of numbers, padded to a block: a count, and that many pairs
//! of offset and length. The parts that are not holes follow.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read},
    path::PathBuf,
};

use super::archive::LONGEST_HEADERS;

const BLOCK: u64 = 512;

pub(super) struct PaxSparse {
    pub path: PathBuf,
    pub size: u64,
}

fn malformed() -> io::Error {
    io::Error::other("the tar holds a sparse file that is malformed, or not of format 1.0")
}

impl PaxSparse {
    pub fn of(entry: &mut tar::Entry<impl Read>) -> io::Result<Option<Self>> {
        // For a global header, the library would read all of the entry's data to look.
        if !entry.header().entry_type().is_file() {
            return Ok(None);
        }
        let records = entry.pax_extensions()?.into_iter().flatten().flatten();
        let fields: BTreeMap<&str, &str> = records
            .filter_map(|one| {
                Some((
                    one.key().ok()?.strip_prefix("GNU.sparse.")?,
                    one.value().unwrap_or_default(),
                ))
            })
            .collect();
        match (
            fields.get("major"),
            fields.get("name"),
            fields.get("realsize").map(|size| size.parse()),
        ) {
            _ if fields.is_empty() => Ok(None),
            (Some(&"1"), Some(name), Some(Ok(size))) => Ok(Some(Self { path: name.into(), size })),
            _ => Err(malformed()),
        }
    }

    pub fn expand(self, data: impl Read) -> io::Result<impl Read> {
        let mut map = BufReader::new(data).take(LONGEST_HEADERS);
        let mut number = || {
            let mut line = String::new();
            map.read_line(&mut line)?;
            line.strip_suffix('\n')
                .and_then(|digits| digits.parse::<u64>().ok())
                .ok_or_else(malformed)
        };
        let (mut ends, mut position) = (Vec::new(), 0);
        for _ in 0..number()? {
            let (offset, length) = (number()?, number()?);
            let end =
                offset.checked_add(length).filter(|end| offset >= position && *end <= self.size);
            position = end.ok_or_else(malformed)?;
            ends.extend((length > 0).then_some([offset, position]).into_iter().flatten());
        }
        ends.push(self.size);
        let used = LONGEST_HEADERS - map.limit();
        map.set_limit(used.next_multiple_of(BLOCK) - used);
        io::copy(&mut map, &mut io::sink())?;
        Ok(Expanded { data: map.into_inner(), ends, run: 0, position: 0 })
    }
}

struct Expanded<R> {
    data: R,
    /// Where each run ends. Holes and data take turns, a hole first.
    ends: Vec<u64>,
    run: usize,
    position: u64,
}

impl<R: Read> Read for Expanded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ends.get(self.run) == Some(&self.position) {
            self.run += 1;
        }
        let left = self.ends.get(self.run).map_or(0, |end| end - self.position);
        let count = left.min(buffer.len() as u64) as usize;
        match self.run % 2 {
            0 => buffer[..count].fill(0),
            _ => self.data.read_exact(&mut buffer[..count])?,
        }
        self.position += count as u64;
        Ok(count)
    }
}
