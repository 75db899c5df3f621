//! What running VMs use, from one call for all of them.

use std::collections::BTreeMap;

use virt::sys;

use super::{Hypervisor, ffi};
use crate::{Error, error::Explain};

/// One domain's, by libvirt's names. Some are missing while it is busy.
#[doc(hidden)]
pub struct Statistics(BTreeMap<String, u64>);

impl Statistics {
    /// Adds `figure` up over all devices of a `group`, as `rx.bytes` over `net`.
    pub fn total(&self, group: &str, figure: &str) -> Option<f64> {
        let is_it = |name: &str| {
            let rest = name.strip_prefix(group).unwrap_or_default();
            rest.trim_start_matches(|c: char| c == '.' || c.is_ascii_digit()) == figure
        };
        self.0
            .iter()
            .filter(|(name, _)| is_it(name))
            .map(|(_, value)| *value as f64)
            .reduce(|sum, more| sum + more)
    }
}

impl Hypervisor {
    /// By domain.
    #[doc(hidden)]
    pub fn statistics(&self) -> Result<BTreeMap<String, Statistics>, Error> {
        let groups = sys::VIR_DOMAIN_STATS_CPU_TOTAL
            | sys::VIR_DOMAIN_STATS_BALLOON
            | sys::VIR_DOMAIN_STATS_INTERFACE
            | sys::VIR_DOMAIN_STATS_BLOCK;
        let all = self
            .with(|connect| ffi::statistics(connect, groups).explain("cannot read what VMs use"))?;
        Ok(all.into_iter().map(|(domain, figures)| (domain, Statistics(figures))).collect())
    }
}
