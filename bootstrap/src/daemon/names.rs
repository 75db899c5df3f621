//! Finds what a user means by a name.

use anyhow::bail;
use nodeboot_api::{Key, VolumeId};
use nodeboot_machine::Identity;

use crate::host::Snapshot;

/// By its own name, its domain's, or that of a NodeConfig which has no other instance here.
pub fn instance(now: &Snapshot, name: &str) -> anyhow::Result<Identity> {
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
        Some([only]) => Ok((*only).clone()),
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
        None => bail!("there is no instance {name} on this host\nhint: `nodeboot get` lists them"),
    }
}

/// The stored volumes that go by this name, of any site.
pub fn volumes(now: &Snapshot, name: &str) -> Vec<VolumeId> {
    let key = Key::parse(name);
    now.volumes.iter().map(|stored| &stored.id).filter(|id| id.key() == key).cloned().collect()
}
