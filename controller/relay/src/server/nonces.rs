//! Nonces that have been handed out and not yet used.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use nodeboot_trust::Did;

/// Fixed by the protocol.
const LIFE: Duration = Duration::from_secs(60);
/// Room for every subscriber to redial at once, four times over. The oldest give way.
const KEPT: usize = 4096;

#[derive(Default)]
pub struct Nonces(VecDeque<([u8; 32], Did, Instant)>);

impl Nonces {
    pub fn record(&mut self, nonce: [u8; 32], did: Did, now: Instant) {
        if self.0.len() == KEPT {
            self.0.pop_front();
        }
        self.0.push_back((nonce, did, now + LIFE));
    }

    pub fn redeem(&mut self, nonce: &[u8], did: &Did, now: Instant) -> bool {
        let place = self.0.iter().position(|(given, to, _)| given == nonce && to == did);
        place.and_then(|place| self.0.remove(place)).is_some_and(|(.., expires)| now < expires)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nonce_is_good_once_for_one_did_and_one_minute() {
        let [did, other] = ["did:web:a", "did:web:b"].map(|did| did.parse::<Did>().unwrap());
        let (mut nonces, now) = (Nonces::default(), Instant::now());
        nonces.record([1; 32], did.clone(), now);
        nonces.record([2; 32], did.clone(), now);
        assert!(!nonces.redeem(&[1; 32], &other, now));
        assert!(nonces.redeem(&[1; 32], &did, now));
        assert!(!nonces.redeem(&[1; 32], &did, now));
        assert!(!nonces.redeem(&[2; 32], &did, now + LIFE));
    }
}
