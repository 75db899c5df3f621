//! Another host, which passes connections on to its replicas.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use nodeboot_proxy::Io;

const RETRY_EVERY: Duration = Duration::from_secs(1);

type Dial = dyn Fn() -> Pin<Box<dyn Future<Output = Option<Box<dyn Io>>> + Send>> + Send + Sync;

/// Clones share what is known of its health.
#[derive(Clone)]
pub struct Remote(Arc<State>);

struct State {
    dial: Box<Dial>,
    is_down: AtomicBool,
}

impl PartialEq for Remote {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Remote {
    /// `dial` gives a connection that has reached a replica, within a few seconds.
    pub fn new<S: Io, F>(dial: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Option<S>> + Send + 'static,
    {
        let dial: Box<Dial> = Box::new(move || {
            let dialling = dial();
            Box::pin(async { Some(Box::new(dialling.await?) as Box<dyn Io>) })
        });
        Self(Arc::new(State { dial, is_down: AtomicBool::new(false) }))
    }

    pub(crate) fn is_down(&self) -> bool {
        self.0.is_down.load(Relaxed)
    }

    /// After a failure it is tried in the background, so that no more callers wait for a dead host.
    pub(crate) async fn dial(&self) -> Option<Box<dyn Io>> {
        let stream = (self.0.dial)().await;
        if stream.is_none() && !self.0.is_down.swap(true, Relaxed) {
            let state = Arc::downgrade(&self.0);
            tokio::spawn(async move {
                loop {
                    tokio::time::sleep(RETRY_EVERY).await;
                    let Some(state) = state.upgrade() else { return };
                    if (state.dial)().await.is_some() {
                        return state.is_down.store(false, Relaxed);
                    }
                }
            });
        }
        stream
    }
}
