//! What a VM uses.

use nodeboot_api::Key;
use serde::{Deserialize, Serialize};

/// A figure is absent while libvirt cannot tell it. Counters start when the VM does.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub instance: Key,
    /// In seconds, by its host's clock.
    pub time: f64,
    pub cpu_seconds: Option<f64>,
    /// What its QEMU has resident.
    pub memory_bytes: Option<f64>,
    /// What its disks take of the host's.
    pub disk_bytes: Option<f64>,
    pub read_bytes: Option<f64>,
    pub written_bytes: Option<f64>,
    pub received_bytes: Option<f64>,
    pub sent_bytes: Option<f64>,
}
