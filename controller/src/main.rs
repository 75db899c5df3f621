//! The controller: feeds the planner from watches and applies its writes.

mod access;
mod actions;
mod cascade;
mod cluster;
mod election;
mod enroll;
mod kcp;
mod leader;
mod monitor;
mod queues;
mod relay;
mod request;
mod run;
mod settings;
mod table;
mod unenroll;
mod unreadable;
mod view;
mod watches;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, builder::FalseyValueParser};
use nodeboot_terminal::Documentation;

/// Runs NodeConfigs as VMs on the hosts of a Kubernetes cluster.
#[derive(Parser)]
#[command(name = "nodeboot-controller", version)]
enum Command {
    /// Run the controller, in a pod or with $KUBECONFIG
    Run(Box<settings::Settings>),
    /// Print the custom resource definitions, for `kubectl apply -f -`
    Crds {
        /// Print them as kcp's APIResourceSchemas
        #[arg(long, env = "NODEBOOT_KCP", value_parser = FalseyValueParser::new())]
        kcp: bool,
    },
    /// Make a host's account, and print the kubeconfig for its daemon
    Enroll(enroll::Enroll),
    /// Revoke a host, and remove what `enroll` made for it
    Unenroll(unenroll::Unenroll),
    /// Run a relay for Exposures in ingress mode. It needs no cluster
    Relay(relay::Relay),
    #[command(flatten)]
    Documentation(Documentation),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    nodeboot_terminal::exit_on_panic();
    let command = Command::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    let outcome = match command {
        Command::Run(settings) => run::run(*settings).await,
        Command::Relay(relay) => relay.run().await,
        Command::Crds { kcp: false } => print(&nodeboot_api::crds()),
        Command::Crds { kcp: true } => {
            print(&Vec::from_iter(nodeboot_api::crds().iter().map(kcp::schema)))
        }
        Command::Documentation(command) => command.run(Command::command()),
        Command::Enroll(enroll) => enroll.run().await.and_then(|kubeconfig| print(&[kubeconfig])),
        Command::Unenroll(host) => {
            host.run().await.and_then(|done| nodeboot_terminal::print(&done))
        }
    };
    outcome.map_or_else(nodeboot_terminal::fail, |()| ExitCode::SUCCESS)
}

fn print(documents: &[impl serde::Serialize]) -> anyhow::Result<()> {
    nodeboot_terminal::print(&serde_saphyr::to_string_multiple(documents)?)
}
