//! The host daemon, and the commands that talk to it.
//!
//! Each module uses only those that are declared before it. A test checks that.

mod cause;
mod durable;
mod excerpt;
mod options;
mod protocol;
mod sharing;
mod status_store;

mod context;
mod fetch;
mod job;

mod instance;

mod host;

mod daemon;

mod cli;

use std::process::ExitCode;

fn main() -> ExitCode {
    nodeboot_terminal::exit_on_panic();
    cli::run().unwrap_or_else(nodeboot_terminal::fail)
}
