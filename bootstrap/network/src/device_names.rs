//! The names of our links. Domains' XML holds them, so they must never change.

use nodeboot_api::{LeasedAddress, NetworkId, digest_of};
use nodeboot_machine::Identity;

use crate::network_of;

const STEMS: [&str; 5] = [OVERLAY, VXLAN, VLAN_BRIDGE, VLAN, TAP];
const OVERLAY: &str = "nbo";
const VXLAN: &str = "nbx";
const VLAN_BRIDGE: &str = "nbb";
const VLAN: &str = "nbv";
const TAP: &str = "nbt";
/// With a stem, the 15 characters that Linux allows.
const DIGITS: usize = 12;

/// In base 32, for 60 bits: no tenant can search for a name that gives another's link.
fn name(stem: &str, parts: &[&str]) -> String {
    let number = u64::from_str_radix(&digest_of(parts)[..16], 16).unwrap_or_default();
    let digits =
        (0..DIGITS).filter_map(|at| char::from_digit((number >> (5 * at) & 31) as u32, 32));
    stem.chars().chain(digits).collect()
}

pub fn is_our_device(name: &str) -> bool {
    STEMS
        .iter()
        .filter_map(|stem| name.strip_prefix(stem))
        .any(|digits| digits.len() == DIGITS && digits.chars().all(|digit| digit.is_digit(32)))
}

/// The bridge that a VM with this lease is put on.
pub fn bridge_name(identity: &Identity, lease: &LeasedAddress) -> String {
    match (&lease.bridge, lease.vlan) {
        (Some(bridge), None) => bridge.clone(),
        (Some(bridge), Some(id)) => vlan_names(bridge, id).0,
        (None, _) => overlay_names(&network_of(identity, lease)).0,
    }
}

pub fn tap_name(identity: &Identity, network: &str) -> String {
    name(TAP, &[&identity.site, &identity.namespace, &identity.name, network])
}

/// Its bridge and its VXLAN link.
pub(crate) fn overlay_names(NetworkId { site, key }: &NetworkId) -> (String, String) {
    [OVERLAY, VXLAN].map(|stem| name(stem, &[site, &key.namespace, &key.name])).into()
}

/// Our bridge for a VLAN, and the link that joins it to the host's bridge.
pub(crate) fn vlan_names(bridge: &str, id: u16) -> (String, String) {
    [VLAN_BRIDGE, VLAN].map(|stem| name(stem, &[bridge, &id.to_string()])).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_never_change() {
        let identity = Identity { site: "s".into(), namespace: "n".into(), name: "web-0".into() };
        let address = "10.200.0.2/22".parse().unwrap();
        let overlay = LeasedAddress { network: "inside".into(), address, bridge: None, vlan: None };
        let vlan = LeasedAddress { bridge: Some("br0".into()), vlan: Some(20), ..overlay.clone() };
        let names = [
            bridge_name(&identity, &overlay),
            bridge_name(&identity, &vlan),
            tap_name(&identity, "inside"),
        ];
        assert_eq!(names, ["nbo97j7junli4v3", "nbbtg84oj5ehrvh", "nbt16ge73jahj80"]);
        assert!(names.iter().all(|name| is_our_device(name)) && !is_our_device("nbo0"));
    }
}
