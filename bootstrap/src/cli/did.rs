//! `did new` and `did token`

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::Context;
use nodeboot_api::Span;
use nodeboot_trust::{Claims, Curve, Did, DidKey};

use super::print;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a key, and print its DID for auth.allowedDIDs
    New {
        /// Keep the key in this new file [default: print it, under its DID]
        #[arg(long, env = "NODEBOOT_KEY", value_name = "FILE")]
        key: Option<PathBuf>,
        /// secp256k1, p256 or ed25519
        #[arg(long, env = "NODEBOOT_CURVE", default_value = "secp256k1")]
        curve: Curve,
    },
    /// Print a token for `Authorization: Bearer`
    Token(Token),
}

#[derive(clap::Args)]
pub struct Token {
    /// A key that `did new` made
    #[arg(long, env = "NODEBOOT_KEY", value_name = "FILE")]
    key: PathBuf,
    /// The Exposure's status.audience
    #[arg(long, env = "NODEBOOT_AUDIENCE", value_name = "DID")]
    audience: String,
    /// How long it is good for
    #[arg(long, env = "NODEBOOT_LIFETIME", value_name = "TIME", default_value = "5m")]
    lifetime: Span,
    /// The one XRPC method that it is good for [default: any path]
    #[arg(long, env = "NODEBOOT_METHOD", value_name = "NSID")]
    method: Option<String>,
    /// A did:web or did:plc whose document has the key [default: the key's own DID]
    #[arg(long, env = "NODEBOOT_ISSUER", value_name = "DID")]
    issuer: Option<Did>,
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::New { key: path, curve } => new(path.as_deref(), curve),
            Self::Token(token) => print(&token.sign()?),
        }
    }
}

fn new(path: Option<&Path>, curve: Curve) -> anyhow::Result<()> {
    let key = DidKey::generate(curve)?;
    let text = format!("# {}\n{}", key.did(), key.to_pem());
    let Some(path) = path else { return print(&text) };
    let file = File::options().write(true).create_new(true).mode(0o600).open(path);
    let written =
        file.and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_all()));
    written.with_context(|| format!("cannot write {}", path.display()))?;
    print(key.did().as_str())
}

impl Token {
    /// Just long enough to open one connection with.
    pub fn brief(key: PathBuf, audience: String, issuer: Option<Did>) -> Self {
        Self { key, audience, lifetime: Span::seconds(60), method: None, issuer }
    }

    pub fn sign(self) -> anyhow::Result<String> {
        let read = || anyhow::Ok(fs::read_to_string(&self.key)?.parse::<DidKey>()?);
        let key = read().with_context(|| format!("cannot use {}", self.key.display()))?;
        let issuer = self.issuer.unwrap_or_else(|| key.did());
        let claims = Claims::new(issuer, &self.audience, SystemTime::now(), self.lifetime.0);
        Ok(self
            .method
            .iter()
            .fold(claims, |claims, method| claims.for_method(method))
            .sign(&key)?)
    }
}
