//! Tasks that stop together: asked first, cut later.

use std::time::Duration;

use futures::{FutureExt, future::select};
use tokio::time::timeout;
use tokio_util::{
    sync::{CancellationToken, WaitForCancellationFuture},
    task::TaskTracker,
};

/// Owns a group of tasks. Dropping it cuts them.
#[derive(Default)]
pub struct Drain(Tasks);

impl Drain {
    pub fn tasks(&self) -> &Tasks {
        &self.0
    }

    /// Asks at once. The future then gives the tasks `limit` to end.
    pub fn finish(self, limit: Duration) -> impl Future<Output = ()> {
        self.0.closing.cancel();
        self.0.tracker.close();
        async move {
            let _ = timeout(limit, self.0.tracker.wait()).await;
            self.0.cut.cancel();
            self.0.tracker.wait().await;
        }
    }
}

impl Drop for Drain {
    fn drop(&mut self) {
        self.0.closing.cancel();
        self.0.cut.cancel();
    }
}

#[derive(Clone, Default)]
pub struct Tasks {
    closing: CancellationToken,
    cut: CancellationToken,
    tracker: TaskTracker,
}

impl Tasks {
    pub fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        if !self.cut.is_cancelled() {
            let cut = Box::pin(self.cut.clone().cancelled_owned());
            self.tracker.spawn(select(Box::pin(task), cut).map(drop));
        }
    }

    /// Resolves when the tasks are asked to end.
    pub fn closing(&self) -> WaitForCancellationFuture<'_> {
        self.closing.cancelled()
    }

    /// Counts as a running task for as long as it is kept.
    pub fn busy(&self) -> impl Send + Sync + 'static + use<> {
        let (kept, dropped) = tokio::sync::oneshot::channel::<()>();
        self.spawn(dropped);
        kept
    }
}

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for Tasks {
    fn execute(&self, task: F) {
        self.spawn(task);
    }
}
