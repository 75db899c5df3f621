//! Probes a guest's services for as long as it runs, each port on a task of its own.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    sync::{Arc, Mutex, PoisonError, mpsc},
    time::{Duration, Instant},
};

use hyper_util::rt::TokioIo;
use nodeboot_api::{Cause, Probe};
use nodeboot_worker::ProbeTargets;
use tokio::{net::TcpStream, sync::mpsc as wake, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{Inbox, Wake, health::Health};

/// The guest is on this host. A short wait finds a service soon after its guest's network comes up.
const FIRST_CONNECT_TIMEOUT: Duration = Duration::from_millis(500);
/// A service that is merely busy must not count as down.
const TIMEOUT: Duration = Duration::from_secs(5);
/// How long the worker waits for the first results.
const FIRST_RESULTS_WITHIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Prober {
    targets: ProbeTargets,
    ports: BTreeMap<u16, Port>,
}

struct Port {
    health: Arc<Mutex<Health>>,
    /// Has it probed at once. True if a caller has just been refused.
    again: wake::Sender<bool>,
    _task: AbortOnDropHandle<()>,
}

impl Port {
    fn read<T>(&self, read: impl FnOnce(&Health) -> T) -> T {
        read(&self.health.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Prober {
    /// Blocks briefly for new targets, so that a daemon's restart shows no working service as down.
    pub fn follow(&mut self, targets: ProbeTargets, inbox: &Inbox) {
        if targets == self.targets {
            // Whatever has woken the worker may have brought a service up.
            let down = self.ports.values().filter(|port| port.read(Health::address).is_none());
            return down.for_each(|port| _ = port.again.try_send(false));
        }
        let (first_round, all_done) = mpsc::channel::<()>();
        let start = |(number, probe): (&u16, &Probe)| {
            let health = Arc::new(Mutex::new(Health::new(probe.clone(), Instant::now())));
            let (again, asked) = wake::channel(1);
            let addresses =
                targets.addresses.iter().map(|address| SocketAddr::new(*address, *number));
            let task =
                run(addresses.collect(), health.clone(), asked, inbox.clone(), first_round.clone());
            (*number, Port { health, again, _task: AbortOnDropHandle::new(tokio::spawn(task)) })
        };
        self.ports = targets.probes.iter().map(start).collect();
        drop(first_round);
        if targets.init_is_done {
            let _ = all_done.recv_timeout(FIRST_RESULTS_WITHIN);
        }
        self.targets = targets;
    }

    pub fn note_refusal(&self, port: u16) {
        self.ports.get(&port).inspect(|port| _ = port.again.try_send(true));
    }

    pub fn results(&self) -> BTreeMap<u16, Result<IpAddr, Cause>> {
        let result =
            |(number, port): (&u16, &Port)| (*number, port.read(|health| health.result(*number)));
        self.ports.iter().map(result).collect()
    }
}

/// Drops `first_round` once it has a result.
async fn run(
    mut addresses: Vec<SocketAddr>,
    health: Arc<Mutex<Health>>,
    mut asked: wake::Receiver<bool>,
    inbox: Inbox,
    first_round: mpsc::Sender<()>,
) {
    let health = || health.lock().unwrap_or_else(PoisonError::into_inner);
    let (path, mut first_round, mut was_refused) =
        (health().probe.path.clone(), Some(first_round), false);
    loop {
        let known = health().address();
        addresses.sort_by_key(|one| Some(one.ip()) != known);
        let patience = if known.is_some() { TIMEOUT } else { FIRST_CONNECT_TIMEOUT };
        let mut result = Err(None);
        for address in &addresses {
            let found = probe(*address, path.as_deref(), patience).await;
            result = found.map(|()| address.ip()).map_err(|why| why.or(result.err().flatten()));
            if result.is_ok() {
                break;
            }
        }
        if health().note(result, was_refused, Instant::now()) {
            inbox.send(Wake::Changed);
        }
        first_round.take();
        let delay = health().delay(Instant::now());
        was_refused = timeout(delay, asked.recv()).await == Ok(Some(true));
    }
}

/// Fails with no text where there is no connection.
async fn probe(
    address: SocketAddr,
    path: Option<&str>,
    patience: Duration,
) -> Result<(), Option<String>> {
    let Ok(Ok(stream)) = timeout(patience, TcpStream::connect(address)).await else {
        return Err(None);
    };
    let Some(path) = path else { return Ok(()) };
    match timeout(TIMEOUT, get(stream, address, path)).await {
        Ok(Ok(status)) if status.is_success() || status.is_redirection() => Ok(()),
        Ok(Ok(status)) => Err(Some(format!("GET {path} gives {}", status.as_u16()))),
        Ok(Err(_)) | Err(_) => Err(Some(format!("GET {path} gets no answer"))),
    }
}

async fn get(
    stream: TcpStream,
    address: SocketAddr,
    path: &str,
) -> anyhow::Result<hyper::StatusCode> {
    let mut client = hyper::client::conn::http1::Builder::new();
    client.title_case_headers(true).ignore_invalid_headers_in_responses(true);
    let (mut sender, connection) = client.handshake(TokioIo::new(stream)).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let request = hyper::Request::get(path)
        .header("host", address.to_string())
        .header("user-agent", "nodeboot-probe")
        .header("connection", "close");
    Ok(sender.send_request(request.body(String::new())?).await?.status())
}
