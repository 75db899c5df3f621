//! `up`, `check` and `replace`

use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail, ensure};
use clap::{ArgMatches, builder::FalseyValueParser};
use nodeboot_api::{Key, Kind, Object};
use nodeboot_plan::{Change, Effect};

use super::{
    changes::describe_all, client::Client, launch, print, read_manifests, wait::WaitOptions,
};
use crate::{
    daemon::check_without_daemon,
    instance::init::check_inline,
    options::HostOptions,
    protocol::{Reply, Request},
};

#[derive(clap::Args)]
pub struct Up {
    /// A manifest, a folder of them, or - for standard input
    #[arg(short, long, env = "NODEBOOT_FILENAME", value_name = "FILE", num_args = 1.., required = true)]
    filename: Vec<PathBuf>,
    /// Allow changes that replace a VM, and so lose its root disk
    #[arg(long, env = "NODEBOOT_REPLACE", value_parser = FalseyValueParser::new())]
    replace: bool,
    #[command(flatten)]
    wait_options: WaitOptions,
    #[command(flatten)]
    options: HostOptions,
}

impl Up {
    pub fn run(self, data_dir: &Path, matches: &ArgMatches) -> anyhow::Result<()> {
        let objects = read_manifests(&self.filename)?;
        let named: Vec<(Kind, Key)> = objects.iter().map(|one| (one.kind(), one.key())).collect();
        let client =
            Client::connect(data_dir)?.map_or_else(|| launch::launch(data_dir, matches), Ok)?;
        let mut client = client.send(&Request::Apply { objects, may_replace: self.replace })?;
        let Reply::Planned { changes, applied, options, note } = client.next()? else {
            bail!("the daemon gave no plan");
        };
        describe_all(&changes).iter().for_each(|line| eprintln!("{line}"));
        ensure!(
            applied,
            "nothing was changed, as replacing a VM loses its root disk\nhint: add --replace; volumes are kept"
        );
        if options != self.options.fingerprint() && !launch::given_options(matches).is_empty() {
            eprintln!(
                "note: the daemon that runs was started with other host and fetching options, and keeps them"
            );
        }
        if let Some(note) =
            note.filter(|_| changes.iter().any(|change| change.effect == Effect::Create))
        {
            eprintln!("note: {note}");
        }
        self.wait_options.wait_for(data_dir, client, &named)?;
        ensure_none_refused(&changes)
    }
}

fn ensure_none_refused(changes: &[Change]) -> anyhow::Result<()> {
    let refused = describe_all(changes.iter().filter(|change| change.effect == Effect::Refuse));
    ensure!(refused.is_empty(), refused.join("\n"));
    Ok(())
}

#[derive(clap::Args)]
pub struct Check {
    /// A manifest, a folder of them, or - for standard input
    #[arg(short, long, env = "NODEBOOT_FILENAME", value_name = "FILE", num_args = 1.., required = true)]
    filename: Vec<PathBuf>,
}

impl Check {
    pub fn run(self, data_dir: &Path) -> anyhow::Result<()> {
        let objects = read_manifests(&self.filename)?;
        for object in &objects {
            if let Object::NodeConfig(config) = object {
                check_inline(config)
                    .map_err(|cause| anyhow!("NodeConfig {}: {cause}", object.key()))?;
            }
        }
        let changes = match Client::connect(data_dir)? {
            None => check_without_daemon(data_dir, objects)?,
            Some(client) => match client.send(&Request::Check { objects })?.next()? {
                Reply::Planned { changes, .. } => changes,
                _ => bail!("the daemon gave no plan"),
            },
        };
        let lines = describe_all(&changes);
        print(&if lines.is_empty() { "no VM is affected".into() } else { lines.join("\n") })?;
        ensure_none_refused(&changes)
    }
}

#[derive(clap::Args)]
pub struct Replace {
    instance: String,
    #[command(flatten)]
    wait_options: WaitOptions,
}

impl Replace {
    pub fn run(self, data_dir: &Path) -> anyhow::Result<()> {
        let mut client = Client::ask(data_dir, &Request::Replace { instance: self.instance })?;
        let Reply::Text(config) = client.next()? else { bail!("the daemon named no NodeConfig") };
        self.wait_options.wait_for(data_dir, client, &[(Kind::NodeConfig, Key::parse(&config))])
    }
}
