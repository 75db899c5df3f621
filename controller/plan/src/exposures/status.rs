//! Turns what hosts say of their routes into an Exposure's status.

use std::net::{IpAddr, Ipv4Addr};

use nodeboot_api::{
    Cause, ConditionType, Exposure, ExposurePhase, ExposureStatus, Feature, IngressStatus, Mode,
    Protocol, Reason, RouteStatus, SubscriberState, SubscriberStatus, split_port,
};

use super::{ResolvedExposure, keys};
use crate::{Snapshot, Write, builder::PlanBuilder};

/// A host's name and address, and what it says.
type Report<'a> = (&'a str, IpAddr, &'a RouteStatus);

/// Of the hosts that have been given the route and are not silent.
pub(super) fn reports<'a>(
    snapshot: &'a Snapshot,
    resolved: &'a ResolvedExposure,
) -> impl Iterator<Item = Report<'a>> {
    resolved.hosts.iter().filter_map(|(name, route)| {
        let route = route.as_ref().ok()?;
        let status = snapshot.host(name).filter(|host| !host.is_silent())?.status.as_ref()?;
        let report = status
            .routes
            .iter()
            .find(|one| one.port == route.port && one.exposure == route.exposure)?;
        Some((*name, status.address?, report))
    })
}

pub(super) fn report(
    builder: &mut PlanBuilder,
    resolved: &ResolvedExposure,
    service: Option<String>,
    floating_address: Option<Ipv4Addr>,
) {
    let (snapshot, exposure) = (builder.snapshot, resolved.exposure);
    let mut status = ExposureStatus {
        port: resolved.port,
        floating_address,
        audience: resolved
            .wanted
            .route_config
            .guard
            .as_ref()
            .map(|guard| guard.audience.clone())
            .unwrap_or_default(),
        ca: keys::published_ca(snapshot, exposure).unwrap_or_default(),
        service: service.unwrap_or_default(),
        conditions: exposure
            .status
            .as_ref()
            .map(|status| status.conditions.clone())
            .unwrap_or_default(),
        ..ExposureStatus::default()
    };
    let reported = status.conditions.cause(ConditionType::Ready);
    let best = reports(snapshot, resolved).min_by_key(|(host, _, report)| {
        let state = report.subscriber.as_ref().map(|subscriber| subscriber.state);
        // While several hosts fail to reach a relay, the status goes on quoting one of them.
        let is_quoted =
            state.is_some() && report.fault.as_ref().map(|fault| fault.about(host)) == reported;
        let is_idle =
            report.fault.as_ref().is_some_and(|fault| fault.reason == Reason::NoReadyReplica);
        let is_open = report.listening || state == Some(SubscriberState::Registered);
        (report.fault.is_some(), !is_open, is_idle, !is_quoted)
    });
    let fault = fault(snapshot, resolved, best);
    if exposure.spec.mode != Mode::Ingress {
        status.conditions.remove(ConditionType::IngressRegistered);
    }
    match (exposure.spec.mode, best) {
        (Mode::Ingress, _) => describe_ingress(builder, resolved, best, &mut status),
        (Mode::Local, Some((_, address, report))) if report.listening => {
            let holds = |name: &&str| {
                let status = snapshot.host(name).and_then(|host| host.status.as_ref());
                let mut held = status.into_iter().flat_map(|status| &status.floating_addresses);
                held.any(|one| Some(*one) == exposure.spec.floating_address)
            };
            let holders = reports(snapshot, resolved).map(|(host, ..)| host).filter(holds);
            status.holder = holders.collect::<Vec<_>>().join(", ");
            let floating = exposure.spec.floating_address.map(IpAddr::from);
            describe_port(resolved, floating.unwrap_or(address), &mut status)
        }
        _ => {}
    }
    status.ready = fault.is_none();
    status.phase = match fault.as_ref().map(|fault| fault.reason) {
        None => ExposurePhase::Ready,
        Some(
            Reason::Invalid
            | Reason::Unsupported
            | Reason::PortTaken
            | Reason::AddressTaken
            | Reason::NetworkUnavailable
            | Reason::BadCertificate
            | Reason::Unenforceable,
        ) => ExposurePhase::Failed,
        Some(_) => ExposurePhase::Pending,
    };
    status.conditions.set(
        ConditionType::Ready,
        status.ready,
        fault.unwrap_or(Reason::Ready.into()),
        builder.now,
    );
    // Until all its hosts have caught up, the conditions speak of the spec before.
    let heard_of = reports(snapshot, resolved).filter_map(|(_, _, report)| report.generation).min();
    status.conditions.observe(heard_of.or(exposure.metadata.generation));
    if exposure.status.as_ref() != Some(&status) {
        builder.push(Write::Status(Exposure { status: Some(status), ..exposure.clone() }.into()));
    }
}

