//! Prepares a VM on a thread of its own, so that the VM which runs is still looked after.

use std::{
    cell::Cell,
    sync::{Arc, Mutex, PoisonError, Weak},
    time::{Duration, Instant},
};

use nodeboot_api::{ArtifactStatus, Cause, Reason, Transfer, Vm};
use nodeboot_images::Content;
use nodeboot_machine::Identity;

use super::{
    Inbox, Message, back_off,
    prepare::{Prepared, prepare, status_of},
};
use crate::host::Surroundings;

/// Smooth enough for a progress bar.
const TELL_A_TERMINAL_EVERY: Duration = Duration::from_millis(200);
/// Each is a write to etcd.
const TELL_A_CLUSTER_EVERY: Duration = Duration::from_secs(5);

/// Dropping it stops the download.
pub struct Fetch {
    pub vm: Vm,
    running: Option<Arc<Mutex<Shared>>>,
    pub prepared: Option<Prepared>,
    /// Of the last try, until another has got further.
    pub failure: Option<Cause>,
    failures: u32,
    pub retry_at: Option<Instant>,
}

#[derive(Default)]
struct Shared {
    progress: Option<(Content, Transfer)>,
    outcome: Option<Result<Prepared, Cause>>,
}

fn with<T>(shared: &Mutex<Shared>, change: impl FnOnce(&mut Shared) -> T) -> T {
    change(&mut shared.lock().unwrap_or_else(PoisonError::into_inner))
}

impl Fetch {
    pub fn new(vm: Vm) -> Self {
        Self {
            vm,
            running: None,
            prepared: None,
            failure: None,
            failures: 0,
            retry_at: Some(Instant::now()),
        }
    }

    /// Takes in a finished try, and starts another if one is due.
    pub fn tend(&mut self, host: &Arc<Surroundings>, identity: &Identity, inbox: &Inbox) {
        if let Some(outcome) =
            self.running.as_ref().and_then(|shared| with(shared, |s| s.outcome.take()))
        {
            self.running = None;
            match outcome {
                Ok(prepared) => (self.prepared, self.failure) = (Some(prepared), None),
                Err(cause) => self.fail(identity, cause),
            }
        }
        if self.retry_at.take_if(|due| *due <= Instant::now()).is_some() {
            let shared = Arc::default();
            let (host, own, vm) = (host.clone(), identity.clone(), self.vm.clone());
            let (inbox, weak) = (inbox.clone(), Arc::downgrade(&shared));
            match std::thread::Builder::new().spawn(move || run(&host, &own, &vm, &weak, &inbox)) {
                Ok(_) => self.running = Some(shared),
                Err(error) => self.fail(identity, Cause::new(Reason::HostError, error)),
            }
        }
    }

    fn fail(&mut self, identity: &Identity, cause: Cause) {
        use Reason::{DiskFull, FetchFailed, HostError, OriginUnreachable, VolumeLost};
        tracing::warn!("{}/{}: {cause}", identity.namespace, identity.name);
        // Bytes that were wrong once are not downloaded again and again.
        if matches!(
            cause.reason,
            OriginUnreachable | FetchFailed | DiskFull | HostError | VolumeLost
        ) {
            self.retry_at = Some(Instant::now() + back_off(self.failures));
        }
        (self.failure, self.failures) = (Some(cause), self.failures + 1);
    }

    /// The image's and the init file's.
    pub fn statuses(&self) -> (Option<ArtifactStatus>, Option<ArtifactStatus>) {
        if let Some(prepared) = &self.prepared {
            return (Some(status_of(&prepared.image)), prepared.init_file.as_ref().map(status_of));
        }
        let under_way =
            |progress| Some(ArtifactStatus { progress: Some(progress), ..<_>::default() });
        match self.progress() {
            Some((Content::Image, progress)) => (under_way(progress), None),
            Some((Content::File, progress)) => (None, under_way(progress)),
            None => (None, None),
        }
    }

    fn progress(&self) -> Option<(Content, Transfer)> {
        with(self.running.as_ref()?, |shared| shared.progress)
    }

    /// What holds it up now.
    pub fn obstacle(&self) -> Option<&Cause> {
        self.failure.as_ref().filter(|_| !matches!(self.progress(), Some((Content::Image, _))))
    }
}

fn run(
    host: &Surroundings,
    identity: &Identity,
    vm: &Vm,
    shared: &Weak<Mutex<Shared>>,
    inbox: &Inbox,
) {
    let pace =
        if identity.site == host.site { TELL_A_TERMINAL_EVERY } else { TELL_A_CLUSTER_EVERY };
    let told = Cell::new(Instant::now());
    let outcome = prepare(host, identity, vm, &|content, transfer| {
        let Some(shared) = shared.upgrade() else { return false };
        if told.get().elapsed() >= pace {
            told.set(Instant::now());
            with(&shared, |shared| shared.progress = Some((content, transfer)));
            inbox.send(Message::Look);
        }
        true
    });
    if let Some(shared) = shared.upgrade() {
        with(&shared, |shared| shared.outcome = Some(outcome));
        inbox.send(Message::Look);
    }
}
