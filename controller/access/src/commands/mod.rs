//! The commands for one VM: their flags, their questions and their output.

mod console;
mod progress;
mod top;

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
};

use anyhow::ensure;
use clap::builder::FalseyValueParser;
pub use console::attach;
use nodeboot_api::{Backup, BackupRef, NodeOperationSpec, RestoreOptions};
use nodeboot_terminal::{print, table};
pub use progress::Progress;

use crate::{LogOptions, Usage};

/// Where the VMs are: on this host, or in a cluster.
pub trait Instances {
    /// The first three use standard input and output.
    fn logs(&self, instance: String, options: LogOptions) -> anyhow::Result<()>;
    fn exec(&self, instance: String, command: Vec<String>) -> anyhow::Result<u8>;
    fn console(&self, instance: String) -> anyhow::Result<()>;
    /// Waits for its end, and gives its message.
    fn operate(&self, spec: NodeOperationSpec, progress: &Progress) -> anyhow::Result<String>;
    fn backups(&self, name: String) -> anyhow::Result<Vec<Backup>>;
    fn usage(&self) -> anyhow::Result<Vec<Usage>>;
}

#[derive(clap::Subcommand)]
pub enum InstanceCommand {
    /// Print an instance's init output
    Logs {
        instance: String,
        #[command(flatten)]
        options: LogOptions,
    },
    /// Run a command in an instance, through its guest agent
    Exec {
        instance: String,
        #[arg(last = true, required = true)]
        command: Vec<String>,
    },
    /// Attach to an instance's serial console; Ctrl-] leaves
    Console { instance: String },
    /// Show what each VM uses
    Top,
    /// Shut an instance down until `start`
    Stop { instance: String },
    /// Start an instance that was stopped
    Start { instance: String },
    /// Shut an instance down, and start it again
    Restart { instance: String },
    /// Back an instance's volumes up now
    Backup { instance: String },
    /// List the backups of an instance, or of a NodeConfig's
    Backups { name: String },
    /// Replace an instance's volumes with those of a backup
    Restore {
        instance: String,
        /// Its id, as `backups` lists it
        #[arg(long, env = "NODEBOOT_BACKUP", value_name = "ID", default_value = "latest")]
        backup: BackupRef,
        /// Overwrite the volumes without asking
        #[arg(short, long, env = "NODEBOOT_YES", value_parser = FalseyValueParser::new())]
        yes: bool,
    },
}

impl InstanceCommand {
    pub fn run(self, site: &impl Instances) -> anyhow::Result<ExitCode> {
        let plain = || Some(<_>::default());
        match self {
            Self::Logs { instance, options } => site.logs(instance, options),
            Self::Exec { instance, command } => return Ok(site.exec(instance, command)?.into()),
            Self::Console { instance } => site.console(instance),
            Self::Top => top::run(site),
            Self::Stop { instance } => {
                operate(site, instance, Some("stopped"), |spec| spec.stop = plain())
            }
            Self::Start { instance } => {
                operate(site, instance, Some("started"), |spec| spec.start = plain())
            }
            Self::Restart { instance } => {
                operate(site, instance, Some("restarted"), |spec| spec.restart = plain())
            }
            Self::Backup { instance } => {
                operate(site, instance, None, |spec| spec.backup = plain())
            }
            Self::Backups { name } => print_backups(site.backups(name)?),
            Self::Restore { instance, backup, yes } => {
                if !yes {
                    confirm(&format!(
                        "This overwrites the volumes of {instance} with backup {backup}, and restarts its VM."
                    ))?;
                }
                let mut options = RestoreOptions::default();
                options.backup = Some(backup);
                operate(site, instance, None, |spec| spec.restore = Some(options))
            }
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Prints `done`, or else the operation's own message.
pub fn operate(
    site: &impl Instances,
    instance: String,
    done: Option<&str>,
    describe: impl FnOnce(&mut NodeOperationSpec),
) -> anyhow::Result<()> {
    let mut spec = NodeOperationSpec::default();
    spec.instance.clone_from(&instance);
    describe(&mut spec);
    let message = site.operate(spec, &Progress::new(&instance)?)?;
    print(
        &done.map_or_else(|| format!("{instance}: {message}"), |done| format!("{instance} {done}")),
    )
}

fn confirm(question: &str) -> anyhow::Result<()> {
    ensure!(io::stdin().is_terminal(), "{question}\nhint: to go on, add --yes");
    eprint!("{question} Go on? [y/N] ");
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
    Ok(())
}

fn print_backups(backups: Vec<Backup>) -> anyhow::Result<()> {
    let row = |Backup { instance, info, volumes, is_clean, .. }| {
        let volumes = Vec::from_iter(volumes.iter().map(|(name, size)| format!("{name} ({size})")))
            .join(", ");
        let state = if is_clean { "clean" } else { "crash-consistent" };
        vec![info.id, instance.to_string(), info.time.0.to_string(), state.into(), volumes]
    };
    print(&table(&["BACKUP", "INSTANCE", "TIME", "STATE", "VOLUMES"], backups.into_iter().map(row)))
}
