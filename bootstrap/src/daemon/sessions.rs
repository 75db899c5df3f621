//! Serves what a ticket of the controller's names, and nothing else.

use std::{
    io::{self, Read, Write},
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, anyhow, bail, ensure};
use futures::FutureExt;
use nodeboot_access::{
    LogOptions, SessionLimiter, SessionPermit, SessionRequest, SessionTicket,
    session::{self, Input, Output},
};
use nodeboot_machine::{Identity, Log};
use tokio::{
    io::AsyncWriteExt,
    net::TcpStream,
    sync::{mpsc, oneshot},
    task::spawn_blocking,
    time::timeout,
};

use super::{backups, logs::LogReader};
use crate::{
    context::HostContext,
    status_store::{Authority, HostState},
};

/// Most take a thread, and a browser behind `port-forward` opens a few dozen.
static SESSIONS: SessionLimiter = SessionLimiter::new(256, 64);
/// A guest's agent can keep one of libvirtd's 20 workers waiting for each.
static EXECS: SessionLimiter = SessionLimiter::new(12, 4);
/// Each listing is a process that derives the repository's key from its password, which is costly.
static LISTINGS: SessionLimiter = SessionLimiter::new(8, 2);
/// A guest is on this host, so one that takes longer drops the packets.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A read that blocks cannot be ended when the user leaves. Nobody notices this delay in typing.
const POLL_CONSOLE_EVERY: Duration = Duration::from_millis(15);

pub fn start(host: &Arc<HostContext>) {
    let own = Arc::downgrade(host);
    host.images.peer_server.serve_sessions(move |ticket, stream| {
        let Some(host) = own.upgrade() else { return };
        tokio::spawn(session::serve(stream, |input, output| run(host, ticket, input, output)));
    });
}

struct Session {
    host: Arc<HostContext>,
    identity: Identity,
    permit: SessionPermit,
}

async fn run(
    host: Arc<HostContext>,
    ticket: SessionTicket,
    input: Input,
    output: Output,
) -> anyhow::Result<u8> {
    let SessionTicket { site, instance, uid, request } = ticket;
    let identity = Identity { site, namespace: instance.namespace, name: instance.name };
    let is_the_clusters = host.authority(&identity.site) == Authority::Cluster;
    let is_named = |now: &HostState| {
        let report =
            now.reports.get(&identity).filter(|report| is_the_clusters && report.orphan.is_none());
        report.and_then(|report| report.instance.as_ref()?.metadata.uid.as_ref()) == Some(&uid)
    };
    ensure!(host.store.read(is_named), "its host has no VM of it\nhint: its status says why");
    let permit =
        SESSIONS.acquire(&identity.namespace).map_err(|why| anyhow!("on its host, {why}"))?;
    let (mut changes, session) =
        (host.store.subscribe(), Session { host, identity: identity.clone(), permit });
    tokio::select! {
        outcome = serve(&session, request, input, output) => outcome,
        () = changes.wait_for(|now| !is_named(now)).map(drop) => bail!("it has moved to another host, or has been removed"),
    }
}

async fn serve(
    session: &Session,
    request: SessionRequest,
    input: Input,
    output: Output,
) -> anyhow::Result<u8> {
    match request {
        SessionRequest::Exec(command) => return session.exec(command, output).await,
        SessionRequest::Log(options) => session.log(options, output).await,
        SessionRequest::Console => {
            session.blocking(move |host, identity| console(host, identity, input, &output)).await
        }
        SessionRequest::PortForward(port) => {
            let first = |now: &HostState| {
                now.reports.get(&session.identity)?.status.addresses.first().copied()
            };
            let address = session.host.store.read(first).context("its VM has no address")?;
            forward(SocketAddr::new(address, port), input, output).await
        }
        SessionRequest::Usage => {
            let usage = session.blocking(|host, identity| {
                Ok(host
                    .usage()?
                    .iter()
                    .find(|(of, _)| of == identity)
                    .map(|(_, usage)| usage.clone()))
            });
            Ok(output.write(&serde_json::to_vec(&usage.await?)?).await?)
        }
        SessionRequest::Backups { all_replicas } => {
            let found = session.blocking(move |host, identity| {
                let _permit = LISTINGS
                    .acquire(&identity.namespace)
                    .map_err(|_| anyhow!("its host is busy listing backups\nhint: try again"))?;
                backups::list_of(host, identity, all_replicas)
            });
            Ok(output.write(&serde_json::to_vec(&found.await?)?).await?)
        }
    }
    .map(|()| 0)
}

