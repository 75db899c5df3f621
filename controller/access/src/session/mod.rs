//! A session's frames. Each is a binary WebSocket message, whose first byte says what the rest is.

mod client;
mod server;

use std::{io, time::Duration};

use bytes::Bytes;
pub use client::Session;
use futures::{
    SinkExt, StreamExt,
    stream::{SplitSink, SplitStream},
};
pub use server::{Input, Output, serve};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message,
        protocol::{Role, WebSocketConfig},
    },
};

/// The most data in one frame.
const CHUNK: usize = 64 << 10;
/// A host that has nothing else to send sends an empty frame this often.
const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(3);

enum Frame {
    Data(Bytes),
    Stderr(Bytes),
    /// No more data comes this way.
    Eof,
    /// The host's last: an exit code, or why it failed.
    End(Result<u8, String>),
}

struct Sender<S>(SplitSink<WebSocketStream<S>, Message>);
struct Receiver<S>(SplitStream<WebSocketStream<S>>);

async fn open<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    role: Role,
) -> (Sender<S>, Receiver<S>) {
    let most = Some(2 * CHUNK);
    let config = WebSocketConfig::default()
        .read_buffer_size(CHUNK)
        .max_message_size(most)
        .max_frame_size(most);
    // Or the answers to pings would pile up for a client that does not read.
    let config = config.write_buffer_size(0).max_write_buffer_size(4 * CHUNK);
    let (sink, stream) = WebSocketStream::from_raw_socket(stream, role, Some(config)).await.split();
    (Sender(sink), Receiver(stream))
}

impl<S: AsyncRead + AsyncWrite + Unpin> Sender<S> {
    async fn send(&mut self, frame: Frame) -> io::Result<()> {
        let message = match &frame {
            Frame::Data(bytes) => [&[0], &bytes[..]].concat(),
            Frame::Stderr(bytes) => [&[1], &bytes[..]].concat(),
            Frame::Eof => vec![2],
            Frame::End(Ok(code)) => vec![3, *code],
            Frame::End(Err(why)) => {
                [&[4], &why.as_bytes()[..why.floor_char_boundary(CHUNK)]].concat()
            }
        };
        self.0.send(Message::binary(message)).await.map_err(io::Error::other)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Receiver<S> {
    /// Absent once the connection has ended.
    async fn next(&mut self) -> Option<Frame> {
        loop {
            let Message::Binary(bytes) = self.0.next().await?.ok()? else { continue };
            return Some(match bytes[..] {
                [0, ..] => Frame::Data(bytes.slice(1..)),
                [1, ..] => Frame::Stderr(bytes.slice(1..)),
                [2] => Frame::Eof,
                [3, code] => Frame::End(Ok(code)),
                [4, ref why @ ..] => Frame::End(Err(String::from_utf8_lossy(why).into())),
                // One of a later release.
                _ => continue,
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{duplex, sink};

    use super::*;

    #[tokio::test]
    async fn each_direction_ends_by_itself_and_the_exit_code_comes_last() {
        let ((near, far), mut answer) = (duplex(100), Vec::new());
        let echo = serve(far, async |mut input: Input, output: Output| {
            let mut count = 0;
            while let Some(bytes) = input.recv().await {
                count += bytes.len();
            }
            output.write(count.to_string().as_bytes()).await?;
            Ok(7)
        });
        let client = async {
            Session::new(near).await.run(&[0; 3 * CHUNK + 1][..], &mut answer, sink()).await
        };
        assert_eq!(tokio::join!(echo, client).1.unwrap(), 7);
        assert_eq!(answer, (3 * CHUNK + 1).to_string().as_bytes());
    }

    #[tokio::test]
    async fn a_client_that_pings_and_never_reads_is_owed_little() {
        let (near, far) = duplex(1024);
        let ((mut sender, mut receiver), mut host) =
            (open(near, Role::Client).await, open(far, Role::Server).await);
        let ping = async {
            for _ in 0..20_000 {
                sender.0.send(Message::Ping(vec![0; 125].into())).await.unwrap();
            }
            sender.send(Frame::Eof).await.unwrap();
        };
        tokio::join!(ping, host.1.next());
        let owed = async {
            let mut count = 0;
            while let Some(Ok(Message::Pong(_))) = receiver.0.next().await {
                count += 1;
            }
            count
        };
        let last = async {
            host.0.0.flush().await.unwrap();
            host.0.send(Frame::Eof).await.unwrap();
        };
        assert!(tokio::join!(owed, last).0 < 5 * CHUNK / 125);
    }

    #[tokio::test]
    async fn a_host_that_goes_away_is_an_error_and_not_the_end_of_the_output() {
        let (near, _) = duplex(100);
        let error = Session::new(near).await.run(&[][..], sink(), sink()).await.unwrap_err();
        assert!(error.to_string().contains("was cut"), "{error}");
    }
}
