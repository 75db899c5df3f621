//! When each host was last seen, by the controller's own clock.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use nodeboot_api::{ConditionType, NodeHost};

/// The leader renews its own Lease every two seconds, so this long without any Lease means
/// that its own watch has stalled.
pub(crate) const WATCH_STALE_AFTER: Duration = Duration::from_secs(6);

/// When the controller last saw each Lease renewed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Heartbeats {
    pub(crate) last: BTreeMap<String, Timestamp>,
    /// When each host that had been silent came back.
    pub(crate) returned: BTreeMap<String, Timestamp>,
    /// The latest stretch of time in which the watch on Leases had no gap.
    listening: Option<(Timestamp, Timestamp)>,
}

impl Heartbeats {
    /// Any Lease shows that the API server is in reach.
    pub fn observe_lease(&mut self, name: &str, now: Timestamp) {
        self.listening = Some((self.listening_since(now).unwrap_or(now), now));
        if let Some(host) = name.strip_prefix(NodeHost::LEASE_PREFIX) {
            self.last.insert(host.to_owned(), now);
        }
    }

    /// A host that writes its status anew is alive, whatever its Lease says.
    pub fn observe_host(&mut self, old: Option<&NodeHost>, new: &NodeHost, now: Timestamp) {
        if has_heartbeat(new) && !old.is_some_and(has_heartbeat) {
            self.last.insert(new.name_any(), now);
            self.returned
                .extend(old.filter(|old| old.is_silent()).map(|old| (old.name_any(), now)));
        }
    }

    pub(crate) fn listening_since(&self, now: Timestamp) -> Option<Timestamp> {
        self.listening
            .filter(|(_, until)| now <= *until + WATCH_STALE_AFTER)
            .map(|(since, _)| since)
    }
}

/// A host that has never had a Ready condition has no heartbeat, and never counts as silent.
pub(crate) fn has_heartbeat(host: &NodeHost) -> bool {
    host.status.as_ref().is_some_and(|status| status.conditions.holds(ConditionType::Ready))
}
