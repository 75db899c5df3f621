use std::{fs::File, io, path::Path};

use aws_lc_rs::digest::{Context, SHA256, SHA512};
use nodeboot_api::{Algorithm, Digest};

use super::chunks::Pool;

/// On a processor without SHA instructions, AWS-LC's vector code is faster than the `sha2` crate.
pub(crate) struct Hasher(Algorithm, Context);

impl Hasher {
    pub fn new(algorithm: Algorithm) -> Self {
        let function = match algorithm {
            Algorithm::Sha256 => &SHA256,
            Algorithm::Sha512 => &SHA512,
        };
        Self(algorithm, Context::new(function))
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.1.update(bytes);
    }

    pub fn finish(self) -> Digest {
        Digest::new(self.0, self.1.finish().as_ref())
    }

    pub fn of_file(algorithm: Algorithm, path: &Path) -> io::Result<Digest> {
        let mut hasher = Self::new(algorithm);
        for_each_chunk(path, |bytes| hasher.update(bytes)).map(|()| hasher.finish())
    }

    pub fn crc_of_file(path: &Path) -> io::Result<u32> {
        let mut crc = crc32fast::Hasher::new();
        for_each_chunk(path, |bytes| crc.update(bytes)).map(|()| crc.finalize())
    }
}

fn for_each_chunk(path: &Path, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
    let (mut file, pool) = (File::open(path)?, Pool::new());
    loop {
        match pool.fill(&mut file)? {
            chunk if chunk.is_empty() => return Ok(()),
            chunk => visit(&chunk),
        }
    }
}
