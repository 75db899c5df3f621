//! One request on another host's peer port, from a task.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use nodeboot_proxy::{IdleTimeoutStream, Limits, tune};
use rustls::ClientConfig;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::{Answer, LONGEST_LINE, Request, line};

/// A caller waits this long for a host that has just died. A live host's kernel answers at once.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// Fails unless the answer is `Done`.
pub(super) async fn request(
    address: SocketAddr,
    tls: Arc<ClientConfig>,
    request: &Request,
) -> io::Result<TlsStream<IdleTimeoutStream>> {
    request_with(address, tls, request, Limits::default().idle).await
}

/// The connection is closed once it has been `idle` for so long.
pub(super) async fn request_with(
    address: SocketAddr,
    tls: Arc<ClientConfig>,
    request: &Request,
    idle: Duration,
) -> io::Result<TlsStream<IdleTimeoutStream>> {
    let socket = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
    tune(&socket);
    let socket = IdleTimeoutStream::new(socket, idle);
    let ask = async {
        let (mut stream, mut answer) =
            (TlsConnector::from(tls).connect(address.ip().into(), socket).await?, Vec::new());
        stream.write_all(&line(request)?).await?;
        stream.flush().await?;
        (&mut stream).take(LONGEST_LINE).read_until(b'\n', &mut answer).await?;
        match serde_json::from_slice(&answer)? {
            Answer::Done => Ok(stream),
            other => Err(io::Error::other(format!("it answers {other:?}"))),
        }
    };
    timeout(ANSWER_TIMEOUT, ask).await?
}
