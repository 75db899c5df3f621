//! Makes the host's links, rules and names match a layout.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::ErrorKind,
    net::{IpAddr, Ipv4Addr},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use ipnet::Ipv4Net;
use nodeboot_api::{Cause, Mac, NetworkId, Reason, Segment, digest_of};
use nodeboot_machine::{Hypervisor, OverlayGateway};

use crate::{
    Layout,
    device_names::{overlay_names, vlan_names},
    dnsmasq, firewall,
    layout::LocalNetwork,
    links::{self, FLOOD, Links, VXLAN_OVERHEAD},
};

const ETHERNET_MTU: u32 = 1500;

pub struct Networks {
    /// Tells this daemon's tables, links and libvirt networks from another's on the same host.
    owner: String,
    address: IpAddr,
    folder: PathBuf,
    /// The script that was applied, and how `nft` then listed its tables.
    rules: Option<(String, Option<String>)>,
    /// What each network's links were last made to be.
    wired: BTreeMap<NetworkId, Wiring>,
    /// The networks besides which all of ours have been removed.
    swept: Option<Vec<(NetworkId, Segment)>>,
}

#[derive(PartialEq)]
struct Wiring {
    segment: Segment,
    forwarding: BTreeSet<(String, Ipv4Addr)>,
}

impl Networks {
    pub fn new(host_id: &str, address: IpAddr, folder: PathBuf) -> Self {
        let owner = digest_of([host_id])[..7].to_owned();
        Self { owner, address, folder, rules: None, wired: BTreeMap::new(), swept: None }
    }

    fn links(&self) -> anyhow::Result<Links> {
        // Above the small numbers that people give their groups.
        Links::read(u32::from_str_radix(&self.owner, 16)? | 1 << 30)
    }

    /// Gives why each network that cannot be used cannot. With `verify`, it also looks at what it
    /// has applied before, and mends that.
    pub fn apply(
        &mut self,
        layout: &Layout,
        hypervisor: &Hypervisor,
        verify: bool,
    ) -> BTreeMap<NetworkId, Cause> {
        let mut faults = BTreeMap::new();
        // First, so that no link is ever there without its rules.
        let rules =
            if layout.networks.is_empty() { Ok(()) } else { self.apply_rules(layout, verify) };
        let mut links = None;
        self.wired.retain(|id, _| layout.networks.contains_key(id));
        for (id, network) in &layout.networks {
            let applied = match &rules {
                Ok(()) => self.apply_network(id, network, hypervisor, verify, &mut links),
                Err(error) => Err(anyhow::anyhow!("{error:#}")),
            };
            if let Err(error) = applied {
                let message = format!("NodeNetwork {}: {error:#}", id.key.name);
                faults
                    .insert(NetworkId::clone(id), Cause::new(Reason::NetworkUnavailable, message));
            }
        }
        faults
    }

    fn apply_rules(&mut self, layout: &Layout, verify: bool) -> anyhow::Result<()> {
        let table = format!("nodeboot_{}", self.owner);
        let script = firewall::render(&table, layout);
        let listing = verify.then(|| firewall::list(&table)).flatten();
        let is_current = self.rules.as_ref().is_some_and(|(applied, listed)| {
            *applied == script && (!verify || listing.is_some() && listing == *listed)
        });
        if !is_current {
            self.rules = None;
            firewall::apply(&script)?;
            // Where a VM waits, listing is left to the next check, which then applies them again.
            self.rules = Some((script, verify.then(|| firewall::list(&table)).flatten()));
        }
        Ok(())
    }

    fn apply_network(
        &mut self,
        id: &NetworkId,
        network: &LocalNetwork,
        hypervisor: &Hypervisor,
        verify: bool,
        links: &mut Option<Links>,
    ) -> anyhow::Result<()> {
        let segment = &network.view.segment;
        let flood = network.peers().into_iter().map(|host| (FLOOD.to_owned(), host));
        let unicast =
            network.remote_addresses().map(|(one, host)| (Mac::of_address(one).to_string(), host));
        let wiring =
            Wiring { segment: segment.clone(), forwarding: flood.chain(unicast).collect() };
        if segment.bridge.is_none() {
            let folder = self.folder.join(overlay_names(id).0);
            write_if_changed(&folder.join("names"), "hosts", &dnsmasq::names(network.view))?;
        }
        if self.wired.remove(id).is_none_or(|wired| verify || wired != wiring) {
            let links = match links {
                Some(links) => links,
                None => links.insert(self.links()?),
            };
            let (bridge, mtu) = match &segment.bridge {
                None => self.wire_overlay(id, &wiring, hypervisor, links)?,
                Some(bridge) => (wire_bridge(bridge, segment.vlan, links)?, None),
            };
            // A tap may go with its VM at any moment.
            network.taps.keys().for_each(|tap| _ = links.set_up(tap, Some(&bridge), mtu));
        }
        self.wired.insert(id.clone(), wiring);
        Ok(())
    }

