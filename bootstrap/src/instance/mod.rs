//! Runs each instance's worker, on a thread only while it has something to do.

mod containers;

mod driver;
mod health;
pub mod init;
mod machine;
mod mask;
mod prepare;
mod probe;
mod report_watcher;

use std::time::{Duration, Instant};

pub use driver::HostDriver;
pub use machine::{define, format_of};
pub use mask::Mask;
use nodeboot_worker::{Message, Worker};
pub use report_watcher::ReportWatcher;
use tokio::sync::mpsc;

/// So that a guest which writes without end cannot keep its worker busy.
const LEAST_BETWEEN_ALERTS: Duration = Duration::from_millis(100);

/// A reason for a worker to take a turn.
pub enum Wake {
    Message(Message),
    /// Its domain, a download or a probe's result may have changed.
    Changed,
    /// The guest has reported something.
    Reported,
    /// A caller could not connect to this port of the guest.
    Refused(u16),
}

impl From<Message> for Wake {
    fn from(message: Message) -> Self {
        Self::Message(message)
    }
}

#[derive(Clone)]
pub struct Inbox(mpsc::UnboundedSender<Wake>);

impl Inbox {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Wake>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), receiver)
    }

    /// A worker that has ended has no use for it.
    pub fn send(&self, wake: impl Into<Wake>) {
        let _ = self.0.send(wake.into());
    }
}

/// Runs the worker until it is finished and `may_end` agrees.
pub async fn run(
    mut worker: Worker<HostDriver>,
    mut inbox: mpsc::UnboundedReceiver<Wake>,
    may_end: impl Fn(&mpsc::UnboundedReceiver<Wake>) -> bool,
) {
    let (mut first, mut last_alert) = (None, None::<Instant>);
    loop {
        let mut messages = Vec::new();
        for wake in first.into_iter().chain(std::iter::from_fn(|| inbox.try_recv().ok())) {
            match wake {
                Wake::Message(message) => messages.push(message),
                Wake::Refused(port) => worker.driver.prober.note_refusal(port),
                Wake::Changed | Wake::Reported => {}
            }
        }
        let turn = tokio::task::spawn_blocking(move || (worker.turn(messages), worker)).await;
        // It is cancelled only when the daemon ends.
        let Ok((wake_at, back)) = turn else { return };
        worker = back;
        if worker.is_finished() && may_end(&inbox) {
            return;
        }
        first = tokio::time::timeout_at(wake_at.into(), inbox.recv()).await.ok().flatten();
        if matches!(first, Some(Wake::Reported | Wake::Refused(_))) {
            if let Some(last) = last_alert {
                tokio::time::sleep_until((last + LEAST_BETWEEN_ALERTS).into()).await;
            }
            last_alert = Some(Instant::now());
        }
    }
}
