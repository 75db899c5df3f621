//! Tells hosts which Exposures to serve and how, and reports what they say.

pub(crate) mod endpoints;
mod floating;
pub(crate) mod generated;
mod keys;
mod ports;
mod spreading;
mod status;
mod subscribers;
mod unreadable;
mod wanted;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kube::ResourceExt;
use nodeboot_api::{
    Cause, Exposure, Feature, Key, Kind, Mode, NodeHost, NodeInstance, Reason, Route, RouteConfig,
};

use self::{keys::authority_key, wanted::Wanted};
use crate::{
    Snapshot,
    builder::{PlanBuilder, selection::Selection},
    model::snapshot::ByConfig,
    peers,
};

/// Of a NodeHost, which etcd lets be 1.5 MiB.
const ROOM_FOR_ROUTES: usize = 768 << 10;
/// About what a host's report of one route adds to its NodeHost.
const ROUTE_STATUS_SIZE: usize = 256;

/// One Exposure, as far as it has been worked out.
struct ResolvedExposure<'a> {
    exposure: &'a Exposure,
    wanted: Wanted,
    /// Absent in ingress mode, and for one that has lost a clash.
    port: Option<u16>,
    /// Why it is served nowhere.
    refusal: Option<Cause>,
    /// The hosts that are to serve it, each with its route or with why it gets none.
    hosts: BTreeMap<&'a str, Result<Route, Cause>>,
    /// The hosts that only take callers from the one that dials its relay.
    behind_relay: BTreeMap<&'a str, Result<Route, Cause>>,
}

/// A placed replica of an Exposure's NodeConfig.
struct Replica<'a> {
    instance: &'a NodeInstance,
    host: &'a NodeHost,
    /// Why it is to take no traffic.
    withheld: Option<Cause>,
}

pub(crate) fn plan<'a>(builder: &mut PlanBuilder<'a>, by_config: &ByConfig<'a>) {
    let snapshot = builder.snapshot;
    let selected = builder.selection.of(Kind::Exposure, &snapshot.objects.exposures);
    let mut oldest_first = Vec::from_iter(selected.into_iter().map(|(_, exposure)| exposure));
    oldest_first.sort_by_key(|one| seniority(one));
    let retained = unreadable::exposures(snapshot);
    let claimants: Vec<_> =
        retained.iter().map(|one| &one.stand_in).chain(oldest_first.iter().copied()).collect();
    let mut ports = ports::Ports::held_by(&claimants);
    let mut askers = BTreeMap::<_, u32>::new();
    claimants
        .iter()
        .filter_map(|one| one.spec.port)
        .for_each(|port| *askers.entry(port).or_default() += 1);
    let mut all: Vec<_> = retained.iter().map(unreadable::Retained::resolved).collect();
    for resolved in all.iter().filter(|resolved| resolved.port.is_some()) {
        // It has the port already, so this only keeps others from clashing with it.
        let _ = ports.assign(snapshot, resolved.exposure, &resolved.wanted.route_config);
    }
    let mut addresses = floating::FloatingAddresses::held_by(snapshot, &oldest_first);
    retained.iter().for_each(|one| _ = addresses.assign(snapshot, &one.stand_in));
    for exposure in oldest_first {
        builder.focus_on(Kind::Exposure, &Key::of(exposure));
        let (wanted, refusal) = Wanted::of(snapshot, exposure);
        let is_local = exposure.spec.mode != Mode::Ingress;
        let port =
            is_local.then(|| ports.assign(snapshot, exposure, &wanted.route_config)).transpose();
        if port.is_err() && exposure.spec.port.is_none() {
            // Any other Exposure may free a port.
            builder.plan_again();
        }
        // One that is refused keeps its address, and gains none.
        let refusal =
            refusal.or(port.clone().err()).or_else(|| addresses.assign(snapshot, exposure).err());
        let mut resolved = ResolvedExposure {
            exposure,
            wanted,
            port: port.unwrap_or_default(),
            refusal,
            hosts: BTreeMap::new(),
            behind_relay: BTreeMap::new(),
        };
        if resolved.refusal.is_none() {
            let is_shared = exposure.spec.port.is_some_and(|port| askers[&port] > 1);
            resolved.refusal = resolved.find_hosts(builder, by_config, is_shared).err();
        }
        all.push(resolved);
    }
    builder.requeue.everything |= refuse_largest_routes(&mut all);
    assign_routes(builder, &all);
    if !retained.is_empty() {
        for (host, host_specs) in &mut builder.host_specs {
            unreadable::keep_order(snapshot, host, &mut host_specs.routes);
        }
    }
    let mut services = endpoints::ServiceEndpoints::default();
    for resolved in &all[retained.len()..] {
        builder.focus_on(Kind::Exposure, &Key::of(resolved.exposure));
        let service = services.add(snapshot, resolved);
        status::report(builder, resolved, service, addresses.of(resolved.exposure));
    }
    services.finish(builder);
}

