//! Decompressors that read every stream of a file, since parallel compressors write several.

use std::io::{self, BufRead, Read};

use flate2::bufread::GzDecoder;
use liblzma::{bufread::XzDecoder, stream::MtStreamBuilder};
use nodeboot_api::Size;

#[derive(Clone, Copy)]
pub(crate) enum Compression {
    Gzip,
    Xz,
    Zstd,
    Bzip2,
}

impl Compression {
    pub fn of(head: &[u8]) -> Option<Self> {
        match head {
            [0x1f, 0x8b, 8, ..] => Some(Self::Gzip),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            // pzstd starts with a skippable frame.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', ..] => Some(Self::Bzip2),
            _ => None,
        }
    }

    pub fn decoder<'a>(
        self,
        input: impl BufRead + 'a,
        memory: Size,
    ) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Self::Gzip => {
                let streams =
                    Streams::new(input, |input| Ok(GzDecoder::new(input)), GzDecoder::into_inner)?;
                // As gzip does, and OpenWrt relies on, pass over a trailer that is no stream.
                Box::new(Streams { starts_stream: |byte| byte == 0x1f, ..streams })
            }
            Self::Xz => Box::new(Streams::new(
                input,
                move |input| xz(input, memory),
                XzDecoder::into_inner,
            )?),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(input)?;
                decoder.window_log_max(memory.0.max(1).ilog2().clamp(10, 31))?;
                Box::new(decoder)
            }
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(input)),
        })
    }
}

fn xz<R: BufRead>(input: R, memory: Size) -> io::Result<XzDecoder<R>> {
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    // Half is left for the other stages, and for what the allocator keeps between streams. One
    // thread more than cores keeps them all busy while a finished block is being read out.
    let mut builder = MtStreamBuilder::new();
    builder.threads(cores + 1).memlimit_threading(memory.0 / 2).memlimit_stop(memory.0);
    Ok(XzDecoder::new_stream(input, builder.decoder()?))
}

/// One stream after another, with any zero padding between them.
struct Streams<R, D, S> {
    decoder: Option<D>,
    start: S,
    finish: fn(D) -> R,
    starts_stream: fn(u8) -> bool,
}

impl<R: BufRead, D: Read, S: Fn(R) -> io::Result<D>> Streams<R, D, S> {
    fn new(input: R, start: S, finish: fn(D) -> R) -> io::Result<Self> {
        Ok(Self { decoder: Some(start(input)?), start, finish, starts_stream: |_| true })
    }
}

impl<R: BufRead, D: Read, S: Fn(R) -> io::Result<D>> Read for Streams<R, D, S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(mut decoder) = self.decoder.take() {
            let count = decoder.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                self.decoder = Some(decoder);
                return Ok(count);
            }
            let mut input = (self.finish)(decoder);
            if skip_padding(&mut input)?.is_some_and(self.starts_stream) {
                self.decoder = Some((self.start)(input)?);
            }
        }
        Ok(0)
    }
}

/// Gives the byte that follows it.
fn skip_padding(input: &mut impl BufRead) -> io::Result<Option<u8>> {
    loop {
        let bytes = input.fill_buf()?;
        match bytes.iter().take_while(|byte| **byte == 0).count() {
            0 => return Ok(bytes.first().copied()),
            zeros => input.consume(zeros),
        }
    }
}
