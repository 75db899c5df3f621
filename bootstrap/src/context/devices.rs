//! The PCI devices that the operator has named, and which VM gets which.
//!
//! The planner only counts them. Libvirt's domains are the record of who has each, so that
//! standalone VMs, a cluster's, orphans and other people's domains never get the same one.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::PoisonError,
};

use nodeboot_api::{Cause, Reason};
use nodeboot_machine::{Error, Identity, PciAddress};

use super::HostContext;
use crate::{cause::cause_of, status_store::DeviceGroup};

/// One for each IOMMU group that has a named function. `assigned` has each function's domains.
fn groups(
    named: &[(String, PciAddress)],
    iommu_group: impl Fn(PciAddress) -> Result<Vec<PciAddress>, Error>,
    assigned: &BTreeSet<(PciAddress, String)>,
) -> Vec<DeviceGroup> {
    let mut all = BTreeMap::new();
    for (name, address) in named {
        let (addresses, unusable) = match iommu_group(*address) {
            Ok(group) => (group, None),
            Err(error) => (vec![*address], Some(error.to_string())),
        };
        let has_this_name_alone = |member: &&PciAddress| {
            let mut names = named.iter().filter(|(_, other)| other == *member).peekable();
            names.peek().is_some() && names.all(|(other, _)| other == name)
        };
        let fault = unusable.or_else(|| {
            let other = addresses.iter().find(|member| !has_this_name_alone(member))?;
            Some(format!(
                "the IOMMU group of {address} goes to a VM whole, so {other} needs the name {name}, and no other"
            ))
        });
        let holders = assigned.iter().filter(|(one, _)| addresses.contains(one));
        let domains = holders.map(|(_, domain)| domain.clone()).collect();
        let group =
            DeviceGroup { name: name.clone(), addresses: addresses.clone(), fault, domains };
        all.entry((name, addresses)).or_insert(group);
    }
    all.into_values().collect()
}

/// The functions for a domain that asks for these names. It keeps those that it has.
fn choose(
    groups: &[DeviceGroup],
    names: &[String],
    domain: &str,
) -> Result<Vec<PciAddress>, Cause> {
    let is_free =
        |one: &&DeviceGroup| one.fault.is_none() && one.domains.iter().all(|its| its == domain);
    let mut free = Vec::from_iter(groups.iter().filter(is_free));
    free.sort_by_key(|group| group.domains.is_empty());
    let mut chosen = Vec::new();
    for name in names {
        let index = free.iter().position(|group| group.name == *name);
        chosen.extend(&free.remove(index.ok_or_else(|| shortage(groups, name))?).addresses);
    }
    Ok(chosen)
}

fn shortage(groups: &[DeviceGroup], name: &str) -> Cause {
    let mut named = groups.iter().filter(|group| group.name == name).peekable();
    let why = match named.peek().is_some().then(|| named.find_map(|group| group.fault.clone())) {
        None => format!("this host has none\nhint: give its daemon --device {name}=ADDRESS"),
        Some(None) => "too few are free on this host, as other VMs have them".into(),
        Some(Some(fault)) => fault,
    };
    Cause::new(Reason::DeviceUnavailable, format!("device {name}: {why}"))
}

/// As they are now.
pub fn device_groups(
    named: &[(String, PciAddress)],
    hypervisor: &nodeboot_machine::Hypervisor,
) -> Result<Vec<DeviceGroup>, Error> {
    if named.is_empty() {
        return Ok(Vec::new());
    }
    Ok(groups(named, PciAddress::iommu_group, &hypervisor.assigned_devices()?))
}

impl HostContext {
    /// Calls `define` with free devices of these names, and lets no other domain be given any meanwhile.
    pub fn with_devices<T>(
        &self,
        identity: &Identity,
        names: &[String],
        define: impl FnOnce(&[PciAddress]) -> Result<T, Error>,
    ) -> Result<T, Cause> {
        if names.is_empty() {
            return define(&[]).map_err(cause_of);
        }
        let _alone = self.device_lock.lock().unwrap_or_else(PoisonError::into_inner);
        let groups = device_groups(&self.settings.options.devices, &self.hypervisor);
        define(&choose(&groups.map_err(cause_of)?, names, &identity.domain())?).map_err(cause_of)
    }

    pub fn check_devices(&self, identity: &Identity, names: &[String]) -> Result<(), Cause> {
        self.with_devices(identity, names, |_| Ok(()))
    }

    /// Brings the host's status up to date. While libvirt is away, that stays as it is.
    pub fn publish_devices(&self) {
        let _alone = self.device_lock.lock().unwrap_or_else(PoisonError::into_inner);
        if let Ok(groups) = device_groups(&self.settings.options.devices, &self.hypervisor) {
            self.store.change(|now| std::mem::replace(&mut now.devices, groups) != now.devices);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> PciAddress {
        text.parse().unwrap()
    }

    /// Bus 2 has a card with two functions.
    fn given(named: &[(&str, &str)], assigned: &[(&str, &str)], names: &[&str]) -> String {
        let named =
            Vec::from_iter(named.iter().map(|(name, address)| (name.to_string(), at(address))));
        let assigned = assigned.iter().map(|(address, domain)| (at(address), domain.to_string()));
        let card = [at("2:0.0"), at("2:0.1")];
        let group = |one| Ok(if card.contains(&one) { card.to_vec() } else { vec![one] });
        let names = Vec::from_iter(names.iter().map(ToString::to_string));
        match choose(&groups(&named, group, &assigned.collect()), &names, "own") {
            Ok(chosen) => Vec::from_iter(chosen.iter().map(ToString::to_string)).join(" "),
            Err(cause) => cause.message,
        }
    }

    #[test]
    fn a_group_is_given_whole_and_only_when_all_of_it_has_one_name() {
        let both = [("gpu", "2:0.0"), ("gpu", "2:0.1")];
        assert_eq!(given(&both, &[], &["gpu"]), "0000:02:00.0 0000:02:00.1");
        assert!(given(&both, &[], &["gpu", "gpu"]).contains("too few are free"));
        assert!(given(&both[..1], &[], &["gpu"]).contains("0000:02:00.1 needs the name gpu"));
        let apart = [("gpu", "2:0.0"), ("sound", "2:0.1")];
        assert!(given(&apart, &[], &["sound"]).contains("0000:02:00.0 needs the name sound"));
        let twice = [("gpu", "1:0.0"), ("card", "1:0.0")];
        assert!(given(&twice, &[], &["card", "gpu"]).contains("and no other"));
    }

    #[test]
    fn a_domain_keeps_its_own_and_gets_none_that_another_has_a_part_of() {
        let named = [("gpu", "1:0.0"), ("gpu", "2:0.0"), ("gpu", "2:0.1"), ("gpu", "3:0.0")];
        assert_eq!(given(&named, &[("3:0.0", "own")], &["gpu"]), "0000:03:00.0");
        assert_eq!(
            given(&named, &[("2:0.1", "other")], &["gpu", "gpu"]),
            "0000:01:00.0 0000:03:00.0"
        );
        assert!(given(&named, &[], &["nic"]).contains("this host has none"));
    }
}
