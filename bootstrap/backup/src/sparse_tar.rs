//! One volume as a tar with one sparse file, in GNU's format 1.0.
//!
//! After the headers come lines of numbers: a count, and that many pairs of offset and length. Those
//! extents follow. All is padded so that each chunk of the tar is one aligned chunk of the volume,
//! and a write to the volume changes no other.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    ops::Range,
    os::unix::fs::FileExt,
};

use rustix::fs::{Advice, fadvise};
use tar::{EntryType, Header};

/// A smaller one uploads less for each write, and takes more memory for each TiB.
pub const CHUNK: u64 = 512 << 10;
pub const TRAILER: [u8; 2 * BLOCK] = [0; 2 * BLOCK];
const BLOCK: usize = 512;
/// The smallest hole that file systems have.
const PAGE: usize = 4096;
const WRITE_BACK_EVERY: u64 = 16 << 20;

/// Widens extents, which must be in order, to whole chunks.
pub fn in_chunks(extents: impl IntoIterator<Item = Range<u64>>, size: u64) -> Vec<Range<u64>> {
    let mut chunks = Vec::<Range<u64>>::new();
    for Range { start, end } in extents {
        let (start, end) = (start / CHUNK * CHUNK, end.next_multiple_of(CHUNK).min(size));
        match chunks.last_mut() {
            Some(last) if last.end >= start => last.end = end,
            _ => chunks.push(start..end),
        }
    }
    chunks
}

pub fn length(extents: &[Range<u64>]) -> u64 {
    extents.iter().map(|extent| extent.end - extent.start).sum()
}

/// All that comes before the first extent.
pub fn head(name: &str, size: u64, extents: &[Range<u64>]) -> io::Result<Vec<u8>> {
    // The last one gives the file its size.
    let all = extents.iter().cloned().chain(std::iter::once(size..size));
    let lines = all.map(|Range { start, end }| format!("{start}\n{}\n", end - start));
    let mut map = format!("{}\n{}", extents.len() + 1, String::from_iter(lines)).into_bytes();
    map.resize(map.len().next_multiple_of(BLOCK), 0);

    let mut header = Header::new_ustar();
    header.set_path(format!("GNUSparseFile.0/{name}"))?;
    header.set_entry_type(EntryType::Regular);
    header.set_mode(0o600);
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(map.len() as u64 + length(extents));
    header.set_cksum();
    let with_padding = |blocks: usize| {
        let (size, comment) = (size.to_string(), " ".repeat(blocks * BLOCK));
        let records = [
            ("GNU.sparse.major", "1"),
            ("GNU.sparse.minor", "0"),
            ("GNU.sparse.name", name),
            ("GNU.sparse.realsize", &size),
            ("comment", &comment),
        ];
        let mut tar = tar::Builder::new(Vec::new());
        tar.append_pax_extensions(records.map(|(key, value)| (key, value.as_bytes())))?;
        io::Result::Ok([tar.get_ref(), &header.as_bytes()[..], &map].concat())
    };
    let bare = with_padding(0)?.len();
    with_padding((bare.next_multiple_of(CHUNK as usize) - bare) / BLOCK)
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it is not a volume's tar")
}

/// Writes the file in `tar` to `file`, which has its size already and is all holes.
pub fn extract(tar: impl Read, file: &File, size: u64) -> io::Result<()> {
    let mut archive = tar::Archive::new(tar);
    let mut data = BufReader::new(archive.entries()?.next().ok_or_else(malformed)??);
    let mut used = 0;
    let mut number = || {
        let mut line = String::new();
        used += data.by_ref().take(21).read_line(&mut line)?;
        line.trim_end().parse::<u64>().map_err(|_| malformed())
    };
    let mut extents = Vec::<Range<u64>>::new();
    for _ in 0..number()? {
        let (start, length) = (number()?, number()?);
        let follows = extents.last().is_none_or(|last| last.end <= start);
        extents.push(
            start
                ..start
                    .checked_add(length)
                    .filter(|end| follows && *end <= size)
                    .ok_or_else(malformed)?,
        );
    }
    data.read_exact(&mut [0; BLOCK][..used.next_multiple_of(BLOCK) - used])?;

    let (mut buffer, mut written_back) = (vec![0; CHUNK as usize], 0);
    for Range { start, end } in extents {
        for offset in (start..end).step_by(CHUNK as usize) {
            let chunk = &mut buffer[..(end - offset).min(CHUNK) as usize];
            data.read_exact(chunk)?;
            write_sparsely(file, chunk, offset)?;
            if offset > written_back + WRITE_BACK_EVERY {
                // Starts the disk writing now, so that the final sync has little to wait for.
                let _ = fadvise(
                    file,
                    written_back,
                    (offset - written_back).try_into().ok(),
                    Advice::DontNeed,
                );
                written_back = offset;
            }
        }
    }
    Ok(())
}

/// Leaves out the pages that are all zeros.
pub fn write_sparsely(file: &File, mut bytes: &[u8], mut offset: u64) -> io::Result<()> {
    let is_zero = |page: &[u8]| page == &[0; PAGE][..page.len()];
    while let Some(is_hole) = bytes.chunks(PAGE).next().map(is_zero) {
        let run =
            bytes.chunks(PAGE).take_while(|page| is_zero(page) == is_hole).map(<[u8]>::len).sum();
        if !is_hole {
            file.write_all_at(&bytes[..run], offset)?;
        }
        (bytes, offset) = (&bytes[run..], offset + run as u64);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_starts_on_a_chunk_however_long_the_map_is() {
        for count in [0, 1, 40, 41, 30_000, 60_000] {
            let extents = Vec::from_iter((0..count).map(|n| 2 * n * CHUNK..(2 * n + 1) * CHUNK));
            let head = head("a-name-of-20-letters.raw", 1 << 44, &extents).unwrap();
            assert_eq!(head.len() as u64 % CHUNK, 0, "{count}");
        }
    }

    #[test]
    fn extents_grow_to_chunks_and_never_past_the_end() {
        let (size, extents) = (5 * CHUNK + 512, [1..2, CHUNK..CHUNK + 1, 5 * CHUNK..5 * CHUNK + 1]);
        assert_eq!(in_chunks(extents, size), [0..2 * CHUNK, 5 * CHUNK..size]);
    }
}
