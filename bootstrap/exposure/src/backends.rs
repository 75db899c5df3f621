//! A frontend's replicas, and the connections kept open to them.

use std::{
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use http::{
    HeaderValue, Request, Response, StatusCode,
    header::{CONTENT_LENGTH, TRANSFER_ENCODING},
};
use hyper::{body::Body as _, client::conn::http1};
use hyper_util::rt::TokioIo;
use nodeboot_proxy::{Body, Hop, IdleTimeoutStream, Io, Tasks, lock, refusal, tune, with_causes};
use tokio::{net::TcpStream, time::timeout};

use crate::{Remote, Settings};

/// Replicas are on this host, so one that takes longer is not there.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Idle connections to one replica; more are closed.
const MOST_IDLE_CONNECTIONS: usize = 128;
/// Below the 5 s after which Node and Apache close an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
/// Only a new connection finds out that another host's replica is no longer to get requests.
const REMOTE_LIFE: Duration = Duration::from_secs(1);
/// What one response may hold in memory while its caller is slow.
const BUFFER: usize = 256 << 10;

#[derive(PartialEq)]
enum Target {
    Local(SocketAddr),
    Remote(Remote),
}

struct Replica {
    target: Target,
    /// Each with the time from which it is stale.
    idle: Mutex<Vec<(Connection, Instant)>>,
}

struct Connection {
    sender: http1::SendRequest<Body>,
    opened: Instant,
}

impl Replica {
    fn reuse(&self) -> Option<Connection> {
        let mut idle = lock(&self.idle);
        std::iter::from_fn(|| idle.pop()).find_map(|(connection, stale_at)| {
            (connection.sender.is_ready() && Instant::now() < stale_at).then_some(connection)
        })
    }

    fn is_down(&self) -> bool {
        matches!(&self.target, Target::Remote(remote) if remote.is_down())
    }
}

/// Gives a connection back when its response is over.
struct PooledConnection(Arc<Replica>, Option<Connection>);

impl Drop for PooledConnection {
    fn drop(&mut self) {
        let Some(connection) = self.1.take() else { return };
        let stale_at = match self.0.target {
            Target::Local(_) => Instant::now() + IDLE_TIMEOUT,
            Target::Remote(_) => connection.opened + REMOTE_LIFE,
        };
        let mut idle = lock(&self.0.idle);
        if idle.len() < MOST_IDLE_CONNECTIONS {
            idle.push((connection, stale_at));
        }
    }
}

pub struct Backends {
    replicas: Mutex<Arc<[Arc<Replica>]>>,
    turn: AtomicUsize,
    settings: Arc<Settings>,
    /// What is cut when the frontend is removed and its time to drain is up.
    pub tasks: Tasks,
    /// A request that has no connection yet must hold up the drain too.
    _busy: Box<dyn Send + Sync>,
}

impl Backends {
    pub fn new(settings: Arc<Settings>, tasks: Tasks) -> Self {
        let _busy = Box::new(tasks.busy());
        Self { replicas: Mutex::default(), turn: AtomicUsize::new(0), settings, tasks, _busy }
    }

    /// New requests go to these in turn. Open ones stay where they are.
    pub fn set(&self, addresses: &[SocketAddr], remotes: &[Remote]) {
        let mut replicas = lock(&self.replicas);
        let keep_or_add = |target| {
            let known = replicas.iter().find(|replica| replica.target == target).cloned();
            known.unwrap_or_else(|| Arc::new(Replica { target, idle: Mutex::default() }))
        };
        let local = addresses.iter().copied().map(Target::Local);
        *replicas =
            local.chain(remotes.iter().cloned().map(Target::Remote)).map(keep_or_add).collect();
    }

    /// Those that are thought to be down come last, as one may be back.
    fn in_turn(&self) -> impl Iterator<Item = Arc<Replica>> + use<> {
        let replicas = lock(&self.replicas).clone();
        let (count, turn) = (replicas.len(), self.turn.fetch_add(1, Relaxed));
        (0..2 * count).filter_map(move |step| {
            let replica = &replicas[(turn % count + step) % count];
            (replica.is_down() == (step >= count)).then(|| replica.clone())
        })
    }

    async fn dial(&self, target: &Target) -> Option<Box<dyn Io>> {
        let address = match target {
            Target::Local(address) => *address,
            Target::Remote(remote) => return remote.dial().await,
        };
        let Ok(Ok(stream)) = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await else {
            (self.settings.on_refusal)(address);
            return None;
        };
        tune(&stream);
        Some(Box::new(IdleTimeoutStream::new(stream, self.settings.limits.idle)))
    }

    /// To the first replica that accepts.
    pub async fn connect(&self) -> Option<Box<dyn Io>> {
        for replica in self.in_turn() {
            if let Some(stream) = self.dial(&replica.target).await {
                return Some(stream);
            }
        }
        None
    }

    async fn open(&self, target: &Target) -> Option<Connection> {
        let stream = TokioIo::new(self.dial(target).await?);
        let handshake = http1::Builder::new()
            .max_buf_size(BUFFER)
            // Some guests and callers compare header names by case.
            .preserve_header_case(true)
            .title_case_headers(true)
            // The response is written anew, so a caller never sees a malformed line.
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .handshake(stream);
        let (sender, connection) = handshake.await.ok()?;
        self.tasks.spawn(connection.with_upgrades());
        Some(Connection { sender, opened: Instant::now() })
    }

    pub async fn forward(&self, mut request: Request<Body>, hop: Hop) -> Response<Body> {
        if !request.body().is_end_stream() && !request.headers().contains_key(CONTENT_LENGTH) {
            // Unless told, hyper sends a GET of unknown length without its body.
            request.headers_mut().insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        let mut failure = None;
        for replica in self.in_turn() {
            let mut kept = replica.reuse();
            loop {
                let is_reused = kept.is_some();
                let connection = match kept.take() {
                    None => Box::pin(self.open(&replica.target)).await,
                    kept => kept,
                };
                let Some(mut connection) = connection else { break };
                // A replica may close a kept connection, or shut down, just as a request sets out.
                let spare = repeatable(&request);
                let mut error = match connection.sender.try_send_request(request).await {
                    Ok(response) => {
                        return hop.end(
                            response,
                            &self.tasks,
                            PooledConnection(replica, Some(connection)),
                        );
                    }
                    Err(error) => error,
                };
                match error.take_message().or(spare) {
                    Some(again) if is_reused => request = again,
                    // Only once, so that a request which crashes a replica does not crash them all.
                    Some(again) if failure.is_none() => {
                        (request, failure) = (again, Some(error.into_error()));
                        break;
                    }
                    _ => return no_answer(&error.into_error()),
                }
            }
        }
        failure.as_ref().map_or_else(unavailable, no_answer)
    }
}

fn no_answer(error: &hyper::Error) -> Response<Body> {
    refusal(StatusCode::BAD_GATEWAY, format!("the service gave no answer: {}", with_causes(error)))
}

pub fn unavailable() -> Response<Body> {
    refusal(StatusCode::SERVICE_UNAVAILABLE, "no replica of the service accepts connections")
}

fn repeatable(request: &Request<Body>) -> Option<Request<Body>> {
    (request.method().is_safe() && request.body().is_end_stream()).then(|| {
        let mut copy = Request::new(Body::default());
        *copy.method_mut() = request.method().clone();
        *copy.uri_mut() = request.uri().clone();
        *copy.headers_mut() = request.headers().clone();
        // hyper keeps the case of header names there.
        *copy.extensions_mut() = request.extensions().clone();
        copy
    })
}
