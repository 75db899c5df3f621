//! Takes connections from a port, within its limits.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    time::sleep,
};

use crate::{ConnectionLimiter, IdleTimeoutStream, Limits, Tasks};

/// Running out of file descriptors must not spin the loop.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
/// Linux's own default cap.
const BACKLOG: u32 = 4096;

/// The other end of an accepted connection.
#[derive(Clone)]
pub struct Peer {
    pub address: IpAddr,
    pub(crate) limiter: ConnectionLimiter,
}

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub fn tune(stream: &TcpStream) {
    // A peer that lost power says nothing.
    let _ = rustix::net::sockopt::set_socket_keepalive(stream, true);
    let _ = stream.set_nodelay(true);
}

/// Until `tasks` are closing. A connection over the limits is closed at once.
pub async fn accept<F: Future<Output: Send> + Send + 'static>(
    socket: TcpListener,
    limits: Limits,
    tasks: Tasks,
    serve: impl Fn(IdleTimeoutStream, Peer) -> F,
) {
    let limiter = ConnectionLimiter::new(limits.connections, limits.connections_per_address);
    loop {
        let accepted = tokio::select! {
            biased;
            () = tasks.closing() => return,
            accepted = socket.accept() => accepted,
        };
        match accepted {
            Ok((stream, from)) => {
                let address = from.ip().to_canonical();
                let Some(permit) = limiter.try_acquire(address) else {
                    tracing::debug!("{address} is over the limit on connections");
                    continue;
                };
                tune(&stream);
                let stream = IdleTimeoutStream::new(stream, limits.idle).with_permit(permit);
                tasks.spawn(serve(stream, Peer { address, limiter: limiter.clone() }));
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }
}
