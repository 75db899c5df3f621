//! Gives each Exposure a port, tells hosts what to serve, and reports what they say.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    ops::Range,
};

use kube::ResourceExt;
use nodeboot_api::{
    Cause, ConditionType, Exposure, ExposurePhase, ExposureSpec, ExposureStatus, Key, Mode,
    Protocol, Reason, Route, Service, digest_of,
};

use crate::{World, Write, draft::Draft, world::ByConfig};

/// Below Kubernetes' node ports and Linux's ephemeral ones.
const LEASED_PORTS: Range<u16> = 20000..30000;

pub(crate) fn plan(draft: &mut Draft, by_config: &ByConfig) {
    let world = draft.world;
    let mut oldest_first: Vec<&Exposure> = world.exposures.values().collect();
    oldest_first.sort_by_key(|exposure| exposure.creation_timestamp().map(|time| time.0));
    let mut ports = Ports::held_by(&oldest_first);

    for exposure in oldest_first {
        let port = ports.assign(&world.site, exposure);
        let outcome = port.clone().and_then(|port| {
            let (config, service) = target(world, &exposure.spec)?;
            let instances = by_config.get(&config).into_iter().flatten();
            let hosts: BTreeSet<&str> =
                instances.map(|instance| instance.spec.host.as_str()).collect();
            let route = Route {
                exposure: exposure.name_any(),
                port,
                site: world.site.clone(),
                config,
                target_port: service.port.get(),
            };
            // A port is served only once it is recorded, so that a restart cannot move it.
            if recorded_port(exposure) == Some(port) {
                hosts.iter().for_each(|host| draft.orders_for(host).routes.push(route.clone()));
            }
            reach(world, &route, &hosts, service.protocol)
        });
        report(draft, exposure, port.ok(), outcome);
    }
}

fn recorded_port(exposure: &Exposure) -> Option<u16> {
    exposure.status.as_ref()?.port
}

/// Which Exposure has each port. A port stays with the one that has it.
struct Ports(BTreeMap<u16, String>);

impl Ports {
    fn held_by(oldest_first: &[&Exposure]) -> Self {
        let held = |exposure: &&Exposure| {
            let wanted = |port: &u16| exposure.spec.port.is_none_or(|fixed| fixed.get() == *port);
            Some((recorded_port(exposure).filter(wanted)?, exposure.name_any()))
        };
        Self(oldest_first.iter().rev().filter_map(held).collect())
    }

    fn assign(&mut self, site: &str, exposure: &Exposure) -> Result<u16, Cause> {
        let name = exposure.name_any();
        let kept = recorded_port(exposure).filter(|port| self.0.get(port) == Some(&name));
        let port = match exposure.spec.port.map(u16::from).or(kept) {
            Some(port) => port,
            None => {
                // Starting from a hash gives the same port again after a delete and an apply.
                let hash =
                    u16::from_str_radix(&digest_of([site, &name])[..4], 16).unwrap_or_default();
                let start = LEASED_PORTS.start + hash % (LEASED_PORTS.end - LEASED_PORTS.start);
                let mut candidates = (start..LEASED_PORTS.end).chain(LEASED_PORTS.start..start);
                let free = candidates.find(|port| !self.0.contains_key(port));
                free.ok_or_else(|| {
                    Cause::new(Reason::PortTaken, "every port for leasing is taken; set spec.port")
                })?
            }
        };
        match self.0.entry(port).or_insert_with(|| name.clone()) {
            holder if *holder == name => Ok(port),
            holder => Err(Cause::new(
                Reason::PortTaken,
                format!("port {port} belongs to Exposure {holder}"),
            )),
        }
    }
}

