//! Names of earlier releases.

use jiff::Timestamp;
use nodeboot_api::NodeHost;

use crate::Heartbeats;

#[deprecated = "use `ClusterAction`"]
pub type Chore = crate::ClusterAction;

#[deprecated = "use `EndpointsKind`"]
pub type Listing = crate::EndpointsKind;

#[deprecated = "use `PlannedEvent`"]
pub type Notice = crate::PlannedEvent;

impl Heartbeats {
    #[deprecated = "use `observe_lease`"]
    pub fn hear_lease(&mut self, name: &str, now: Timestamp) {
        self.observe_lease(name, now);
    }

    #[deprecated = "use `observe_host`"]
    pub fn hear_host(&mut self, old: Option<&NodeHost>, new: &NodeHost, now: Timestamp) {
        self.observe_host(old, new, now);
    }
}
