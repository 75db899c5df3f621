//! Serves the host's routes, and posts how each fares.

mod backends;
mod translate;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    pin::pin,
    sync::Arc,
};

use backends::Backends;
use nodeboot_api::{self as api, Cause, Protocol, Reason, Route, RouteStatus, SubscriberState};
use nodeboot_exposure::{Frontend, Gateway, Outcome, Settings};

use super::Host;
use crate::{
    context::HostContext,
    instance::Wake,
    status_store::{Authority, HostState},
};

/// A route whose keys have been opened.
struct Opened {
    authority: Authority,
    route: Route,
    /// Shut, if there is a fault.
    frontend: Option<Frontend>,
    fault: Option<Cause>,
}

pub fn gateway(host: &Arc<Host>) -> anyhow::Result<Gateway> {
    let (options, host) = (host.context.settings.options.clone(), host.clone());
    let on_refusal = move |backend: SocketAddr| {
        let thought_to_answer = host.context.store.read(|now| {
            let mut reports = now.reports.iter();
            reports
                .find(|(_, one)| one.answering.get(&backend.port()) == Some(&backend.ip()))
                .map(|(who, _)| who.clone())
        });
        host.tell(
            |identity| Some(identity) == thought_to_answer.as_ref(),
            || Wake::Refused(backend.port()),
        );
    };
    Ok(Gateway::new(Settings {
        on_refusal: Arc::new(on_refusal),
        dialer: crate::options::dialer(options.fetch.ca_file())?,
        plc_directory: options.plc_directory.clone(),
        did_web_reach: Arc::new(move |address| options.fetch.may_reach(address)),
        ..Settings::default()
    }))
}

/// After `stop` it takes no more callers, and returns when those that it has are done.
pub async fn run(host: Arc<Host>, mut gateway: Gateway, stop: impl Future<Output = ()>) {
    let store = &host.context.store;
    let (mut routes, mut changes, mut stop) =
        (host.routes.subscribe(), store.subscribe(), pin!(stop));
    let mut all = open(&host.context, &routes.borrow_and_update(), Vec::new());
    loop {
        let backends: Vec<_> = {
            let now: &HostState = &changes.borrow_and_update();
            all.iter().map(|one| Backends::of(&one.route, now)).collect()
        };
        let mut outcomes = gateway.apply(&frontends(&all, &backends)).await;
        let mut statuses = BTreeMap::<_, Vec<_>>::new();
        for (one, backends) in all.iter().zip(&backends).filter(|(one, _)| !one.is_asked_shut()) {
            let outcome =
                one.frontend.as_ref().and_then(|frontend| outcomes.remove(&frontend.name));
            statuses.entry(one.authority).or_default().push(one.status(backends, outcome));
        }
        store.change(|now| std::mem::replace(&mut now.routes, statuses) != now.routes);
        tokio::select! {
            _ = routes.changed() => all = open(&host.context, &routes.borrow_and_update(), all),
            _ = changes.changed() => {}
            () = gateway.changed() => {}
            () = &mut stop => return gateway.stop().await,
        }
    }
}

fn open(
    host: &HostContext,
    routes: &BTreeMap<Authority, Vec<Route>>,
    earlier: Vec<Opened>,
) -> Vec<Opened> {
    let mut earlier: BTreeMap<_, _> =
        earlier.into_iter().map(|one| ((one.authority, one.route.exposure.clone()), one)).collect();
    let all = routes
        .iter()
        .flat_map(|(authority, routes)| routes.iter().map(|route| (*authority, route)));
    all.map(|(authority, route)| {
        let kept =
            earlier.remove(&(authority, route.exposure.clone())).filter(|old| old.route == *route);
        kept.unwrap_or_else(|| Opened::new(host, authority, route))
    })
    .collect()
}

/// A port is open only while a frontend on it has somewhere to lead. A relay is dialled regardless.
fn frontends(all: &[Opened], backends: &[Backends]) -> Vec<Frontend> {
    let with_backends = all.iter().zip(backends).filter_map(|(one, backends)| {
        let is_shut = one.fault.is_some() || one.is_asked_shut();
        let backends = if is_shut { Vec::new() } else { backends.addresses.clone() };
        Some((one.route.port, Frontend { backends, ..one.frontend.clone()? }))
    });
    let frontends: Vec<_> = with_backends.collect();
    let open: BTreeSet<u16> = frontends
        .iter()
        .filter(|(_, frontend)| !frontend.backends.is_empty())
        .map(|(port, _)| *port)
        .collect();
    frontends
        .into_iter()
        .filter(|(port, _)| *port == 0 || open.contains(port))
        .map(|(_, frontend)| frontend)
        .collect()
}

impl Opened {
    fn new(host: &HostContext, authority: Authority, route: &Route) -> Self {
        let name = match authority {
            Authority::Standalone => format!("the host's own Exposure {}", route.exposure),
            Authority::Cluster => format!("the cluster's Exposure {}", route.exposure),
        };
        let asked = route
            .door
            .clone()
            .unwrap_or(api::RouteConfig { protocol: Protocol::Tcp, ..<_>::default() });
        let frontend = translate::frontend(host, name.clone(), route, &asked);
        let fault = frontend.as_ref().err().cloned();
        let shut = || {
            let mut place = asked.shut();
            if matches!(place.protocol, Protocol::Other(_)) {
                // It may share its port, and no laxer frontend must get its requests.
                place.protocol = Protocol::Http;
            }
            asked.relay.is_none().then(|| translate::frontend(host, name, route, &place))?.ok()
        };
        Self { authority, route: route.clone(), frontend: frontend.ok().or_else(shut), fault }
    }

    fn is_asked_shut(&self) -> bool {
        self.route.door.as_ref().is_some_and(|door| door.shut)
    }

    fn status(&self, backends: &Backends, outcome: Option<Outcome>) -> RouteStatus {
        let route = &self.route;
        let is_served = self.fault.is_none() && !backends.addresses.is_empty();
        let listening = is_served && matches!(outcome, Some(Outcome::Listening(_)));
        let (fault, subscriber) = match outcome {
            Some(Outcome::Shut(fault)) => (Some(translate::cause_of(fault)), None),
            Some(Outcome::Subscribing(status)) => {
                let status = translate::subscriber(status);
                let why = if status.last_error.is_empty() {
                    "dialling the relay"
                } else {
                    &status.last_error
                };
                let is_away = status.state != SubscriberState::Registered;
                (is_away.then(|| Cause::new(Reason::NotRegistered, why)), Some(status))
            }
            Some(Outcome::Listening(_)) | None => (None, None),
        };
        RouteStatus {
            exposure: route.exposure.clone(),
            port: route.port,
            listening,
            fault: self.fault.clone().or(fault).or_else(|| backends.fault(route)),
            generation: route.door.as_ref().and_then(|door| door.generation),
            subscriber,
        }
    }
}
