//! Turns what hosts say of their routes into an Exposure's status.

use std::net::IpAddr;

use nodeboot_api::{
    Cause, ConditionType, Exposure, ExposurePhase, ExposureStatus, IngressStatus, Mode, Protocol,
    Reason, RouteStatus, SubscriberState, SubscriberStatus, split_port,
};

use super::{Routed, keys};
use crate::{World, Write, draft::Draft};

/// A host's name and address, and what it says.
type Report<'a> = (&'a str, IpAddr, &'a RouteStatus);

/// Of the hosts that have been given the route and are not silent.
pub(super) fn reports<'a>(
    world: &'a World,
    routed: &'a Routed,
) -> impl Iterator<Item = Report<'a>> {
    routed.hosts.iter().filter_map(|(name, route)| {
        let route = route.as_ref().ok()?;
        let status = world.host(name).filter(|host| !host.is_silent())?.status.as_ref()?;
        let report = status
            .routes
            .iter()
            .find(|one| one.exposure == route.exposure && one.port == route.port)?;
        Some((*name, status.address?, report))
    })
}

pub(super) fn report(draft: &mut Draft, routed: &Routed, service: Option<String>) {
    let (world, exposure) = (draft.world, routed.exposure);
    let mut status = ExposureStatus {
        port: routed.port,
        audience: routed
            .wanted
            .door
            .guard
            .as_ref()
            .map(|guard| guard.audience.clone())
            .unwrap_or_default(),
        ca: keys::published_ca(world, exposure).unwrap_or_default(),
        service: service.unwrap_or_default(),
        conditions: exposure
            .status
            .as_ref()
            .map(|status| status.conditions.clone())
            .unwrap_or_default(),
        ..ExposureStatus::default()
    };
    let best = reports(world, routed).min_by_key(|(_, _, report)| {
        let is_idle =
            report.fault.as_ref().is_some_and(|fault| fault.reason == Reason::NoReadyReplica);
        (report.fault.is_some(), !report.listening, is_idle)
    });
    let fault = fault(routed, best);
    if exposure.spec.mode == Mode::Local {
        status.conditions.remove(ConditionType::IngressRegistered);
    }
    match (exposure.spec.mode, best) {
        (Mode::Ingress, _) => describe_ingress(draft, routed, best, &mut status),
        (Mode::Local, Some((_, address, report))) if report.listening => {
            describe_port(routed, address, &mut status)
        }
        (Mode::Local, _) => {}
    }
    status.ready = fault.is_none();
    status.phase = match fault.as_ref().map(|fault| fault.reason) {
        None => ExposurePhase::Ready,
        Some(
            Reason::Invalid
            | Reason::Unsupported
            | Reason::PortTaken
            | Reason::BadCertificate
            | Reason::Unenforceable,
        ) => ExposurePhase::Failed,
        Some(_) => ExposurePhase::Pending,
    };
    status.conditions.set(
        ConditionType::Ready,
        status.ready,
        fault.unwrap_or(Reason::Ready.into()),
        draft.now,
    );
    // Until all its hosts have caught up, the conditions speak of the spec before.
    let heard_of = reports(world, routed).filter_map(|(_, _, report)| report.generation).min();
    status.conditions.observe(heard_of.or(exposure.metadata.generation));
    if exposure.status.as_ref() != Some(&status) {
        draft.push(Write::Status(Exposure { status: Some(status), ..exposure.clone() }.into()));
    }
}

/// What would fail a caller.
fn fault(routed: &Routed, best: Option<Report>) -> Option<Cause> {
    let said = match best {
        Some((host, _, report)) => Some(report.fault.as_ref()?.about(host)),
        None => None,
    };
    let withheld =
        || routed.hosts.iter().find_map(|(host, route)| Some(route.as_ref().err()?.about(host)));
    let no_replica = || {
        Cause::new(
            Reason::NoReadyReplica,
            format!("no replica of {} is Ready", routed.wanted.config),
        )
    };
    let said = said.filter(|cause| cause.reason != Reason::NoReadyReplica);
    Some(routed.refusal.clone().or(said).or_else(withheld).unwrap_or_else(no_replica))
}

fn describe_port(routed: &Routed, address: IpAddr, status: &mut ExposureStatus) {
    let (door, port) = (&routed.wanted.door, routed.port.unwrap_or_default());
    let scheme = match (door.protocol, door.tls) {
        (Protocol::Http, false) => "http",
        (Protocol::Http, true) => "https",
        (Protocol::Tcp, false) => "tcp",
        (Protocol::Tcp, true) => "tls",
    };
    status.endpoint = match door.hostnames.first().cloned().unwrap_or_else(|| address.to_string()) {
        ipv6 if ipv6.contains(':') => format!("[{ipv6}]:{port}"),
        host => format!("{host}:{port}"),
    };
    status.address = format!("{scheme}://{}{}", status.endpoint, door.path);
}

fn describe_ingress(
    draft: &Draft,
    routed: &Routed,
    best: Option<Report>,
    status: &mut ExposureStatus,
) {
    let Routed { exposure, wanted, .. } = routed;
    let in_state = |state| SubscriberStatus { state, ..SubscriberStatus::default() };
    let told = routed
        .hosts
        .iter()
        .find(|(_, route)| route.is_ok())
        .and_then(|(name, _)| draft.world.host(name));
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
    };

    let cause = Cause::new(reason, &subscriber.last_error);
    status.conditions.set(
        ConditionType::IngressRegistered,
        reason == Reason::Registered,
        cause,
        draft.now,
    );
    status.subscriber = Some(subscriber);

    let Some((relay, key)) = wanted.door.relay.as_ref().zip(wanted.key.as_ref()) else { return };
    let Some((relay_host, port)) = split_port(&relay.address) else { return };
    let base = Some(exposure.spec.public_host.as_str())
        .filter(|given| !given.is_empty())
        .unwrap_or(relay_host);
    let host = format!("{}.{base}", key.did().label());
    let url = format!("https://{host}{}", wanted.door.path);
    if routed.refusal.is_none() {
        (status.address, status.endpoint) = (url.clone(), url.clone());
    }
    let scheme = if port.is_none_or(|port| port == 443) { "https" } else { "http" };
    let relay = format!("{scheme}://{}", relay.address);
    status.ingress = Some(IngressStatus { host, did: key.did().to_string(), relay, url });
}
