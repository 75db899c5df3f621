//! Asks other hosts for a file.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpStream,
    sync::Arc,
    time::{Duration, Instant},
};

use nodeboot_api::{Cause, Digest, Peer, Sources, Transfer};
use nodeboot_images::{Content, PeerDownload, PeerDownloads, PeerSource, Progress};
use nodeboot_trust::{SigningKey, pinned_client};
use rustls::{ClientConnection, StreamOwned};

use super::{Answer, FileRequest, LONGEST_LINE, Request, line};

/// Hosts share a site, so one that takes longer is down or walled off.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const ASK_EVERY: Duration = Duration::from_millis(500);
/// For a host that was told to fetch to begin, or to try again.
const WAIT_FOR_A_START: Duration = Duration::from_secs(15);
/// For a download that has stopped growing, as it does while a disk is converted.
const WAIT_FOR_PROGRESS: Duration = Duration::from_secs(180);
/// For a turn behind every other host of a large site.
const WAIT_FOR_A_TURN: Duration = Duration::from_secs(3600);

pub struct PeerClient<'a> {
    pub key: &'a SigningKey,
    pub namespace: &'a str,
    pub sources: &'a Sources,
}

impl PeerSource for PeerClient<'_> {
    fn ask<'a>(
        &'a self,
        content: Content,
        digest: &'a Digest,
        progress: Progress<'a>,
    ) -> PeerDownloads<'a> {
        let peers =
            self.sources.peers.iter().filter(|_| self.sources.ticket.digests.contains(digest));
        Box::new(peers.filter_map(move |peer| {
            let download = self.wait_for(peer, content, digest, progress);
            download
                .inspect(|_| tracing::info!("fetching {digest} from host {}", peer.host))
                .inspect_err(|error| {
                    tracing::warn!("host {} does not send {digest}: {error}", peer.host)
                })
                .ok()
        }))
    }

    fn passed_over(&self, why: &Cause) {
        tracing::warn!("what that host sent is not used: {why}");
    }
}

impl PeerClient<'_> {
    fn wait_for(
        &self,
        peer: &Peer,
        content: Content,
        digest: &Digest,
        progress: Progress,
    ) -> io::Result<PeerDownload<Box<dyn Read>>> {
        let began = Instant::now();
        let (mut seen, mut seen_at, mut grew_at) = (Transfer::default(), began, began);
        loop {
            let (answer, bytes) = self.call(peer, content, digest)?;
            let is_worth_waiting = match answer {
                Answer::Here { length, public } => {
                    return Ok(PeerDownload { bytes: Box::new(bytes), length, public });
                }
                Answer::Refused(why) => return Err(io::Error::other(format!("{why:?}"))),
                Answer::Coming(now) => {
                    grew_at = if now.bytes > seen.bytes { Instant::now() } else { grew_at };
                    (seen, seen_at) = (now, Instant::now());
                    grew_at.elapsed() < WAIT_FOR_PROGRESS
                }
                Answer::Busy => began.elapsed() < WAIT_FOR_A_TURN,
                Answer::Done => false,
                Answer::NotHere => peer.fetching && seen_at.elapsed() < WAIT_FOR_A_START,
            };
            if !is_worth_waiting || !progress(seen) {
                return Err(io::Error::other(format!("its last answer was {answer:?}")));
            }
            std::thread::sleep(ASK_EVERY);
        }
    }

    pub(super) fn call(
        &self,
        peer: &Peer,
        content: Content,
        digest: &Digest,
    ) -> io::Result<(Answer, impl Read + use<>)> {
        let (namespace, ticket) = (self.namespace.into(), self.sources.ticket.clone());
        ask(
            self.key,
            peer,
            &Request::File(FileRequest { namespace, content, digest: digest.clone(), ticket }),
        )
    }
}

pub type BlockingStream = BufReader<StreamOwned<ClientConnection, TcpStream>>;

pub(super) fn ask(
    own: &SigningKey,
    peer: &Peer,
    request: &Request,
) -> io::Result<(Answer, BlockingStream)> {
    let socket = TcpStream::connect_timeout(&peer.address, CONNECT_TIMEOUT)?;
    socket.set_read_timeout(Some(STALL_TIMEOUT))?;
    socket.set_nodelay(true)?;
    let tls = pinned_client(own, &peer.key)
        .and_then(|config| ClientConnection::new(Arc::new(config), peer.address.ip().into()));
    let mut stream = BufReader::new(StreamOwned::new(tls.map_err(io::Error::other)?, socket));
    stream.get_mut().write_all(&line(request)?)?;
    let mut answer = Vec::new();
    stream.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut answer)?;
    Ok((serde_json::from_slice(&answer)?, stream))
}
