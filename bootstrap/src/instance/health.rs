//! Decides from a port's probes whether its service is up, and when to probe again.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use nodeboot_api::{Cause, Probe, Reason};

const SOONEST: Duration = Duration::from_millis(100);
const OFTEN: Duration = Duration::from_secs(1);
const SETTLED: Duration = Duration::from_secs(10);

pub struct Health {
    pub probe: Probe,
    state: State,
    since: Instant,
    /// In a row, while it is up.
    failures: u32,
}

/// The text says what is wrong with a service that takes connections.
#[derive(Clone, PartialEq)]
enum State {
    NeverUp(Option<String>),
    Up(IpAddr),
    Down(Option<String>),
}

impl Health {
    pub fn new(probe: Probe, now: Instant) -> Self {
        Self { probe, state: State::NeverUp(None), since: now, failures: 0 }
    }

    pub fn address(&self) -> Option<IpAddr> {
        if let State::Up(address) = self.state { Some(address) } else { None }
    }

    /// Where it answers, or why it does not.
    pub fn result(&self, port: u16) -> Result<IpAddr, Cause> {
        let (reason, message) = match &self.state {
            State::Up(address) => return Ok(*address),
            State::NeverUp(None) => {
                (Reason::ServiceNotAnswering, format!("nothing answers on port {port}"))
            }
            State::NeverUp(Some(why)) => {
                (Reason::ServiceNotAnswering, format!("on port {port}, {why}"))
            }
            State::Down(None) => {
                (Reason::ProbeFailed, format!("port {port} has stopped answering"))
            }
            State::Down(Some(why)) => (Reason::ProbeFailed, format!("on port {port}, {why}")),
        };
        Err(Cause::new(reason, message))
    }

    /// Says whether the state has changed. After a caller `was_refused`, one failure is enough.
    pub fn note(
        &mut self,
        result: Result<IpAddr, Option<String>>,
        was_refused: bool,
        now: Instant,
    ) -> bool {
        self.failures = if result.is_ok() { 0 } else { self.failures.saturating_add(1) };
        let new = match (result, &self.state) {
            (Ok(address), _) => State::Up(address),
            (Err(_), State::Up(_)) if self.failures < self.probe.failures.0 && !was_refused => {
                return false;
            }
            (Err(why), State::Up(_)) => State::Down(why),
            // A guest must not be able to cause a status write with every answer.
            (Err(why), State::Down(first)) => State::Down(first.clone().or(why)),
            (Err(why), State::NeverUp(first)) => State::NeverUp(first.clone().or(why)),
        };
        if matches!(new, State::Up(_)) != matches!(self.state, State::Up(_)) {
            self.since = now;
        }
        std::mem::replace(&mut self.state, new) != self.state
    }

    /// A service is likeliest to change soon after it last did, and a roll-out waits on it then.
    pub fn delay(&self, now: Instant) -> Duration {
        let (by_age, every) = ((now - self.since) / 8, self.probe.every.map(|every| every.0));
        match self.state {
            State::Up(_) if self.failures > 0 => every.unwrap_or(OFTEN),
            State::Up(_) | State::Down(_) => every.unwrap_or(by_age.clamp(OFTEN, SETTLED)),
            State::NeverUp(_) => by_age.min(every.unwrap_or(SETTLED)).clamp(SOONEST, SETTLED),
        }
    }
}

#[cfg(test)]
mod tests {
    use nodeboot_api::{Count, Span};

    use super::*;

    /// The second at which a service that answers until `dies_at` is found to be down.
    fn found_down(probe: Probe, dies_at: u64) -> u64 {
        let began = Instant::now();
        let (mut health, mut now) = (Health::new(probe, began), began);
        loop {
            let is_alive = (now - began).as_secs() < dies_at;
            health.note(if is_alive { Ok([10, 0, 0, 1].into()) } else { Err(None) }, false, now);
            if let Err(cause) = health.result(80) {
                assert_eq!(cause.reason, Reason::ProbeFailed);
                return (now - began).as_secs();
            }
            now += health.delay(now);
        }
    }

    #[test]
    fn a_death_is_found_within_seconds_by_default_and_as_declared_otherwise() {
        assert_eq!(found_down(Probe::default(), 5), 7);
        assert!((3602..=3612).contains(&found_down(Probe::default(), 3600)));
        let patient = Probe { every: Some(Span::seconds(10)), failures: Count(4), path: None };
        assert_eq!(found_down(patient, 5), 40);
    }

    #[test]
    fn a_success_forgives_failures_and_a_refused_caller_needs_no_more() {
        let (now, up) = (Instant::now(), || Ok([10, 0, 0, 1].into()));
        let mut health = Health::new(Probe::default(), now);
        let changes =
            [up(), Err(None), Err(None), up(), Err(None)].map(|one| health.note(one, false, now));
        assert_eq!(changes, [true, false, false, false, false]);
        assert!(health.note(Err(None), true, now) && health.address().is_none());
    }
}
