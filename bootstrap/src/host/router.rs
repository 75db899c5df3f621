//! Keeps one listener for each route that has a Ready replica here.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use nodeboot_api::{Cause, Reason, Route, RouteStatus};
use nodeboot_exposure::Listener;

use super::{Authority, Host, Snapshot};
use crate::instance::Message;

/// For a port that another program has.
const BIND_AGAIN: Duration = Duration::from_secs(5);

type Listeners = BTreeMap<(Authority, String, u16), Listener>;

pub async fn run(host: Arc<Host>) {
    let board = &host.surroundings.board;
    let (mut routes, mut changes) = (host.routes.subscribe(), board.subscribe());
    let mut listeners = Listeners::new();
    loop {
        let wanted: Vec<(Authority, Route, Backends)> = {
            let (routes, now) = (routes.borrow_and_update(), changes.borrow_and_update());
            let all = routes.iter().flat_map(|(authority, routes)| {
                routes.iter().map(move |route| (*authority, route))
            });
            all.map(|(authority, route)| (authority, route.clone(), Backends::of(route, &now)))
                .collect()
        };
        let is_wanted = |key: &(Authority, String, u16)| {
            wanted.iter().any(|(authority, route, backends)| {
                (authority, &route.exposure, &route.port) == (&key.0, &key.1, &key.2)
                    && !backends.addresses.is_empty()
            })
        };
        for (_, listener) in listeners.extract_if(.., |key, _| !is_wanted(key)).collect::<Vec<_>>()
        {
            listener.close().await;
        }
        let mut statuses = BTreeMap::<_, Vec<_>>::new();
        for (authority, route, backends) in wanted {
            let status = serve(&host, &mut listeners, authority, route, backends).await;
            statuses.entry(authority).or_default().push(status);
        }
        let is_blocked = statuses
            .values()
            .flatten()
            .filter_map(|one| one.fault.as_ref())
            .any(|fault| fault.reason == Reason::PortTaken);
        board.change(|now| std::mem::replace(&mut now.routes, statuses) != now.routes);
        tokio::select! {
            _ = routes.changed() => {}
            _ = changes.changed() => {}
            () = tokio::time::sleep(BIND_AGAIN), if is_blocked => {}
        }
    }
}

struct Backends {
    addresses: Vec<SocketAddr>,
    answer: bool,
}

impl Backends {
    /// The replicas that answer. Where none does, callers may still try those that are Ready.
    fn of(route: &Route, now: &Snapshot) -> Self {
        let replicas = now.reports.iter().filter(|(identity, report)| {
            (&identity.site, &identity.namespace) == (&route.site, &route.config.namespace)
                && report.takes_callers
                && report.instance.as_ref().is_some_and(|one| one.spec.config == route.config.name)
        });
        let at = |address: &IpAddr| SocketAddr::new(*address, route.target_port);
        let answering: Vec<_> = replicas
            .clone()
            .filter_map(|(_, one)| one.answering.get(&route.target_port))
            .map(at)
            .collect();
        if answering.is_empty() {
            let addresses =
                replicas.filter_map(|(_, one)| one.status.addresses.first()).map(at).collect();
            return Self { addresses, answer: false };
        }
        Self { addresses: answering, answer: true }
    }
}

async fn serve(
    host: &Arc<Host>,
    listeners: &mut Listeners,
    authority: Authority,
    route: Route,
    backends: Backends,
) -> RouteStatus {
    let Route { exposure, port, target_port, .. } = route;
    let status =
        |listening, fault| RouteStatus { exposure: exposure.clone(), port, listening, fault };
    if backends.addresses.is_empty() {
        return status(
            false,
            Some(Cause::new(Reason::NoReadyReplica, "no replica here is Ready and has an address")),
        );
    }
    let listener = match listeners.entry((authority, exposure.clone(), port)) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => match bind(host, port).await {
            Ok(listener) => entry.insert(listener),
            Err(error) => {
                return status(
                    false,
                    Some(Cause::new(
                        Reason::PortTaken,
                        format!("cannot listen on port {port}: {error}"),
                    )),
                );
            }
        },
    };
    listener.set_backends(&backends.addresses);
    let silent = || {
        Cause::new(
            Reason::ServiceNotAnswering,
            format!("nothing answers on the guest's port {target_port}"),
        )
    };
    status(true, (!backends.answer).then(silent))
}

async fn bind(host: &Arc<Host>, port: u16) -> std::io::Result<Listener> {
    let (address, host) = (host.surroundings.listen_address(), host.clone());
    let on_refusal = move |backend: SocketAddr| {
        let thought_to_answer = host.surroundings.board.read(|now| {
            let mut reports = now.reports.iter();
            reports
                .find(|(_, one)| one.answering.get(&backend.port()) == Some(&backend.ip()))
                .map(|(who, _)| who.clone())
        });
        host.tell(
            |identity| Some(identity) == thought_to_answer.as_ref(),
            || Message::Refused(backend.port()),
        );
    };
    Listener::bind(SocketAddr::new(address, port), Arc::new(on_refusal)).await
}
