//! What is wanted, and what came of it.

use std::{net::SocketAddr, sync::Arc};

use nodeboot_proxy::{Admits, Dialer, Limits};
use nodeboot_trust::{AllowList, Certificate};

use crate::{Ingress, SubscriberStatus};

/// Called with a backend that took no connection.
pub type OnRefusal = Arc<dyn Fn(SocketAddr) + Send + Sync>;

#[derive(Clone)]
pub struct Settings {
    pub on_refusal: OnRefusal,
    pub limits: Limits,
    /// For relays and DID documents.
    pub dialer: Dialer,
    /// The URL where a did:plc is looked up.
    pub plc_directory: String,
    /// Where a did:web may lead.
    pub did_web_reach: Admits,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            on_refusal: Arc::new(drop),
            limits: Limits::default(),
            dialer: Dialer::default(),
            plc_directory: "https://plc.directory".into(),
            did_web_reach: Arc::new(|_| true),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Frontend {
    /// Unique. Open connections follow it through changes.
    pub name: String,
    pub entrance: Bind,
    pub protocol: Protocol,
    /// The path prefix served, which the guest sees too. Empty means all.
    pub path: String,
    pub guard: Option<Guard>,
    pub backends: Vec<SocketAddr>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Bind {
    /// HTTP frontends with one address share it. No host names means any that no other frontend has.
    Port {
        address: SocketAddr,
        hostnames: Vec<String>,
        tls: Option<Tls>,
    },
    Relay(Ingress),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http,
    Tcp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tls {
    pub certificate: Certificate,
    /// PEM. A certificate from one of these gets past the frontend's guard.
    pub client_cas: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Guard {
    pub allowed: AllowList,
    pub audience: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Listening(SocketAddr),
    Subscribing(SubscriberStatus),
    Shut(Fault),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("cannot listen on port {port}: {cause}")]
    PortTaken { port: u16, cause: String },
    #[error("it clashes with {with}: {cause}")]
    Clash { with: String, cause: &'static str },
    #[error("the certificate cannot be used: {0}")]
    BadCertificate(String),
    #[error("the client CAs cannot be used: {0}")]
    BadClientCas(String),
    #[error("the guard cannot be enforced, so nothing is served: {0}")]
    Unenforceable(&'static str),
    #[error("the path cannot be served: {0}")]
    BadPath(&'static str),
}

impl Frontend {
    pub(crate) fn tls(&self) -> Option<&Tls> {
        match &self.entrance {
            Bind::Port { tls, .. } => tls.as_ref(),
            Bind::Relay(_) => None,
        }
    }

    pub(crate) fn hostnames(&self) -> &[String] {
        match &self.entrance {
            Bind::Port { hostnames, .. } => hostnames,
            Bind::Relay(_) => &[],
        }
    }

    pub(crate) fn address(&self) -> Option<SocketAddr> {
        match &self.entrance {
            Bind::Port { address, .. } => Some(*address),
            Bind::Relay(_) => None,
        }
    }

    pub(crate) fn has_name(&self, host: &str) -> bool {
        let host = host.trim_end_matches('.');
        self.hostnames().iter().any(|own| own.trim_end_matches('.').eq_ignore_ascii_case(host))
    }

    pub(crate) fn prefix(&self) -> &str {
        self.path.trim_end_matches('/')
    }

    /// Why the two cannot both be served.
    pub(crate) fn clash(&self, other: &Self) -> Option<&'static str> {
        if let (Bind::Relay(own), Bind::Relay(other)) = (&self.entrance, &other.entrance) {
            let is_same = own.key == other.key && own.relay.origin() == other.relay.origin();
            return is_same.then_some("both have one key on one relay");
        }
        if self.address()? != other.address()? {
            return None;
        }
        if self.protocol == Protocol::Tcp || other.protocol == Protocol::Tcp {
            return Some("a TCP service cannot share its port");
        }
        if self.tls().is_some() != other.tls().is_some() {
            return Some("a port cannot serve both TLS and plain text");
        }
        let shares_name = self.hostnames().iter().any(|name| other.has_name(name))
            || (self.hostnames().is_empty() && other.hostnames().is_empty());
        (shares_name && self.prefix().eq_ignore_ascii_case(other.prefix()))
            .then_some("both serve one host name and path on one port")
    }

    /// What is wrong with it on its face.
    pub(crate) fn check(&self) -> Result<(), Fault> {
        crate::path::check_prefix(self.prefix()).map_err(Fault::BadPath)?;
        if self.protocol == Protocol::Tcp && !self.prefix().is_empty() {
            return Err(Fault::BadPath("a TCP service has no paths"));
        }
        let Some(guard) = &self.guard else { return Ok(()) };
        let cause = if self.tls().is_some_and(|tls| tls.client_cas.is_some()) {
            return Ok(());
        } else if self.protocol == Protocol::Tcp && self.address().is_some() {
            "raw TCP carries no token; it needs TLS and client CAs"
        } else if guard.allowed.is_empty() {
            "it allows no DID and no client CA"
        } else {
            return Ok(());
        };
        Err(Fault::Unenforceable(cause))
    }
}
