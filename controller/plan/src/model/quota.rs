//! The limits that a ResourceQuota sets on a namespace's VMs.

use k8s_openapi::api::core::v1::ResourceQuota;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Quota {
    pub cpus: Option<u64>,
    /// In bytes, as is the next.
    pub memory: Option<u64>,
    pub storage: Option<u64>,
}

impl Quota {
    pub fn of(quota: &ResourceQuota) -> Self {
        let limit = |name| {
            let hard = quota.spec.as_ref()?.hard.as_ref()?;
            // A limit that cannot be read must not pass for none.
            Some(whole_number(&hard.get(&format!("requests.nodeboot.dev/{name}"))?.0).unwrap_or(0))
        };
        Self { cpus: limit("cpus"), memory: limit("memory"), storage: limit("storage") }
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
