//! A byte stream inside a WebSocket.
//!
//! An empty message stands for a half-close. Other implementations ignore it, and would wait for
//! ever. So our caller offers half-close in the URL's query, our subscriber accepts in its first
//! message, and without that agreement an end that has finished sending waits only for a while.

use std::{future::ready, io, pin::pin, time::Duration};

use bytes::Bytes;
use futures::{Sink, SinkExt, Stream, StreamExt};
use http::{Request, header::AUTHORIZATION};
use hyper::upgrade::Upgraded;
use nodeboot_proxy::{DialError, Dialer, Io, Target, websocket};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::{sleep, timeout},
};
use tokio_tungstenite::tungstenite::{self, Message, protocol::Role};
use tokio_util::sync::CancellationToken;

use crate::protocol::{LONGEST_MESSAGE, TUNNEL_PATH, code};

/// The most that every relay is known to take in one piece.
const PIECE: usize = 64 << 10;
/// As long as a relay waits for its subscriber.
const OPENING: Duration = Duration::from_secs(30);
/// For the other end to echo a close frame.
const CLOSING: Duration = Duration::from_secs(5);
/// How long an end that has finished sending waits in silence, if half-close is not agreed.
pub const TUNNEL_LINGER: Duration = Duration::from_secs(10);
/// A query and a message, because some relays pass no headers with a WebSocket.
const HALF_CLOSE_OFFER: &str = "halfClose=1";
const HALF_CLOSE_ACCEPTED: &[u8] = b"\0nodeboot tunnel: half-close\0";

/// Why a tunnel's output ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TunnelEnd {
    HalfClosed,
    Closed,
    /// The other end may not know that the input ended, and it sent nothing for the linger time.
    TimedOut,
}

/// When to stop waiting for the other end.
struct Linger {
    /// Cancelled once this end has sent its half-close.
    sent: CancellationToken,
    /// Absent once half-close is agreed.
    limit: Option<Duration>,
    /// The next message may be [`HALF_CLOSE_ACCEPTED`].
    is_offered: bool,
}

impl Linger {
    async fn expired(&self) {
        let Some(limit) = self.limit else { return std::future::pending().await };
        self.sent.cancelled().await;
        sleep(limit).await;
    }
}

