//! Which Exposures have each floating address.

use std::{collections::BTreeMap, net::Ipv4Addr};

use kube::ResourceExt;
use nodeboot_api::{Cause, Exposure, Mode, Reason};

use crate::Snapshot;

#[derive(Default)]
pub(super) struct FloatingAddresses<'a>(BTreeMap<Ipv4Addr, Vec<&'a Exposure>>);

impl<'a> FloatingAddresses<'a> {
    /// An address stays with the one that has it, however old another that asks for it is.
    pub fn held_by(snapshot: &Snapshot, oldest_first: &[&'a Exposure]) -> Self {
        let mut addresses = Self::default();
        for exposure in oldest_first {
            let recorded = exposure.status.as_ref().and_then(|status| status.floating_address);
            if recorded == exposure.spec.floating_address {
                let _ = addresses.assign(snapshot, exposure);
            }
        }
        addresses
    }

    pub fn of(&self, exposure: &Exposure) -> Option<Ipv4Addr> {
        let is_it = |one: &&Exposure| one.metadata.name == exposure.metadata.name;
        let is_its =
            |address: &Ipv4Addr| self.0.get(address).is_some_and(|all| all.iter().any(is_it));
        exposure.spec.floating_address.filter(is_its)
    }

    /// To be called for the oldest first, which so wins. Only different services of one NodeConfig
    /// share an address, as they are on the same hosts.
    pub fn assign(&mut self, snapshot: &Snapshot, exposure: &'a Exposure) -> Result<(), Cause> {
        let spec = &exposure.spec;
        let is_open = spec.mode != Mode::Ingress && self.of(exposure).is_none();
        let Some(address) = spec.floating_address.filter(|_| is_open) else {
            return Ok(());
        };
        let taken = |holder: String| {
            let message =
                format!("{address} belongs to {holder}\nhint: give another floatingAddress");
            Err(Cause::new(Reason::AddressTaken, message))
        };
        let mut hosts = snapshot.objects.hosts.values();
        if let Some(host) =
            hosts.find(|one| one.status.iter().any(|now| now.address == Some(address.into())))
        {
            return taken(format!("host {}", host.name_any()));
        }
        let is_sibling = |other: &Exposure| {
            let services = spec.service().zip(other.spec.service());
            services.is_some_and(|(own, other)| own.0 == other.0 && own.1 != other.1)
        };
        let older = self.0.entry(address).or_default();
        if let Some(other) = older.iter().find(|other| !is_sibling(other)) {
            return taken(format!("Exposure {}", other.name_any()));
        }
        older.push(exposure);
        Ok(())
    }
}
