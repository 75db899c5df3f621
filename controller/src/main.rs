//! The controller: feeds the planner from watches and applies its writes.

mod cluster;
mod run;
mod view;
mod watches;

use std::{io::Write, process::ExitCode};

use anyhow::Context;
use clap::Parser;

/// Runs NodeConfigs as VMs on the hosts of a Kubernetes cluster.
#[derive(Parser)]
#[command(name = "nodeboot-controller", version)]
enum Command {
    /// Run the controller, in a pod or with $KUBECONFIG
    Run,
    /// Print the custom resource definitions, for `kubectl apply -f -`
    Crds,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let command = Command::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    let outcome = match command {
        Command::Run => run::run().await,
        Command::Crds => print_crds(),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn print_crds() -> anyhow::Result<()> {
    let yaml = serde_saphyr::to_string_multiple(&nodeboot_api::crds())?;
    std::io::stdout().write_all(yaml.as_bytes()).context("cannot print the definitions")
}
