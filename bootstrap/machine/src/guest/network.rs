//! cloud-init's network configuration, version 2.

use serde_json::{Map, Value, json};

use crate::{Interface, Link};

pub(super) fn config(interfaces: &[Interface]) -> Value {
    if interfaces.is_empty() {
        return json!({"config": "disabled"});
    }
    let ethernets = interfaces.iter().enumerate().map(|(index, interface)| {
        let name = format!("eth{index}");
        (name.clone(), ethernet(name, interface))
    });
    json!({"version": 2, "ethernets": ethernets.collect::<Map<_, _>>()})
}

fn ethernet(name: String, interface: &Interface) -> Value {
    let mut ethernet = json!({"match": {"macaddress": interface.mac_text()}, "set-name": name});
    match interface.address {
        Some(address) => ethernet["addresses"] = json!([address]),
        // By default a client names itself by its machine id, which clones of an image share.
        None => (ethernet["dhcp4"], ethernet["dhcp-identifier"]) = (true.into(), "mac".into()),
    }
    if interface.address.is_none() && matches!(interface.link, Link::Filtered { .. }) {
        // Short names need the overlay's search domain, which systemd-networkd ignores unless told.
        ethernet["dhcp4-overrides"] = json!({"use-domains": true});
    }
    if let Some(gateway) = interface.gateway {
        // These keys are deprecated, but under ifupdown `routes` needs net-tools, which few images have.
        ethernet[if gateway.is_ipv4() { "gateway4" } else { "gateway6" }] = json!(gateway);
    }
    if !interface.nameservers.is_empty() || !interface.search_domains.is_empty() {
        ethernet["nameservers"] =
            json!({"addresses": interface.nameservers, "search": interface.search_domains});
    }
    if let Some(mtu) = interface.mtu {
        ethernet["mtu"] = mtu.into();
    }
    ethernet
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dhcp_goes_by_mac_so_that_clones_of_one_machine_id_differ() {
        let interface = Interface {
            link: Link::Network("default".into()),
            prefix: None,
            mac: [0x52, 0, 0, 0, 0, 1],
            address: None,
            gateway: None,
            nameservers: Vec::new(),
            search_domains: Vec::new(),
            mtu: None,
        };
        let ethernet = &config(&[interface])["ethernets"]["eth0"];
        assert_eq!(ethernet["match"]["macaddress"], "52:00:00:00:00:01");
        assert_eq!(
            (&ethernet["dhcp4"], &ethernet["dhcp-identifier"]),
            (&json!(true), &json!("mac"))
        );
    }
}
