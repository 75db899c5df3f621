//! What an Exposure's spec asks for, whichever host is to serve it.

use kube::ResourceExt;
use nodeboot_api::{
    Cause, Exposure, ExposureSpec, Guard, KEY_ANNOTATION, Key, Mode, Protocol, Reason, Relay,
    RouteConfig, digest_of,
};
use nodeboot_trust::{AllowList, DidKey};

use super::{endpoints, unreadable};
use crate::Snapshot;

pub(super) struct Wanted {
    pub config: Key,
    /// 0 while the service is missing.
    pub target_port: u16,
    /// Without its keys, which differ by host.
    pub route_config: RouteConfig,
    /// Its DID is the audience of callers' tokens, and its name at a relay.
    pub key: Option<DidKey>,
}

impl Wanted {
    /// Also why it must not be served, if it must not. It keeps its place on its port all the same.
    pub fn of(snapshot: &Snapshot, exposure: &Exposure) -> (Self, Option<Cause>) {
        let spec = &exposure.spec;
        let config = spec.service().map_or_else(|| Key::global(""), |(config, _)| config);
        let service = service(snapshot, exposure);
        let key = (spec.auth.guards() || spec.mode == Mode::Ingress)
            .then(|| key(snapshot, exposure))
            .transpose();
        let relay = (spec.mode == Mode::Ingress).then(|| relay(snapshot, spec)).transpose();
        let guard = |key: &DidKey| Guard {
            allowed: spec.auth.allowed_dids.clone(),
            audience: key.did().to_string(),
        };
        let mut hostnames = Vec::new();
        if spec.mode != Mode::Ingress && !spec.hostname.is_empty() {
            hostnames.push(spec.hostname.trim_end_matches('.').to_ascii_lowercase());
            hostnames.extend(endpoints::host_names(snapshot, exposure, &config));
        }
        let route_config = RouteConfig {
            generation: exposure.metadata.generation,
            protocol: service.as_ref().map(|(_, protocol)| *protocol).unwrap_or_default(),
            hostnames,
            path: spec.path.trim_end_matches('/').to_owned(),
            tls: spec.has_tls(),
            ca_bundle: if spec.has_tls() { spec.tls.ca_bundle.clone() } else { String::new() },
            guard: key.iter().flatten().next().filter(|_| spec.auth.guards()).map(guard),
            relay: relay.clone().unwrap_or_default(),
            publish_not_ready_addresses: spec.publish_not_ready_addresses,
            floating_address: spec.floating_address,
            ..RouteConfig::default()
        };
        let target_port = service.as_ref().map_or(0, |(port, _)| *port);
        let refusal = refusal(spec).or(service.err()).or(relay.err()).or(key.clone().err());
        (Self { config, target_port, route_config, key: key.unwrap_or_default() }, refusal)
    }
}

fn refusal(spec: &ExposureSpec) -> Option<Cause> {
    if spec.suspend {
        return Some(Cause::new(Reason::Suspended, "spec.suspend is set"));
    }
    let mut problems: Vec<String> = spec.problems("spec").iter().map(ToString::to_string).collect();
    let listed = AllowList::parse(&spec.auth.allowed_dids).err().filter(|_| spec.auth.guards());
    problems.extend(listed.map(|error| format!("spec.auth.allowedDIDs: {error}")));
    (!problems.is_empty()).then(|| Cause::new(Reason::Invalid, problems.join("; ")))
}

/// The guest's port, and its protocol.
fn service(snapshot: &Snapshot, exposure: &Exposure) -> Result<(u16, Protocol), Cause> {
    let malformed =
        || Cause::new(Reason::Invalid, "serviceRef must read NAMESPACE/NODECONFIG/SERVICE");
    let (key, name) = exposure.spec.service().ok_or_else(malformed)?;
    if unreadable::is_config(snapshot, &key) {
        return unreadable::service(snapshot, exposure, &key, name);
    }
    let missing = |what: String| Cause::new(Reason::ServiceMissing, what);
    let config = snapshot
        .objects
        .configs
        .get(&key)
        .ok_or_else(|| missing(format!("there is no NodeConfig {key}")))?;
    let service = config.settings().services.iter().find(|service| service.name == name);
    let service = service.map(|service| (service.port.get(), service.protocol));
    service.ok_or_else(|| missing(format!("NodeConfig {key} has no service `{name}`")))
}

fn relay(snapshot: &Snapshot, spec: &ExposureSpec) -> Result<Relay, Cause> {
    let given = Some(&spec.ingress_address).filter(|address| !address.is_empty());
    let address = given.or(snapshot.settings.relays.get(&spec.ingress_ref)).ok_or_else(|| {
        let name = &spec.ingress_ref;
        let message =
            format!("no relay is named `{name}`\nhint: name it with --relay {name}=HOST[:PORT]");
        Cause::new(Reason::ReferenceMissing, message)
    })?;
    Ok(Relay { address: address.to_ascii_lowercase(), dial: spec.ingress_dial.clone() })
}

/// Derived, so that it needs no storing and outlives the Exposure's object. It must never change.
fn key(snapshot: &Snapshot, exposure: &Exposure) -> Result<DidKey, Cause> {
    let unusable = |why: &dyn std::fmt::Display| {
        Cause::new(Reason::HostError, format!("it cannot have a key: {why}"))
    };
    let of_site = snapshot
        .settings
        .cluster
        .as_ref()
        .map(|cluster| &cluster.key)
        .or(snapshot.settings.own_key.as_ref());
    let turn = exposure.annotations().get(KEY_ANNOTATION).map_or("", String::as_str);
    let secret = of_site.ok_or_else(|| unusable(&"the site has none"))?.derive(&digest_of([
        "exposure key",
        &exposure.name_any(),
        turn,
    ]));
    DidKey::from_secret(secret).map_err(|error| unusable(&error))
}
