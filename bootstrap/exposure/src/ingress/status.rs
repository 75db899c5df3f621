//! A subscriber's states.
//!
//! ```text
//! Connecting ──> Registered <──> Reconnecting
//!      │             ^│               │           any ──> Closed
//!      └────────> Waiting <───────────┘
//! ```
//! It stays Waiting through further tries, so a relay that is down makes one change.

use std::time::{Duration, SystemTime};

/// The protocol's bounds on the pause between tries.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A link that lasted this long has earned an immediate redial.
const STEADY: Duration = Duration::from_secs(30);
/// The protocol's limit on `lastError`, in bytes.
const LONGEST_ERROR: usize = 512;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SubscriberState {
    #[default]
    Connecting,
    Registered,
    Reconnecting,
    Waiting,
    /// A gateway forgets a frontend that is no longer wanted, so this is for its owner to report.
    Closed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SubscriberStatus {
    pub state: SubscriberState,
    pub registered_at: Option<SystemTime>,
    pub last_error: Option<String>,
    pub close_code: Option<u16>,
    pub relay_version: Option<String>,
}

/// Why a try failed or a link ended.
#[derive(Debug)]
pub struct Loss {
    pub code: Option<u16>,
    pub cause: String,
}

impl<E: std::error::Error> From<E> for Loss {
    fn from(error: E) -> Self {
        Self { code: None, cause: error.to_string() }
    }
}

impl Loss {
    pub fn closed(code: u16, reason: &str) -> Self {
        Self { code: Some(code), cause: format!("the link was closed with code {code}: {reason}") }
    }
}

#[derive(Default)]
pub struct History {
    pub status: SubscriberStatus,
    setbacks: u32,
}

impl History {
    pub fn registered(&mut self, now: SystemTime, relay_version: Option<String>) {
        self.status = SubscriberStatus {
            state: SubscriberState::Registered,
            registered_at: Some(now),
            relay_version: relay_version.as_deref().map(reportable),
            ..SubscriberStatus::default()
        };
    }

    /// Gives the pause before the next try. Links that keep dropping back off like failed tries.
    pub fn lost(&mut self, loss: &Loss, now: SystemTime) -> Duration {
        let status = &mut self.status;
        let since = status.registered_at.filter(|_| status.state == SubscriberState::Registered);
        match since.map(|since| now.duration_since(since).unwrap_or_default()) {
            Some(lasted) if lasted >= STEADY => self.setbacks = 0,
            Some(_) => {}
            None => self.setbacks = self.setbacks.max(1),
        }
        let pause;
        (status.state, pause) = match self.setbacks.checked_sub(1) {
            None => (SubscriberState::Reconnecting, Duration::ZERO),
            Some(doublings) => {
                (SubscriberState::Waiting, FIRST_PAUSE * 2_u32.saturating_pow(doublings))
            }
        };
        self.setbacks = self.setbacks.saturating_add(1);
        status.last_error = Some(reportable(&loss.cause));
        status.close_code = loss.code.or(status.close_code);
        pause.min(LONGEST_PAUSE)
    }
}

/// A relay may quote our URL back, and its query holds a token.
fn reportable(text: &str) -> String {
    let text = text.split('?').next().unwrap_or_default();
    text[..text.floor_char_boundary(LONGEST_ERROR)].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drop_is_retried_at_once_and_failures_back_off_without_changing_the_status() {
        let (mut history, now) = (History::default(), SystemTime::UNIX_EPOCH);
        history.registered(now, None);
        assert_eq!(history.lost(&Loss::closed(1001, "stopping"), now), Duration::ZERO);
        assert_eq!(history.status.state, SubscriberState::Reconnecting);
        let refused = Loss { code: None, cause: "no /subscribe?service_auth=secret".into() };
        let tries =
            [(); 7].map(|()| (history.lost(&refused, now).as_secs(), history.status.clone()));
        assert_eq!(tries.each_ref().map(|(pause, _)| *pause), [1, 2, 4, 8, 16, 30, 30]);
        assert!(tries.iter().all(|(_, status)| *status == history.status));
        assert_eq!(history.status.last_error.as_deref(), Some("no /subscribe"));
        assert_eq!(history.status.close_code, Some(1001));
        history.registered(now, None);
        assert_eq!((&history.status.last_error, history.status.close_code), (&None, None));
        assert_eq!(history.lost(&refused, now), LONGEST_PAUSE);
        history.registered(now, None);
        assert_eq!(history.lost(&refused, now + STEADY), Duration::ZERO);
    }
}