impl<'a> ResolvedExposure<'a> {
    fn find_hosts(
        &mut self,
        builder: &mut PlanBuilder<'a>,
        by_config: &ByConfig<'a>,
        is_shared: bool,
    ) -> Result<(), Cause> {
        let (snapshot, exposure) = (builder.snapshot, self.exposure);
        let source = keys::Source::of(builder, exposure, &self.wanted)?;
        // A leased port is served only once it is recorded, so that a restart cannot move it.
        if exposure.spec.port.is_none()
            && self.port.is_some()
            && ports::recorded(exposure) != self.port
        {
            return Ok(());
        }
        let replicas = by_config.get(&self.wanted.config).map(Vec::as_slice).unwrap_or_default();
        let placed: Vec<_> =
            replicas.iter().filter_map(|one| self.replica(snapshot, one)).collect();
        let chosen = match exposure.spec.mode {
            Mode::Ingress => subscribers::choose(builder, self, &placed),
            _ => placed.iter().collect(),
        };
        let peers = spreading::Peers::of(&exposure.spec, &placed);
        let mut hosts = BTreeMap::<&str, &Replica>::new();
        for replica in chosen {
            let best = hosts.entry(&replica.instance.spec.host).or_insert(replica);
            if best.withheld.is_some() {
                *best = replica;
            }
        }
        for &Replica { instance, host, ref withheld } in hosts.into_values() {
            let mut route_config = self.wanted.route_config.clone();
            route_config.publish_not_ready_addresses &= host.has(Feature::NotReadyAddresses);
            route_config.peers = peers.for_host(&instance.spec.host);
            let route = if let Some(cause) = withheld {
                Err(cause.clone())
            } else if route_config.floating_address.is_some() && !host.has(Feature::RoutePeers) {
                Err(Cause::new(Reason::Unsupported, "its daemon is too old for floatingAddress"))
            } else if host.has(Feature::Doors) {
                let keys =
                    source.as_ref().map(|source| source.seal(builder, exposure, host)).transpose();
                keys.map(|keys| {
                    self.route(&snapshot.settings.site, Some(RouteConfig { keys, ..route_config }))
                })
            } else if route_config.is_plain() && !is_shared {
                Ok(self.route(&snapshot.settings.site, None))
            } else {
                Err(Cause::new(
                    Reason::Unsupported,
                    "its daemon, or the NodeHost definition, is of an older release",
                ))
            };
            self.hosts.insert(&instance.spec.host, route);
        }
        for host in peers.hosts().filter(|host| !self.hosts.contains_key(host)) {
            let route_config = RouteConfig {
                publish_not_ready_addresses: exposure.spec.publish_not_ready_addresses,
                peers: peers.for_host(host),
                peers_only: true,
                ..RouteConfig::default()
            };
            let route = self.route(&snapshot.settings.site, Some(route_config));
            self.behind_relay.insert(host, Ok(route));
        }
        Ok(())
    }

    fn replica(&self, snapshot: &'a Snapshot, instance: &'a NodeInstance) -> Option<Replica<'a>> {
        let host = snapshot.host(&instance.spec.host)?;
        let config = snapshot.objects.configs.get(&self.wanted.config);
        let config = config.filter(|_| !self.exposure.spec.publish_not_ready_addresses);
        let withheld = config.and_then(|config| {
            // A host that serves already goes on while a peer there is replaced.
            let is_new = || own_route(host, self.exposure).is_none_or(unreadable::is_shut);
            peers::unreachable(snapshot, config, instance)
                .or_else(|| peers::still_arriving(snapshot, config, instance).filter(|_| is_new()))
        });
        Some(Replica { instance, host, withheld })
    }

    fn route(&self, site: &str, route_config: Option<RouteConfig>) -> Route {
        Route {
            exposure: self.exposure.name_any(),
            port: self.port.unwrap_or_default(),
            site: site.to_owned(),
            config: self.wanted.config.clone(),
            target_port: self.wanted.target_port,
            door: route_config,
        }
    }
}

/// Times are in whole seconds, and among equals a port stays with the one that has it.
fn seniority(exposure: &Exposure) -> (Option<Timestamp>, bool) {
    (exposure.creation_timestamp().map(|time| time.0), ports::recorded(exposure).is_none())
}

