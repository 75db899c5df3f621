//! A registered subscriber.

use std::sync::Arc;

use nodeboot_proxy::{ConnectionLimiter, lock};
use tokio::sync::Notify;

use super::{Shared, binary, json};
use crate::protocol::{STREAMS, code};

/// A close code and its reason.
pub type CloseReason = (u16, &'static str);

pub enum Carrier {
    Binary(binary::Carrier),
    Json(Arc<json::Carrier>),
}

pub struct Link {
    pub carrier: Carrier,
    /// One for each request in flight. A quarter to an address, so that none can take them all.
    pub limiter: ConnectionLimiter,
    replaced: Notify,
}

/// Callers find the link for as long as this is kept.
pub struct RegisteredLink<'a> {
    relay: &'a Shared,
    label: String,
    link: Arc<Link>,
}

impl<'a> RegisteredLink<'a> {
    /// A second registration of one DID takes over.
    pub fn new(relay: &'a Shared, label: String, carrier: Carrier) -> Self {
        // One stream stays free for the close.
        let limiter = ConnectionLimiter::new(STREAMS as usize - 1, STREAMS as usize / 4);
        let link = Arc::new(Link { carrier, limiter, replaced: Notify::new() });
        if let Some(previous) = lock(&relay.links).insert(label.clone(), link.clone()) {
            previous.replaced.notify_one();
        }
        tracing::info!("{label} registered");
        Self { relay, label, link }
    }

    /// Resolves when the relay wants the link closed.
    pub async fn dismissed(&self) -> CloseReason {
        tokio::select! {
            () = self.link.replaced.notified() => (code::REFUSED, "this DID registered elsewhere"),
            () = self.relay.link_tasks.closing() => (code::STOPPING, "the relay is stopping"),
        }
    }
}

impl Drop for RegisteredLink<'_> {
    fn drop(&mut self) {
        let mut links = lock(&self.relay.links);
        if links.get(&self.label).is_some_and(|current| Arc::ptr_eq(current, &self.link)) {
            links.remove(&self.label);
            tracing::info!("{} left", self.label);
        }
    }
}
