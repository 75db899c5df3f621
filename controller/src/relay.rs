//! `relay`: lets callers reach Exposures whose hosts take no inbound connection.

use std::{fs, net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::Context;
use clap::builder::FalseyValueParser;
use nodeboot_api::Size;
use nodeboot_proxy::{Limits, raise_descriptor_limit};
use nodeboot_relay::RelaySettings;
use nodeboot_trust::{AllowList, Certificate};

use crate::run::stop_signal;

/// Kubernetes swaps a mounted Secret's files by a link, which no watch on them would notice.
const READ_CERTIFICATE_EVERY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Relay {
    /// Where subscribers and callers connect
    #[arg(long, env = "NODEBOOT_LISTEN", value_name = "IP:PORT")]
    listen: SocketAddr,
    /// The name that subscribers dial. Each is served at LABEL.NAME
    #[arg(long, env = "NODEBOOT_DOMAIN", value_name = "NAME")]
    domain: String,
    /// A subscriber to let in, as in an Exposure's status.ingress.did [default: any]
    #[arg(long, env = "NODEBOOT_ALLOW", value_name = "DID", value_delimiter = ',')]
    allow: Vec<String>,
    /// Serve TLS with this chain, for NAME and *.NAME. It is read again when it changes
    #[arg(long, env = "NODEBOOT_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, env = "NODEBOOT_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Speak JSON mode only, as is needed behind a proxy that parses WebSocket frames
    #[arg(long, env = "NODEBOOT_JSON_ONLY", value_parser = FalseyValueParser::new())]
    json_only: bool,
    /// How many subscribers to take
    #[arg(long, env = "NODEBOOT_MAX_SUBSCRIBERS", value_name = "COUNT", default_value = "1024")]
    max_subscribers: usize,
    /// How many connections to take
    #[arg(long, env = "NODEBOOT_MAX_CONNECTIONS", value_name = "COUNT", default_value_t = Limits::default().connections)]
    max_connections: usize,
    /// How many of them from one address. Raise it behind a load balancer
    #[arg(long, env = "NODEBOOT_MAX_CONNECTIONS_PER_ADDRESS", value_name = "COUNT", default_value_t = Limits::default().connections_per_address)]
    max_connections_per_address: usize,
    /// The largest frame of JSON mode
    #[arg(long, env = "NODEBOOT_MAX_FRAME_SIZE", value_name = "SIZE", default_value = "32Mi")]
    max_frame_size: Size,
}

impl Relay {
    pub async fn run(self) -> anyhow::Result<()> {
        let subscribers = if self.allow.is_empty() {
            tracing::warn!("anybody may subscribe; name subscribers with --allow");
            AllowList::anybody()
        } else {
            AllowList::parse(&self.allow).context("cannot use --allow")?
        };
        let (mut served, stop) = (self.certificate()?, stop_signal()?);
        let (connections, connections_per_address) =
            (self.max_connections, self.max_connections_per_address);
        raise_descriptor_limit();
        let relay = nodeboot_relay::Relay::start(RelaySettings {
            certificate: served.clone(),
            most_subscribers: self.max_subscribers,
            longest_frame: self.max_frame_size.0.try_into()?,
            binary_mode: !self.json_only,
            limits: Limits { connections, connections_per_address, ..Limits::default() },
            ..RelaySettings::new(self.listen, &self.domain, subscribers)
        })?;
        tracing::info!("relaying for {} at {}", self.domain, relay.address());
        let reload = async {
            while served.is_some() {
                tokio::time::sleep(READ_CERTIFICATE_EVERY).await;
                if let Ok(Some(new)) = self.certificate()
                    && served.replace(new.clone()).as_ref() != Some(&new)
                {
                    match relay.set_certificate(&new) {
                        Ok(()) => tracing::info!("serving a new certificate"),
                        Err(error) => tracing::warn!("{error}; the one before stays"),
                    }
                }
            }
            std::future::pending().await
        };
        tokio::select! {
        () = reload => {}
        () = stop => {}
        }
        relay.stop().await;
        Ok(())
    }

    fn certificate(&self) -> anyhow::Result<Option<Certificate>> {
        let read = |path: &PathBuf| {
            fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let Some((chain, key)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref()) else {
            return Ok(None);
        };
        Ok(Some(Certificate { chain: read(chain)?, key: read(key)? }))
    }
}
