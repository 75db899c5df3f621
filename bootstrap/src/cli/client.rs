//! One request to the daemon, and its replies.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::net::UnixStream,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, bail, ensure};

use super::systemd::{SERVICE, service_is_starting};
use crate::protocol::{Reply, Request, SocketPath};

/// At boot the service comes after the network, which systemd waits two minutes for.
const START_TIMEOUT: Duration = Duration::from_secs(150);
const CONNECT_EVERY: Duration = Duration::from_millis(500);

pub struct Client {
    stream: BufReader<UnixStream>,
    /// What has come of a reply that a deadline cut into.
    line: Vec<u8>,
}

impl Client {
    /// Absent when no daemon runs. Waits for one that systemd is starting.
    pub fn connect(data_dir: &Path) -> anyhow::Result<Option<Self>> {
        let began = Instant::now();
        for attempt in 0.. {
            // A socket that a power cut left behind may have lost its group, and refuse us.
            if let Ok(Some(client)) = Self::connect_now(data_dir) {
                return Ok(Some(client));
            }
            if !service_is_starting(data_dir) {
                break;
            }
            ensure!(
                began.elapsed() < START_TIMEOUT,
                "{SERVICE} has not started\nhint: see `journalctl -u {SERVICE}`"
            );
            if attempt == 0 {
                eprintln!("Waiting for {SERVICE} to start.");
            }
            std::thread::sleep(CONNECT_EVERY);
        }
        // It may have finished starting since the last attempt.
        Self::connect_now(data_dir)
    }

    /// Absent when no daemon listens. One that is starting listens already, and answers when ready.
    pub fn connect_now(data_dir: &Path) -> anyhow::Result<Option<Self>> {
        use io::ErrorKind::{ConnectionRefused, NotFound, PermissionDenied};
        match SocketPath::of(data_dir).and_then(|socket| UnixStream::connect(socket.path())) {
            Ok(stream) => Ok(Some(Self { stream: BufReader::new(stream), line: Vec::new() })),
            Err(error) if matches!(error.kind(), NotFound | ConnectionRefused) => Ok(None),
            Err(error) if error.kind() == PermissionDenied => {
                bail!(
                    "you may not talk to the daemon of {}\nhint: use sudo, or join the libvirt group",
                    data_dir.display()
                )
            }
            Err(error) => Err(error)
                .with_context(|| format!("cannot reach the daemon of {}", data_dir.display())),
        }
    }

    pub fn ask(data_dir: &Path, request: &Request) -> anyhow::Result<Self> {
        let hint = "hint: `nodeboot up` starts one, as does `nodeboot daemon`; for a cluster's VMs, use `kubectl nodeboot`";
        Self::connect(data_dir)?
            .ok_or_else(|| anyhow!("no daemon runs for {}\n{hint}", data_dir.display()))?
            .send(request)
    }

    pub fn send(mut self, request: &Request) -> anyhow::Result<Self> {
        let mut line = serde_json::to_vec(request)?;
        line.push(b'\n');
        self.stream.get_mut().write_all(&line).context("the daemon has gone away")?;
        Ok(self)
    }

    pub fn next(&mut self) -> anyhow::Result<Reply> {
        self.next_by(None)?.context("the daemon does not answer")
    }

    /// Absent once the deadline has passed.
    pub fn next_by(&mut self, deadline: Option<Instant>) -> anyhow::Result<Option<Reply>> {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        if left == Some(Duration::ZERO) {
            return Ok(None);
        }
        self.stream.get_ref().set_read_timeout(left)?;
        match self.stream.read_until(b'\n', &mut self.line) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            Ok(_) if self.line.ends_with(b"\n") => {}
            _ => bail!(
                "the daemon has gone away\nhint: what it was told is kept; run this again to go on"
            ),
        }
        let reply = serde_json::from_slice(&std::mem::take(&mut self.line));
        match reply
            .context("the daemon's reply makes no sense; restart it, if nodeboot was upgraded")?
        {
            Reply::Failed(why) => bail!(why),
            reply => Ok(Some(reply)),
        }
    }

    /// What follows a `Reply::File`.
    pub fn bytes(self, length: u64) -> impl Read {
        self.stream.take(length)
    }

    pub fn finish(mut self) -> anyhow::Result<()> {
        while !matches!(self.next()?, Reply::Done) {}
        Ok(())
    }
}
