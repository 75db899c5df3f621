//! Finds what a user means by a name.

use std::collections::BTreeSet;

use anyhow::{Context, bail};
use nodeboot_api::{Key, VolumeId};
use nodeboot_machine::Identity;

use crate::status_store::HostState;

pub fn instance(now: &HostState, name: &str) -> anyhow::Result<Identity> {
    find_instance(now, name)?.with_context(|| {
        format!("there is no instance {name} on this host\nhint: `nodeboot get` lists them; `kubectl nodeboot` reaches all of a cluster's")
    })
}

/// By its own name, its domain's, or that of a NodeConfig which has no other instance here.
pub fn find_instance(now: &HostState, name: &str) -> anyhow::Result<Option<Identity>> {
    let key = Key::parse(name);
    let in_namespace =
        || now.reports.iter().filter(|(identity, _)| identity.namespace == key.namespace);
    let by_domain = now.reports.keys().filter(|identity| identity.domain() == name);
    let by_name =
        in_namespace().map(|(identity, _)| identity).filter(|identity| identity.name == key.name);
    let by_config = in_namespace().filter(|(_, report)| {
        report.instance.as_ref().is_some_and(|one| one.spec.config == key.name)
    });
    let ways: [Vec<&Identity>; 3] =
        [by_domain.collect(), by_name.collect(), by_config.map(|(identity, _)| identity).collect()];
    match ways.iter().find(|found| !found.is_empty()).map(Vec::as_slice) {
        Some([only]) => Ok(Some((*only).clone())),
        Some(several) => {
            let same_name = several.iter().all(|identity| identity.name == key.name);
            let label = |one: &&Identity| {
                if same_name { one.domain() } else { key.sibling(&one.name).to_string() }
            };
            bail!(
                "{name} could be any of {}",
                several.iter().map(label).collect::<Vec<_>>().join(", ")
            )
        }
        None => Ok(None),
    }
}

/// Among the stored volumes of any site and the `recorded` ones, by its plain or its qualified name.
pub fn volume(
    now: &HostState,
    recorded: &[VolumeId],
    name: &str,
) -> anyhow::Result<Option<VolumeId>> {
    let key = Key::parse(name);
    let all = now.volumes.iter().map(|stored| &stored.id).chain(recorded);
    let mut found: BTreeSet<_> =
        all.filter(|id| id.key() == key || Key::parse(&id.qualified_name()) == key).collect();
    if found.len() > 1 {
        let describe = |id: &&VolumeId| match recorded.contains(id) {
            true => format!("{} (this host's own)", id.qualified_name()),
            false => id.qualified_name(),
        };
        bail!("it could be any of {}", found.iter().map(describe).collect::<Vec<_>>().join(", "));
    }
    Ok(found.pop_first().cloned())
}
