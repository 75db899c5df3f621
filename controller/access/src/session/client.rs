//! The user's end of a session.

use std::{convert::Infallible, future::pending, io, time::Duration};

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::timeout,
};
use tokio_tungstenite::tungstenite::protocol::Role;

use super::{CHUNK, Frame, KEEP_ALIVE_EVERY, Receiver, Sender, open};

const SILENCE: Duration = KEEP_ALIVE_EVERY.saturating_mul(5);

pub struct Session<S> {
    sender: Sender<S>,
    receiver: Receiver<S>,
    /// For an output that cannot be shut down by itself, as standard output cannot.
    pub ends_with_output: bool,
}

async fn next<S: AsyncRead + AsyncWrite + Unpin>(
    receiver: &mut Receiver<S>,
) -> anyhow::Result<Frame> {
    let frame = timeout(SILENCE, receiver.next())
        .await
        .map_err(|_| anyhow!("its host has been silent for {SILENCE:?}"))?;
    match frame.context(
        "the session was cut: its host's daemon, the controller or the API server has gone away",
    )? {
        Frame::End(Err(why)) => bail!(why),
        frame => Ok(frame),
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Session<S> {
    pub async fn new(stream: S) -> Self {
        let (sender, receiver) = open(stream, Role::Client).await;
        Self { sender, receiver, ends_with_output: false }
    }

    /// For a console, whose host sends an empty frame once it is open.
    pub async fn opened(&mut self) -> anyhow::Result<()> {
        next(&mut self.receiver).await.map(drop)
    }

    /// Gives the exit code. `output` is shut down when the host has sent all.
    pub async fn run(
        self,
        mut input: impl AsyncRead + Unpin,
        mut output: impl AsyncWrite + Unpin,
        mut errors: impl AsyncWrite + Unpin,
    ) -> anyhow::Result<u8> {
        let Self { mut sender, mut receiver, ends_with_output } = self;
        let upload = async {
            let (mut buffer, mut is_open) = (vec![0; CHUNK], true);
            while is_open {
                let count = input.read(&mut buffer).await?;
                let frame = if count > 0 {
                    Frame::Data(Bytes::copy_from_slice(&buffer[..count]))
                } else {
                    Frame::Eof
                };
                // If it cannot be sent, the host's side says why.
                is_open = sender.send(frame).await.is_ok() && count > 0;
            }
            pending::<io::Result<Infallible>>().await
        };
        let download = async {
            loop {
                let (to, bytes): (&mut (dyn AsyncWrite + Unpin), _) =
                    match next(&mut receiver).await? {
                        Frame::Data(bytes) => (&mut output, bytes),
                        Frame::Stderr(bytes) => (&mut errors, bytes),
                        Frame::Eof if ends_with_output => return Ok(0),
                        Frame::Eof => {
                            output.shutdown().await?;
                            continue;
                        }
                        Frame::End(code) => return code.map_err(anyhow::Error::msg),
                    };
                to.write_all(&bytes).await?;
                to.flush().await?;
            }
        };
        tokio::select! {
            Err(error) = upload => Err(error.into()),
            code = download => code,
        }
    }
}