impl Session {
    /// The session counts for as long as the thread runs.
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&HostContext, &Identity) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let (host, identity, permit) =
            (self.host.clone(), self.identity.clone(), self.permit.clone());
        spawn_blocking(move || (work(&host, &identity), permit).0).await?
    }

    async fn log(
        &self,
        LogOptions { follow, console, previous }: LogOptions,
        output: Output,
    ) -> anyhow::Result<()> {
        let (log, (sender, mut texts)) =
            (if console { Log::Console } else { Log::Init }, mpsc::channel::<String>(1));
        let read = self.blocking(move |host, identity| {
            LogReader { identity: identity.clone(), log, previous, follow }.run(host, &sender)
        });
        let pass_on = async {
            while let Some(text) = texts.recv().await {
                output.write(text.as_bytes()).await?;
            }
            Ok(())
        };
        let (read, passed_on) = tokio::join!(read, pass_on);
        read.and(passed_on)
    }

    async fn exec(&self, command: Vec<String>, output: Output) -> anyhow::Result<u8> {
        let (awaited, _waiting) = oneshot::channel::<()>();
        let executed = self.blocking(move |host, identity| {
            let _permit = EXECS
                .acquire(&identity.namespace)
                .map_err(|why| anyhow!("for exec on its host, {why}"))?;
            let (program, arguments) = command.split_first().context("give a command")?;
            Ok(host
                .hypervisor
                .execute_while(identity, program, arguments, || !awaited.is_closed())?)
        });
        let executed = executed.await?;
        output.write(&executed.stdout).await?;
        output.write_stderr(&executed.stderr_with_note()).await?;
        Ok(executed.exit_code)
    }
}

/// What a slow reader misses is lost, as on a serial line.
fn console(
    host: &HostContext,
    identity: &Identity,
    mut input: Input,
    output: &Output,
) -> anyhow::Result<()> {
    let (mut console, mut buffer) =
        (&host.hypervisor.nonblocking_console(identity)?, vec![0; 32 << 10]);
    output.offer(&[]);
    while !output.is_closed() {
        match console.read(&mut buffer) {
            Ok(0) => break,
            Ok(count) => output.offer(&buffer[..count]),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                std::thread::sleep(POLL_CONSOLE_EVERY)
            }
            Err(error) => return Err(error).context("the console has closed"),
        }
        match input.try_recv() {
            Ok(typed) => console.write_all(&typed)?,
            Err(mpsc::error::TryRecvError::Empty) => {}
            Err(mpsc::error::TryRecvError::Disconnected) => break,
        }
    }
    Ok(())
}

async fn forward(address: SocketAddr, mut input: Input, output: Output) -> anyhow::Result<()> {
    let connected = timeout(CONNECT_TIMEOUT, TcpStream::connect(address))
        .await
        .unwrap_or_else(|late| Err(late.into()));
    let mut guest = connected.with_context(|| format!("cannot connect to {address}"))?;
    nodeboot_proxy::tune(&guest);
    let (from_guest, mut to_guest) = guest.split();
    let upload = async {
        while let Some(bytes) = input.recv().await {
            to_guest.write_all(&bytes).await?;
        }
        to_guest.shutdown().await
    };
    // A guest that stops reading may still have something to say.
    let upload = async { Ok(_ = upload.await) };
    Ok(tokio::try_join!(upload, output.copy_from(from_guest)).map(drop)?)
}
