//! The libvirt networks that give an overlay its bridge, DHCP and DNS, which so outlive our process.

use std::path::PathBuf;

use ipnet::Ipv4Net;
use serde::Deserialize;
use serde_json::json;
use virt::{connect::Connect, error::ErrorNumber, network::Network};

use super::{Hypervisor, definitions};
use crate::{Error, error::Explain};

const METADATA_NAMESPACE: &str = "https://nodeboot.dev/overlay/v1";

/// A host's own end of an overlay.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct OverlayGateway {
    /// Of the libvirt network and of its bridge.
    pub name: String,
    /// Tells one daemon's from another's.
    pub owner: String,
    pub address: Ipv4Net,
    pub mac: String,
    pub mtu: u16,
    pub domain: String,
    /// As dnsmasq's `dhcp-hostsfile`.
    pub dhcp_hosts: PathBuf,
    /// As its `hostsdir`, which it reads again on each change.
    pub names: PathBuf,
}

fn render(gateway: &OverlayGateway) -> Result<String, Error> {
    let OverlayGateway { name, owner, address, mac, mtu, domain, dhcp_hosts, names } = gateway;
    let files = [("dhcp-hostsfile", dhcp_hosts), ("hostsdir", names)].map(|(option, path)| {
        let path = path.to_str().filter(|path| !path.contains(char::is_control));
        let unusable = || Error::Host("dnsmasq cannot be given the data folder's name".into());
        Ok(format!(
            "{option}=\"{}\"",
            path.ok_or_else(unusable)?.replace('\\', "\\\\").replace('"', "\\\"")
        ))
    });
    let mut options = files.into_iter().collect::<Result<Vec<_>, Error>>()?;
    options.push(format!("dhcp-range={},static,{},12h", address.network(), address.netmask()));
    // An address and its MAC are a fixed pair, whichever VM has them, and names are the planner's.
    options.extend(["dhcp-authoritative", "dhcp-ignore-clid", "dhcp-ignore-names"].map(Into::into));
    let options = Vec::from_iter(options.iter().map(|option| json!({"@value": option})));
    let network = json!({
        "@xmlns:dnsmasq": "http://libvirt.org/schemas/network/dnsmasq/1.0",
        "name": name,
        "metadata": {"nodeboot:overlay": {"@xmlns:nodeboot": METADATA_NAMESPACE, "@owner": owner}},
        "forward": {"@mode": "nat"},
        "bridge": {"@name": name, "@stp": "off"},
        "mac": {"@address": mac},
        "mtu": {"@size": mtu},
        "domain": {"@name": domain, "@localOnly": "yes"},
        "dns": {"@forwardPlainNames": "no"},
        "ip": {"@address": address.addr(), "@prefix": address.prefix_len()},
        "dnsmasq:options": {"dnsmasq:option": options},
    });
    quick_xml::se::to_string_with_root("network", &network)
        .map_err(|error| Error::Host(error.to_string()))
}

/// Absent unless it is an overlay's.
pub(super) fn owner(network: &Network) -> Option<String> {
    #[derive(Deserialize)]
    struct Definition {
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    struct Metadata {
        overlay: Ours,
    }
    #[derive(Deserialize)]
    struct Ours {
        #[serde(rename = "@owner")]
        owner: String,
    }
    let xml = network.get_xml_desc(0).ok().filter(|xml| xml.contains(METADATA_NAMESPACE))?;
    Some(quick_xml::de::from_str::<Definition>(&xml).ok()?.metadata.overlay.owner)
}

fn remove(network: &Network) -> Result<(), virt::error::Error> {
    if network.is_active()? {
        network.destroy()?;
    }
    network.undefine()
}

impl Hypervisor {
    /// Makes it anew, and has libvirt start it at boot. VMs' taps leave an earlier bridge with it.
    #[doc(hidden)]
    pub fn create_overlay(&self, gateway: &OverlayGateway) -> Result<(), Error> {
        let (xml, name) = (render(gateway)?, &gateway.name);
        let doing = format!("cannot create network {name}");
        self.with(|connect| {
            match Network::lookup_by_name(connect, name) {
                Err(error) if error.code() == ErrorNumber::NoNetwork => {}
                Ok(old) if owner(&old).as_ref() != Some(&gateway.owner) => {
                    return Err(Error::Host(format!("{doing}: somebody else's has its name")));
                }
                old => old.and_then(|old| remove(&old)).explain(&doing)?,
            }
            let network = Network::define_xml(connect, &xml).explain(&doing)?;
            network.create().and_then(|_| network.set_autostart(true)).explain(&doing)
        })?;
        definitions::sync()
    }

    /// Removes all of this owner's but those named.
    #[doc(hidden)]
    pub fn remove_overlays(&self, of: &str, keep: &[&str]) -> Result<(), Error> {
        let remove_others = |connect: &Connect| {
            for network in connect.list_all_networks(0)? {
                let is_kept = keep.contains(&network.get_name()?.as_str());
                if !is_kept && owner(&network).is_some_and(|owner| owner == of) {
                    remove(&network)?;
                }
            }
            Ok::<_, virt::error::Error>(())
        };
        self.with(|connect| remove_others(connect).explain("cannot remove an overlay's network"))?;
        definitions::sync()
    }
}
