//! Takes the wrappings off a disk, going by content alone.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use super::{Counted, Unpack, archive, decoders::Compression};

/// A compressed disk in a compressed tar has three.
const MOST_WRAPPINGS: u32 = 3;
/// One tar header, or a boot sector.
const HEAD: u64 = 512;

/// Is given the bare disk, once.
pub(super) type Sink<'a> = &'a mut dyn FnMut(&mut dyn Read) -> io::Result<()>;

type Rejoined<R> = io::Chain<Cursor<Vec<u8>>, R>;

pub(super) fn is_packed(head: &[u8]) -> bool {
    Compression::of(head).is_some() || archive::is_tar(head)
}

pub(super) fn unpack(input: &mut dyn BufRead, how: Unpack, sink: Sink) -> io::Result<()> {
    peel(input, how, MOST_WRAPPINGS, sink)
}

/// The first bytes of `input`, and all of it.
pub(crate) fn peek<R: Read>(mut input: R) -> io::Result<(Vec<u8>, Rejoined<R>)> {
    let mut head = Vec::new();
    input.by_ref().take(HEAD).read_to_end(&mut head)?;
    Ok((head.clone(), Cursor::new(head).chain(input)))
}

fn peel(input: &mut dyn BufRead, how: Unpack, left: u32, sink: Sink) -> io::Result<()> {
    let (head, mut input) = peek(input)?;
    let mut inner = |reader: &mut dyn Read| match left.checked_sub(1) {
        Some(left) => {
            let limited = Counted::new(reader, |count| how.admit(count));
            peel(&mut BufReader::new(limited), how, left, sink)
        }
        None => Err(io::Error::other(format!("it is packed more than {MOST_WRAPPINGS} times"))),
    };
    match Compression::of(&head) {
        Some(compression) => inner(&mut compression.decoder(input, how.memory)?),
        None if archive::is_tar(&head) => archive::with_its_disk(input, how, &mut inner),
        None => sink(&mut input),
    }
}
