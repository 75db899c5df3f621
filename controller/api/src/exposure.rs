//! Exposure: a node's service, published.

use std::{net::Ipv4Addr, num::NonZeroU16};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};

use crate::{Conditions, Key, is_default, open_enum::open_enum};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "exposure.socialweb.computer",
    version = "v1alpha1",
    kind = "Exposure",
    doc = "Publishes one service of a NodeConfig.",
    status = "ExposureStatus",
    derive = "PartialEq",
    category = "nodeboot",
    printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode"),
    printcolumn(name = "Hostname", type_ = "string", json_path = ".spec.hostname"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Ready", type_ = "boolean", json_path = ".status.ready"),
    printcolumn(
        name = "IngressRegistered",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"IngressRegistered\")].status"
    ),
    printcolumn(name = "Address", type_ = "string", json_path = ".status.address"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("required" = ["serviceRef", "mode"]))]
pub struct ExposureSpec {
    /// NAMESPACE/NODECONFIG/SERVICE. Without the first part, the `default` namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_ref: String,
    /// local: listen on each host that has a Ready replica. ingress: dial out to a relay.
    #[serde(default)]
    pub mode: Mode,
    /// The port to listen on in local mode. Default: one is leased, and kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1, max = 65535))]
    pub port: Option<NonZeroU16>,
    /// In local mode, an unused IPv4 address on the hosts' network. One host holds it at a time, and
    /// spreads callers over all replicas.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "ipv4"))]
    pub floating_address: Option<Ipv4Addr>,
    /// The host name served.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hostname: String,
    /// The path prefix served.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tls: Tls,
    #[serde(default, skip_serializing_if = "is_default")]
    pub auth: Auth,
    /// A relay named in the controller's settings.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ingress_ref: String,
    /// The relay's HOST[:PORT].
    #[serde(default, skip_serializing_if = "is_default")]
    pub ingress_address: String,
    /// The address that is really dialled for the relay.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ingress_dial: String,
    /// The public URL's base domain. Default: the relay's host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub public_host: String,
    /// Stops serving.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspend: bool,
    /// Also serves replicas that run and are not Ready, such as one whose init failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub publish_not_ready_addresses: bool,
}

/// Turns the spec's schema into that of a service's `expose`.
pub(crate) fn without_service_ref(schema: &mut Schema) {
    schema.remove("required");
    if let Some(properties) = schema.get_mut("properties").and_then(|p| p.as_object_mut()) {
        properties.remove("serviceRef");
    }
}

impl ExposureSpec {
    /// The NodeConfig and the service that `serviceRef` names.
    pub fn service(&self) -> Option<(Key, &str)> {
        let (config, service) = self.service_ref.rsplit_once('/')?;
        let config = Key::parse(config);
        let parts = [config.namespace.as_str(), config.name.as_str(), service];
        let well_formed = parts.iter().all(|part| !part.is_empty() && !part.contains('/'));
        well_formed.then_some((config, service))
    }

    /// Whether the host serves TLS for it. In ingress mode the relay does.
    pub fn has_tls(&self) -> bool {
        self.mode != Mode::Ingress && self.tls.enabled
    }

    /// The Secret that its certificate is in, if it names one.
    pub fn certificate(&self) -> Option<Key> {
        let name = Some(&self.tls.cert_ref).filter(|name| self.has_tls() && !name.is_empty())?;
        Some(if name.contains('/') { Key::parse(name) } else { self.service()?.0.sibling(name) })
    }
}

open_enum! {
    /// Any other is one of the spec's `problems`: it keeps its port, and is not served.
    #[derive(Default)]
    pub enum Mode {
        #[default]
        Local = "local",
        Ingress = "ingress",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Tls {
    #[serde(default, skip_serializing_if = "is_default")]
    pub enabled: bool,
    /// A TLS Secret, as NAMESPACE/NAME, or as NAME in the service's namespace. Default: our own CA.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cert_ref: String,
    /// PEM of the CAs whose client certificates count as authenticated.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ca_bundle: String,
    /// The names in the certificate, when no `certRef` is given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hostnames: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Auth {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub required: Option<bool>,
    /// Who may call. `*` is any proven DID.
    #[serde(default, rename = "allowedDIDs", skip_serializing_if = "Vec::is_empty")]
    pub allowed_dids: Vec<String>,
}

impl Auth {
    /// A list guards unless `required` is `false`.
    pub fn guards(&self) -> bool {
        self.required.unwrap_or(!self.allowed_dids.is_empty())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExposureStatus {
    #[serde(default)]
    pub phase: ExposurePhase,
    #[serde(default)]
    pub ready: bool,
    /// SCHEME://HOST:PORT[PATH]
    #[serde(default, skip_serializing_if = "is_default")]
    pub address: String,
    /// HOST:PORT
    #[serde(default, skip_serializing_if = "is_default")]
    pub endpoint: String,
    /// The port that it holds in local mode.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub port: Option<u16>,
    /// The floating address that it has been given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub floating_address: Option<Ipv4Addr>,
    /// The host that holds its floating address.
    #[serde(default, skip_serializing_if = "is_default")]
    pub holder: String,
    /// What callers' tokens must name as their audience.
    #[serde(default, skip_serializing_if = "is_default")]
    pub audience: String,
    /// PEM of our own CA, when the certificate is from that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ca: String,
    /// NAME.NAMESPACE.svc:PORT, at which pods reach it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ingress: Option<IngressStatus>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subscriber: Option<SubscriberStatus>,
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    #[schemars(extend("items" = {"type": "object", "x-kubernetes-preserve-unknown-fields": true}))]
    pub conditions: Conditions,
}

open_enum! {
    #[derive(Default)]
    pub enum ExposurePhase {
        #[default]
        Pending = "Pending",
        Ready = "Ready",
        Failed = "Failed",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct IngressStatus {
    pub host: String,
    pub did: String,
    pub relay: String,
    pub url: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SubscriberStatus {
    #[serde(default)]
    pub state: SubscriberState,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub registered_at: Option<Time>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_error: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub close_code: Option<i32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub relay_version: String,
}

open_enum! {
    #[derive(Default)]
    pub enum SubscriberState {
        #[default]
        Connecting = "connecting",
        Registered = "registered",
        Reconnecting = "reconnecting",
        Waiting = "waiting",
        Closed = "closed",
    }
}
