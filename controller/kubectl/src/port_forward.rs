//! `port-forward`. Each connection is a session of its own.

use std::{net::IpAddr, num::NonZeroU16, str::FromStr};

use anyhow::{Context, bail};
use futures::{StreamExt, stream};
use nodeboot_access::SessionRequest;
use nodeboot_api::Key;
use nodeboot_terminal::print;
use tokio::{
    io::{sink, stdin, stdout},
    net::{TcpListener, TcpStream},
};

use crate::{cluster::Cluster, instances::unless_closed};

/// A namespace's share of a host's sessions. Further callers wait.
const MOST_CONNECTIONS: usize = 64;

#[derive(clap::Args)]
pub struct PortForward {
    instance: String,
    /// With nothing before the colon, any free local port
    #[arg(required = true, value_name = "[LOCAL:]PORT")]
    ports: Vec<Ports>,
    /// Listen on this address
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    address: IpAddr,
    /// Join standard input and output to the one port, as ssh's ProxyCommand
    #[arg(long, conflicts_with = "address")]
    stdio: bool,
}

#[derive(Clone, Copy)]
struct Ports {
    local: u16,
    remote: u16,
}

impl FromStr for Ports {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (local, remote) = text.split_once(':').unwrap_or((text, text));
        match (if local.is_empty() { Ok(0) } else { local.parse() }, remote.parse::<NonZeroU16>()) {
            (Ok(local), Ok(remote)) => Ok(Self { local, remote: remote.get() }),
            _ => Err("write ports from 1 to 65535, as in 80, 8080:80 or :80"),
        }
    }
}

impl PortForward {
    pub fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        cluster.runtime.block_on(async {
            let instance = cluster.instance(&self.instance).await?;
            match self.ports[..] {
                [Ports { remote, .. }] if self.stdio => {
                    on_stdio(cluster, &instance, remote).await.context(self.instance)
                }
                _ if self.stdio => bail!("--stdio takes one port"),
                _ => self.listen(cluster, &instance).await,
            }
        })
    }

    async fn listen(&self, cluster: &Cluster, instance: &Key) -> anyhow::Result<()> {
        let mut listeners = Vec::new();
        for &Ports { local, remote } in &self.ports {
            let listener = TcpListener::bind((self.address, local))
                .await
                .with_context(|| format!("cannot listen on port {local}"))?;
            print(&format!("Forwarding from {} -> {remote}", listener.local_addr()?))?;
            listeners.push(stream::poll_fn(move |context| {
                listener.poll_accept(context).map(|caller| Some((caller, remote)))
            }));
        }
        let serve = async |(caller, port): (std::io::Result<(TcpStream, _)>, u16)| {
            let carry = async {
                let (mut caller, _) = caller?;
                caller.set_nodelay(true)?;
                let (input, output) = caller.split();
                cluster
                    .open(instance, &SessionRequest::PortForward(port))
                    .await?
                    .run(input, output, sink())
                    .await
            };
            if let Err(error) = unless_closed(carry.await) {
                eprintln!("error: {}: {error:#}", self.instance);
            }
        };
        stream::select_all(listeners).for_each_concurrent(MOST_CONNECTIONS, serve).await;
        Ok(())
    }
}

async fn on_stdio(cluster: &Cluster, instance: &Key, port: u16) -> anyhow::Result<()> {
    let mut session = cluster.open(instance, &SessionRequest::PortForward(port)).await?;
    session.ends_with_output = true;
    unless_closed(session.run(stdin(), stdout(), sink()).await).map(drop)
}
