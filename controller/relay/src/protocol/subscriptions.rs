//! WebSockets carried in JSON mode, as either end sees them.

use std::{collections::HashMap, pin::pin, sync::Mutex, time::Duration};

use futures::{SinkExt, StreamExt};
use nodeboot_proxy::{Io, lock, websocket};
use tokio::{sync::mpsc, time::timeout};
use tokio_tungstenite::{WebSocketStream, tungstenite::Message};

use super::{RawFrame, code};

/// Of a caller's or a service's WebSocket. In base64 it still fits every relay's frames.
pub const LONGEST_MESSAGE: usize = 4 << 20;
/// On one link. Each may hold a queue of messages.
const AT_ONCE: usize = 256;
const QUEUE: usize = 16;
/// JSON mode has no flow control, so a full queue holds up the whole link. This leaves time to
/// answer a keepalive.
const SLOW_READER_TIMEOUT: Duration = Duration::from_secs(2);

/// The queue towards each open WebSocket.
#[derive(Default)]
pub struct Subscriptions(Mutex<HashMap<String, mpsc::Sender<Message>>>);

impl Subscriptions {
    /// Nothing when too many are open.
    pub fn open(&self, id: &str) -> Option<mpsc::Receiver<Message>> {
        let mut open = lock(&self.0);
        open.retain(|_, queue| !queue.is_closed());
        (open.len() < AT_ONCE).then(|| {
            let (queue, inbox) = mpsc::channel(QUEUE);
            open.insert(id.to_owned(), queue);
            inbox
        })
    }

    /// A WebSocket that does not keep up is closed, rather than left with a gap.
    pub async fn deliver(&self, id: &str, message: Message) {
        let Some(queue) = lock(&self.0).get(id).cloned() else { return };
        if message.is_close() | queue.send_timeout(message, SLOW_READER_TIMEOUT).await.is_err() {
            lock(&self.0).remove(id);
        }
    }

    pub fn end_all(&self) {
        lock(&self.0).clear();
    }
}

/// Passes messages both ways. Gives the code and reason to tell the link's other end.
pub async fn bridge<F: Into<RawFrame>>(
    socket: WebSocketStream<impl Io>,
    mut inbox: mpsc::Receiver<Message>,
    outbox: &mpsc::Sender<Message>,
    idle: Duration,
    to_frame: impl Fn(Message) -> F,
) -> (u16, String) {
    let (mut sink, mut stream) = socket.split();
    let moved = tokio::sync::Notify::new();
    let mut inward = pin!(async {
        while let Some(message) = inbox.recv().await {
            moved.notify_one();
            if message.is_close() | sink.send(message).await.is_err() {
                return (code::NORMAL, String::new());
            }
        }
        let reason = "the link was lost, or this end read too slowly";
        let _ = sink.send(websocket::close(code::FAILED, reason)).await;
        (code::FAILED, reason.to_owned())
    });
    let outward = async {
        while let Some(Ok(message)) = stream.next().await {
            moved.notify_one();
            match message {
                Message::Close(frame) => {
                    // Reading on sends the close frame's echo.
                    let _ = timeout(SLOW_READER_TIMEOUT, stream.next()).await;
                    let told = frame.map(|frame| (frame.code.into(), frame.reason.to_string()));
                    return told.unwrap_or((code::NORMAL, String::new()));
                }
                Message::Text(_) | Message::Binary(_) => {
                    let message = to_frame(message).into().to_message();
                    let _ = outbox.send(message).await;
                }
                _ => {}
            }
        }
        (code::FAILED, "the connection was lost".to_owned())
    };
    let silence = async { while timeout(idle, moved.notified()).await.is_ok() {} };
    tokio::select! {
        ending = &mut inward => ending,
        ending = outward => ending,
        () = silence => (code::NORMAL, "idle too long".to_owned()),
    }
}
