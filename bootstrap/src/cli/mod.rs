//! The command line.

mod access;
mod backups;
mod client;
mod did;
mod doctor;
mod down;
mod get;
mod launch;
mod outcome;
mod progress;
mod shutdown;
mod systemd;
mod tunnel;
mod up;

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, builder::FalseyValueParser};
use client::Client;
use nodeboot_api::{Object, manifest};
use nodeboot_terminal::{DataDir, Documentation, print, table};

use crate::{
    daemon::Daemon,
    options::HostOptions,
    protocol::{Reply, Request},
};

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
    /// Print an instance's init output
    Logs {
        instance: String,
        /// Keep printing as it grows
        #[arg(short, long, env = "NODEBOOT_FOLLOW", value_parser = FalseyValueParser::new())]
        follow: bool,
        /// Print its serial console instead
        #[arg(long, env = "NODEBOOT_CONSOLE", value_parser = FalseyValueParser::new())]
        console: bool,
        /// Print that of the VM which it last replaced
        #[arg(long, env = "NODEBOOT_PREVIOUS", value_parser = FalseyValueParser::new())]
        previous: bool,
    },
    /// Run a command in an instance, through its guest agent
    Exec {
        instance: String,
        #[arg(last = true, required = true)]
        command: Vec<String>,
    },
    /// Attach to an instance's serial console; Ctrl-] leaves
    Console { instance: String },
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
    Restore(backups::Restore),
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
    let ask = |request, done: String| {
        Client::ask(&data_dir, &request)?.finish()?;
        print(&done)
    };
    match command {
        Command::Up(up) => up.run(&data_dir, matches.subcommand().map_or(&matches, |(_, own)| own)),
        Command::Down(down) => down.run(&data_dir),
        Command::Get(get) => get.run(&data_dir),
        Command::Check(check) => check.run(&data_dir),
        Command::Logs { instance, follow, console, previous } => {
            logs(&data_dir, &Request::Logs { instance, console, previous, follow })
        }
        Command::Exec { instance, command } => return access::exec(&data_dir, instance, &command),
        Command::Console { instance } => access::console(&data_dir, instance),
        Command::Stop { instance } => {
            ask(Request::Stop { instance: instance.clone() }, format!("{instance} stopped"))
        }
        Command::Start { instance } => {
            ask(Request::Start { instance: instance.clone() }, format!("{instance} started"))
        }
        Command::Restart { instance } => {
            ask(Request::Restart { instance: instance.clone() }, format!("{instance} restarted"))
        }
        Command::Backup { instance } => backups::back_up(&data_dir, instance),
        Command::Backups { name } => backups::list(&data_dir, name),
        Command::Restore(restore) => restore.run(&data_dir),
        Command::Job => crate::job::run(),
        Command::Replace(replace) => replace.run(&data_dir),
        Command::Purge { name } => {
            ask(Request::Purge { name: name.clone() }, format!("{name} purged"))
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

fn logs(data_dir: &Path, request: &Request) -> anyhow::Result<()> {
    let mut client = Client::ask(data_dir, request)?;
    while let Reply::Text(text) = client.next()? {
        if io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()).is_err() {
            break;
        }
    }
    Ok(())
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
