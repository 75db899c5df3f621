//! Fills and tends a host's image cache, with or without a daemon running.

mod cluster;
mod meter;
mod pull;
mod tend;
mod warm;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand, ValueEnum};
use nodeboot_images::Cache;
use nodeboot_terminal::{DataDir, Documentation};

/// Fetches, verifies and unpacks OS images into nodeboot's cache.
#[derive(Parser)]
#[command(name = "nodeboot-images", version)]
struct Arguments {
    #[command(flatten)]
    data_dir: DataDir,
    /// How to print the result
    #[arg(short, long, global = true, env = "NODEBOOT_OUTPUT", default_value = "table")]
    output: Output,
    #[command(flatten)]
    fetch: nodeboot_images::FetchOptions,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Fetch one image and print the path of the ready disk
    Pull(Box<pull::Pull>),
    /// Fetch every image and init file that some NodeConfigs and Applications name
    Warm(warm::Warm),
    /// Show what is cached
    List,
    /// Read every entry back, and set aside any that is damaged
    Verify,
    /// Remove entries that are not in use, the least recently used first
    Gc(tend::Gc),
    /// Let gc remove an entry that was pulled with --pin
    Unpin { digest: String },
    #[command(flatten)]
    Documentation(Documentation),
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Output {
    Table,
    Json,
}

impl Output {
    fn print(
        self,
        json: &impl serde::Serialize,
        text: impl FnOnce() -> String,
    ) -> anyhow::Result<()> {
        nodeboot_terminal::print(&if self == Self::Json {
            serde_json::to_string_pretty(json)?
        } else {
            text()
        })
    }
}

fn main() -> ExitCode {
    let Arguments { data_dir: DataDir { data_dir }, output, fetch, command } = Arguments::parse();
    // QEMU runs as a user of its own, who must be able to enter the data folder.
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let cache = Cache::at(&data_dir);
    let outcome = match command {
        Command::Pull(pull) => pull.run(&cache, &fetch, output),
        Command::Warm(warm) => warm.run(&cache, &fetch, output),
        Command::List => tend::list(&cache, output),
        Command::Verify => tend::verify(&cache, output),
        Command::Gc(gc) => gc.run(&cache, output),
        Command::Unpin { digest } => cache.unpin(&digest).map_err(Into::into),
        Command::Documentation(command) => command.run(Arguments::command()),
    };
    outcome.map_or_else(nodeboot_terminal::fail, |()| ExitCode::SUCCESS)
}