    /// Gives its bridge and its MTU.
    fn wire_overlay(
        &self,
        id: &NetworkId,
        Wiring { segment, forwarding }: &Wiring,
        hypervisor: &Hypervisor,
        links: &mut Links,
    ) -> anyhow::Result<(String, Option<u32>)> {
        let (bridge, vxlan) = overlay_names(id);
        let uplink = links.with_address(self.address);
        let room =
            uplink.filter(|link| !link.has_flag("LOOPBACK")).map_or(ETHERNET_MTU, |link| link.mtu);
        let room = room.saturating_sub(segment.vni.map_or(0, |_| VXLAN_OVERHEAD));
        let mtu = segment.mtu.map_or(room, |asked| room.min(asked.into()));
        if let Some(vni) = segment.vni {
            let (IpAddr::V4(local), Some(_)) = (self.address, uplink) else {
                bail!(
                    "{} is no IPv4 address of this host\nhint: set --advertise-address to one",
                    self.address
                )
            };
            links.provide_vxlan(&vxlan, vni, local)?;
        }

        let (prefix, folder) = (segment.prefix, self.folder.join(&bridge));
        let gateway =
            Ipv4Net::new(segment.gateway.context("it has no gateway")?, prefix.prefix_len())?;
        let is_rewritten = write_if_changed(&folder, "dhcp", &dnsmasq::dhcp_hosts(prefix))?;
        let is_right = links
            .get(&bridge)
            .is_some_and(|link| link.mtu == mtu && link.addresses().any(|one| one == gateway));
        if !is_right || is_rewritten {
            for link in links.all.iter().filter(|link| link.name != bridge) {
                let meets = |other: &Ipv4Net| prefix.contains(other) || other.contains(&prefix);
                if let Some(other) = link.addresses().find(meets) {
                    let hint =
                        "hint: give it a prefix, or set another --overlay-pool, and make it anew";
                    bail!("{prefix} overlaps {other} on the host's link {}\n{hint}", link.name);
                }
            }
            hypervisor.create_overlay(&OverlayGateway {
                name: bridge.clone(),
                owner: self.owner.clone(),
                address: gateway,
                mac: Mac::of_address(gateway.addr()).to_string(),
                mtu: mtu.try_into()?,
                domain: format!("{}.internal", id.key.name),
                dhcp_hosts: folder.join("dhcp"),
                names: folder.join("names"),
            })?;
            links.refresh()?;
        }
        links.set_up(&bridge, None, None)?;
        if segment.vni.is_some() {
            links.set_up(&vxlan, Some(&bridge), Some(mtu))?;
            links::set_forwarding(&vxlan, forwarding)?;
        }
        Ok((bridge, Some(mtu)))
    }

    /// Removes all that we made for other networks than the layout's.
    pub fn sweep(&mut self, layout: &Layout, hypervisor: &Hypervisor) -> anyhow::Result<()> {
        let each = layout
            .networks
            .iter()
            .map(|(id, one)| (NetworkId::clone(id), one.view.segment.clone()));
        let used = Vec::from_iter(each);
        if self.swept.as_ref() == Some(&used) {
            return Ok(());
        }
        let names = used.iter().filter_map(|(id, segment)| match &segment.bridge {
            None => Some(overlay_names(id)),
            Some(bridge) => Some(vlan_names(bridge, segment.vlan?)),
        });
        let keep = Vec::from_iter(names.flat_map(<[String; 2]>::from));
        self.links()?.remove_others(&keep)?;
        hypervisor
            .remove_overlays(&self.owner, &Vec::from_iter(keep.iter().map(String::as_str)))?;
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            if !keep.iter().any(|name| entry.file_name() == **name) {
                fs::remove_dir_all(entry.path())?;
            }
        }
        if used.is_empty() {
            self.apply_rules(layout, false)?;
            let _ = fs::remove_dir(&self.folder);
        }
        self.swept = Some(used);
        Ok(())
    }
}

/// Gives the bridge that VMs go on.
fn wire_bridge(bridge: &str, vlan: Option<u16>, links: &mut Links) -> anyhow::Result<String> {
    let exists = links.get(bridge).is_some_and(|link| link.is_bridge());
    ensure!(
        exists,
        "this host has no bridge {bridge}\nhint: create it, with the host's link as a port"
    );
    let Some(id) = vlan else { return Ok(bridge.into()) };
    let (own, link) = vlan_names(bridge, id);
    links.provide_vlan(&link, bridge, id)?;
    links.provide_bridge(&own)?;
    links.set_up(&link, Some(&own), None)?;
    links.set_up(&own, None, None)?;
    Ok(own)
}

/// Says whether it was.
fn write_if_changed(folder: &Path, name: &str, text: &str) -> anyhow::Result<bool> {
    let path = folder.join(name);
    let write = || match fs::read(&path) {
        Ok(old) if old == text.as_bytes() => Ok(false),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => {
            // dnsmasq passes over a name that starts with a dot.
            let new = folder.join(".new");
            fs::create_dir_all(folder)?;
            fs::write(&new, text)?;
            fs::rename(new, &path).map(|()| true)
        }
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
