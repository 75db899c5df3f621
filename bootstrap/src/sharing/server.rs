//! Answers on the peer port, and sends cached files to the hosts that the controller vouches for.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufReader, Write},
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use nodeboot_access::SessionTicket;
use nodeboot_api::{Digest, Ticket, Transfer};
use nodeboot_images::Cache;
use nodeboot_trust::{SigningKey, is_signed_by, key_of_peer, pinned_server};
use rustls::StreamOwned;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::{
    Answer, FileRequest, LONGEST_LINE, Request, callers::PeerRoutes, line, moves::MoveTickets,
    reachability,
};

const MOST_CONNECTIONS: usize = 256;
/// A few fill the link, and they finish sooner than many would.
const MOST_UPLOADS: usize = 8;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than a client takes to unpack what it has been sent so far.
const STALL_TIMEOUT: Duration = Duration::from_secs(120);
/// Running out of file descriptors must not spin the loop.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
const BUFFER: usize = 256 << 10;

#[derive(Clone, Default)]
pub struct PeerServer(Arc<State>);

#[derive(Default)]
struct State {
    /// Until it is known, no ticket is good.
    controller_key: Mutex<String>,
    /// By digest and namespace.
    under_way: Mutex<BTreeMap<(Digest, String), Weak<ActiveDownload>>>,
    sent: AtomicU64,
    routes: PeerRoutes,
    moves: MoveTickets,
    sessions: OnceLock<SessionHandler>,
}

type SessionHandler = Box<dyn Fn(SessionTicket, TlsStream<TcpStream>) + Send + Sync>;

/// While it lives, clients are told to wait for a download.
#[derive(Default)]
pub struct ActiveDownload(Mutex<Transfer>);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl ActiveDownload {
    pub fn set(&self, now: Transfer) {
        *lock(&self.0) = now;
    }
}

impl PeerServer {
    pub fn trust(&self, controller_key: &str) {
        controller_key.clone_into(&mut lock(&self.0.controller_key));
    }

    pub fn announce(&self, digest: Digest, namespace: &str) -> Arc<ActiveDownload> {
        let mut all = lock(&self.0.under_way);
        all.retain(|_, one| one.strong_count() > 0);
        let entry = all.entry((digest, namespace.to_owned())).or_default();
        let shared = entry.upgrade().unwrap_or_default();
        *entry = Arc::downgrade(&shared);
        shared
    }

    pub fn routes(&self) -> &PeerRoutes {
        &self.0.routes
    }

    pub fn moves(&self) -> &MoveTickets {
        &self.0.moves
    }

    pub fn serve_sessions(
        &self,
        handler: impl Fn(SessionTicket, TlsStream<TcpStream>) + Send + Sync + 'static,
    ) {
        let _ = self.0.sessions.set(Box::new(handler));
    }

    async fn open_session(
        &self,
        mut stream: TlsStream<TcpStream>,
        bearer: &str,
        ticket: SessionTicket,
    ) -> io::Result<()> {
        let is_the_controller = !bearer.is_empty() && *lock(&self.0.controller_key) == bearer;
        let Some(handler) = self.0.sessions.get().filter(|_| is_the_controller) else {
            stream
                .write_all(&line(&Answer::Refused(
                    "it does not know this controller's key".into(),
                ))?)
                .await?;
            return stream.shutdown().await;
        };
        stream.write_all(&line(&Answer::Done)?).await?;
        stream.flush().await?;
        handler(ticket, stream);
        Ok(())
    }

    pub fn bytes_sent(&self) -> u64 {
        self.0.sent.load(Ordering::Relaxed)
    }

