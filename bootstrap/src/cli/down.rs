//! `down`

use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use nodeboot_api::{DeletionPolicy, Key, Kind, Object, VolumePhase};

use super::{client::Client, outcome::Scene, print, progress::Progress, read_manifests};
use crate::protocol::{Reply, Request};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true))]
pub struct Down {
    /// NodeConfigs, as NAME or NAMESPACE/NAME
    #[arg(value_name = "NAME", group = "what")]
    names: Vec<String>,
    /// Remove all that this manifest or folder declares
    #[arg(short, long, env = "NODEBOOT_FILENAME", value_name = "FILE", num_args = 1.., group = "what")]
    filename: Vec<PathBuf>,
}

impl Down {
    pub fn run(self, data_dir: &Path) -> anyhow::Result<()> {
        let objects: Vec<(Kind, Key)> = match &self.names[..] {
            [] => {
                read_manifests(&self.filename)?.iter().map(|one| (one.kind(), one.key())).collect()
            }
            names => names.iter().map(|name| (Kind::NodeConfig, Key::parse(name))).collect(),
        };
        let Reply::Objects(before) = Client::ask(data_dir, &Request::Get)?.next()? else {
            bail!("the daemon gave no list")
        };
        for (kind, key) in objects.iter().filter(|_| !self.names.is_empty()) {
            let exists = before.iter().any(|one| (one.kind(), &one.key()) == (*kind, key));
            ensure!(
                exists,
                "there is no NodeConfig {key}, and nothing was removed\nhint: `nodeboot get` lists them"
            );
        }
        let mut client = Client::ask(data_dir, &Request::Delete { objects: objects.clone() })?;
        let Reply::Deleted(deleted) = client.next()? else {
            bail!("the daemon did not say what it removes")
        };
        let configs: Vec<Key> = deleted
            .iter()
            .filter(|(kind, _)| *kind == Kind::NodeConfig)
            .map(|(_, key)| key.clone())
            .collect();
        let before = Scene::of(before, &configs);
        let left = wait(client, &configs)?;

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
        let verdict = |object| if deleted.contains(object) { "removed" } else { "was not there" };
        let lines =
            objects.iter().map(|object| format!("{} {} {}\n", object.0, object.1, verdict(object)));
        print(&lines.collect::<String>())
    }
}

/// Gives the objects that are left once the NodeConfigs, and the volumes that go with them, are gone.
fn wait(mut client: Client, configs: &[Key]) -> anyhow::Result<Vec<Object>> {
    let mut progress = Progress::default();
    while let Reply::Objects(objects) = client.next()? {
        let scene = Scene::of(objects.clone(), configs);
        progress.show(&scene.instances);
        let is_going = |object: &Object| match object {
            Object::NodeVolume(volume) => {
                let is_in_use =
                    volume.status.as_ref().is_some_and(|status| status.phase == VolumePhase::InUse);
                volume.metadata.deletion_timestamp.is_some() && !is_in_use
            }
            _ => false,
        };
        let mut remaining =
            scene.configs.iter().filter(|config| config.metadata.deletion_timestamp.is_some());
        if remaining.next().is_none() && !objects.iter().any(is_going) {
            return Ok(objects);
        }
    }
    bail!("the daemon stopped reporting")
}
