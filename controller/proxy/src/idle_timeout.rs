//! A connection that fails once it has been idle for too long.

use std::{
    io::{self, IoSlice},
    net::SocketAddr,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Instant, Sleep, sleep},
};

use crate::Permit;

/// Up to here, copying slices together for `send` costs less than `writev` does in the kernel.
const SMALL_WRITE: usize = 1024;

pub struct IdleTimeoutStream {
    stream: TcpStream,
    limit: Duration,
    last_activity: Instant,
    /// Reset only when it fires, so that traffic costs no timer work.
    timer: Pin<Box<Sleep>>,
    /// Kept with the socket, which outlives its first task when HTTP is upgraded.
    _permit: Option<Permit>,
}

impl IdleTimeoutStream {
    pub fn new(stream: TcpStream, limit: Duration) -> Self {
        Self {
            stream,
            limit,
            last_activity: Instant::now(),
            timer: Box::pin(sleep(limit)),
            _permit: None,
        }
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.stream.local_addr()
    }

    pub(crate) fn with_permit(self, permit: Permit) -> Self {
        Self { _permit: Some(permit), ..self }
    }

    fn watch<T>(
        &mut self,
        context: &mut Context,
        step: impl FnOnce(Pin<&mut TcpStream>, &mut Context) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if let Poll::Ready(outcome) = step(Pin::new(&mut self.stream), context) {
            self.last_activity = Instant::now();
            return Poll::Ready(outcome);
        }
        loop {
            ready!(self.timer.as_mut().poll(context));
            let deadline = self.last_activity + self.limit;
            if deadline <= Instant::now() {
                return Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, "idle too long")));
            }
            self.timer.as_mut().reset(deadline);
        }
    }
}

impl AsyncRead for IdleTimeoutStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.watch(context, |stream, context| stream.poll_read(context, buffer))
    }
}

impl AsyncWrite for IdleTimeoutStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.watch(context, |stream, context| stream.poll_write(context, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let length: usize = slices.iter().map(|slice| slice.len()).sum();
        if length > SMALL_WRITE {
            return self.watch(context, |stream, cx| stream.poll_write_vectored(cx, slices));
        }
        let mut joined = [0; SMALL_WRITE];
        let length = io::Write::write_vectored(&mut &mut joined[..], slices)?;
        self.poll_write(context, &joined[..length])
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
