//! An instance's life on its host. One worker for each identity is all that changes its VM.

mod actions;

mod containers;
mod guest;
mod health;
pub mod init;
mod machine;
mod mask;
mod prepare;
mod probe;
mod record;
mod status;
mod step;
mod worker;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

pub use mask::Mask;
use nodeboot_api::NodeInstance;

pub use record::{InstanceDir, Record};
pub use status::Report;
use tokio::sync::{mpsc, oneshot};
pub use worker::Worker;

/// So that a guest which writes without end cannot keep its worker busy.
const LEAST_BETWEEN_ALERTS: Duration = Duration::from_millis(100);

pub enum Message {
    /// The object, or that there is none.
    Assign(Option<Arc<NodeInstance>>),
    /// Something may have changed.
    Look,
    /// In order with `Assign`, so that no VM is started for an object that has gone meanwhile.
    Maintenance(bool),
    /// The guest has reported something.
    Reported,
    /// The guest has rebooted, and its domain runs on.
    Rebooted,
    /// A caller could not connect to this port of the guest.
    Refused(u16),
    /// Is answered once the status shows its effect.
    Command(Command, oneshot::Sender<Result<(), String>>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    Stop,
    Start,
    /// Tries again what has failed.
    Retry,
    /// Destroys an orphan.
    Purge,
    /// Stops the VM of the instance with this UID, and keeps it off.
    Supersede(String),
}

#[derive(Clone)]
pub struct Inbox(mpsc::UnboundedSender<Message>);

impl Inbox {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Message>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), receiver)
    }

    /// A worker that has retired has no use for it.
    pub fn send(&self, message: Message) {
        let _ = self.0.send(message);
    }
}

/// Runs the worker, on a thread only while it has something to do, until `retire` agrees.
pub async fn run(
    mut worker: Worker,
    mut messages: mpsc::UnboundedReceiver<Message>,
    retire: impl Fn(&mpsc::UnboundedReceiver<Message>) -> bool,
) {
    let (mut batch, mut last_alert) = (Vec::new(), None::<Instant>);
    loop {
        batch.extend(std::iter::from_fn(|| messages.try_recv().ok()));
        let heard = std::mem::take(&mut batch);
        let turn = tokio::task::spawn_blocking(move || (worker.turn(heard), worker)).await;
        // It is cancelled only when the daemon ends.
        let Ok((wake_at, back)) = turn else { return };
        worker = back;
        if worker.is_finished() && retire(&messages) {
            return;
        }
        batch.extend(tokio::time::timeout_at(wake_at.into(), messages.recv()).await.ok().flatten());
        if matches!(batch[..], [Message::Reported | Message::Refused(_)]) {
            if let Some(last) = last_alert {
                tokio::time::sleep_until((last + LEAST_BETWEEN_ALERTS).into()).await;
            }
            last_alert = Some(Instant::now());
        }
    }
}
