//! Listeners that pass connections on to a service's replicas.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use tokio::{
    io::copy_bidirectional_with_sizes,
    net::{TcpListener, TcpStream},
    sync::watch,
    task::{JoinHandle, JoinSet},
    time::{sleep, timeout},
};

use crate::OnRefusal;

/// Replicas are on this host, so one that takes longer is not there.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Running out of file descriptors must not spin the loop.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
const BUFFER: usize = 16 << 10;

/// Serves until it is dropped, which also ends its connections.
pub struct Listener {
    backends: watch::Sender<Arc<[SocketAddr]>>,
    task: JoinHandle<()>,
    address: SocketAddr,
}

impl Listener {
    pub async fn bind(address: SocketAddr, on_refusal: OnRefusal) -> io::Result<Self> {
        let socket = TcpListener::bind(address).await?;
        let address = socket.local_addr()?;
        let (backends, current) = watch::channel(Arc::from([]));
        Ok(Self { backends, address, task: tokio::spawn(accept(socket, current, on_refusal)) })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// New connections go to these in turn. Open ones stay where they are.
    pub fn set_backends(&self, backends: &[SocketAddr]) {
        self.backends.send_replace(backends.into());
    }

    /// Returns once the port is free.
    pub async fn close(mut self) {
        self.task.abort();
        let _ = (&mut self.task).await;
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub async fn connect(backend: SocketAddr, within: Duration) -> Option<TcpStream> {
    timeout(within, TcpStream::connect(backend)).await.ok()?.ok()
}

async fn accept(
    socket: TcpListener,
    backends: watch::Receiver<Arc<[SocketAddr]>>,
    on_refusal: OnRefusal,
) {
    let (mut connections, mut turn) = (JoinSet::new(), 0_usize);
    loop {
        tokio::select! {
            accepted = socket.accept() => match accepted {
                Ok((caller, _)) => {
                    turn = turn.wrapping_add(1);
                    connections.spawn(pass_on(caller, backends.borrow().clone(), turn, on_refusal.clone()));
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(PAUSE_AFTER_ERROR).await;
                }
            },
            Some(_) = connections.join_next() => {}
        }
    }
}

async fn pass_on(
    mut caller: TcpStream,
    backends: Arc<[SocketAddr]>,
    turn: usize,
    on_refusal: OnRefusal,
) {
    let (later, first) = backends.split_at(turn.checked_rem(backends.len()).unwrap_or_default());
    for backend in first.iter().chain(later) {
        let Some(mut replica) = connect(*backend, CONNECT_TIMEOUT).await else {
            on_refusal(*backend);
            continue;
        };
        for side in [&caller, &replica] {
            // A peer that lost power says nothing, and would hold its connection for ever.
            let _ = rustix::net::sockopt::set_socket_keepalive(side, true);
            let _ = side.set_nodelay(true);
        }
        let _ = copy_bidirectional_with_sizes(&mut caller, &mut replica, BUFFER, BUFFER).await;
        return;
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpSocket,
        sync::mpsc,
    };

    use super::*;

    const ANY_PORT: SocketAddr =
        SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 0);

    /// Answers with its name and all that it was sent, once the caller has closed its half.
    async fn replica(name: &'static str) -> SocketAddr {
        let socket = TcpListener::bind(ANY_PORT).await.unwrap();
        let address = socket.local_addr().unwrap();
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = socket.accept().await {
                let mut text = name.to_owned();
                stream.read_to_string(&mut text).await.unwrap();
                stream.write_all(text.as_bytes()).await.unwrap();
            }
        });
        address
    }

    async fn call(listener: &Listener) -> String {
        let (mut stream, mut answer) =
            (TcpStream::connect(listener.address()).await.unwrap(), String::new());
        stream.write_all(b"!").await.unwrap();
        stream.shutdown().await.unwrap();
        stream.read_to_string(&mut answer).await.unwrap();
        answer
    }

    #[tokio::test]
    async fn replicas_take_turns_and_a_dead_one_is_passed_over_and_reported() {
        let dead = TcpSocket::new_v4().unwrap();
        dead.bind(ANY_PORT).unwrap();
        let (refusals, mut refused) = mpsc::unbounded_channel();
        let on_refusal = Arc::new(move |backend| refusals.send(backend).unwrap());
        let listener = Listener::bind(ANY_PORT, on_refusal).await.unwrap();
        listener.set_backends(&[
            replica("a").await,
            dead.local_addr().unwrap(),
            replica("b").await,
        ]);
        let answers = [call(&listener).await, call(&listener).await, call(&listener).await];
        assert_eq!(answers, ["b!", "b!", "a!"]);
        assert_eq!(refused.recv().await, dead.local_addr().ok());
    }

    #[tokio::test]
    async fn closing_ends_open_connections() {
        let silent = TcpListener::bind(ANY_PORT).await.unwrap();
        let listener = Listener::bind(ANY_PORT, Arc::new(drop)).await.unwrap();
        listener.set_backends(&[silent.local_addr().unwrap()]);
        let mut caller = TcpStream::connect(listener.address()).await.unwrap();
        let _held = silent.accept().await.unwrap();
        listener.close().await;
        assert_eq!(caller.read(&mut [0]).await.unwrap(), 0);
    }
}
