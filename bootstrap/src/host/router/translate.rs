//! Translates between the API's types and those of the exposure library.

use std::{fmt::Display, net::SocketAddr};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use nodeboot_api::{self as api, Cause, Reason, Route, RouteKeys};
use nodeboot_exposure::{
    Bind, Fault, Frontend, Guard, Ingress, Protocol, RelayAddress, SubscriberState,
    SubscriberStatus, Tls,
};
use nodeboot_trust::{AllowList, Certificate};

use crate::context::HostContext;

/// A route's frontend, with no backends yet.
pub fn frontend(
    host: &HostContext,
    name: String,
    route: &Route,
    asked: &api::RouteConfig,
) -> Result<Frontend, Cause> {
    let invalid = |error: &dyn Display| Cause::new(Reason::Invalid, error);
    if asked.floating_address.is_some() && !host.listen_address().is_unspecified() {
        let message = "a floating address needs a daemon with no --listen-address";
        return Err(Cause::new(Reason::Unsupported, message));
    }
    let RouteKeys { chain, key, .. } = open(host, route, asked)?;
    let entrance = match &asked.relay {
        Some(api::Relay { address, dial }) => {
            let relay = address.parse().and_then(|relay: RelayAddress| {
                if dial.is_empty() { Ok(relay) } else { relay.dialling(dial) }
            });
            let key = key.parse().map_err(|error| invalid(&error))?;
            Bind::Relay(Ingress { relay: relay.map_err(|error| invalid(&error))?, key })
        }
        None => {
            let client_cas = Some(asked.ca_bundle.clone()).filter(|pem| !pem.is_empty());
            Bind::Port {
                address: SocketAddr::new(host.listen_address(), route.port),
                hostnames: asked.hostnames.clone(),
                tls: asked
                    .tls
                    .then_some(Tls { certificate: Certificate { chain, key }, client_cas }),
            }
        }
    };
    let guard = asked.guard.as_ref().map(|api::Guard { allowed, audience }| {
        AllowList::parse(allowed).map(|allowed| Guard { allowed, audience: audience.clone() })
    });
    Ok(Frontend {
        name,
        entrance,
        protocol: match asked.protocol {
            api::Protocol::Http => Protocol::Http,
            api::Protocol::Tcp => Protocol::Tcp,
            api::Protocol::Other(name) => {
                let message = format!("this daemon does not know the protocol {name:?}");
                return Err(Cause::new(Reason::Unsupported, message));
            }
        },
        path: asked.path.clone(),
        guard: guard.transpose().map_err(|error| invalid(&error))?,
        backends: Vec::new(),
    })
}

fn open(host: &HostContext, route: &Route, config: &api::RouteConfig) -> Result<RouteKeys, Cause> {
    let Some(sealed) = &config.keys else { return Ok(RouteKeys::default()) };
    let keys = host
        .identity
        .key
        .open(&sealed.ciphertext)
        .ok()
        .and_then(|plain| serde_json::from_slice::<RouteKeys>(&plain).ok());
    keys.filter(|keys| keys.exposure == route.exposure).ok_or_else(|| {
        Cause::new(Reason::HostError, "its keys were not sealed for it and this host")
    })
}

pub fn cause_of(fault: Fault) -> Cause {
    let reason = match fault {
        Fault::PortTaken { .. } | Fault::Clash { .. } => Reason::PortTaken,
        Fault::BadCertificate(_) | Fault::BadClientCas(_) => Reason::BadCertificate,
        Fault::Unenforceable(_) => Reason::Unenforceable,
        Fault::BadPath(_) => Reason::Invalid,
    };
    Cause::new(reason, fault)
}

pub fn subscriber(status: SubscriberStatus) -> api::SubscriberStatus {
    // The API server keeps whole seconds, and what comes back must compare equal.
    let in_seconds =
        |time| Timestamp::from_second(Timestamp::try_from(time).ok()?.as_second()).ok();
    api::SubscriberStatus {
        state: match status.state {
            SubscriberState::Connecting => api::SubscriberState::Connecting,
            SubscriberState::Registered => api::SubscriberState::Registered,
            SubscriberState::Reconnecting => api::SubscriberState::Reconnecting,
            SubscriberState::Waiting => api::SubscriberState::Waiting,
            SubscriberState::Closed => api::SubscriberState::Closed,
        },
        registered_at: status.registered_at.and_then(in_seconds).map(Time),
        last_error: status.last_error.unwrap_or_default(),
        close_code: status.close_code.map(i32::from),
        relay_version: status.relay_version.unwrap_or_default(),
    }
}
