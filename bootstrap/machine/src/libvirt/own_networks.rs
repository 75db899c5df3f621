//! The libvirt networks that we create for VMs, and remove after their last user.

use std::sync::{Mutex, MutexGuard, PoisonError};

use ipnet::Ipv4Net;
use serde::Deserialize;
use serde_json::json;
use virt::{connect::Connect, error::ErrorNumber, network::Network, sys};

use super::{Hypervisor, overlays};
use crate::{Error, Identity, Interface, Link, Machine, error::Explain};

const METADATA_NAMESPACE: &str = "https://nodeboot.dev/network/v1";
/// Libvirt's limit on one DHCP range.
const MOST_LEASES: usize = 65_000;

/// Held from making a network until the domain that uses it is defined.
static CHANGING: Mutex<()> = Mutex::new(());

fn alone() -> MutexGuard<'static, ()> {
    CHANGING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Defines those that are absent. They are not removed while the result lives.
pub(super) fn provide(
    connect: &Connect,
    Machine { identity, interfaces, .. }: &Machine,
) -> Result<Option<MutexGuard<'static, ()>>, Error> {
    let guard = interfaces.iter().any(|interface| interface.prefix.is_some()).then(alone);
    for interface in interfaces {
        let (Link::Network(name), Some(prefix)) = (&interface.link, interface.prefix) else {
            continue;
        };
        let provided = match Network::lookup_by_name(connect, name) {
            Err(error) if error.code() == ErrorNumber::NoNetwork => {
                Network::define_xml(connect, &render(name, prefix, identity)?)
            }
            found => found,
        };
        provided.explain(format!("cannot create network {name}"))?;
    }
    Ok(guard)
}

fn render(name: &str, prefix: Ipv4Net, owner: &Identity) -> Result<String, Error> {
    let mut addresses = prefix.hosts();
    let (own, first) = (addresses.next(), addresses.next());
    let network = json!({
        "name": name,
        "metadata": {"nodeboot:network": {"@xmlns:nodeboot": METADATA_NAMESPACE, "@namespace": owner.namespace}},
        "forward": {"@mode": "nat"},
        "bridge": {"@stp": "off"},
        "ip": {
            "@address": own,
            "@prefix": prefix.prefix_len(),
            "dhcp": {"range": {"@start": first, "@end": addresses.take(MOST_LEASES).last()}},
        },
    });
    quick_xml::se::to_string_with_root("network", &network)
        .map_err(|error| Error::Host(error.to_string()))
}

/// The namespace that a network was created for, if we created it.
fn owner(network: &Network) -> Option<String> {
    #[derive(Deserialize)]
    struct Definition {
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    struct Metadata {
        network: Ours,
    }
    #[derive(Deserialize)]
    struct Ours {
        #[serde(rename = "@namespace")]
        namespace: String,
    }
    let xml = network.get_xml_desc(0).ok().filter(|xml| xml.contains(METADATA_NAMESPACE))?;
    Some(quick_xml::de::from_str::<Definition>(&xml).ok()?.metadata.network.namespace)
}

/// The networks that a domain's XML names.
fn named_in(xml: &str) -> Result<Vec<String>, quick_xml::DeError> {
    #[derive(Deserialize)]
    struct Domain {
        devices: Devices,
    }
    #[derive(Deserialize)]
    struct Devices {
        #[serde(default)]
        interface: Vec<Device>,
    }
    #[derive(Deserialize)]
    struct Device {
        source: Option<Source>,
    }
    #[derive(Deserialize)]
    struct Source {
        #[serde(rename = "@network")]
        network: Option<String>,
    }
    let devices = quick_xml::de::from_str::<Domain>(xml)?.devices.interface;
    Ok(devices.into_iter().filter_map(|device| device.source?.network).collect())
}

/// By any domain, ours or not, as it runs or as it will start.
fn in_use(connect: &Connect) -> Result<Vec<String>, Error> {
    let mut names = Vec::new();
    for domain in connect.list_all_domains(0).explain("cannot list domains")? {
        for flags in [0, sys::VIR_DOMAIN_XML_INACTIVE] {
            let xml = match domain.get_xml_desc(flags) {
                Err(error) if error.code() == ErrorNumber::NoDomain => continue,
                xml => xml.explain("cannot read a domain")?,
            };
            names.extend(
                named_in(&xml)
                    .map_err(|error| Error::Host(format!("cannot read a domain: {error}")))?,
            );
        }
    }
    Ok(names)
}

impl Hypervisor {
    /// Fails if one of the networks was created for another namespace, or for an overlay.
    pub fn check_owners(&self, identity: &Identity, interfaces: &[Interface]) -> Result<(), Error> {
        self.with(|connect| {
            for interface in interfaces {
                let Link::Network(name) = &interface.link else { continue };
                let Ok(network) = Network::lookup_by_name(connect, name) else { continue };
                if overlays::owner(&network).is_some() {
                    let message =
                        format!("network {name} belongs to a NodeNetwork; use nodeNetwork");
                    return Err(Error::Host(message));
                }
                if owner(&network).is_some_and(|owner| owner != identity.namespace) {
                    return Err(Error::Host(format!(
                        "network {name} was created for another namespace"
                    )));
                }
            }
            Ok(())
        })
    }

    /// Removes the networks that we created and no domain uses, but for those that `wanted` will.
    pub fn remove_unused_networks(&self, wanted: &[&str]) -> Result<(), Error> {
        self.with(|connect| {
            let _alone = alone();
            let mut ours = connect.list_all_networks(0).explain("cannot list networks")?;
            ours.retain(|network| owner(network).is_some());
            let used = if ours.is_empty() { Vec::new() } else { in_use(connect)? };
            for network in ours {
                let name = network.get_name().explain("cannot read a network")?;
                if !used.contains(&name) && !wanted.contains(&name.as_str()) {
                    let stopped = network
                        .is_active()
                        .and_then(|is_active| if is_active { network.destroy() } else { Ok(()) });
                    stopped
                        .and_then(|()| network.undefine())
                        .explain(format!("cannot remove network {name}"))?;
                }
            }
            Ok(())
        })
    }
}
