//! The host's name, address and keys.

use std::{net::IpAddr, path::Path};

use anyhow::Context;
use nodeboot_trust::{HostKey, SigningKey};
use serde::{Deserialize, Serialize};

use crate::durable;

pub struct HostIdentity {
    pub name: String,
    /// The id of this host's own objects.
    pub site: String,
    pub address: IpAddr,
    pub key: HostKey,
    pub public_key: String,
    pub signing_key: SigningKey,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    site: String,
    key: String,
}

impl HostIdentity {
    /// Makes the site's id and the key on first use.
    pub fn open(data_dir: &Path, name: String, address: IpAddr) -> anyhow::Result<Self> {
        let path = data_dir.join("host.json");
        let Stored { site, key } = match durable::read(&path)? {
            Some(stored) => stored,
            None => {
                let new = Stored {
                    site: uuid::Uuid::new_v4().to_string(),
                    key: HostKey::generate().expose(),
                };
                durable::write(&path, &new)?;
                new
            }
        };
        let key: HostKey =
            key.parse().with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self {
            name,
            site,
            address,
            public_key: key.public_key(),
            signing_key: key.signing_key()?,
            key,
        })
    }
}
