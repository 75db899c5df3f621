//! Libvirt's networks, and what they know of a VM's addresses.

use std::net::IpAddr;

use virt::{connect::Connect, network::Network, sys};

use super::{Hypervisor, Lease, ffi};
use crate::{Error, Identity, Interface, Link, error::Explain, report::is_routable};

/// Debian and Ubuntu define the network `default` and leave it stopped.
pub(super) fn start_all(connect: &Connect, interfaces: &[Interface]) -> Result<(), Error> {
    for interface in interfaces {
        let Link::Network(name) = &interface.link else { continue };
        let doing = format!("cannot start network {name}");
        let network = Network::lookup_by_name(connect, name).explain(&doing)?;
        if !network.is_active().explain(&doing)? {
            // Another VM's start may get there first.
            let started = network.create().map(drop);
            started
                .or_else(|error| if network.is_active()? { Ok(()) } else { Err(error) })
                .explain(&doing)?;
        }
    }
    Ok(())
}

pub(super) fn start_all_at_boot(connect: &Connect, interfaces: &[Interface]) -> Result<(), Error> {
    for interface in interfaces {
        let Link::Network(name) = &interface.link else { continue };
        let set = Network::lookup_by_name(connect, name).and_then(|one| one.set_autostart(true));
        set.explain(format!("cannot set autostart on network {name}"))?;
    }
    Ok(())
}

impl Hypervisor {
    /// Fails if a network or a bridge is missing, so that no VM is given up for one that cannot start.
    pub fn check_links(&self, interfaces: &[Interface]) -> Result<(), Error> {
        for interface in interfaces {
            match &interface.link {
                Link::Network(_) if interface.prefix.is_some() => {}
                Link::Filtered { .. } => {}
                Link::Network(name) => _ = self.network_is_active(name)?,
                Link::Bridge(name)
                    if std::path::Path::new("/sys/class/net").join(name).exists() => {}
                Link::Bridge(name) => {
                    return Err(Error::Host(format!("this host has no bridge {name}")));
                }
            }
        }
        Ok(())
    }

    /// Those that are defined, started or not.
    pub fn networks(&self) -> Result<Vec<String>, Error> {
        let names = |connect: &Connect| {
            connect.list_all_networks(0)?.iter().map(Network::get_name).collect()
        };
        self.with(|connect| {
            Result::<_, virt::error::Error>::explain(names(connect), "cannot list networks")
        })
    }

    /// Of libvirt's networks, overlays among them: the one that the interface is on, and the others.
    #[doc(hidden)]
    pub fn bridges(&self, interface: &Interface) -> Result<(Option<String>, Vec<String>), Error> {
        self.with(|connect| {
            let all = connect.list_all_networks(0).explain("cannot list networks")?;
            let each = all
                .iter()
                .filter_map(|one| Some((one.get_name().ok()?, one.get_bridge_name().ok()?)));
            let (own, others): (Vec<_>, Vec<_>) =
                each.partition(|(name, bridge)| match &interface.link {
                    Link::Network(own) => own == name,
                    Link::Bridge(own) => own == bridge,
                    Link::Filtered { .. } => false,
                });
            let own = own.into_iter().next().map(|(_, bridge)| bridge);
            let others = others
                .into_iter()
                .map(|(_, bridge)| bridge)
                .filter(|one| Some(one) != own.as_ref())
                .collect();
            Ok((own, others))
        })
    }

    pub fn network_is_active(&self, name: &str) -> Result<bool, Error> {
        let active = |connect: &Connect| Network::lookup_by_name(connect, name)?.is_active();
        self.with(|connect| active(connect).explain(format!("cannot use network {name}")))
    }

    /// The interface's leases, with any that earlier VMs of its MAC left. A bridge has none.
    pub fn leases(&self, interface: &Interface) -> Result<Vec<Lease>, Error> {
        let Link::Network(name) = &interface.link else { return Ok(Vec::new()) };
        let leases = |connect: &Connect| {
            ffi::leases(&Network::lookup_by_name(connect, name)?, &interface.mac_text())
        };
        self.with(|connect| leases(connect).explain("cannot read DHCP leases"))
    }

    /// The address that the host's ARP table has for the interface.
    pub fn neighbour(
        &self,
        identity: &Identity,
        interface: &Interface,
    ) -> Result<Option<IpAddr>, Error> {
        let seen = self.on_domain(identity, "read the ARP table", |domain| {
            domain.interface_addresses(sys::VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_ARP, 0)
        })?;
        let ours = seen.into_iter().filter(|seen| seen.hwaddr == interface.mac_text());
        Ok(ours
            .flat_map(|seen| seen.addrs)
            .filter_map(|one| one.addr.parse().ok())
            .find(is_routable))
    }
}
