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
use nodeboot_proxy::{Body, Hop, IdleTimeoutStream, Tasks, lock, refusal, tune, with_causes};
use tokio::{net::TcpStream, time::timeout};

use crate::Settings;

/// Replicas are on this host, so one that takes longer is not there.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Idle connections to one replica; more are closed.
const KEPT: usize = 128;
/// Below the 5 s after which Node and Apache close an idle connection.
const FRESH: Duration = Duration::from_secs(4);
/// What one response may hold in memory while its caller is slow.
const BUFFER: usize = 256 << 10;

struct Replica {
    address: SocketAddr,
    idle: Mutex<Vec<(http1::SendRequest<Body>, Instant)>>,
}

impl Replica {
    fn reuse(&self) -> Option<http1::SendRequest<Body>> {
        let mut idle = lock(&self.idle);
        std::iter::from_fn(|| idle.pop()).find_map(|(sender, since)| {
            (sender.is_ready() && since.elapsed() < FRESH).then_some(sender)
        })
    }
}

/// Gives a connection back when its response is over.
struct Loan(Arc<Replica>, Option<http1::SendRequest<Body>>);

impl Drop for Loan {
    fn drop(&mut self) {
        let mut idle = lock(&self.0.idle);
        if idle.len() < KEPT {
            idle.extend(self.1.take().map(|sender| (sender, Instant::now())));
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
    pub fn set(&self, addresses: &[SocketAddr]) {
        let mut replicas = lock(&self.replicas);
        let keep_or_add = |&address| {
            let known = replicas.iter().find(|replica| replica.address == address).cloned();
            known.unwrap_or_else(|| Arc::new(Replica { address, idle: Mutex::default() }))
        };
        *replicas = addresses.iter().map(keep_or_add).collect();
    }

    fn in_turn(&self) -> impl Iterator<Item = Arc<Replica>> + use<> {
        let replicas = lock(&self.replicas).clone();
        let (count, turn) = (replicas.len(), self.turn.fetch_add(1, Relaxed));
        (0..count).map(move |step| replicas[(turn % count + step) % count].clone())
    }

    async fn dial(&self, address: SocketAddr) -> Option<IdleTimeoutStream> {
        let Ok(Ok(stream)) = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await else {
            (self.settings.on_refusal)(address);
            return None;
        };
        tune(&stream);
        Some(IdleTimeoutStream::new(stream, self.settings.limits.idle))
    }

    /// To the first replica that accepts.
    pub async fn connect(&self) -> Option<IdleTimeoutStream> {
        for replica in self.in_turn() {
            if let Some(stream) = self.dial(replica.address).await {
                return Some(stream);
            }
        }
        None
    }

    async fn open(&self, address: SocketAddr) -> Option<http1::SendRequest<Body>> {
        let stream = TokioIo::new(self.dial(address).await?);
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
        Some(sender)
    }

    pub async fn forward(&self, mut request: Request<Body>, hop: Hop) -> Response<Body> {
        if !request.body().is_end_stream() && !request.headers().contains_key(CONTENT_LENGTH) {
            // Unless told, hyper sends a GET of unknown length without its body.
            request.headers_mut().insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        for replica in self.in_turn() {
            let mut kept = replica.reuse();
            loop {
                let is_reused = kept.is_some();
                let sender = match kept.take() {
                    None => Box::pin(self.open(replica.address)).await,
                    kept => kept,
                };
                let Some(mut sender) = sender else { break };
                // A replica may close a kept connection just as a request sets out on it.
                let spare = is_reused.then(|| repeatable(&request)).flatten();
                match sender.try_send_request(request).await {
                    Ok(response) => {
                        return hop.end(response, &self.tasks, Loan(replica, Some(sender)));
                    }
                    Err(mut error) => match error.take_message().or(spare) {
                        Some(again) if is_reused => request = again,
                        _ => {
                            let cause = with_causes(&error.into_error());
                            let cause = format!("the service gave no answer: {cause}");
                            return refusal(StatusCode::BAD_GATEWAY, cause);
                        }
                    },
                }
            }
        }
        unavailable()
    }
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
