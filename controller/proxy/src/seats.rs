//! Counts what is in use, in all and by each caller.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv6Addr},
    sync::{Arc, Mutex},
};

use crate::lock;

#[derive(Clone)]
pub struct Seats {
    in_all: usize,
    per_address: usize,
    taken: Arc<Mutex<Taken>>,
}

#[derive(Default)]
struct Taken {
    in_all: usize,
    by: HashMap<IpAddr, usize>,
}

/// Free again when it is dropped.
pub struct Seat {
    caller: IpAddr,
    taken: Arc<Mutex<Taken>>,
}

impl Seats {
    pub fn new(in_all: usize, per_address: usize) -> Self {
        Self { in_all, per_address, taken: Arc::default() }
    }

    pub fn take(&self, address: IpAddr) -> Option<Seat> {
        let caller = match address {
            // One machine commonly has a whole /64.
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        let mut taken = lock(&self.taken);
        let own = taken.by.get(&caller).copied().unwrap_or_default();
        if taken.in_all >= self.in_all || own >= self.per_address {
            return None;
        }
        taken.in_all += 1;
        taken.by.insert(caller, own + 1);
        Some(Seat { caller, taken: self.taken.clone() })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut taken = lock(&self.taken);
        taken.in_all -= 1;
        if let Some(own @ 2..) = taken.by.remove(&self.caller) {
            taken.by.insert(self.caller, own - 1);
        }
    }
}
