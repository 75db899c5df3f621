//! Reads a disk from QEMU's NBD server, and finds any disk's holes.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    ops::Range,
    os::unix::net::UnixStream,
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use serde::Deserialize;
use serde_json::{Value, json};

const GREETING: &[u8; 16] = b"NBDMAGICIHAVEOPT";
const FIXED_NEWSTYLE_AND_NO_ZEROES: u32 = 3;
const OPTION_EXPORT_NAME: u32 = 1;
const REQUEST_MAGIC: u32 = 0x2560_9513;
const SIMPLE_REPLY_MAGIC: u32 = 0x6744_6698;
/// QEMU answers from a local disk, so one that takes longer hangs.
const TIMEOUT: Duration = Duration::from_secs(120);

pub struct NbdClient {
    socket: UnixStream,
    pub size: u64,
}

impl NbdClient {
    pub fn connect(socket: &Path, export: &str) -> io::Result<Self> {
        let mut socket = UnixStream::connect(socket)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        if !take::<18>(&mut socket)?.starts_with(GREETING) {
            return Err(io::Error::other("it is no NBD server"));
        }
        let [flags, option, length] =
            [FIXED_NEWSTYLE_AND_NO_ZEROES, OPTION_EXPORT_NAME, export.len() as u32]
                .map(u32::to_be_bytes);
        socket
            .write_all(&[&flags, &GREETING[8..], &option, &length, export.as_bytes()].concat())?;
        let (size, _flags) = (u64::from_be_bytes(take(&mut socket)?), take::<2>(&mut socket)?);
        Ok(Self { socket, size })
    }

    pub fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        // No flags, the command to read, and no cookie, as one request is under way at a time.
        let read = [0; 12];
        let length = (buffer.len() as u32).to_be_bytes();
        self.socket.write_all(
            &[&REQUEST_MAGIC.to_be_bytes()[..], &read, &offset.to_be_bytes(), &length].concat(),
        )?;
        let [magic, error] =
            [take(&mut self.socket)?, take(&mut self.socket)?].map(u32::from_be_bytes);
        take::<8>(&mut self.socket)?;
        match (magic, error) {
            (SIMPLE_REPLY_MAGIC, 0) => self.socket.read_exact(buffer),
            (SIMPLE_REPLY_MAGIC, error) => Err(io::Error::from_raw_os_error(error as i32)),
            _ => Err(io::Error::other("QEMU's reply makes no sense")),
        }
    }
}

fn take<const N: usize>(socket: &mut UnixStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    socket.read_exact(&mut bytes).map(|()| bytes)
}

pub fn extents_of_export(socket: &Path, export: &str) -> io::Result<Vec<Range<u64>>> {
    extents(
        json!({"driver": "nbd", "server": {"type": "unix", "path": socket.to_string_lossy()}, "export": export}),
    )
}

/// Fails while a QEMU has the file.
pub fn extents_of_file(path: &Path) -> io::Result<Vec<Range<u64>>> {
    extents(json!({"driver": "file", "filename": path.to_string_lossy()}))
}

/// Those that are not known to be zeros, in order.
fn extents(file: Value) -> io::Result<Vec<Range<u64>>> {
    #[derive(Deserialize)]
    struct Extent {
        start: u64,
        length: u64,
        zero: bool,
    }
    let mut map = Command::new("qemu-img");
    map.args(["map", "--output=json"])
        .arg(format!("json:{}", json!({"driver": "raw", "file": file})));
    let mut map = map.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    // It prints one to a line, and a fragmented disk has millions.
    let lines = map.stdout.take().into_iter().flat_map(|output| BufReader::new(output).lines());
    let mut data = Vec::new();
    for line in lines {
        let line = line?;
        let line = line.trim_matches(['[', ']', ',']);
        if !line.is_empty() {
            let Extent { start, length, zero } = serde_json::from_str(line)?;
            data.extend((!zero).then_some(start..start + length));
        }
    }
    let ended = map.wait_with_output()?;
    ended
        .status
        .success()
        .then_some(data)
        .ok_or_else(|| io::Error::other(String::from_utf8_lossy(&ended.stderr).trim()))
}
