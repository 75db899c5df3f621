//! `backup`, `backups` and `restore`.

use std::{
    io::{self, IsTerminal},
    path::Path,
};

use anyhow::{Context, bail, ensure};
use clap::builder::FalseyValueParser;
use indicatif::{ProgressBar, ProgressStyle};
use nodeboot_api::Backup;
use nodeboot_api::{
    BackupRef, ConditionType, Key, NodeOperationSpec, Object, OperationPhase, RestoreOptions,
};

use super::{client::Client, print, table};
use crate::protocol::{Reply, Request};

#[derive(clap::Args)]
pub struct Restore {
    instance: String,
    /// Its id, as `nodeboot backups` lists it
    #[arg(long, env = "NODEBOOT_BACKUP", value_name = "ID", default_value = "latest")]
    backup: BackupRef,
    /// Overwrite the volumes without asking
    #[arg(short, long, env = "NODEBOOT_YES", value_parser = FalseyValueParser::new())]
    yes: bool,
}

impl Restore {
    pub fn run(self, data_dir: &Path) -> anyhow::Result<()> {
        let Self { instance, backup, yes } = self;
        if !yes {
            let question = format!(
                "This overwrites the volumes of {instance} with backup {backup}, and restarts its VM."
            );
            ensure!(io::stdin().is_terminal(), "{question}\nhint: to go on, add --yes");
            eprint!("{question} Go on? [y/N] ");
            let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
            ensure!(
                matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"),
                "nothing was changed"
            );
        }
        let (mut spec, mut options) = (NodeOperationSpec::default(), RestoreOptions::default());
        options.backup = Some(backup);
        (spec.instance, spec.restore) = (instance, Some(options));
        operate(data_dir, spec)
    }
}

pub fn back_up(data_dir: &Path, instance: String) -> anyhow::Result<()> {
    let mut spec = NodeOperationSpec::default();
    (spec.instance, spec.backup) = (instance, Some(<_>::default()));
    operate(data_dir, spec)
}

fn operate(data_dir: &Path, spec: NodeOperationSpec) -> anyhow::Result<()> {
    let instance = spec.instance.clone();
    let mut client = Client::ask(data_dir, &Request::Operate(spec))?;
    let Reply::Text(name) = client.next()? else { bail!("the daemon made no operation") };
    let style = ProgressStyle::with_template("{prefix:20} {bar:30} {pos:>3}% {wide_msg}")?;
    let bar = ProgressBar::new(100).with_style(style).with_prefix(instance.clone());
    loop {
        let Reply::Objects(objects) = client.next()? else { continue };
        let status = objects.into_iter().find_map(|object| match object {
            Object::NodeOperation(one) if Key::of(&*one) == Key::parse(&name) => {
                Some(one.status.unwrap_or_default())
            }
            _ => None,
        });
        let status = status.context("it was cancelled")?;
        bar.set_position(status.progress.into());
        bar.set_message(status.message.clone());
        if status.phase.is_finished() {
            bar.finish_and_clear();
            let cause =
                status.conditions.cause(ConditionType::Complete).context("it gives no reason")?;
            ensure!(status.phase == OperationPhase::Succeeded, cause.about(instance));
            return print(&format!("{instance}: {}", cause.message));
        }
    }
}

pub fn list(data_dir: &Path, name: String) -> anyhow::Result<()> {
    let Reply::Backups(backups) = Client::ask(data_dir, &Request::Backups { name })?.next()? else {
        bail!("the daemon gave no list")
    };
    let row = |Backup { instance, info, volumes, is_clean, .. }| {
        let volumes = Vec::from_iter(volumes.iter().map(|(name, size)| format!("{name} ({size})")))
            .join(", ");
        let state = if is_clean { "clean" } else { "crash-consistent" };
        vec![info.id, instance.to_string(), info.time.0.to_string(), state.into(), volumes]
    };
    print(&table(
        &["BACKUP", "INSTANCE", "TIME", "STATE", "VOLUMES"],
        Vec::from_iter(backups.into_iter().map(row)),
    ))
}
