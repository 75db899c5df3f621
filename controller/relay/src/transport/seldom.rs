//! For a timer or a signal that shares a task with busy I/O.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{
            AtomicBool,
            Ordering::{Acquire, Release},
        },
    },
    task::{Context, Poll, Wake, Waker},
};

/// Polls a future only when that future woke the task, so that other wake-ups cost it no lock.
pub struct Seldom<F> {
    future: Pin<Box<F>>,
    bell: Option<Arc<Bell>>,
}

struct Bell {
    has_rung: AtomicBool,
    task: Waker,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.has_rung.store(true, Release);
        self.task.wake_by_ref();
    }
}

impl<F> Seldom<F> {
    pub fn new(future: F) -> Self {
        Self { future: Box::pin(future), bell: None }
    }

    /// For a change to it, after which it is polled again.
    pub fn inner(&mut self) -> Pin<&mut F> {
        self.bell = None;
        self.future.as_mut()
    }
}

impl<F: Future> Future for Seldom<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<F::Output> {
        let task = context.waker();
        let is_silent = |bell: &Bell| !bell.has_rung.load(Acquire) && bell.task.will_wake(task);
        if self.bell.as_deref().is_some_and(is_silent) {
            return Poll::Pending;
        }
        let bell = Arc::new(Bell { has_rung: AtomicBool::new(false), task: task.clone() });
        let polled = self.inner().poll(&mut Context::from_waker(&bell.clone().into()));
        self.bell = polled.is_pending().then_some(bell);
        polled
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, future::poll_fn};

    use futures::FutureExt;
    use tokio::{sync::oneshot, task::yield_now};

    use super::*;

    #[tokio::test]
    async fn only_its_own_wake_ups_poll_it() {
        let ((sender, mut receiver), polls) = (oneshot::channel(), Cell::new(0));
        let seldom = Seldom::new(poll_fn(|context| {
            polls.set(polls.get() + 1);
            receiver.poll_unpin(context)
        }));
        let busy = async {
            for _ in 0..10 {
                yield_now().await;
            }
            sender.send(7).unwrap();
        };
        assert_eq!((tokio::join!(seldom, busy).0, polls.get()), (Ok(7), 2));
    }

    #[tokio::test]
    async fn it_wakes_the_task_that_polled_it_last() {
        let (sender, receiver) = oneshot::channel();
        let mut seldom = Seldom::new(receiver);
        assert!((&mut seldom).now_or_never().is_none());
        let moved = tokio::spawn(seldom);
        yield_now().await;
        sender.send(7).unwrap();
        let woken = tokio::time::timeout(std::time::Duration::from_secs(60), moved);
        assert_eq!(woken.await.unwrap().unwrap(), Ok(7));
    }
}
