//! The writes of earlier plans that are still under way, or that failed and are backing off.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use nodeboot_api::{Cause, Key, Kind, Object, Reason, Shape};

use super::target::{Owner, Resource, Scope, Target, Verb};
use crate::{Write, elision};

/// Fifty NodeConfigs that are refused everything then cause under one write a second.
const LONGEST_DELAY: Duration = Duration::from_secs(180);
/// A write that is still wanted is tried again within this time of its delay's end.
const RETRIED_WITHIN: Duration = Duration::from_secs(10);
/// A large object counts as one more write for each this many bytes.
const BYTES_OF_A_WRITE: usize = 64 << 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct WriteTracker {
    pending: BTreeMap<(Resource, Key), Pending>,
    failures: BTreeMap<Owner, Failures>,
}

/// With no key, the failure of the whole scope.
type Failures = BTreeMap<(Resource, Verb, Option<Key>), Failure>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pending {
    pub scope: Scope,
    pub weight: usize,
    booking: Option<Booking>,
}

/// What an instance reserves if its pending write succeeds.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Booking {
    pub config: Key,
    pub host: String,
    pub shape: Shape,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Failure {
    count: u32,
    retry_at: Timestamp,
    /// When it is no longer shown, as the write must no longer be wanted.
    stale_at: Timestamp,
    message: String,
    /// The message without the object's name, which differs from try to try.
    kind: String,
}

pub(crate) enum Backoff {
    None,
    Until(Timestamp),
    /// One write may find out whether the cause has passed.
    Over,
}

fn delay(failures: u32) -> Duration {
    Duration::from_secs(4_u64.saturating_pow(failures.saturating_sub(1))).min(LONGEST_DELAY)
}

impl Write {
    /// How many small writes it counts as.
    pub fn weight(&self) -> usize {
        let bytes = match self.object() {
            Object::NodeInstance(instance) => elision::full_size(instance),
            Object::NodeConfig(config) => {
                let values = config.spec.env_vars.iter().flat_map(|one| &one.value);
                let keys = &config.settings().ssh_authorized_keys;
                values.chain(&config.spec.init_file).chain(keys).map(String::len).sum()
            }
            _ => 0,
        };
        1 + bytes / BYTES_OF_A_WRITE
    }
}

impl WriteTracker {
    /// Until `end`, plans leave the object alone. A cluster action has no `write`.
    pub fn begin(&mut self, target: &Target, write: Option<&Write>) {
        let booking = match write {
            Some(
                Write::Create(Object::NodeInstance(one)) | Write::Update(Object::NodeInstance(one)),
            ) => one.spec.vm.as_ref().map(|vm| Booking {
                config: target.key.sibling(&one.spec.config),
                host: one.spec.moving_to.as_ref().unwrap_or(&one.spec.host).clone(),
                shape: vm.shape.clone(),
            }),
            _ => None,
        };
        let (scope, weight) = (target.scope.clone(), write.map_or(1, Write::weight));
        self.pending.insert(target.object(), Pending { scope, weight, booking });
    }

    pub fn end(&mut self, target: &Target) {
        self.pending.remove(&target.object());
    }

    pub fn note_success(&mut self, target: &Target) {
        let Scope { owner, resource, verb } = &target.scope;
        if let Some(failures) = self.failures.get_mut(owner) {
            failures.remove(&(*resource, *verb, None));
            failures.remove(&(*resource, *verb, Some(target.key.clone())));
        }
    }

