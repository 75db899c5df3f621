//! Reads a zip. Its directory is at its end, so this takes a whole file and not a stream.

use std::{
    fs::File,
    io::{self, BufReader, Read},
};

use rawzip::{CompressionMethod, FileReader, ZipArchive, ZipArchiveEntryWayfinder};

use super::{
    Unpack,
    contents::{Contents, Member, normalized},
    decoders::Compression,
    unpack::{Sink, peek},
};

/// Each is opened to tell whether it is a disk.
const MOST_ENTRIES: usize = 10_000;

pub(super) fn is_zip(head: &[u8]) -> bool {
    head.starts_with(b"PK\x03\x04")
}

pub(super) fn with_its_disk(file: File, how: Unpack, sink: Sink) -> io::Result<()> {
    let mut buffer = vec![0; rawzip::MAX_CENTRAL_DIRECTORY_RECORD_SIZE];
    let archive = ZipArchive::from_file(file, &mut buffer)
        .map_err(|error| io::Error::other(format!("the zip is cut short or damaged: {error}")))?;
    let (mut contents, mut places) = (Contents::new(how.member), Vec::new());
    let mut entries = archive.entries(&mut buffer);
    while let Some(entry) = entries.next_entry().map_err(io::Error::other)? {
        let index = places.len();
        if index == MOST_ENTRIES {
            return Err(io::Error::other(format!("the zip holds over {MOST_ENTRIES} files")));
        }
        if entry.flags().is_encrypted() {
            return Err(io::Error::other("the zip is encrypted"));
        }
        let place = (entry.wayfinder(), entry.compression_method());
        places.push(place);
        // Some Windows programs write their own separator.
        let path = String::from_utf8_lossy(entry.file_path().as_bytes()).replace('\\', "/");
        let (path, size) = (normalized(&path), entry.uncompressed_size_hint());
        contents.add_entry(&path)?;
        if size > 0 && !entry.is_dir() && !entry.mode().is_symlink() {
            let (head, content) = peek(open(&archive, place, how)?)?;
            contents.add_file(Member { index, path, size }, &head, content)?;
        }
    }
    let disk = contents.boot_disk()?;
    how.admit(disk.size).map_err(io::Error::other)?;
    sink(&mut open(&archive, places[disk.index], how)?)
}

/// The reader fails at its end unless the length and the CRC-32 are right.
fn open<'a>(
    archive: &'a ZipArchive<FileReader>,
    (place, method): (ZipArchiveEntryWayfinder, CompressionMethod),
    how: Unpack,
) -> io::Result<impl Read + use<'a>> {
    let entry = archive.get_entry(place).map_err(io::Error::other)?;
    let stored = BufReader::with_capacity(128 << 10, entry.reader());
    let content: Box<dyn Read + 'a> = match method {
        CompressionMethod::STORE => Box::new(stored),
        CompressionMethod::DEFLATE => Box::new(flate2::bufread::DeflateDecoder::new(stored)),
        // Windows Explorer uses it for files over 2 GiB.
        CompressionMethod::DEFLATE64 => Box::new(deflate64::Deflate64Decoder::with_buffer(stored)),
        CompressionMethod::BZIP2 => Compression::Bzip2.decoder(stored, how.memory)?,
        CompressionMethod::XZ => Compression::Xz.decoder(stored, how.memory)?,
        CompressionMethod::ZSTD => Compression::Zstd.decoder(stored, how.memory)?,
        other => {
            let supported = "Deflate, Deflate64, bzip2, xz and zstd are supported";
            return Err(io::Error::other(format!("the zip is packed with {other}; {supported}")));
        }
    };
    Ok(entry.verifying_reader(content))
}
