//! Fetches on a thread of its own, and tries again with back-off.

mod files;

use std::{
    cell::Cell,
    sync::{Arc, Mutex, PoisonError, Weak},
    time::{Duration, Instant},
};

use nodeboot_api::{ArtifactStatus, Cause, NextStatus, Reason, Transfer};
use nodeboot_images::Content;
use nodeboot_worker::back_off;

use crate::status_store::Authority;

pub use files::{Fetcher, Files, open_payload, status_of};

/// Smooth enough for a progress bar.
const TELL_A_TERMINAL_EVERY: Duration = Duration::from_millis(200);
/// Each is a write to etcd.
const TELL_A_CLUSTER_EVERY: Duration = Duration::from_secs(5);

/// How a try tells its [`Fetch`] of what goes on.
#[derive(Clone, Copy)]
pub struct Progress<'a> {
    /// Hears how far a file is. Answering `false` stops the download.
    transfer: &'a dyn Fn(Content, Transfer) -> bool,
    /// Set by a failed try whose server sent `Retry-After`.
    retry_after: &'a Cell<Option<Duration>>,
}

/// Dropping it stops the download.
pub struct Fetch<T> {
    running: Option<Arc<Mutex<Shared<T>>>>,
    pub result: Option<T>,
    /// Of the last try, until another has got further.
    pub failure: Option<Cause>,
    failures: u32,
    pub retry_at: Option<Instant>,
}

struct Shared<T> {
    progress: Option<(Content, Transfer)>,
    /// With the least wait before another try.
    outcome: Option<(Result<T, Cause>, Option<Duration>)>,
}

fn with<T, R>(shared: &Mutex<Shared<T>>, change: impl FnOnce(&mut Shared<T>) -> R) -> R {
    change(&mut shared.lock().unwrap_or_else(PoisonError::into_inner))
}

impl<T: AsRef<Files> + Send + 'static> Fetch<T> {
    pub fn new() -> Self {
        Self {
            running: None,
            result: None,
            failure: None,
            failures: 0,
            retry_at: Some(Instant::now()),
        }
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// Takes in a try that has finished, and says whether another is due. `name` is for the log.
    pub fn is_due(&mut self, name: &dyn std::fmt::Display) -> bool {
        if let Some((outcome, retry_after)) =
            self.running.as_ref().and_then(|shared| with(shared, |s| s.outcome.take()))
        {
            self.running = None;
            match outcome.inspect_err(|cause| tracing::warn!("{name}: {cause}")) {
                Ok(result) => (self.result, self.failure) = (Some(result), None),
                Err(cause) => self.fail(cause, retry_after),
            }
        }
        self.retry_at.is_some_and(|due| due <= Instant::now())
    }

    /// `wake` is called when there is progress to show, and at the end.
    pub fn start(
        &mut self,
        authority: Authority,
        job: impl FnOnce(Progress) -> Result<T, Cause> + Send + 'static,
        wake: impl Fn() + Send + 'static,
    ) {
        let pace = match authority {
            Authority::Standalone => TELL_A_TERMINAL_EVERY,
            Authority::Cluster => TELL_A_CLUSTER_EVERY,
        };
        let shared = Arc::new(Mutex::new(Shared { progress: None, outcome: None }));
        let weak = Arc::downgrade(&shared);
        self.retry_at = None;
        match std::thread::Builder::new().spawn(move || run(job, &weak, pace, wake)) {
            Ok(_) => self.running = Some(shared),
            Err(error) => self.fail(error.into(), None),
        }
    }

    fn fail(&mut self, cause: Cause, retry_after: Option<Duration>) {
        use Reason::{
            BakedImageMissing, DeviceUnavailable, DiskFull, FetchFailed, HostError,
            OriginUnreachable, VolumeLost,
        };
        // Bytes that were wrong once are not downloaded again and again.
        if matches!(
            cause.reason,
            OriginUnreachable
                | FetchFailed
                | DiskFull
                | HostError
                | VolumeLost
                | DeviceUnavailable
                | BakedImageMissing
        ) {
            let wait = back_off(self.failures).max(retry_after.unwrap_or_default());
            self.retry_at = Some(Instant::now() + wait);
        }
        (self.failure, self.failures) = (Some(cause), self.failures + 1);
    }

    pub fn status(&self) -> NextStatus {
        let under_way =
            |progress| Some(ArtifactStatus { progress: Some(progress), ..<_>::default() });
        let (image, init_file) = match (self.result.as_ref().map(T::as_ref), self.progress()) {
            (Some(files), _) => {
                (Some(status_of(&files.image)), files.init_file.as_ref().map(status_of))
            }
            (None, Some((Content::Image | Content::Container, progress))) => {
                (under_way(progress), None)
            }
            (None, Some((Content::File, progress))) => (None, under_way(progress)),
            (None, None) => (None, None),
        };
        let failure = self.obstacle().cloned();
        let retrying = failure.as_ref().is_some_and(|cause| {
            matches!(cause.reason, Reason::OriginUnreachable | Reason::BakedImageMissing)
        });
        let containers = self
            .result
            .iter()
            .flat_map(|files| &files.as_ref().containers)
            .map(status_of)
            .collect();
        NextStatus { ready: self.result.is_some(), image, init_file, containers, failure, retrying }
    }

    fn progress(&self) -> Option<(Content, Transfer)> {
        with(self.running.as_ref()?, |shared| shared.progress)
    }

    /// What holds it up now.
    pub fn obstacle(&self) -> Option<&Cause> {
        self.failure
            .as_ref()
            .filter(|_| !matches!(self.progress(), Some((Content::Image | Content::Container, _))))
    }
}

fn run<T>(
    job: impl FnOnce(Progress) -> Result<T, Cause>,
    shared: &Weak<Mutex<Shared<T>>>,
    pace: Duration,
    wake: impl Fn(),
) {
    let version = Cell::new(Instant::now());
    let transfer = &|content, transfer| {
        let Some(shared) = shared.upgrade() else { return false };
        if version.get().elapsed() >= pace {
            version.set(Instant::now());
            with(&shared, |shared| shared.progress = Some((content, transfer)));
            wake();
        }
        true
    };
    let retry_after = &Cell::new(None);
    let outcome = (job(Progress { transfer, retry_after }), retry_after.get());
    if let Some(shared) = shared.upgrade() {
        with(&shared, |shared| shared.outcome = Some(outcome));
        wake();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds that each of some failures in a row is waited after.
    fn waits(reason: Reason, retry_after: Option<u64>, count: usize) -> Vec<Option<u64>> {
        let mut fetch = Fetch::<Files>::new();
        let fail = || {
            let before = Instant::now();
            fetch.retry_at = None;
            fetch.fail(reason.into(), retry_after.map(Duration::from_secs));
            fetch.retry_at.map(|due| (due - before).as_secs())
        };
        std::iter::repeat_with(fail).take(count).collect()
    }

    #[test]
    fn an_unreachable_origin_is_waited_for_twice_as_long_each_time_and_wrong_bytes_not_at_all() {
        let doubling = [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300].map(Some);
        assert_eq!(waits(Reason::OriginUnreachable, None, 11), doubling);
        assert_eq!(waits(Reason::HashMismatch, None, 1), [None]);
    }

    #[test]
    fn retry_after_lengthens_a_wait_and_never_shortens_it() {
        assert_eq!(waits(Reason::OriginUnreachable, Some(3), 4), [3, 3, 4, 8].map(Some));
        assert_eq!(waits(Reason::OriginUnreachable, Some(3600), 1), [Some(3600)]);
    }
}