/// What would fail a caller.
fn fault(snapshot: &Snapshot, resolved: &ResolvedExposure, best: Option<Report>) -> Option<Cause> {
    let said = match best {
        Some((host, _, report)) => Some(report.fault.as_ref()?.about(host)),
        None => None,
    };
    let withheld =
        || resolved.hosts.iter().find_map(|(host, route)| Some(route.as_ref().err()?.about(host)));
    let no_replica = || {
        let is_too_old = |name: &&&str| {
            snapshot.host(name).is_some_and(|host| !host.has(Feature::NotReadyAddresses))
        };
        let state = match (
            resolved.wanted.route_config.publish_not_ready_addresses,
            resolved.hosts.keys().find(is_too_old),
        ) {
            (false, _) => "Ready".into(),
            (true, None) => "running with an address".into(),
            (true, Some(host)) => {
                format!("Ready\nhint: upgrade the daemon of {host} for publishNotReadyAddresses")
            }
        };
        let config = &resolved.wanted.config;
        Cause::new(Reason::NoReadyReplica, format!("no replica of {config} is {state}"))
    };
    let said = said.filter(|cause| cause.reason != Reason::NoReadyReplica);
    Some(resolved.refusal.clone().or(said).or_else(withheld).unwrap_or_else(no_replica))
}

fn describe_port(resolved: &ResolvedExposure, address: IpAddr, status: &mut ExposureStatus) {
    let (route_config, port) = (&resolved.wanted.route_config, resolved.port.unwrap_or_default());
    let scheme = match (route_config.protocol, route_config.tls) {
        (Protocol::Http, false) => "http",
        (Protocol::Http, true) => "https",
        (Protocol::Tcp, false) => "tcp",
        (Protocol::Tcp, true) => "tls",
        (Protocol::Other(_), _) => return,
    };
    status.endpoint =
        match route_config.hostnames.first().cloned().unwrap_or_else(|| address.to_string()) {
            ipv6 if ipv6.contains(':') => format!("[{ipv6}]:{port}"),
            host => format!("{host}:{port}"),
        };
    status.address = format!("{scheme}://{}{}", status.endpoint, route_config.path);
}

fn describe_ingress(
    builder: &PlanBuilder,
    resolved: &ResolvedExposure,
    best: Option<Report>,
    status: &mut ExposureStatus,
) {
    let ResolvedExposure { exposure, wanted, .. } = resolved;
    let in_state = |state| SubscriberStatus { state, ..SubscriberStatus::default() };
    let told = resolved
        .hosts
        .iter()
        .find(|(_, route)| route.is_ok())
        .and_then(|(name, _)| builder.snapshot.host(name));
    let subscriber = match (best, told) {
        (Some((_, _, report)), _) => {
            report.subscriber.clone().unwrap_or(in_state(SubscriberState::Closed))
        }
        (None, Some(host)) if host.is_silent() => SubscriberStatus {
            last_error: "its host is silent".into(),
            ..in_state(SubscriberState::Waiting)
        },
        (None, Some(_)) => in_state(SubscriberState::Connecting),
        (None, None) => in_state(SubscriberState::Closed),
    };
    let reason = match subscriber.state {
        SubscriberState::Connecting => Reason::Connecting,
        SubscriberState::Registered => Reason::Registered,
        SubscriberState::Reconnecting => Reason::Reconnecting,
        SubscriberState::Waiting => Reason::Waiting,
        SubscriberState::Closed => Reason::Closed,
        SubscriberState::Other(_) => Reason::Other,
    };

    let cause = Cause::new(reason, &subscriber.last_error);
    status.conditions.set(
        ConditionType::IngressRegistered,
        reason == Reason::Registered,
        cause,
        builder.now,
    );
    status.subscriber = Some(subscriber);

    let Some((relay, key)) = wanted.route_config.relay.as_ref().zip(wanted.key.as_ref()) else {
        return;
    };
    let Some((relay_host, port)) = split_port(&relay.address) else { return };
    let plain_port = port.filter(|port| *port != 443);
    let public_host = exposure.spec.public_host.as_str();
    let base = if public_host.is_empty() { relay_host } else { public_host };
    let host = format!("{}.{base}", key.did().label());
    let origin = match (plain_port, split_port(public_host)) {
        (Some(port), _) if public_host.is_empty() => format!("http://{host}:{port}"),
        (Some(port), Some((_, public_port))) if public_port == Some(port) => {
            format!("http://{host}")
        }
        // A public host on another port is a proxy before the relay, which ends TLS.
        _ => format!("https://{host}"),
    };
    let url = format!("{origin}{}", wanted.route_config.path);
    if resolved.refusal.is_none() {
        (status.address, status.endpoint) = (url.clone(), url.clone());
    }
    let scheme = if plain_port.is_none() { "https" } else { "http" };
    let relay = format!("{scheme}://{}", relay.address);
    status.ingress = Some(IngressStatus { host, did: key.did().to_string(), relay, url });
}
