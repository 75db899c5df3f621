//! Shares a plan's writes out among namespaces, and holds back those that are pending or failing.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use nodeboot_api::Key;

use crate::model::{
    target::{Queue, Resource, Scope, Target},
    write_tracker::{Backoff, WriteTracker},
};

/// Bounds a plan's memory, and the time that it takes to seal for.
const ENOUGH_WRITES: usize = 256;
/// What each queue may still have once the plan is full.
const LEAST_SHARE: usize = 16;

pub(crate) struct Throttle<'a> {
    tracker: &'a WriteTracker,
    now: Timestamp,
    /// The weight of the writes that are pending or planned.
    by_queue: BTreeMap<Queue, usize>,
    total: usize,
    /// The scopes that have a write of an earlier plan under way.
    pending: BTreeSet<&'a Scope>,
    planned: BTreeSet<Scope>,
    objects: BTreeSet<(Resource, Key)>,
    /// When a write that was held back may be tried.
    pub retry_at: Option<Timestamp>,
}

impl<'a> Throttle<'a> {
    pub fn new(tracker: &'a WriteTracker, now: Timestamp) -> Self {
        let mut throttle = Self {
            tracker,
            now,
            by_queue: BTreeMap::new(),
            total: 0,
            pending: BTreeSet::new(),
            planned: BTreeSet::new(),
            objects: BTreeSet::new(),
            retry_at: None,
        };
        for (object, pending) in tracker.pending() {
            *throttle.by_queue.entry(pending.scope.queue()).or_default() += pending.weight;
            throttle.pending.insert(&pending.scope);
            throttle.objects.insert(object.clone());
        }
        throttle
    }

    pub fn is_pending(&self, scope: &Scope) -> bool {
        self.pending.contains(scope)
    }

    /// Whether another write of this scope would be admitted, unless its own object holds it back.
    pub fn has_room(&mut self, scope: &Scope) -> bool {
        let used = self.by_queue.get(&scope.queue()).copied().unwrap_or_default();
        let share = if self.total < ENOUGH_WRITES { ENOUGH_WRITES } else { LEAST_SHARE };
        match self.tracker.backoff(scope, None, self.now) {
            Backoff::None => used < share,
            Backoff::Until(time) => self.hold_until(time),
            Backoff::Over => {
                used < share && !self.is_pending(scope) && !self.planned.contains(scope)
            }
        }
    }

    /// Counts the write in, if it may be made now. An object has one write at a time.
    pub fn admit(&mut self, target: Target, weight: usize) -> bool {
        if let Backoff::Until(time) =
            self.tracker.backoff(&target.scope, Some(&target.key), self.now)
        {
            return self.hold_until(time);
        }
        let is_admitted = self.has_room(&target.scope) && self.objects.insert(target.object());
        if is_admitted {
            *self.by_queue.entry(target.queue()).or_default() += weight;
            self.total += weight;
            self.planned.insert(target.scope);
        }
        is_admitted
    }

    fn hold_until(&mut self, time: Timestamp) -> bool {
        self.retry_at = Some(self.retry_at.map_or(time, |earlier| earlier.min(time)));
        false
    }
}
