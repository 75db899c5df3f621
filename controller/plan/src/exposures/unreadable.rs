//! Keeps serving an Exposure when it, or its NodeConfig, cannot be decoded.
//!
//! The routes that hosts have are then the only record of it. They stay, unless the object now asks
//! for a guard that they lack: what cannot be read must not be a way around one.

use std::collections::BTreeMap;

use kube::ResourceExt;
use nodeboot_api::{
    Auth, Cause, ConditionType, Exposure, ExposureSpec, ExposureStatus, Key, Kind, Mode,
    OWNER_LABEL, Protocol, Reason, Route, RouteConfig, Tls,
};
use serde_json::{Value, from_value};

use super::{ResolvedExposure, ports, wanted::Wanted};
use crate::Snapshot;

/// An unreadable Exposure, as far as its routes tell.
pub(super) struct Retained<'a> {
    /// Has only what decides who holds its port and address. It is never written.
    pub stand_in: Exposure,
    route: &'a Route,
    hosts: BTreeMap<&'a str, &'a Route>,
}

pub(super) fn exposures(snapshot: &Snapshot) -> Vec<Retained<'_>> {
    let keys = snapshot.objects.unreadable.iter().filter(|(kind, _)| *kind == Kind::Exposure);
    keys.filter_map(|object| {
        let name = object.1.name.as_str();
        let (_, route) = routes(snapshot, name).min_by_key(|(_, route)| is_shut(route))?;
        let spec = snapshot.objects.unreadable_specs.get(object).unwrap_or(&Value::Null);
        let hosts = routes(snapshot, name)
            .filter(|(_, route)| !is_shut(route) && is_guarded_as_asked(route.door.as_ref(), spec));
        Some(Retained { stand_in: stand_in(snapshot, route), route, hosts: hosts.collect() })
    })
    .collect()
}

fn stand_in(snapshot: &Snapshot, route: &Route) -> Exposure {
    let port = Some(route.port).filter(|port| *port > 0);
    let is_leased = ports::LEASED_PORTS.contains(&route.port)
        && snapshot.objects.exposures.values().all(|other| ports::recorded(other) != port);
    let spec = ExposureSpec {
        mode: if port.is_some() { Mode::Local } else { Mode::Ingress },
        port: route.port.try_into().ok().filter(|_| !is_leased),
        floating_address: route.door.as_ref().and_then(|one| one.floating_address),
        ..ExposureSpec::default()
    };
    let status = Some(ExposureStatus { port, ..ExposureStatus::default() });
    Exposure { status, ..Exposure::new(&route.exposure, spec) }
}

impl Retained<'_> {
    pub fn resolved(&self) -> ResolvedExposure<'_> {
        let Route { config, target_port, door: route_config, port, .. } = self.route.clone();
        // Without a configuration, connections are passed on whole.
        let route_config = route_config
            .unwrap_or(RouteConfig { protocol: Protocol::Tcp, ..RouteConfig::default() });
        ResolvedExposure {
            exposure: &self.stand_in,
            wanted: Wanted { config, target_port, route_config, key: None },
            port: Some(port).filter(|port| *port > 0),
            refusal: None,
            hosts: self.hosts.iter().map(|(host, route)| (*host, Ok((*route).clone()))).collect(),
            behind_relay: BTreeMap::new(),
        }
    }
}

pub(super) fn is_config(snapshot: &Snapshot, key: &Key) -> bool {
    snapshot.objects.unreadable.contains(&(Kind::NodeConfig, key.clone()))
}

