//! The guest's logs, its DHCP leases and its ports.

use std::{collections::BTreeMap, net::IpAddr};

use nodeboot_api::{Cause, PeerAddresses};
use nodeboot_machine::{GuestReport, Interface, Link, Log};
use nodeboot_worker::{Guest, ProbeTargets, StoredVm};

use super::HostDriver;
use crate::{cause::cause_of, excerpt::last_lines, instance::machine::interfaces};

impl Guest for HostDriver {
    fn read_report(&mut self, watch: bool) -> GuestReport {
        if watch {
            // Before the read, so that no write in between is missed.
            self.reports.wake_once(&self.dir.vm().log(Log::Report), &self.inbox);
        }
        GuestReport::read(&self.dir.vm())
    }

    fn set_booting(&mut self, is_booting: bool) {
        if let Err(error) = GuestReport::set_booting(&self.dir.vm(), is_booting) {
            tracing::warn!("{}: cannot note its boot: {error}", self.key());
        }
    }

    /// Output that cannot be masked is not shown.
    fn mask(&self, built: &StoredVm, output: &[u8]) -> String {
        self.mask_of(built).map(|mask| mask.apply(output)).unwrap_or_default()
    }

    fn log_ending(&self, built: &StoredVm, log: Log) -> String {
        // The first line may be cut, and with it a secret that would then not be masked.
        const READ: u64 = 4096;
        let tail = self.dir.vm().log_tail(log, READ);
        let text = self.mask(built, &tail);
        let whole = text.lines().skip(usize::from(tail.len() as u64 == READ));
        let name = if log == Log::Init { "output" } else { "console" };
        match last_lines(whole) {
            end if end.is_empty() => format!("its {name} is empty"),
            end => format!("its {name} ends:{end}"),
        }
    }

    fn addresses(&self, built: &StoredVm, report: &GuestReport) -> Vec<IpAddr> {
        let links = interfaces(&self.identity, &built.vm).into_iter().zip(&built.vm.interfaces);
        let address = |(link, asked): (Interface, &nodeboot_api::Interface)| match &asked.lease {
            Some(lease) => Some(lease.address.addr().into()),
            None => self.address_of(&link, built, report),
        };
        links.filter_map(address).collect()
    }

    fn probe(&mut self, targets: ProbeTargets) {
        self.prober.follow(targets, &self.inbox);
    }

    fn probe_results(&self) -> BTreeMap<u16, Result<IpAddr, Cause>> {
        self.prober.results()
    }

    fn tell_peers(&mut self, peers: Vec<PeerAddresses>) -> Result<(), Cause> {
        if self.peers.as_ref() != Some(&peers) {
            let each = peers.iter().flat_map(|peer| {
                peer.addresses.iter().map(|address| (peer.name.as_str(), *address))
            });
            self.dir.vm().tell_peers(each).map_err(cause_of)?;
            self.peers = Some(peers);
        }
        Ok(())
    }
}

impl HostDriver {
    fn address_of(
        &self,
        link: &Interface,
        built: &StoredVm,
        report: &GuestReport,
    ) -> Option<IpAddr> {
        if let Some(fixed) = link.address {
            return Some(fixed.addr());
        }
        let hypervisor = &self.host.hypervisor;
        let may_have =
            |address: &IpAddr| super::claimed_address::may_have(hypervisor, link, *address);
        // A guest's word is taken only on a bridge, which its namespace needs privilege for.
        if let (Link::Bridge(_), Some(said)) = (&link.link, report.addresses.get(&link.mac_text()))
        {
            return Some(*said).filter(may_have);
        }
        // A VM whose network has been removed must still be looked after.
        let leases = hypervisor.leases(link).unwrap_or_default();
        if leases.is_empty() {
            // The VM may have gone down since it was looked at.
            return hypervisor.neighbour(&self.identity, link).unwrap_or_default().filter(may_have);
        }
        // A guest that has its address from a lease of the same second confirms it.
        let is_its_own = |lease: &&nodeboot_machine::Lease| {
            lease.expires > built.stale_leases
                || lease.expires == 0
                || report.addresses.get(&link.mac_text()) == Some(&lease.address)
        };
        let newest = leases
            .iter()
            .filter(is_its_own)
            .max_by_key(|lease| (lease.address.is_ipv4(), lease.expires));
        newest.map(|lease| lease.address)
    }
}