    fn decide(&self, cache: &Cache, bearer: &str, request: FileRequest) -> (Answer, Option<File>) {
        let FileRequest { namespace, content, digest, ticket } = request;
        let statement = Ticket::statement(bearer, &namespace, &ticket.digests);
        let is_signed = is_signed_by(&lock(&self.0.controller_key), &statement, &ticket.signature);
        if !is_signed || !ticket.digests.contains(&digest) {
            return (Answer::Refused("the controller gave it no ticket for that".into()), None);
        }
        // Looked at first, or a download that ends in between would be missed.
        let key = (digest, namespace);
        let coming =
            lock(&self.0.under_way).get(&key).and_then(Weak::upgrade).map(|one| *lock(&one.0));
        match cache.lend(content, &key.0, &key.1) {
            Some(download) => (
                Answer::Here { length: download.length, public: download.public },
                Some(download.bytes),
            ),
            None => (coming.map_or(Answer::NotHere, Answer::Coming), None),
        }
    }
}

/// Answers for as long as the runtime lives.
pub fn serve(
    listener: TcpListener,
    key: &SigningKey,
    server: PeerServer,
    cache: Cache,
) -> Result<(), rustls::Error> {
    let acceptor = TlsAcceptor::from(Arc::new(pinned_server(key)?));
    let connections =
        Arc::new(Connections { acceptor, server, cache, uploads: Semaphore::new(MOST_UPLOADS) });
    let places = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    tokio::spawn(async move {
        while let Ok(place) = places.clone().acquire_owned().await {
            let Ok((socket, _)) = listener.accept().await else {
                sleep(PAUSE_AFTER_ERROR).await;
                continue;
            };
            let connections = connections.clone();
            // A client tells of its own failures, and a stranger's are not worth logging.
            tokio::spawn(async move { (connections.answer(socket).await, place).0 });
        }
    });
    Ok(())
}

struct Connections {
    acceptor: TlsAcceptor,
    server: PeerServer,
    cache: Cache,
    uploads: Semaphore,
}

impl Connections {
    async fn answer(self: Arc<Self>, socket: TcpStream) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let hear = async {
            let (mut stream, mut request) = (self.acceptor.accept(socket).await?, Vec::new());
            (&mut stream).take(LONGEST_LINE).read_until(b'\n', &mut request).await?;
            io::Result::Ok((stream, serde_json::from_slice(&request)?))
        };
        let (mut stream, request) = timeout(REQUEST_TIMEOUT, hear).await??;
        let bearer = key_of_peer(stream.get_ref().1).unwrap_or_default();
        let request = match request {
            Request::File(request) => request,
            Request::Connect { exposure } => {
                return self.server.routes().connect(stream, &bearer, &exposure).await;
            }
            Request::Move { id, stream: kind } => {
                return self.server.moves().connect(stream, &bearer, &id, kind).await;
            }
            Request::Session(ticket) => {
                return self.server.open_session(stream, &bearer, ticket).await;
            }
            Request::Probe { nonce } => {
                reachability::send_probes(stream.get_ref().0.peer_addr()?.ip(), nonce);
                stream.write_all(&line(&Answer::Done)?).await?;
                return stream.shutdown().await;
            }
        };
        let (socket, tls) = stream.into_inner();
        let socket = socket.into_std()?;
        socket.set_nonblocking(false)?;
        socket.set_write_timeout(Some(STALL_TIMEOUT))?;

        // On a thread, so that encrypting an image holds up no Exposure.
        let send = move || {
            let (mut stream, place) = (StreamOwned::new(tls, socket), self.uploads.try_acquire());
            let (answer, file) = match self.server.decide(&self.cache, &bearer, request) {
                (_, Some(_)) if place.is_err() => (Answer::Busy, None),
                decided => decided,
            };
            stream.write_all(&line(&answer)?)?;
            if let Some(file) = file {
                let sent = io::copy(&mut BufReader::with_capacity(BUFFER, file), &mut stream)?;
                self.server.0.sent.fetch_add(sent, Ordering::Relaxed);
            }
            stream.conn.send_close_notify();
            stream.flush()
        };
        tokio::task::spawn_blocking(send).await?
    }
}