/// The port and protocol of the service, whose NodeConfig is unreadable, that an Exposure serves.
pub(super) fn service(
    snapshot: &Snapshot,
    exposure: &Exposure,
    config: &Key,
    service: &str,
) -> Result<(u16, Protocol), Cause> {
    let unreadable = |why: &str| {
        let hint = "hint: see its status, and upgrade the controller or undo the change";
        Cause::new(Reason::Unreadable, format!("NodeConfig {config} cannot be read, {why}\n{hint}"))
    };
    let (name, status) = (exposure.name_any(), exposure.status.as_ref());
    // A route does not name its service, so it tells nothing once the spec has changed.
    let reported = status.and_then(|now| now.conditions.get(ConditionType::Ready));
    let is_current = |route: &Route| {
        let generation = match &route.door {
            Some(route_config) => route_config.generation,
            None => reported.and_then(|ready| ready.observed_generation),
        };
        !is_shut(route) && route.config == *config && generation == exposure.metadata.generation
    };
    let spec = snapshot.objects.unreadable_specs.get(&(Kind::NodeConfig, config.clone()));
    let mut services = spec.and_then(|spec| spec["services"].as_array()).into_iter().flatten();
    let expose = services.find(|one| one["name"] == service).map(|one| &one["expose"]);
    let expose = expose.filter(|_| exposure.labels().contains_key(OWNER_LABEL));
    let (_, route) = routes(snapshot, &name)
        .find(|(_, route)| is_current(route))
        .filter(|(_, route)| {
            expose.is_none_or(|json| is_guarded_as_asked(route.door.as_ref(), json))
        })
        .ok_or_else(|| unreadable("so only what was served, and is guarded as asked, is served"))?;
    let protocol = match &route.door {
        Some(route_config) => route_config.protocol,
        None if status.is_some_and(|now| now.address.starts_with("tcp:")) => Protocol::Tcp,
        None => Protocol::Http,
    };
    Ok((route.target_port, protocol))
}

/// Whether a route enforces all that the JSON of an Exposure's spec asks for.
fn is_guarded_as_asked(route_config: Option<&RouteConfig>, spec: &Value) -> bool {
    let field = |name: &str| spec.get(name).cloned().unwrap_or_default();
    let (Ok(mode), Ok(suspend), Ok(auth), Ok(tls)) = (
        from_value::<Option<Mode>>(field("mode")),
        from_value::<Option<bool>>(field("suspend")),
        from_value::<Option<Auth>>(field("auth")),
        from_value::<Option<Tls>>(field("tls")),
    ) else {
        return false;
    };
    let route_config = route_config.cloned().unwrap_or_default();
    let has_mode = match mode.unwrap_or_default() {
        Mode::Local => route_config.relay.is_none(),
        Mode::Ingress => route_config.relay.is_some(),
        Mode::Other(_) => false,
    };
    let allowed = route_config.guard.map(|guard| guard.allowed);
    let has_auth = auth.filter(Auth::guards).is_none_or(|auth| Some(auth.allowed_dids) == allowed);
    let has_tls = (tls.filter(|tls| tls.enabled && route_config.relay.is_none()))
        .is_none_or(|tls| route_config.tls && tls.ca_bundle == route_config.ca_bundle);
    has_mode && has_auth && has_tls && suspend != Some(true)
}

/// An Exposure's routes, each with its host's name.
fn routes<'a>(snapshot: &'a Snapshot, name: &str) -> impl Iterator<Item = (&'a str, &'a Route)> {
    snapshot.objects.hosts.iter().filter_map(move |(key, host)| {
        Some((key.name.as_str(), host.spec.routes.iter().find(|route| route.exposure == name)?))
    })
}

pub(super) fn is_shut(route: &Route) -> bool {
    route.door.as_ref().is_some_and(|route_config| route_config.shut)
}

/// A host prefers its earlier routes, which are the older Exposures'. An unreadable one's age is
/// not known, so the order stays as it is.
pub(super) fn keep_order(snapshot: &Snapshot, host: &str, routes: &mut [Route]) {
    let before = snapshot.host(host).into_iter().flat_map(|host| &host.spec.routes);
    let places: BTreeMap<_, _> = before.map(|route| &route.exposure).zip(0..).collect();
    routes.sort_by_cached_key(|route| places.get(&route.exposure).copied().unwrap_or(usize::MAX));
}
