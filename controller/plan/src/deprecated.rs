//! Names of earlier releases.

#![allow(deprecated)]

use std::time::SystemTime;

use jiff::Timestamp;
use nodeboot_api::NodeHost;
use nodeboot_trust::{Certificate, CertificateError, Crypto, SystemCrypto};

use crate::{Heartbeats, Plan, World};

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

#[deprecated = "use `nodeboot_trust::Crypto`"]
pub type Seal<'a> = &'a dyn Fn(&str, &[u8]) -> Result<String, String>;

struct WithSeal<'a>(Seal<'a>);

impl Crypto for WithSeal<'_> {
    fn seal(&self, host_key: &str, plaintext: &[u8]) -> Result<String, String> {
        self.0(host_key, plaintext)
    }

    fn new_authority(&self, name: &str, now: SystemTime) -> Result<Certificate, CertificateError> {
        SystemCrypto.new_authority(name, now)
    }

    fn issue(
        &self,
        from: &Certificate,
        names: &[String],
        now: SystemTime,
    ) -> Result<Certificate, CertificateError> {
        SystemCrypto.issue(from, names, now)
    }
}

#[deprecated = "use `reconcile`"]
pub fn plan(world: &World, now: Timestamp, seal: Seal) -> Plan {
    crate::reconcile(world, now, &WithSeal(seal))
}
