//! The command line.

mod bake;
mod changes;
mod client;
mod did;
mod doctor;
mod down;
mod get;
mod instances;
mod launch;
mod outcome;
mod progress;
mod shutdown;
mod systemd;
mod tunnel;
mod up;
mod wait;

use std::{path::PathBuf, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use client::Client;
use nodeboot_access::commands::InstanceCommand;
use nodeboot_api::{Object, manifest};
use nodeboot_terminal::{DataDir, Documentation, print, table};

use crate::{daemon::Daemon, options::HostOptions, protocol::Request};

/// Declare a node; get a verified, running, reachable VM.
#[derive(Parser)]
#[command(name = "nodeboot", version)]
struct Arguments {
    #[command(flatten)]
    data_dir: DataDir,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Bring up what some manifests declare, and wait for it
    Up(up::Up),
    /// Remove NodeConfigs and Applications, with their VMs and Exposures
    Down(down::Down),
    /// Show objects and their status
    Get(get::Get),
    /// Validate manifests and print what `up` would do
    Check(up::Check),
    /// Run a NodeConfig's `bake`, write the image to a file, and print its SHA-256
    Bake(bake::Bake),
    #[command(flatten)]
    Instance(InstanceCommand),
    /// Make an instance's VM anew; its volumes stay
    Replace(up::Replace),
    /// Destroy an orphaned VM, or delete a volume and its data
    Purge {
        #[arg(value_name = "ORPHAN|VOLUME")]
        name: String,
    },
    /// Say whether this host is fit, and what to do if not
    Doctor(HostOptions),
    /// Make keys and tokens for guarded Exposures
    #[command(subcommand)]
    Did(did::Command),
    /// Join standard input and output to a TCP service behind a relay, as ssh's ProxyCommand
    Tunnel(tunnel::Tunnel),
    /// Run this host's VMs, for itself and for a cluster
    Daemon(Daemon),
    /// Shut every VM down, as nodeboot-guests.service does when the host shuts down
    #[command(hide = true)]
    ShutdownGuests(shutdown::ShutdownGuests),
    /// One of the daemon's long tasks, which it gives on standard input
    #[command(hide = true)]
    Job,
    #[command(flatten)]
    Documentation(Documentation),
}

pub fn run() -> anyhow::Result<ExitCode> {
    let matches = Arguments::command().get_matches();
    let Arguments { data_dir: DataDir { data_dir }, command } =
        Arguments::from_arg_matches(&matches)?;
    let own = matches.subcommand().map_or(&matches, |(_, own)| own);
    match command {
        Command::Up(up) => up.run(&data_dir, own),
        Command::Bake(bake) => bake.run(&data_dir, own),
        Command::Down(down) => down.run(&data_dir),
        Command::Get(get) => get.run(&data_dir),
        Command::Check(check) => check.run(&data_dir),
        Command::Instance(command) => return command.run(&instances::ThisHost(&data_dir)),
        Command::Job => crate::job::run(),
        Command::Replace(replace) => replace.run(&data_dir),
        Command::Purge { name } => {
            Client::ask(&data_dir, &Request::Purge { name: name.clone() })?.finish()?;
            print(&format!("{name} purged"))
        }
        Command::Doctor(options) => doctor::run(&data_dir, &options),
        Command::Did(command) => command.run(),
        Command::Tunnel(tunnel) => tunnel.run(),
        Command::Documentation(command) => command.run(Arguments::command()),
        Command::Daemon(daemon) => daemon.run(&data_dir),
        Command::ShutdownGuests(command) => command.run(),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn read_manifests(paths: &[PathBuf]) -> anyhow::Result<Vec<Object>> {
    let manifests = manifest::read(paths)?;
    manifests.notes.iter().for_each(|note| eprintln!("note: {note}"));
    anyhow::ensure!(
        !manifests.objects.is_empty(),
        "the files hold no NodeConfig, Application, Exposure, NodeNetwork, NodeOperation, Secret or ConfigMap"
    );
    Ok(manifests.objects)
}
