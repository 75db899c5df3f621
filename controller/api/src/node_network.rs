//! NodeNetwork: a network for one namespace's VMs, on which the planner leases the addresses.

use std::{
    collections::BTreeMap,
    fmt,
    net::{IpAddr, Ipv4Addr},
    str::FromStr,
};

use ipnet::Ipv4Net;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Conditions, Key, Mac, is_default, open_enum::open_enum, settings::Address, text::as_text,
};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "nodeboot.dev",
    version = "v1alpha1",
    kind = "NodeNetwork",
    doc = "A network for the namespace's VMs, on all hosts: an overlay, or addresses on a bridge.",
    namespaced,
    status = "NodeNetworkStatus",
    derive = "PartialEq",
    category = "nodeboot",
    printcolumn(name = "Prefix", type_ = "string", json_path = ".status.segment.prefix"),
    printcolumn(name = "Bridge", type_ = "string", json_path = ".status.segment.bridge"),
    printcolumn(
        name = "Status",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Message",
        type_ = "string",
        priority = 1,
        json_path = ".status.conditions[?(@.type==\"Ready\")].message"
    )
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("default" = {}, "x-kubernetes-validations" = [
    {"rule": "!has(self.bridge) || has(self.prefix) && has(self.range)", "message": "a bridge needs prefix and range"},
    {
        "rule": "has(self.bridge) || !has(self.vlan) && !has(self.gateway) && !has(self.nameservers)",
        "message": "vlan, gateway and nameservers need a bridge"
    },
    {"rule": "!has(self.range) || has(self.prefix)", "message": "a range needs a prefix"}
]))]
#[non_exhaustive]
pub struct NodeNetworkSpec {
    /// Its IPv4 addresses. An overlay's is from /20 to /29. Default: a /22 from --overlay-pool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "cidr", "pattern" = "^[0-9./]+$"))]
    pub prefix: Option<Ipv4Net>,
    /// FIRST-LAST: the addresses to lease. Default, for an overlay: all but the gateway's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range: Option<AddressRange>,
    /// A bridge that the hosts have. Without one, the network is an overlay.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^[A-Za-z0-9_.-]{1,15}$"))]
    pub bridge: Option<String>,
    /// Tags the VMs' frames on the bridge.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1, max = 4094))]
    pub vlan: Option<u16>,
    /// For VMs on a bridge. On an overlay, each host is the gateway.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "ipv4"))]
    pub gateway: Option<Ipv4Addr>,
    /// For VMs on a bridge. On an overlay, each host is the name server.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<Address>", length(max = 8))]
    pub nameservers: Vec<IpAddr>,
    /// Default, for an overlay: 50 less than that of each host's link.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 576, max = 65535))]
    pub mtu: Option<u16>,
    /// Lets guests send from any MAC and address, and other protocols than IPv4 and ARP.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_spoofing: bool,
}

impl NodeNetwork {
    /// Keeps the status well below what etcd takes.
    pub const MOST_LEASES: usize = 4096;

    pub fn segment(&self) -> Option<&Segment> {
        self.status.as_ref()?.segment.as_ref()
    }

    pub fn leases(&self) -> &[AddressLease] {
        self.status.as_ref().map_or(&[], |status| &status.leases)
    }
}

/// Tells a NodeNetwork from another site's of the same name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct NetworkId {
    pub site: String,
    pub key: Key,
}

/// Both ends are in it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AddressRange {
    pub first: Ipv4Addr,
    pub last: Ipv4Addr,
}

impl FromStr for AddressRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = |(first, last): (&str, &str)| {
            Some(Self { first: first.trim().parse().ok()?, last: last.trim().parse().ok()? })
        };
        let range = text.split_once('-').and_then(read);
        range
            .ok_or_else(|| format!("`{text}` is not a range; write one like 10.0.0.100-10.0.0.149"))
    }
}

impl fmt::Display for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.first, self.last)
    }
}

as_text!(AddressRange, {
    "type": "string",
    "maxLength": 40,
    "pattern": r"^((25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])\.){3}(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9]) ?- ?((25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])\.){3}(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])$"
});

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeNetworkStatus {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The settings that hosts use. They stay while a change to the spec is refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub segment: Option<Segment>,
    /// The addresses of the hosts that an overlay spans.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, String>")]
    pub hosts: BTreeMap<String, Ipv4Addr>,
    /// In order of address.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub leases: Vec<AddressLease>,
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

/// A NodeNetwork's spec, with all that the planner has chosen for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Segment {
    #[schemars(with = "String")]
    pub prefix: Ipv4Net,
    pub range: AddressRange,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bridge: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub vlan: Option<u16>,
    /// An overlay's VXLAN network identifier. Absent on a standalone host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub vni: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub gateway: Option<Ipv4Addr>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub nameservers: Vec<IpAddr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub mtu: Option<u16>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_spoofing: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AddressLease {
    #[schemars(with = "String")]
    pub address: Ipv4Addr,
    pub instance: String,
    /// The instance's NodeConfig.
    #[serde(default, skip_serializing_if = "is_default")]
    pub config: String,
    /// Reserved: no VM has it yet. Bound, Serving: the instance's VM has it. Held: its instance has
    /// let it go, and a VM may still have it.
    pub state: LeaseState,
    /// The one host on which a VM may have it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host: String,
    /// The host that its VM is moving to while it runs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub moving_to: String,
    /// The UID of the one NodeInstance that a VM may be made for with it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uid: String,
    /// Its host lists this in `releasedLeases` once no VM there has a Held address.
    #[serde(default, skip_serializing_if = "is_default")]
    pub release_id: String,
}

open_enum! {
    #[non_exhaustive]
    pub enum LeaseState {
        Reserved = "Reserved",
        Bound = "Bound",
        Serving = "Serving",
        Held = "Held",
    }
}

/// A VM's address on a NodeNetwork of its namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct LeasedAddress {
    pub network: String,
    /// With the length of the network's prefix.
    #[schemars(with = "String")]
    pub address: Ipv4Net,
    /// Absent on an overlay.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bridge: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub vlan: Option<u16>,
}

impl Mac {
    /// On a NodeNetwork a MAC follows from the address, so that no ARP or DHCP entry goes stale
    /// when an address is leased again. It must never change.
    pub fn of_address(address: Ipv4Addr) -> Self {
        let [a, b, c, d] = address.octets();
        Self([0x52, 0x6e, a, b, c, d])
    }
}
