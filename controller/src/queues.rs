//! Decides which waiting request is sent next, so that no namespace's hold up another's.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use tokio::time::Instant;

/// Enough to hide the round trip. A large object counts as several requests.
const PER_QUEUE: usize = 16;
/// Shared out among the queues, of which each gets at least one.
const SHARED: usize = 128;
/// Bounds connections and memory when hundreds of queues are slow at once.
const MOST_IN_FLIGHT: usize = 512;
/// A request is checked against its own object only, so it must not outlive its plan's other facts.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

pub struct Queues<Q, T>(BTreeMap<Q, State<T>>);

struct State<T> {
    waiting: VecDeque<(Instant, usize, T)>,
    in_flight: usize,
}

impl<Q: Ord + Clone, T> Queues<Q, T> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub fn push(&mut self, queue: Q, weight: usize, item: T) {
        let state = self.0.entry(queue).or_insert(State { waiting: VecDeque::new(), in_flight: 0 });
        state.waiting.push_back((Instant::now(), weight, item));
    }

    /// Gives a request that may be sent now, with the weight to pass to `finish`.
    pub fn pop(&mut self, is_urgent: impl Fn(&Q) -> bool) -> Option<(usize, T)> {
        let share = (SHARED / self.0.len().max(1)).clamp(1, PER_QUEUE);
        let is_full = self.0.values().map(|state| state.in_flight).sum::<usize>() >= MOST_IN_FLIGHT;
        let ready = self.0.iter_mut().filter(|(queue, state)| {
            !state.waiting.is_empty() && state.in_flight < share && (!is_full || is_urgent(queue))
        });
        let (_, state) = ready.min_by_key(|(_, state)| (state.in_flight, state.waiting[0].0))?;
        let (_, weight, item) = state.waiting.pop_front()?;
        state.in_flight += weight;
        Some((weight, item))
    }

    pub fn finish(&mut self, queue: &Q, weight: usize) {
        self.0.get_mut(queue).into_iter().for_each(|state| state.in_flight -= weight);
        self.drop_idle();
    }

    /// Takes out what has waited too long, or is no longer `wanted`.
    pub fn cancel(&mut self, wanted: impl Fn(&T) -> bool) -> Vec<T> {
        let (now, mut cancelled) = (Instant::now(), Vec::new());
        for state in self.0.values_mut() {
            while let Some(at) = state
                .waiting
                .iter()
                .position(|(since, _, item)| now - *since > LONGEST_WAIT || !wanted(item))
            {
                cancelled.extend(state.waiting.remove(at).map(|(.., item)| item));
            }
        }
        self.drop_idle();
        cancelled
    }

    fn drop_idle(&mut self) {
        self.0.retain(|_, state| state.in_flight > 0 || !state.waiting.is_empty());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(queues: &mut Queues<u32, u32>) -> Vec<u32> {
        std::iter::from_fn(|| queues.pop(|queue| *queue == 0)).map(|(_, item)| item).collect()
    }

    #[test]
    fn a_queue_whose_requests_hang_holds_up_no_other() {
        let mut queues = Queues::new();
        (0..100).for_each(|item| queues.push(1, 1, item));
        assert_eq!(sent(&mut queues).len(), PER_QUEUE);
        queues.push(2, 1, 200);
        assert_eq!(sent(&mut queues), [200]);
        queues.finish(&1, 1);
        assert_eq!(sent(&mut queues), [16]);
    }

    #[test]
    fn an_urgent_request_is_sent_however_many_hang() {
        let mut queues = Queues::new();
        (1..1000).for_each(|queue| queues.push(queue, 1, queue));
        assert_eq!(sent(&mut queues).len(), MOST_IN_FLIGHT);
        queues.push(0, 1, 0);
        assert_eq!(sent(&mut queues), [0]);
    }
}
