//! Hosts' PCI devices, and VMs' requests for them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{is_default, names::is_dns_label};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Device {
    /// As hosts' daemons have it in `--device NAME=ADDRESS`.
    #[schemars(pattern(r"^[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?$"))]
    pub name: String,
}

impl Device {
    /// Why a device cannot have this name, if it cannot. It must fit in a ResourceQuota's key.
    pub fn refusal(name: &str) -> Option<String> {
        (!is_dns_label(name) || name.len() > 40).then(|| {
            format!(
                "`{name}` is not a device's name; use up to 40 lower-case letters, digits and -"
            )
        })
    }
}

/// One IOMMU group. A VM gets all of it or none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HostDevice {
    pub name: String,
    /// Its PCI functions.
    pub addresses: Vec<String>,
    /// By a VM that has no NodeInstance here.
    #[serde(default, skip_serializing_if = "is_default")]
    pub taken: bool,
    /// That VM's domain, if it is among the host's `orphans`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub orphan: Option<String>,
    /// Why no VM can have it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
}
