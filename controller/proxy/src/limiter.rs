//! Counts what is in use, in all and by each caller.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv6Addr},
    sync::{Arc, Mutex},
};

use crate::lock;

#[derive(Clone)]
pub struct ConnectionLimiter {
    in_all: usize,
    per_address: usize,
    counts: Arc<Mutex<Counts>>,
}

#[derive(Default)]
struct Counts {
    in_all: usize,
    by: HashMap<IpAddr, usize>,
}

/// Free again when it is dropped.
pub struct Permit {
    caller: IpAddr,
    counts: Arc<Mutex<Counts>>,
}

impl ConnectionLimiter {
    pub fn new(in_all: usize, per_address: usize) -> Self {
        Self { in_all, per_address, counts: Arc::default() }
    }

    pub fn try_acquire(&self, address: IpAddr) -> Option<Permit> {
        let caller = match address {
            // One machine commonly has a whole /64.
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        let mut counts = lock(&self.counts);
        let own = counts.by.get(&caller).copied().unwrap_or_default();
        if counts.in_all >= self.in_all || own >= self.per_address {
            return None;
        }
        counts.in_all += 1;
        counts.by.insert(caller, own + 1);
        Some(Permit { caller, counts: self.counts.clone() })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut counts = lock(&self.counts);
        counts.in_all -= 1;
        if let Some(own @ 2..) = counts.by.remove(&self.caller) {
            counts.by.insert(self.caller, own - 1);
        }
    }
}