fn size_of(route: &Route) -> usize {
    serde_json::to_vec(route).map_or(0, |json| json.len()) + ROUTE_STATUS_SIZE
}

/// A host's routes: those that this plan has for it, and those of Exposures that it does not cover.
pub(crate) fn merge_routes(
    builder: &mut PlanBuilder,
    host: &NodeHost,
    mut routes: Vec<Route>,
) -> Vec<Route> {
    if matches!(builder.selection, Selection::All) {
        return routes;
    }
    let is_covered =
        |route: &Route| builder.selection.has(Kind::Exposure, &Key::global(&route.exposure));
    routes.extend(host.spec.routes.iter().filter(|route| !is_covered(route)).cloned());
    routes.sort_by_cached_key(|route| {
        let key = Key::global(&route.exposure);
        (builder.snapshot.objects.exposures.get(&key).map(seniority), key)
    });
    builder.requeue.everything |= routes.iter().map(size_of).sum::<usize>() > ROOM_FOR_ROUTES;
    routes
}

fn own_route<'a>(host: &'a NodeHost, exposure: &Exposure) -> Option<&'a Route> {
    host.spec.routes.iter().find(|route| Some(&route.exposure) == exposure.metadata.name.as_ref())
}

/// Refuses the largest routes of a full host, so that no tenant can make a NodeHost too large to write.
/// Says whether it has refused any.
fn refuse_largest_routes(all: &mut [ResolvedExposure]) -> bool {
    let routes = all.iter_mut().flat_map(|one| one.hosts.iter_mut().chain(&mut one.behind_relay));
    let mut sized: Vec<_> = routes
        .filter_map(|(host, route)| Some((size_of(route.as_ref().ok()?), *host, route)))
        .collect();
    sized.sort_by_key(|(size, ..)| *size);
    let mut totals = BTreeMap::<&str, usize>::new();
    for (size, host, route) in sized {
        let total = totals.entry(host).or_default();
        *total += size;
        if *total > ROOM_FOR_ROUTES {
            *route = Err(Cause::new(Reason::HostError, "its routes are over the limit of 768 KiB"));
        }
    }
    totals.values().any(|total| *total > ROOM_FOR_ROUTES)
}

/// Wherever a port is open, each Exposure on it holds its place, so that no laxer one gets its requests.
fn assign_routes(builder: &mut PlanBuilder, all: &[ResolvedExposure]) {
    let snapshot: &Snapshot = builder.snapshot;
    let mut open = BTreeMap::<Option<u16>, BTreeSet<&str>>::new();
    for resolved in all.iter().filter(|resolved| resolved.port.is_some()) {
        let served = resolved
            .hosts
            .iter()
            .filter(|(_, route)| route.as_ref().is_ok_and(|route| route.door.is_some()));
        open.entry(resolved.port).or_default().extend(served.map(|(host, _)| *host));
    }
    for resolved in all {
        for (host, route) in resolved.hosts.iter().chain(&resolved.behind_relay) {
            builder.host_spec(host).routes.extend(route.clone());
        }
        let Some((port, route_config)) = place(resolved, all) else { continue };
        for host in open
            .get(&Some(port))
            .into_iter()
            .flatten()
            .filter(|host| !resolved.hosts.get(*host).is_some_and(Result::is_ok))
        {
            builder.host_spec(host).routes.push(Route {
                port,
                ..resolved.route(&snapshot.settings.site, Some(route_config.clone()))
            });
        }
    }
}

/// Its port, and the placeholder to keep there. One that has lost a clash keeps a place only if it is guarded.
fn place(resolved: &ResolvedExposure, all: &[ResolvedExposure]) -> Option<(u16, RouteConfig)> {
    let route_config = resolved.wanted.route_config.shut();
    if let Some(port) = resolved.port {
        return Some((port, route_config));
    }
    let spec = &resolved.exposure.spec;
    let port = spec.port.filter(|_| spec.mode != Mode::Ingress && spec.auth.guards())?.get();
    let winners =
        || all.iter().filter(|one| one.port == Some(port)).map(|one| &one.wanted.route_config);
    let route_config = RouteConfig { tls: winners().next()?.tls, ..route_config };
    winners()
        .all(|winner| ports::clash(winner, &route_config).is_none())
        .then_some((port, route_config))
}

/// The Secret that an Exposure needs.
pub(crate) fn secret_of(snapshot: &Snapshot, exposure: &Exposure) -> Option<Key> {
    let spec = &exposure.spec;
    spec.has_tls().then(|| spec.certificate().unwrap_or_else(|| authority_key(snapshot)))
}
