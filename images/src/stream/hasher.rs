use std::{fs::File, io, path::Path};

use nodeboot_api::{Algorithm, Digest};
use sha2::{Digest as _, Sha256, Sha512};

use super::chunks::Pool;

pub(crate) enum Hasher {
    Sha256(Sha256),
    Sha512(Sha512),
}

impl Hasher {
    pub fn new(algorithm: Algorithm) -> Self {
        match algorithm {
            Algorithm::Sha256 => Self::Sha256(Sha256::new()),
            Algorithm::Sha512 => Self::Sha512(Sha512::new()),
        }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Sha256(hasher) => hasher.update(bytes),
            Self::Sha512(hasher) => hasher.update(bytes),
        }
    }

    pub fn finish(self) -> Digest {
        match self {
            Self::Sha256(hasher) => Digest::new(Algorithm::Sha256, &hasher.finalize()),
            Self::Sha512(hasher) => Digest::new(Algorithm::Sha512, &hasher.finalize()),
        }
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
