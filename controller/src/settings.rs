//! The flags of `run`, and what the planner is told because of them.

use std::net::SocketAddr;

use anyhow::Context;
use kube::Config;
use nodeboot_api::Span;
use nodeboot_plan::{JoinPoint, SiteSettings, Snapshot};
use nodeboot_terminal::Planning;
use nodeboot_trust::SigningKey;
use rustls::{pki_types::CertificateDer, server::ParsedCertificate};
use sha2::{Digest, Sha256};
use url::Url;

pub const DEFAULT_NAMESPACE: &str = nodeboot_plan::Cluster::DEFAULT_NAMESPACE;

#[derive(clap::Args)]
pub struct Settings {
    /// Holds the controller's key and the Leases. It is created if it is missing
    #[arg(long, env = "NODEBOOT_NAMESPACE", value_name = "NAME", default_value = DEFAULT_NAMESPACE)]
    pub namespace: String,
    /// The API server, as VMs reach it for joinCluster [default: the kubeconfig's; none in a pod]
    #[arg(long, env = "NODEBOOT_JOIN_ENDPOINT", value_name = "URL", value_parser = https)]
    join_endpoint: Option<Url>,
    /// After this long with no heartbeat, a host's instances turn Unknown
    #[arg(long, env = "NODEBOOT_HOST_SILENCE", value_name = "TIME", default_value = "40s", value_parser = long_enough)]
    host_silence: Span,
    /// After this long a silence, onHostLoss: Replace makes them anew elsewhere
    #[arg(long, env = "NODEBOOT_HOST_LOSS", value_name = "TIME", default_value = "5m", value_parser = long_enough)]
    host_loss: Span,
    #[command(flatten)]
    planning: Planning,
    /// Serve the aggregated API for `kubectl nodeboot` here
    #[arg(long, env = "NODEBOOT_ACCESS_ADDRESS", value_name = "IP:PORT")]
    pub access_address: Option<SocketAddr>,
    /// Serve /metrics, /healthz and /readyz here
    #[arg(long, env = "NODEBOOT_METRICS_ADDRESS", value_name = "IP:PORT")]
    pub metrics_address: Option<SocketAddr>,
}

pub fn https(text: &str) -> Result<Url, &'static str> {
    text.parse().ok().filter(|url: &Url| url.scheme() == "https").ok_or("write https://HOST[:PORT]")
}

/// Any shorter, and a controller's own short deafness could pass for a host's silence.
fn long_enough(text: &str) -> Result<Span, String> {
    Some(text.parse()?).filter(|span| *span >= Span::seconds(10)).ok_or("the least is 10s".into())
}

impl Settings {
    pub fn join_point(&self, config: &Config) -> anyhow::Result<Option<JoinPoint>> {
        // A pod's way to the API server is a Service address, which a VM cannot reach before it joins.
        let own = || {
            https(&config.cluster_url.to_string()).ok().filter(|_| config.root_cert_file.is_none())
        };
        let Some(url) = self.join_endpoint.clone().or_else(own) else { return Ok(None) };
        let hash = |der: &Vec<u8>| {
            let key = ParsedCertificate::try_from(&CertificateDer::from(&der[..]))?
                .subject_public_key_info();
            Ok::<_, rustls::Error>(format!("sha256:{}", hex::encode(Sha256::digest(key))))
        };
        let ca_hashes = config.root_cert.iter().flatten().map(hash).collect::<Result<_, _>>();
        let port = url.port_or_known_default().unwrap_or_default();
        Ok(Some(JoinPoint {
            endpoint: format!("{}:{port}", url.host_str().unwrap_or_default()),
            url: url.as_str().trim_end_matches('/').to_owned(),
            ca: ca_of(config),
            ca_hashes: ca_hashes.context("cannot read the cluster's CA")?,
        }))
    }

    /// The planner's snapshot, before anything is listed.
    pub fn empty_snapshot(
        &self,
        site: String,
        key: SigningKey,
        join: Option<JoinPoint>,
    ) -> Snapshot {
        let (silence, loss) = (self.host_silence.0, self.host_loss.0);
        let cluster =
            nodeboot_plan::Cluster { namespace: self.namespace.clone(), key, silence, loss, join };
        let mut snapshot = Snapshot::new(SiteSettings {
            site,
            // A relative path starts at a host's --file-root.
            application_image: self.planning.application_image("".as_ref()),
            relays: self.planning.relays(),
            overlay_pool: Some(self.planning.overlay_pool()),
            cluster: Some(cluster),
            ..SiteSettings::default()
        });
        snapshot.kubernetes.privileged = Some([].into());
        snapshot
    }
}

/// The API server's CAs, as PEM.
pub fn ca_of(config: &Config) -> String {
    let all = config.root_cert.iter().flatten().map(|der| pem::Pem::new("CERTIFICATE", &der[..]));
    let style = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    all.map(|one| pem::encode_config(&one, style)).collect()
}
