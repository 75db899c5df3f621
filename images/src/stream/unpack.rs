//! Takes the wrappings off a disk, going by content alone.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Cursor, Read, Seek},
    path::Path,
};

use super::{Counted, Unpack, archive, decoders::Compression, zip};

/// A compressed disk in a compressed tar has three.
const MOST_WRAPPINGS: usize = 3;
/// One tar header, or a boot sector.
const HEAD: u64 = 512;

/// Is given the bare disk, once.
pub(super) type Sink<'a> = &'a mut dyn FnMut(&mut dyn Read) -> io::Result<()>;

type Rejoined<R> = io::Chain<Cursor<Vec<u8>>, R>;

/// What earlier passes have found out about the tars of a download.
#[derive(Clone, Copy, Default)]
pub(crate) struct BootDisks {
    /// Each tar's entry, by how many wrappings are around that tar.
    by_depth: [Option<usize>; MOST_WRAPPINGS + 1],
    /// The last pass unpacked another entry, so one more is needed.
    pub(super) missed: bool,
}

pub(super) fn is_packed(head: &[u8]) -> bool {
    Compression::of(head).is_some() || archive::is_tar(head)
}

pub(super) fn unpack(
    input: &mut dyn BufRead,
    how: Unpack,
    known: &mut BootDisks,
    sink: Sink,
) -> io::Result<()> {
    peel(input, how, 0, known, sink)
}

/// As `unpack`, and also takes a zip.
pub(super) fn unpack_file(
    path: &Path,
    how: Unpack,
    known: &mut BootDisks,
    sink: Sink,
) -> io::Result<()> {
    let mut file = File::open(path)?;
    let (head, _) = peek(&file)?;
    file.rewind()?;
    if !zip::is_zip(&head) {
        return unpack(&mut BufReader::with_capacity(128 << 10, file), how, known, sink);
    }
    let inside = Unpack { member: None, ..how };
    zip::with_its_disk(file, how, &mut |disk| peel_inner(disk, inside, 0, known, sink))
}

/// The first bytes of `input`, and all of it.
pub(crate) fn peek<R: Read>(mut input: R) -> io::Result<(Vec<u8>, Rejoined<R>)> {
    let mut head = Vec::new();
    input.by_ref().take(HEAD).read_to_end(&mut head)?;
    Ok((head.clone(), Cursor::new(head).chain(input)))
}

pub(crate) fn no_archive(member: &str) -> String {
    format!("it is no tar or zip, so it has no member `{}`", crate::failure::one_line(member, 120))
}

fn peel(
    input: &mut dyn BufRead,
    how: Unpack,
    depth: usize,
    known: &mut BootDisks,
    sink: Sink,
) -> io::Result<()> {
    let (head, mut input) = peek(input)?;
    if let Some(compression) = Compression::of(&head) {
        return peel_inner(&mut compression.decoder(input, how.memory)?, how, depth, known, sink);
    }
    if !archive::is_tar(&head) {
        return match how.member {
            Some(member) if !zip::is_zip(&head) => Err(io::Error::other(no_archive(member))),
            _ => sink(&mut input),
        };
    }
    let (inside, wanted) = (Unpack { member: None, ..how }, known.by_depth[depth]);
    let choice = archive::with_its_disk(input, how, wanted, &mut |disk| {
        peel_inner(disk, inside, depth, known, sink)
    })?;
    if choice.unpacked != Some(choice.boot_disk) {
        known.by_depth[depth..].fill(None);
        known.missed = true;
    }
    known.by_depth[depth] = Some(choice.boot_disk);
    Ok(())
}

/// Goes on with what the wrapping at `depth` held.
fn peel_inner(
    reader: &mut dyn Read,
    how: Unpack,
    depth: usize,
    known: &mut BootDisks,
    sink: Sink,
) -> io::Result<()> {
    if depth == MOST_WRAPPINGS {
        return Err(io::Error::other(format!("it is packed more than {MOST_WRAPPINGS} times")));
    }
    let limited = Counted::new(reader, |count| how.admit(count));
    peel(&mut BufReader::new(limited), how, depth + 1, known, sink)
}
