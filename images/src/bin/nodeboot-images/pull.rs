//! `pull`

use std::{fs, path::PathBuf};

use anyhow::Context;
use nodeboot_api::{Checksum, Credentials, Source};
use nodeboot_images::{Cache, Content, FetchOptions, Pulled, Request, Requester, Signed};
use serde_json::{Value, json};

use crate::{
    Output,
    meter::{Meter, Retry},
};

#[derive(clap::Args)]
pub struct Pull {
    /// An https, http, gs, s3, oci or docker URL, or a file
    url: Source,
    /// The download's SHA-256 or SHA-512, or the URL of a checksum file
    #[arg(long, env = "NODEBOOT_HASH")]
    hash: Option<Checksum>,
    /// The path of the disk to take from an archive, in place of its boot disk
    #[arg(long, env = "NODEBOOT_MEMBER", value_name = "PATH", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    member: Option<String>,
    /// Keep it from gc until `unpin`
    #[arg(long, env = "NODEBOOT_PIN", value_parser = clap::builder::FalseyValueParser::new())]
    pin: bool,
    /// Demand an OpenPGP signature by a public key in this file
    #[arg(long, env = "NODEBOOT_KEYRING", value_name = "FILE")]
    keyring: Option<PathBuf>,
    /// The detached signature of the checksum file or of the image
    #[arg(long, env = "NODEBOOT_SIGNATURE", value_name = "URL", requires = "keyring")]
    signature: Option<Source>,
    #[command(flatten)]
    retry: Retry,
    #[command(flatten)]
    login: Login,
}

#[derive(clap::Args)]
pub struct Login {
    /// A credential, named as in a secretRef's Secret. Other users can see it; prefer a file
    #[arg(long, env = "NODEBOOT_CREDENTIAL", value_name = "KEY=VALUE", hide_env_values = true)]
    credential: Vec<String>,
    /// A credential, read from a file
    #[arg(long, env = "NODEBOOT_CREDENTIAL_FILE", value_name = "KEY=FILE", value_delimiter = ',')]
    credential_file: Vec<String>,
}

impl Login {
    pub fn credentials(&self) -> anyhow::Result<Credentials> {
        let mut credentials = Credentials::default();
        for pair in &self.credential {
            let (key, value) = pair.split_once('=').context("--credential takes KEY=VALUE")?;
            credentials.0.insert(key.into(), value.into());
        }
        for pair in &self.credential_file {
            let (key, path) = pair.split_once('=').context("--credential-file takes KEY=FILE")?;
            let value = fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
            credentials.0.insert(key.into(), value);
        }
        Ok(credentials)
    }
}

impl Pull {
    pub fn run(self, cache: &Cache, options: &FetchOptions, output: Output) -> anyhow::Result<()> {
        let read = |path: PathBuf| {
            fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
        };
        let keys = self.keyring.map(read).transpose()?;
        let request = Request {
            content: Content::Image,
            source: self.url.anchored(&std::env::current_dir()?),
            checksum: self.hash,
            resolved: None,
            signed: keys.map(|keys| Signed { keys, signature: self.signature }),
            member: self.member,
            credentials: self.login.credentials()?,
            requester: Requester::Seeder,
        };
        let pulled = Meter::new(self.retry).pull(cache, options, &request)?;
        if self.pin {
            pulled.entry.pin()?;
        }
        output.print(&describe(&request, &pulled), || pulled.entry.path().display().to_string())
    }
}

pub fn describe(request: &Request, Pulled { entry, verified, downloaded }: &Pulled) -> Value {
    json!({
        "source": request.source.to_string(),
        "member": request.member,
        "digest": entry.digest,
        "path": entry.path().to_string_lossy(),
        "format": entry.disk().map(|disk| disk.format),
        "virtualSize": entry.disk().map(|disk| disk.virtual_size),
        "verified": verified,
        "downloaded": downloaded,
    })
}
