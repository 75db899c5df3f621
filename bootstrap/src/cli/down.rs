//! `down`

use std::path::{Path, PathBuf};

use anyhow::bail;
use nodeboot_api::{DeletionPolicy, Key, Kind, LeaseState, Object, VolumePhase};

use super::{client::Client, outcome::RelatedObjects, print, progress::Progress, read_manifests};
use crate::protocol::{Reply, Request};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true))]
pub struct Down {
    /// NodeConfigs or Applications, as NAME or NAMESPACE/NAME
    #[arg(value_name = "NAME", group = "what")]
    names: Vec<String>,
    /// Remove all that this manifest or folder declares
    #[arg(short, long, env = "NODEBOOT_FILENAME", value_name = "FILE", num_args = 1.., group = "what")]
    filename: Vec<PathBuf>,
}

impl Down {
    pub fn run(self, data_dir: &Path) -> anyhow::Result<()> {
        let in_files =
            if self.names.is_empty() { read_manifests(&self.filename)? } else { Vec::new() };
        let Reply::Objects(before) = Client::ask(data_dir, &Request::Get)?.next()? else {
            bail!("the daemon gave no list")
        };
        let by_name = self
            .names
            .iter()
            .map(|name| find(&before, &Key::parse(name)))
            .collect::<Result<Vec<_>, _>>()?;
        let objects: Vec<(Kind, Key)> =
            in_files.iter().chain(by_name).map(|one| (one.kind(), one.key())).collect();
        let Removal { deleted, left } = remove(data_dir, objects.clone())?;
        let before = RelatedObjects::of(before, &deleted);
        for config in before
            .configs
            .iter()
            .filter(|one| one.settings().deletion_policy == DeletionPolicy::Orphan)
        {
            eprintln!(
                "note: the VMs of {} run on as orphans; `up` adopts them and `purge` destroys them",
                Key::of(config)
            );
        }
        for object in &left {
            let Object::NodeVolume(volume) = object else { continue };
            let is_released =
                volume.status.as_ref().is_some_and(|status| status.phase == VolumePhase::Released);
            if is_released
                && before.instances.iter().any(|one| Key::of(one) == volume.id().instance)
            {
                eprintln!(
                    "note: volume {0} is kept; `nodeboot purge {0}` deletes it",
                    object.key()
                );
            }
        }
        let in_use = RelatedObjects::of(left, &deleted).networks;
        let verdict = |object: &(Kind, Key)| match object {
            (Kind::NodeNetwork, key) if in_use.iter().any(|one| Key::of(one) == *key) => {
                "goes once no NodeConfig uses it"
            }
            _ if deleted.contains(object) => "removed",
            _ => "was not there",
        };
        let lines =
            objects.iter().map(|object| format!("{} {} {}\n", object.0, object.1, verdict(object)));
        print(&lines.collect::<String>())
    }
}

pub struct Removal {
    /// Those that were there.
    deleted: Vec<(Kind, Key)>,
    left: Vec<Object>,
}

pub fn remove(data_dir: &Path, objects: Vec<(Kind, Key)>) -> anyhow::Result<Removal> {
    let mut client = Client::ask(data_dir, &Request::Delete { objects })?;
    let Reply::Deleted(deleted) = client.next()? else {
        bail!("the daemon did not say what it removes")
    };
    Ok(Removal { left: wait(client, &deleted)?, deleted })
}

fn find<'a>(objects: &'a [Object], key: &Key) -> anyhow::Result<&'a Object> {
    let is_named = |one: &&Object| {
        matches!(one.kind(), Kind::NodeConfig | Kind::Application) && one.key() == *key
    };
    match objects.iter().filter(is_named).collect::<Vec<_>>()[..] {
        [Object::NodeConfig(one)] if one.is_a_bake() && one.metadata.owner_references.is_some() => {
            bail!("{key} bakes for another NodeConfig; change or remove that one")
        }
        [one] if one.is_generated() => {
            bail!("{key} is a service of an Application; remove it there")
        }
        [one] => Ok(one),
        [] => bail!(
            "there is no NodeConfig {key} and no such Application, and nothing was removed\nhint: `nodeboot get` lists them"
        ),
        _ => bail!("{key} is both a NodeConfig and an Application; use -f"),
    }
}

/// Gives the objects that are left once the NodeConfigs, and the volumes that go with them, are gone.
fn wait(mut client: Client, deleted: &[(Kind, Key)]) -> anyhow::Result<Vec<Object>> {
    let mut progress = Progress::default();
    while let Reply::Objects(objects) = client.next()? {
        let related = RelatedObjects::of(objects.clone(), deleted);
        progress.show(&related.instances);
        let is_going = |object: &Object| match object {
            Object::NodeVolume(volume) => {
                let is_in_use =
                    volume.status.as_ref().is_some_and(|status| status.phase == VolumePhase::InUse);
                volume.metadata.deletion_timestamp.is_some() && !is_in_use
            }
            // The host is about to say that no VM has these addresses.
            Object::NodeNetwork(network) => {
                network.metadata.deletion_timestamp.is_some()
                    && network.leases().iter().all(|lease| lease.state == LeaseState::Held)
            }
            _ => false,
        };
        let mut remaining =
            related.configs.iter().filter(|config| config.metadata.deletion_timestamp.is_some());
        if remaining.next().is_none() && !objects.iter().any(is_going) {
            return Ok(objects);
        }
    }
    bail!("the daemon stopped reporting")
}