#[derive(Debug, thiserror::Error)]
pub enum TunnelError {
    #[error("cannot open the tunnel: {0}")]
    Open(DialError),
    #[error("cannot open the tunnel: the relay did not answer")]
    Unanswered,
    #[error("the tunnel was closed with code {0}: {1}")]
    Closed(u16, String),
    #[error("the tunnel broke: {0}")]
    Broken(String),
    #[error(transparent)]
    Local(#[from] io::Error),
}

fn broken(error: tungstenite::Error) -> TunnelError {
    TunnelError::Broken(error.to_string())
}

/// Joins `input` and `output` to the TCP service at a subscriber's public host, as ssh's
/// `ProxyCommand` does. Returns when the service has no more to say.
pub async fn tunnel(
    dialer: &Dialer,
    target: &Target,
    token: Option<&str>,
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin,
) -> Result<(), TunnelError> {
    tunnel_with_linger(dialer, target, token, input, output, TUNNEL_LINGER).await.map(drop)
}

/// [`tunnel`], with another limit than [`TUNNEL_LINGER`].
pub async fn tunnel_with_linger(
    dialer: &Dialer,
    target: &Target,
    token: Option<&str>,
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin,
    linger: Duration,
) -> Result<TunnelEnd, TunnelError> {
    let mut request = Request::get(format!("{TUNNEL_PATH}?{HALF_CLOSE_OFFER}"));
    if let Some(token) = token {
        request = request.header(AUTHORIZATION, format!("Bearer {token}"));
    }
    let opened = timeout(OPENING, dialer.upgrade(target, request)).await;
    let (_, connection) =
        opened.map_err(|_| TunnelError::Unanswered)?.map_err(TunnelError::Open)?;
    let socket = websocket::open(connection, Role::Client, LONGEST_MESSAGE).await;
    let (mut sink, mut stream) = socket.split();
    let outcome = {
        let sent = CancellationToken::new();
        let linger = Linger { sent: sent.clone(), limit: Some(linger), is_offered: true };
        let mut receiving = pin!(receive(&mut stream, output, linger));
        tokio::select! {
            received = &mut receiving => received,
            outcome = send(input, &mut sink, sent) => match outcome {
                Err(error @ TunnelError::Local(_)) => Err(error),
                // If the socket is closed, reading tells why.
                _ => receiving.await,
            },
        }
    };
    let _ = timeout(CLOSING, sink.send(websocket::close(code::NORMAL, ""))).await;
    outcome
}

/// The service's end, on a connection that has been upgraded.
pub async fn serve_tunnel(caller: Upgraded, service: impl Io) {
    serve_tunnel_with_query(caller, service, "").await;
}

/// The same, for a caller whose URL had this query.
pub async fn serve_tunnel_with_query(caller: Upgraded, service: impl Io, query: &str) {
    let socket = websocket::open(caller, Role::Server, LONGEST_MESSAGE).await;
    let ((mut sink, mut stream), (input, output)) = (socket.split(), tokio::io::split(service));
    let is_agreed = query.split('&').any(|pair| pair == HALF_CLOSE_OFFER);
    if is_agreed && sink.send(Message::binary(HALF_CLOSE_ACCEPTED)).await.is_err() {
        return;
    }
    let (sent, limit) = (CancellationToken::new(), (!is_agreed).then_some(TUNNEL_LINGER));
    let linger = Linger { sent: sent.clone(), limit, is_offered: false };
    let receiving = async {
        match receive(&mut stream, output, linger).await? {
            TunnelEnd::HalfClosed | TunnelEnd::TimedOut => Ok(()),
            TunnelEnd::Closed => Err(TunnelError::Closed(code::NORMAL, String::new())),
        }
    };
    let farewell = match tokio::try_join!(receiving, send(input, &mut sink, sent)) {
        Err(TunnelError::Local(error)) => websocket::close(code::FAILED, &error.to_string()),
        _ => websocket::close(code::NORMAL, ""),
    };
    let _ = timeout(CLOSING, sink.send(farewell)).await;
}

async fn send(
    mut input: impl AsyncRead + Unpin,
    sink: &mut (impl Sink<Message, Error = tungstenite::Error> + Unpin),
    sent: CancellationToken,
) -> Result<(), TunnelError> {
    let mut buffer = vec![0; PIECE];
    loop {
        let length = input.read(&mut buffer).await?;
        let piece = Bytes::copy_from_slice(&buffer[..length]);
        sink.send(Message::Binary(piece)).await.map_err(broken)?;
        if length == 0 {
            sent.cancel();
            return Ok(());
        }
    }
}

async fn receive(
    stream: &mut (impl Stream<Item = tungstenite::Result<Message>> + Unpin),
    mut output: impl AsyncWrite + Unpin,
    mut linger: Linger,
) -> Result<TunnelEnd, TunnelError> {
    // A relay's pings must not count as the other end sending.
    let mut stream =
        stream.filter(|next| ready(!matches!(next, Ok(Message::Ping(_) | Message::Pong(_)))));
    let end = loop {
        let next = tokio::select! {
            biased;
            next = stream.next() => next,
            () = linger.expired() => break TunnelEnd::TimedOut,
        };
        match next.transpose().map_err(broken)? {
            Some(Message::Close(Some(frame))) if u16::from(frame.code) != code::NORMAL => {
                return Err(TunnelError::Closed(frame.code.into(), frame.reason.to_string()));
            }
            None | Some(Message::Close(_)) => break TunnelEnd::Closed,
            Some(message @ (Message::Binary(_) | Message::Text(_))) => {
                let data = message.into_data();
                if data.is_empty() {
                    break TunnelEnd::HalfClosed;
                }
                if std::mem::take(&mut linger.is_offered) && data == HALF_CLOSE_ACCEPTED {
                    linger.limit = None;
                    continue;
                }
                output.write_all(&data).await?;
                output.flush().await?;
            }
            Some(_) => {}
        }
    };
    output.shutdown().await?;
    Ok(end)
}
