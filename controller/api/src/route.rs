//! An Exposure as a host is told of it, and what the host says back.

use std::net::{Ipv4Addr, SocketAddr};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Cause, Key, Protocol, SubscriberStatus, is_default};

/// An Exposure, resolved for a host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Route {
    pub exposure: String,
    /// The port to listen on. 0 with a relay.
    #[schemars(with = "i32")]
    pub port: u16,
    pub site: String,
    /// The NodeConfig whose Ready replicas on this host answer.
    pub config: Key,
    #[schemars(with = "i32")]
    pub target_port: u16,
    /// Without it, connections are passed on as they are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub door: Option<RouteConfig>,
}

/// How a route is served: its names, TLS, guard and relay.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RouteConfig {
    /// The Exposure's, which the host repeats in its status.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generation: Option<i64>,
    pub protocol: Protocol,
    /// None means any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hostnames: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tls: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ca_bundle: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guard: Option<Guard>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub relay: Option<Relay>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keys: Option<SealedKeys>,
    /// A placeholder, which only reserves its name and path on a shared port.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shut: bool,
    /// Replicas that run and are not Ready answer too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub publish_not_ready_addresses: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub floating_address: Option<Ipv4Addr>,
    /// The other hosts that callers are spread over, and that may send theirs here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub peers: Vec<RoutePeer>,
    /// It has no port and no relay, and takes callers only from its peers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub peers_only: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RoutePeer {
    /// Its peer port.
    #[schemars(with = "String")]
    pub address: SocketAddr,
    pub key: String,
    /// Its share of the callers.
    #[schemars(with = "i32")]
    pub replicas: u32,
}

impl RouteConfig {
    /// Whether passing connections on unchanged would do for it.
    pub fn is_plain(&self) -> bool {
        *self == Self { generation: self.generation, protocol: self.protocol, ..Self::default() }
    }

    /// The same place on a port, with nothing behind it.
    pub fn shut(&self) -> Self {
        let (hostnames, path) = (self.hostnames.clone(), self.path.clone());
        Self {
            protocol: self.protocol,
            hostnames,
            path,
            tls: self.tls,
            shut: true,
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Guard {
    pub allowed: Vec<String>,
    pub audience: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Relay {
    /// HOST[:PORT]
    pub address: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub dial: String,
}

/// A route's private key, and any certificate for it, readable by one host alone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SealedKeys {
    /// A digest of the host's public key and of what they were made from.
    pub fingerprint: String,
    /// For a certificate from our own CA.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renew_at: Option<Time>,
    pub ciphertext: String,
}

/// What a host finds when it opens [`SealedKeys`], in PEM.
#[derive(Default, Serialize, Deserialize)]
pub struct RouteKeys {
    /// Whom they were sealed for, so that a copy in another route opens nothing.
    pub exposure: String,
    pub key: String,
    pub chain: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RouteStatus {
    pub exposure: String,
    #[schemars(with = "i32")]
    pub port: u16,
    pub listening: bool,
    /// Why callers would not reach the service. Absent when they would.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<Cause>,
    /// That of the route's configuration.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generation: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subscriber: Option<SubscriberStatus>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_that_the_first_release_stored_is_still_a_port_passed_on() {
        let stored = r#"{"exposure":"a","port":1,"site":"s","config":{"namespace":"n","name":"c"},"targetPort":2}"#;
        let route: Route = serde_json::from_str(stored).unwrap();
        assert_eq!((&route.door, serde_json::to_string(&route).unwrap().as_str()), (&None, stored));
    }

    #[test]
    fn values_of_a_later_release_are_read_and_written_back() {
        type All = (Protocol, crate::Mode, crate::ExposurePhase, crate::SubscriberState);
        let later = serde_json::Value::from(vec!["later"; 4]);
        let read: All = serde_json::from_value(later.clone()).unwrap();
        assert_eq!(serde_json::to_value(read).unwrap(), later);
    }
}
