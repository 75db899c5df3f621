//! One route: where it leads at this moment, and how it fares.

use std::{collections::BTreeMap, net::Ipv4Addr};

use nodeboot_api::{
    Cause, Protocol, Reason, Route, RouteConfig, RoutePeer, RouteStatus, SubscriberState,
};
use nodeboot_exposure::{Frontend, Outcome, Remote};
use nodeboot_network::Holding;

use super::{backends::Backends, translate};
use crate::{
    context::HostContext,
    sharing::{self, PeerRoute},
    status_store::{Authority, HostState},
};

/// Bounds the table of turns.
const MOST_TURNS: u32 = 256;

/// A route whose keys have been opened.
pub struct UnsealedRoute {
    pub authority: Authority,
    pub route: Route,
    config: RouteConfig,
    /// Shut, if there is a fault.
    frontend: Option<Frontend>,
    fault: Option<Cause>,
    peers: Vec<(RoutePeer, Remote)>,
}

pub struct Resolved<'a> {
    pub opened: &'a UnsealedRoute,
    backends: Backends,
    /// The host is about to go down.
    is_leaving: bool,
}

impl UnsealedRoute {
    pub fn new(
        host: &HostContext,
        authority: Authority,
        route: &Route,
        earlier: Option<Self>,
    ) -> Self {
        let name = match authority {
            Authority::Standalone => format!("the host's own Exposure {}", route.exposure),
            Authority::Cluster => format!("the cluster's Exposure {}", route.exposure),
        };
        let config =
            route.door.clone().unwrap_or(RouteConfig { protocol: Protocol::Tcp, ..<_>::default() });
        let frontend = translate::frontend(host, name.clone(), route, &config);
        let fault = frontend.as_ref().err().cloned();
        let shut = || {
            let mut place = config.shut();
            if matches!(place.protocol, Protocol::Other(_)) {
                // It may share its port, and no laxer frontend must get its requests.
                place.protocol = Protocol::Http;
            }
            config.relay.is_none().then(|| translate::frontend(host, name, route, &place))?.ok()
        };
        let frontend = frontend.ok().or_else(shut).filter(|_| !config.peers_only);

        // What is known of a peer's health outlasts a change to the route.
        let known = earlier.map(|old| old.peers).unwrap_or_default();
        let peers = config.peers.iter().filter(|_| !config.peers_only).filter_map(|peer| {
            let same =
                known.iter().find(|(old, _)| (old.address, &old.key) == (peer.address, &peer.key));
            let new = || sharing::remote(&host.identity.signing_key, &route.exposure, peer);
            Some((peer.clone(), same.map(|(_, remote)| remote.clone()).or_else(new)?))
        });
        Self { authority, route: route.clone(), peers: peers.collect(), config, frontend, fault }
    }

    pub fn resolve(&self, now: &HostState, is_in_maintenance: bool) -> Resolved<'_> {
        let is_leaving = is_in_maintenance && self.authority == Authority::Cluster;
        Resolved { opened: self, backends: Backends::of(&self.route, now), is_leaving }
    }
}

impl Resolved<'_> {
    pub fn name(&self) -> Option<&str> {
        Some(&self.opened.frontend.as_ref()?.name)
    }

    fn is_served(&self) -> bool {
        self.opened.fault.is_none() && !self.opened.config.shut
    }

    fn spreads(&self) -> bool {
        self.is_served() && !self.is_leaving && !self.opened.peers.is_empty()
    }

    pub fn leads_somewhere(&self) -> bool {
        self.spreads() || self.is_served() && !self.backends.addresses.is_empty()
    }

    pub fn frontend(&self) -> Option<Frontend> {
        // Where other hosts can be asked, a replica that fails its probe gets no callers.
        let has_own = self.is_served() && (self.backends.answer || !self.spreads());
        let backends = if has_own { self.backends.addresses.clone() } else { Vec::new() };
        Some(Frontend { backends, ..self.opened.frontend.clone()? })
    }

    /// Each once for each of its replicas.
    pub fn remotes(&self) -> Option<(String, Vec<Remote>)> {
        let turns = self.opened.peers.iter().flat_map(|(peer, remote)| {
            std::iter::repeat_n(remote.clone(), peer.replicas.min(MOST_TURNS) as usize)
        });
        self.spreads().then(|| Some((self.name()?.to_owned(), turns.collect())))?
    }

    pub fn for_peers(&self) -> Option<(String, PeerRoute)> {
        let UnsealedRoute { route, config, authority, .. } = self.opened;
        let is_open = *authority == Authority::Cluster && self.is_served() && self.backends.answer;
        (is_open && !config.peers.is_empty()).then(|| {
            let keys = config.peers.iter().map(|peer| peer.key.clone()).collect();
            (route.exposure.clone(), PeerRoute { keys, backends: self.backends.addresses.clone() })
        })
    }

    /// Its floating address, while this host could answer callers of it.
    pub fn floating_address(&self) -> Option<Ipv4Addr> {
        let can_serve =
            self.spreads() || self.is_served() && self.backends.answer && !self.is_leaving;
        self.opened.config.floating_address.filter(|_| can_serve)
    }

    /// Absent for a route that callers cannot come to.
    pub fn status(
        &self,
        outcome: Option<Outcome>,
        holdings: &BTreeMap<Ipv4Addr, Result<Holding, Cause>>,
    ) -> Option<RouteStatus> {
        let UnsealedRoute { route, config, .. } = self.opened;
        if config.shut || config.peers_only {
            return None;
        }
        let listening = self.leads_somewhere() && matches!(outcome, Some(Outcome::Listening(_)));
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
        let holding = config.floating_address.and_then(|address| holdings.get(&address));
        let unheld = match holding {
            Some(Ok(Holding::Electing)) => {
                Some(Cause::new(Reason::Starting, "electing the floating address's holder"))
            }
            Some(Err(cause)) => Some(cause.clone()),
            _ => None,
        };
        Some(RouteStatus {
            exposure: route.exposure.clone(),
            port: route.port,
            listening,
            fault: self
                .opened
                .fault
                .clone()
                .or(fault)
                .or_else(|| self.backends.fault(route))
                .or(unheld),
            generation: route.door.as_ref().and_then(|door| door.generation),
            subscriber,
        })
    }
}
