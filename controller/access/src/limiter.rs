//! Bounds the sessions that are open, and each namespace's share of them.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError, Weak},
};

pub struct SessionLimiter {
    most: usize,
    most_each: usize,
    open: Mutex<BTreeMap<String, Weak<()>>>,
}

/// Counts for as long as a clone of it lives.
#[derive(Clone)]
pub struct SessionPermit {
    _share: Arc<Share>,
}

/// Its namespace's are counted by the references to one allocation.
struct Share {
    _counted: Arc<()>,
}

impl SessionLimiter {
    pub const fn new(most: usize, most_each: usize) -> Self {
        Self { most, most_each, open: Mutex::new(BTreeMap::new()) }
    }

    pub fn acquire(&self, namespace: &str) -> Result<SessionPermit, String> {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|_, one| one.strong_count() > 0);
        if open.get(namespace).map_or(0, Weak::strong_count) >= self.most_each {
            return Err(format!(
                "namespace {namespace} has {} sessions open already\nhint: close some",
                self.most_each
            ));
        }
        if open.values().map(Weak::strong_count).sum::<usize>() >= self.most {
            return Err(format!("{} sessions are open already\nhint: try again later", self.most));
        }
        let own = open.entry(namespace.into()).or_default();
        let counted = own.upgrade().unwrap_or_default();
        *own = Arc::downgrade(&counted);
        Ok(SessionPermit { _share: Arc::new(Share { _counted: counted }) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_namespace_cannot_take_all() {
        let limiter = SessionLimiter::new(3, 2);
        let mut permits = Vec::from(["a", "a", "a", "b", "b"].map(|name| limiter.acquire(name)));
        assert_eq!(
            Vec::from_iter(permits.iter().map(Result::is_ok)),
            [true, true, false, true, false]
        );
        let clone = permits.remove(0).clone();
        assert!(limiter.acquire("b").is_err());
        drop(clone);
        assert!(limiter.acquire("b").is_ok());
    }
}
