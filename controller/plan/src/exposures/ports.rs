//! Which Exposures have each port.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use kube::ResourceExt;
use nodeboot_api::{Cause, Exposure, Mode, Protocol, Reason, RouteConfig, digest_of};

use crate::Snapshot;

/// Below Kubernetes' node ports and Linux's ephemeral ones.
pub(super) const LEASED_PORTS: Range<u16> = 20000..30000;

pub(super) fn recorded(exposure: &Exposure) -> Option<u16> {
    exposure.status.as_ref()?.port
}

pub(super) struct Ports {
    holders: BTreeMap<u16, Holders>,
    /// By all Exposures, also those that the plan does not cover. Only a new lease needs it.
    claimed: OnceCell<BTreeSet<u16>>,
}

enum Holders {
    Lessee(String),
    /// Those that ask for it by number and have won so far.
    Sharers(Vec<(String, RouteConfig)>),
}

impl Ports {
    /// A lease stays with the one that has it, and none is given for a port that is asked for by number.
    pub fn held_by(oldest_first: &[&Exposure]) -> Self {
        let local = || oldest_first.iter().filter(|one| one.spec.mode != Mode::Ingress);
        let fixed = |one: &Exposure| one.spec.port.map(u16::from);
        let in_use =
            local().filter_map(|one| fixed(one).filter(|port| recorded(one) == Some(*port)));
        let mut ports: BTreeMap<_, _> =
            in_use.map(|port| (port, Holders::Sharers(Vec::new()))).collect();
        for (exposure, port) in
            local().filter(|one| fixed(one).is_none()).filter_map(|one| Some((one, recorded(one)?)))
        {
            ports.entry(port).or_insert_with(|| Holders::Lessee(exposure.name_any()));
        }
        for port in local().filter_map(|one| fixed(one)) {
            ports.entry(port).or_insert(Holders::Sharers(Vec::new()));
        }
        Self { holders: ports, claimed: OnceCell::new() }
    }

    /// To be called for the oldest first, which so wins a clash.
    pub fn assign(
        &mut self,
        snapshot: &Snapshot,
        exposure: &Exposure,
        route_config: &RouteConfig,
    ) -> Result<u16, Cause> {
        let name = exposure.name_any();
        let Some(port) = exposure.spec.port.map(u16::from) else {
            return self.lease(snapshot, exposure);
        };
        let taken = |holder: &str, why: &str| {
            Err(Cause::new(
                Reason::PortTaken,
                format!("port {port} belongs to Exposure {holder}, and {why}"),
            ))
        };
        match self.holders.entry(port).or_insert(Holders::Sharers(Vec::new())) {
            Holders::Lessee(holder) => taken(holder, "a leased port is not shared"),
            Holders::Sharers(older) => {
                if let Some((holder, why)) =
                    older.iter().find_map(|(holder, its)| Some((holder, clash(its, route_config)?)))
                {
                    return taken(holder, why);
                }
                older.push((name, route_config.clone()));
                Ok(port)
            }
        }
    }

    fn lease(&mut self, snapshot: &Snapshot, exposure: &Exposure) -> Result<u16, Cause> {
        let name = exposure.name_any();
        let is_its = |port: &u16| matches!(self.holders.get(port), Some(Holders::Lessee(holder)) if *holder == name);
        if let Some(kept) = recorded(exposure).filter(is_its) {
            return Ok(kept);
        }
        // Starting from a hash gives the same port again after a delete and an apply.
        let hash = u16::from_str_radix(&digest_of([&snapshot.settings.site, &name])[..4], 16)
            .unwrap_or_default();
        let start = LEASED_PORTS.start + hash % (LEASED_PORTS.end - LEASED_PORTS.start);
        let mut candidates = (start..LEASED_PORTS.end).chain(LEASED_PORTS.start..start);
        let none_left =
            || Cause::new(Reason::PortTaken, "every port for leasing is taken; set spec.port");
        let claimed = self.claimed.get_or_init(|| {
            let local =
                snapshot.objects.exposures.values().filter(|one| one.spec.mode != Mode::Ingress);
            local.filter_map(|one| one.spec.port.map(u16::from).or(recorded(one))).collect()
        });
        let port = candidates
            .find(|port| !self.holders.contains_key(port) && !claimed.contains(port))
            .ok_or_else(none_left)?;
        self.holders.insert(port, Holders::Lessee(name));
        Ok(port)
    }
}

/// A host decides the same for the routes that it has, but it sees only those.
pub(super) fn clash(one: &RouteConfig, other: &RouteConfig) -> Option<&'static str> {
    if one.protocol == Protocol::Tcp || other.protocol == Protocol::Tcp {
        Some("a TCP service cannot share its port")
    } else if one.tls != other.tls {
        Some("a port cannot serve both TLS and plain text")
    } else {
        let is_same = one.hostnames.first() == other.hostnames.first()
            && one.path.eq_ignore_ascii_case(&other.path);
        is_same.then_some("both ask for one host name and path")
    }
}
