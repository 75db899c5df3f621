//! The limits that a ResourceQuota sets on a namespace's VMs.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::api::core::v1::ResourceQuota;

#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Quota {
    pub cpus: Option<u64>,
    /// In bytes, as is the next.
    pub memory: Option<u64>,
    pub storage: Option<u64>,
    /// Of all names together.
    pub devices: Option<u64>,
    pub devices_by_name: BTreeMap<String, u64>,
}

impl Quota {
    pub fn of(quota: &ResourceQuota) -> Self {
        let hard = quota.spec.iter().flat_map(|spec| &spec.hard).flatten();
        let limits: BTreeMap<_, _> = hard
            // A limit that cannot be read must not pass for none.
            .map(|(key, limit)| (key, whole_number(&limit.0).unwrap_or(0)))
            .filter_map(|(key, limit)| Some((key.strip_prefix("requests.nodeboot.dev/")?, limit)))
            .collect();
        let [cpus, memory, storage, devices] =
            ["cpus", "memory", "storage", "devices"].map(|name| limits.get(name).copied());
        let devices_by_name = limits
            .iter()
            .filter_map(|(key, limit)| Some((key.strip_prefix("devices.")?.to_owned(), *limit)))
            .collect();
        Self { cpus, memory, storage, devices, devices_by_name }
    }

    pub(crate) fn limits(&self) -> impl Iterator<Item = (QuotaResource, u64)> {
        use QuotaResource::{Cpus, Devices, DevicesNamed, Memory, Storage};
        let Self { cpus, memory, storage, devices, devices_by_name } = self;
        let fixed = [(Cpus, cpus), (Memory, memory), (Storage, storage), (Devices, devices)];
        let named = devices_by_name.iter().map(|(name, most)| (DevicesNamed(name.clone()), *most));
        fixed.into_iter().filter_map(|(what, limit)| Some((what, (*limit)?))).chain(named)
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum QuotaResource {
    Cpus,
    Memory,
    Storage,
    Devices,
    DevicesNamed(String),
}

/// As in a ResourceQuota's key.
impl fmt::Display for QuotaResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpus => f.write_str("cpus"),
            Self::Memory => f.write_str("memory"),
            Self::Storage => f.write_str("storage"),
            Self::Devices => f.write_str("devices"),
            Self::DevicesNamed(name) => write!(f, "devices.{name}"),
        }
    }
}

/// Of a quantity in the form that the API server gives it, rounded down.
fn whole_number(quantity: &str) -> Option<u64> {
    let unit = quantity.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number: f64 = quantity.strip_suffix(unit)?.parse().ok()?;
    let power = |units: [&str; 6], base: f64| {
        Some(base.powi(units.iter().position(|one| *one == unit)? as i32 + 1))
    };
    let factor = power(["k", "M", "G", "T", "P", "E"], 1000.0)
        .or(power(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"], 1024.0));
    Some(match factor {
        Some(factor) => number * factor,
        None if unit == "m" => number / 1000.0,
        None => quantity.parse().ok()?,
    } as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_a_quantity_is_read() {
        let read = ["0", "8", "1k", "1536Mi", "20G", "2e3", "1E", "2500m", "1Ei"].map(whole_number);
        let meant = [0, 8, 1000, 1536 << 20, 20_000_000_000, 2000, 10_u64.pow(18), 2, 1 << 60];
        assert_eq!(read, meant.map(Some));
    }
}