    /// Gives a cause the first time that it is worth telling the owner of.
    pub fn note_failure(&mut self, target: &Target, why: &str, now: Timestamp) -> Option<Cause> {
        let Scope { owner, resource, verb } = &target.scope;
        let failures = self.failures.entry(owner.clone()).or_default();
        let (message, kind) =
            (format!("cannot {target}: {why}"), why.replace(&target.key.name, ""));

        let own = failures.entry((*resource, *verb, Some(target.key.clone()))).or_default();
        own.count = own.count.saturating_add(1);
        // Longer than its scope's, so that one object that always fails holds no other back.
        own.retry_at = now + delay(own.count).mul_f32(1.25);
        (own.stale_at, own.message) = (own.retry_at + RETRIED_WITHIN, message.clone());
        let stale_at = own.stale_at;

        let all = failures.entry((*resource, *verb, None)).or_default();
        // Writes that were sent together count as one failure.
        if now < all.retry_at {
            return None;
        }
        all.count = all.count.saturating_add(1);
        all.retry_at = now + delay(all.count);
        all.stale_at = stale_at.max(all.retry_at + RETRIED_WITHIN);
        let is_news = all.count == 2 || all.kind != kind;
        if is_news {
            (all.message, all.kind) = (message, kind);
        }
        all.cause().filter(|_| is_news)
    }

    /// A user has changed or removed the object, so its writes get a fresh start.
    pub fn forget(&mut self, kind: Kind, key: &Key) {
        self.failures.remove(&Some((kind, key.clone())));
    }

    /// Drops the failures of writes that were not tried again.
    pub fn expire(&mut self, now: Timestamp) {
        for pending in self.pending.values() {
            let Scope { owner, resource, verb } = &pending.scope;
            let failures = self.failures.get_mut(owner);
            if let Some(all) = failures.and_then(|all| all.get_mut(&(*resource, *verb, None))) {
                all.stale_at = all.stale_at.max(now + RETRIED_WITHIN);
            }
        }
        self.failures.retain(|_, failures| {
            // An object's count must outlast its scope's delay.
            failures.retain(|(.., key), one| match key {
                Some(_) => now < one.stale_at + LONGEST_DELAY * 2,
                None => now < one.stale_at,
            });
            !failures.is_empty()
        });
    }

    pub fn is_backing_off(&self, target: &Target, now: Timestamp) -> bool {
        matches!(self.backoff(&target.scope, None, now), Backoff::Until(_))
    }

    /// That of the whole scope, or of one object in it.
    pub(crate) fn backoff(&self, scope: &Scope, key: Option<&Key>, now: Timestamp) -> Backoff {
        let failures = self.failures.get(&scope.owner);
        match failures.and_then(|all| all.get(&(scope.resource, scope.verb, key.cloned()))) {
            None => Backoff::None,
            Some(failure) if now < failure.retry_at => Backoff::Until(failure.retry_at),
            Some(_) => Backoff::Over,
        }
    }

    /// A failure to show on an object that a user wrote, and until when.
    pub(crate) fn failure(
        &self,
        kind: Kind,
        key: &Key,
        now: Timestamp,
    ) -> Option<(Cause, Timestamp)> {
        let failures = self.failures.get(&Some((kind, key.clone())))?.values();
        failures.filter(|one| now < one.stale_at).find_map(|one| Some((one.cause()?, one.stale_at)))
    }

    /// The objects that have a write under way, or one that has failed.
    pub(crate) fn owners(&self) -> impl Iterator<Item = &(Kind, Key)> {
        self.pending.values().map(|one| &one.scope.owner).chain(self.failures.keys()).flatten()
    }

    pub(crate) fn pending(&self) -> impl Iterator<Item = (&(Resource, Key), &Pending)> {
        self.pending.iter()
    }

    pub(crate) fn is_pending(&self, resource: Resource, key: Key) -> bool {
        self.pending.contains_key(&(resource, key))
    }

    pub(crate) fn bookings(&self) -> impl Iterator<Item = (&Key, &Booking)> {
        self.pending.iter().filter_map(|((_, key), one)| Some((key, one.booking.as_ref()?)))
    }
}

impl Failure {
    /// One failure alone is a hiccup, and is tried again within seconds.
    fn cause(&self) -> Option<Cause> {
        (self.count > 1).then(|| Cause::new(Reason::WriteRefused, &self.message))
    }
}
