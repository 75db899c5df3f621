//! The host daemon, and the commands that talk to it.

mod cli;
mod daemon;
mod durable;
mod excerpt;
mod fetch;
mod host;
mod instance;
mod options;
mod protocol;
mod sharing;

use std::process::ExitCode;

fn main() -> ExitCode {
    nodeboot_terminal::exit_on_panic();
    cli::run().unwrap_or_else(nodeboot_terminal::fail)
}