fn target<'a>(world: &'a World, spec: &ExposureSpec) -> Result<(Key, &'a Service), Cause> {
    let unsupported = [
        ("mode: ingress", spec.mode == Mode::Ingress),
        (
            "tls",
            spec.tls.enabled || !spec.tls.cert_ref.is_empty() || !spec.tls.ca_bundle.is_empty(),
        ),
        ("auth", spec.auth.guards()),
        ("hostname", !spec.hostname.is_empty()),
        ("path", !matches!(spec.path.as_str(), "" | "/")),
    ];
    if spec.suspend {
        return Err(Cause::new(Reason::Suspended, "spec.suspend is set"));
    }
    if let Some((what, _)) = unsupported.iter().find(|(_, asked)| *asked) {
        return Err(Cause::new(
            Reason::Unsupported,
            format!("this release cannot serve `{what}`, so nothing is served"),
        ));
    }
    let malformed =
        || Cause::new(Reason::Invalid, "serviceRef must read NAMESPACE/NODECONFIG/SERVICE");
    let (key, name) = spec.service().ok_or_else(malformed)?;
    let missing = |what: String| Cause::new(Reason::ServiceMissing, what);
    let config =
        world.configs.get(&key).ok_or_else(|| missing(format!("there is no NodeConfig {key}")))?;
    let service = config.settings().services.iter().find(|service| service.name == name);
    let service =
        service.ok_or_else(|| missing(format!("NodeConfig {key} has no service `{name}`")))?;
    Ok((key, service))
}

/// Where callers go, and what would fail them there.
struct Reach {
    scheme: &'static str,
    endpoint: SocketAddr,
    fault: Option<Cause>,
}

fn reach(
    world: &World,
    route: &Route,
    hosts: &BTreeSet<&str>,
    protocol: Protocol,
) -> Result<Reach, Cause> {
    let reports = hosts.iter().filter_map(|name| {
        let status = world.host(name).filter(|host| !host.is_silent())?.status.as_ref()?;
        let report =
            status.routes.iter().find(|r| r.exposure == route.exposure && r.port == route.port)?;
        Some((name, status.address?, report))
    });
    let best = reports.min_by_key(|(_, _, report)| {
        let idle =
            report.fault.as_ref().is_some_and(|fault| fault.reason == Reason::NoReadyReplica);
        (report.fault.is_some(), !report.listening, idle)
    });
    let no_replica =
        || Cause::new(Reason::NoReadyReplica, format!("no replica of {} is Ready", route.config));
    let (host, address, report) = best.ok_or_else(no_replica)?;
    let fault = report.fault.as_ref().map(|fault| fault.about(host));
    if !report.listening {
        return Err(fault
            .filter(|fault| fault.reason != Reason::NoReadyReplica)
            .unwrap_or_else(no_replica));
    }
    let scheme = match protocol {
        Protocol::Http => "http",
        Protocol::Tcp => "tcp",
    };
    Ok(Reach { scheme, endpoint: SocketAddr::new(address, route.port), fault })
}

fn report(
    draft: &mut Draft,
    exposure: &Exposure,
    port: Option<u16>,
    outcome: Result<Reach, Cause>,
) {
    let conditions = exposure.status.as_ref().map(|status| status.conditions.clone());
    let mut status = ExposureStatus {
        port,
        conditions: conditions.unwrap_or_default(),
        ..ExposureStatus::default()
    };
    let fault = outcome.map_or_else(Some, |Reach { scheme, endpoint, fault }| {
        (status.address, status.endpoint) =
            (format!("{scheme}://{endpoint}"), endpoint.to_string());
        fault
    });
    status.ready = fault.is_none();
    status.phase = match fault.as_ref().map(|fault| fault.reason) {
        None => ExposurePhase::Ready,
        Some(Reason::Invalid | Reason::Unsupported | Reason::PortTaken) => ExposurePhase::Failed,
        Some(_) => ExposurePhase::Pending,
    };
    status.conditions.set(
        ConditionType::Ready,
        status.ready,
        fault.unwrap_or(Reason::Ready.into()),
        draft.now,
    );
    status.conditions.observe(exposure.metadata.generation);
    if exposure.status.as_ref() != Some(&status) {
        draft.push(Write::Status(Exposure { status: Some(status), ..exposure.clone() }.into()));
    }
}
