//! `tunnel`

use std::path::PathBuf;

use nodeboot_api::Span;
use nodeboot_proxy::Target;
use nodeboot_relay::{TUNNEL_LINGER, TunnelEnd};
use nodeboot_trust::Did;

use super::did::Token;

#[derive(clap::Args)]
pub struct Tunnel {
    /// The Exposure's status.address, or just its host if that address is https
    url: String,
    /// For a guarded Exposure: a key that `did new` made
    #[arg(long, env = "NODEBOOT_KEY", value_name = "FILE", requires = "audience")]
    key: Option<PathBuf>,
    /// Its status.audience
    #[arg(long, env = "NODEBOOT_AUDIENCE", value_name = "DID", requires = "key")]
    audience: Option<String>,
    /// A did:web or did:plc whose document has the key
    #[arg(long, env = "NODEBOOT_ISSUER", value_name = "DID")]
    issuer: Option<Did>,
    /// Trust the CAs in this PEM file, besides the system's
    #[arg(long, env = "NODEBOOT_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Connect here, where DNS does not lead to the relay
    #[arg(long, env = "NODEBOOT_DIAL", value_name = "HOST[:PORT]")]
    dial: Option<String>,
    /// Once input has ended, stop after this much silence from a subscriber that knows no half-close
    #[arg(long, env = "NODEBOOT_LINGER", value_name = "TIME", default_value_t = Span(TUNNEL_LINGER))]
    linger: Span,
}

impl Tunnel {
    pub fn run(self) -> anyhow::Result<()> {
        let url = if self.url.contains("://") { self.url } else { format!("https://{}", self.url) };
        let target = self
            .dial
            .iter()
            .try_fold(Target::of_url(&url)?.0, |target, dial| target.dialling(dial))?;
        let token = self
            .key
            .zip(self.audience)
            .map(|(key, audience)| Token::brief(key, audience, self.issuer).sign());
        let (token, dialer) =
            (token.transpose()?, crate::options::dialer(self.ca_file.as_deref())?);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (input, output) = (tokio::io::stdin(), tokio::io::stdout());
        let outcome = runtime.block_on(nodeboot_relay::tunnel_with_linger(
            &dialer,
            &target,
            token.as_deref(),
            input,
            output,
            self.linger.0,
        ));
        // A read of standard input cannot be cancelled.
        runtime.shutdown_background();
        if outcome? == TunnelEnd::TimedOut {
            eprintln!(
                "note: closed after {} of silence, as the subscriber cannot be told that input has ended\nhint: if the service needs longer to answer, raise --linger",
                self.linger
            );
        }
        Ok(())
    }
}
