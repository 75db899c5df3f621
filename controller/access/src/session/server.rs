//! The host's end of a session. Each queue is short, so a slow reader holds little, and only itself up.

use std::{io, pin::pin, time::Duration};

use bytes::Bytes;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite},
    sync::mpsc,
    time::timeout,
};
use tokio_tungstenite::tungstenite::protocol::Role;

use super::{CHUNK, Frame, KEEP_ALIVE_EVERY, open};

const QUEUE: usize = 2;
/// Closing first could reset the connection, and lose the last frames.
const LINGER: Duration = Duration::from_secs(10);

pub type Input = mpsc::Receiver<Bytes>;

pub struct Output(mpsc::Sender<Frame>);

impl Output {
    async fn send(&self, frame: Frame) -> io::Result<()> {
        self.0.send(frame).await.map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    async fn send_all(&self, frame: fn(Bytes) -> Frame, bytes: &[u8]) -> io::Result<()> {
        for chunk in bytes.chunks(CHUNK) {
            self.send(frame(Bytes::copy_from_slice(chunk))).await?;
        }
        Ok(())
    }

    pub async fn write(&self, bytes: &[u8]) -> io::Result<()> {
        self.send_all(Frame::Data, bytes).await
    }

    pub async fn write_stderr(&self, bytes: &[u8]) -> io::Result<()> {
        self.send_all(Frame::Stderr, bytes).await
    }

    /// Drops it if the reader is behind. It may be empty.
    pub fn offer(&self, bytes: &[u8]) {
        let _ = self.0.try_send(Frame::Data(Bytes::copy_from_slice(bytes)));
    }

    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    /// Sends all of it, and then says that it has ended.
    pub async fn copy_from(&self, mut source: impl AsyncRead + Unpin) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK];
        while let count @ 1.. = source.read(&mut buffer).await? {
            self.write(&buffer[..count]).await?;
        }
        self.send(Frame::Eof).await
    }
}

/// `work` gives an exit code. It is dropped if the user hangs up.
pub async fn serve<F: Future<Output = anyhow::Result<u8>>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    work: impl FnOnce(Input, Output) -> F,
) {
    let (mut sender, mut receiver) = open(stream, Role::Server).await;
    let ((to_work, input), (output, mut from_work)) = (mpsc::channel(QUEUE), mpsc::channel(QUEUE));
    let mut hung_up = pin!(async {
        let mut to_work = Some(to_work);
        while let Some(frame) = receiver.next().await {
            match (frame, &to_work) {
                (Frame::Data(bytes), Some(to_work)) => _ = to_work.send(bytes).await,
                _ => to_work = None,
            }
        }
    });
    let work = async {
        let outcome =
            work(input, Output(output.clone())).await.map_err(|error| format!("{error:#}"));
        let _ = output.send(Frame::End(outcome)).await;
        std::future::pending().await
    };
    let send = async {
        loop {
            let frame = timeout(KEEP_ALIVE_EVERY, from_work.recv()).await.ok().flatten();
            let is_last = matches!(frame, Some(Frame::End(_)));
            if sender.send(frame.unwrap_or(Frame::Data(Bytes::new()))).await.is_err() || is_last {
                return;
            }
        }
    };
    tokio::select! {
        () = &mut hung_up => return,
        () = work => {}
        () = send => {}
    }
    let _ = timeout(LINGER, hung_up).await;
}
