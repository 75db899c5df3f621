//! A byte stream inside a WebSocket. An empty message stands for a half-close.

use std::{io, pin::pin, time::Duration};

use bytes::Bytes;
use futures::{Sink, SinkExt, Stream, StreamExt};
use http::{Request, header::AUTHORIZATION};
use hyper::upgrade::Upgraded;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::timeout,
};
use tokio_tungstenite::tungstenite::{self, Message, protocol::Role};

use crate::{
    protocol::{LONGEST_MESSAGE, TUNNEL_PATH, code},
    transport::{DialError, Dialer, Io, Target, websocket},
};

/// The most that every relay is known to take in one piece.
const PIECE: usize = 64 << 10;
/// As long as a relay waits for its subscriber.
const OPENING: Duration = Duration::from_secs(30);
/// For the other end to echo a close frame.
const CLOSING: Duration = Duration::from_secs(5);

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
    let mut request = Request::get(TUNNEL_PATH);
    if let Some(token) = token {
        request = request.header(AUTHORIZATION, format!("Bearer {token}"));
    }
    let opened = timeout(OPENING, dialer.upgrade(target, request)).await;
    let (_, connection) =
        opened.map_err(|_| TunnelError::Unanswered)?.map_err(TunnelError::Open)?;
    let socket = websocket::open(connection, Role::Client, LONGEST_MESSAGE).await;
    let (mut sink, mut stream) = socket.split();
    let outcome = {
        let mut receiving = pin!(receive(&mut stream, output));
        tokio::select! {
            received = &mut receiving => received,
            sent = send(input, &mut sink) => match sent {
                Err(error @ TunnelError::Local(_)) => Err(error),
                // If the socket is closed, reading tells why.
                _ => receiving.await,
            },
        }
    };
    let _ = timeout(CLOSING, sink.send(websocket::close(code::NORMAL, ""))).await;
    outcome.map(drop)
}

/// The service's end, on a connection that has been upgraded.
pub async fn serve_tunnel(caller: Upgraded, service: impl Io) {
    let socket = websocket::open(caller, Role::Server, LONGEST_MESSAGE).await;
    let ((mut sink, mut stream), (input, output)) = (socket.split(), tokio::io::split(service));
    let receiving = async {
        match receive(&mut stream, output).await? {
            End::Half => Ok(()),
            End::Whole => Err(TunnelError::Closed(code::NORMAL, String::new())),
        }
    };
    let farewell = match tokio::try_join!(receiving, send(input, &mut sink)) {
        Err(TunnelError::Local(error)) => websocket::close(code::FAILED, &error.to_string()),
        _ => websocket::close(code::NORMAL, ""),
    };
    let _ = timeout(CLOSING, sink.send(farewell)).await;
}

enum End {
    Half,
    Whole,
}

async fn send(
    mut input: impl AsyncRead + Unpin,
    sink: &mut (impl Sink<Message, Error = tungstenite::Error> + Unpin),
) -> Result<(), TunnelError> {
    let mut buffer = vec![0; PIECE];
    loop {
        let length = input.read(&mut buffer).await?;
        let piece = Bytes::copy_from_slice(&buffer[..length]);
        sink.send(Message::Binary(piece)).await.map_err(broken)?;
        if length == 0 {
            return Ok(());
        }
    }
}

async fn receive(
    stream: &mut (impl Stream<Item = tungstenite::Result<Message>> + Unpin),
    mut output: impl AsyncWrite + Unpin,
) -> Result<End, TunnelError> {
    let end = loop {
        match stream.next().await.transpose().map_err(broken)? {
            Some(Message::Close(Some(frame))) if u16::from(frame.code) != code::NORMAL => {
                return Err(TunnelError::Closed(frame.code.into(), frame.reason.to_string()));
            }
            None | Some(Message::Close(_)) => break End::Whole,
            Some(message @ (Message::Binary(_) | Message::Text(_))) => {
                if message.is_empty() {
                    break End::Half;
                }
                output.write_all(&message.into_data()).await?;
                output.flush().await?;
            }
            Some(_) => {}
        }
    };
    output.shutdown().await?;
    Ok(end)
}
