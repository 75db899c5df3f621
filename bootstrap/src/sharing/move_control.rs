//! A move's control stream: lines of JSON, each answered in order.

use std::{
    io::{self, BufRead, Read, Write},
    time::Duration,
};

use nodeboot_api::{Cause, Peer};
use nodeboot_machine::{FolderFile, MachinePaths};
use nodeboot_trust::SigningKey;
use nodeboot_worker::Offer;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    Answer, MoveStream, Request,
    client::{self, BlockingStream},
    line,
};

/// Several times the largest offer.
const LONGEST_LINE: u64 = 8 << 20;

/// A variant never changes, so that hosts of different releases understand each other.
#[derive(Serialize, Deserialize)]
pub enum MoveRequest {
    Offer(Box<Offer>),
    /// A file that is all holes. The target may answer that it has one with this digest.
    Create {
        file: MovedFile,
        length: u64,
        sha256: Option<String>,
    },
    /// To the file last created. So many bytes follow the line.
    Write {
        offset: u64,
        length: usize,
    },
    /// The rest comes by libvirt's migration.
    Listen,
    /// All has been sent.
    Finish,
    Ping,
}

impl MoveRequest {
    pub const LARGEST_WRITE: usize = 1 << 20;
    /// Each side gives up on the other after this long. A guest's writes wait meanwhile.
    pub const TIMEOUT: Duration = Duration::from_secs(30);
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum MovedFile {
    InFolder(FolderFile),
    /// By its place among the VM's.
    Volume(usize),
}

#[derive(Serialize, Deserialize)]
pub enum MoveAnswer {
    Done,
    Cached,
    /// The VM's networks are not there yet.
    NotYet,
    Listening {
        paths: MachinePaths,
        secret: u64,
    },
    Failed(Cause),
}

/// Absent while the other host has no ticket for it.
pub fn dial_control(own: &SigningKey, peer: &Peer, id: &str) -> io::Result<Option<BlockingStream>> {
    let (answer, stream) =
        client::ask(own, peer, &Request::Move { id: id.into(), stream: MoveStream::Control })?;
    stream.get_ref().sock.set_read_timeout(Some(MoveRequest::TIMEOUT))?;
    stream.get_ref().sock.set_write_timeout(Some(MoveRequest::TIMEOUT))?;
    Ok((answer == Answer::Done).then_some(stream))
}

pub fn read_message<T: DeserializeOwned>(stream: &mut impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    match stream.take(LONGEST_LINE).read_until(b'\n', &mut line)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(serde_json::from_slice(&line)?),
    }
}

pub fn write_message(
    stream: &mut impl Write,
    message: &impl Serialize,
    bytes: &[u8],
) -> io::Result<()> {
    stream.write_all(&line(message)?)?;
    stream.write_all(bytes)?;
    stream.flush()
}
