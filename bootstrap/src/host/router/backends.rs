//! The replicas on this host that a route leads to.

use std::net::{IpAddr, SocketAddr};

use nodeboot_api::{Cause, ConditionType, Reason, Route};

use crate::status_store::HostState;

pub struct Backends {
    pub addresses: Vec<SocketAddr>,
    pub answer: bool,
}

impl Backends {
    /// The replicas that answer. Where none does, callers may still try the others.
    pub fn of(route: &Route, now: &HostState) -> Self {
        let takes_unready =
            route.door.as_ref().is_some_and(|door| door.publish_not_ready_addresses);
        let replicas = now.reports.iter().filter(|(identity, report)| {
            (&identity.site, &identity.namespace) == (&route.site, &route.config.namespace)
                && (report.takes_callers
                    || takes_unready && report.status.conditions.holds(ConditionType::Running))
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

    /// Why a caller would get no answer from them.
    pub fn fault(&self, route: &Route) -> Option<Cause> {
        if self.addresses.is_empty() {
            return Some(Cause::new(
                Reason::NoReadyReplica,
                "no replica here is Ready and has an address",
            ));
        }
        let message = format!("nothing answers on the guest's port {}", route.target_port);
        (!self.answer).then(|| Cause::new(Reason::ServiceNotAnswering, message))
    }
}
