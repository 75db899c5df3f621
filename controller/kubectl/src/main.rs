//! `kubectl nodeboot`. It talks to nothing but the API server.

mod cluster;
mod complete;
mod instances;
mod port_forward;
mod replace;
mod rollout;
mod sessions;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use cluster::{Cluster, Connection};
use nodeboot_access::commands::{InstanceCommand, operate};
use nodeboot_api::{MoveMode, MoveOptions};
use nodeboot_terminal::Documentation;

/// Reach a cluster's VMs from a workstation.
#[derive(Parser)]
#[command(name = "kubectl-nodeboot", version)]
struct Arguments {
    #[command(flatten)]
    connection: Connection,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Instance(InstanceCommand),
    /// Forward local ports, or standard input and output, to an instance
    PortForward(port_forward::PortForward),
    /// Make an instance's VM anew; its volumes stay
    Replace(replace::Replace),
    /// Move an instance, with its disks, to another host
    Move {
        instance: String,
        /// It needs a privileged namespace [default: the scheduler's choice]
        #[arg(long, value_name = "HOST")]
        to: Option<String>,
        /// Auto, Live or Cold
        #[arg(long, default_value = "Auto", value_parser = mode)]
        mode: MoveMode,
    },
    /// Follow, list or undo a NodeConfig's roll-outs
    #[command(subcommand)]
    Rollout(rollout::Rollout),
    /// Print what the last of these words could be, for kubectl's completion
    #[command(hide = true)]
    Complete {
        #[arg(last = true)]
        words: Vec<String>,
    },
    #[command(flatten)]
    Documentation(Documentation),
}

fn mode(text: &str) -> Result<MoveMode, &'static str> {
    let mut all = [MoveMode::Auto, MoveMode::Live, MoveMode::Cold].into_iter();
    all.find(|mode| mode.as_str().eq_ignore_ascii_case(text)).ok_or("write Auto, Live or Cold")
}

fn main() -> ExitCode {
    nodeboot_terminal::exit_on_panic();
    run(Arguments::parse()).unwrap_or_else(nodeboot_terminal::fail)
}

fn run(Arguments { connection, command }: Arguments) -> anyhow::Result<ExitCode> {
    let cluster = || Cluster::connect(connection);
    match command {
        Command::Instance(command) => return command.run(&cluster()?),
        Command::PortForward(command) => command.run(&cluster()?),
        Command::Replace(command) => command.run(&cluster()?),
        Command::Move { instance, to, mode } => {
            let mut options = MoveOptions::default();
            (options.to, options.mode) = (to, mode);
            operate(&cluster()?, instance, None, |spec| spec.relocate = Some(options))
        }
        Command::Rollout(command) => command.run(&cluster()?),
        Command::Complete { words } => complete::run(Arguments::command(), &words),
        Command::Documentation(command) => command.run(Arguments::command()),
    }?;
    Ok(ExitCode::SUCCESS)
}
