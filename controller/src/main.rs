//! The controller: feeds the planner from watches and applies its writes.

mod chores;
mod cluster;
mod election;
mod enroll;
mod monitor;
mod relay;
mod run;
mod settings;
mod table;
mod term;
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
    Run(Box<settings::Settings>),
    /// Print the custom resource definitions, for `kubectl apply -f -`
    Crds,
    /// Make a host's account, and print the kubeconfig for its daemon
    Enroll(enroll::Enroll),
    /// Run a relay for Exposures in ingress mode. It needs no cluster
    Relay(relay::Relay),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let command = Command::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    let outcome = match command {
        Command::Run(settings) => run::run(*settings).await,
        Command::Relay(relay) => relay.run().await,
        Command::Crds => print(&nodeboot_api::crds()),
        Command::Enroll(enroll) => enroll.run().await.and_then(|kubeconfig| print(&[kubeconfig])),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn print(documents: &[impl serde::Serialize]) -> anyhow::Result<()> {
    let yaml = serde_saphyr::to_string_multiple(documents)?;
    std::io::stdout().write_all(yaml.as_bytes()).context("cannot print the result")
}
