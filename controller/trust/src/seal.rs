//! Seals data to one host's key, in the age format with its post-quantum hybrid keys.

use std::str::FromStr;

use age::{pq, secrecy::ExposeSecret};

use crate::{BadKey, SigningKey, signing::derive};

#[derive(Debug, thiserror::Error)]
pub enum SealError {
    #[error("not an age key: {0}")]
    Key(String),
    #[error(transparent)]
    Seal(#[from] age::EncryptError),
    #[error("it was not sealed to this host's key: {0}")]
    Open(#[from] age::DecryptError),
}

/// Seals `plaintext` so that only the holder of `public_key` can open it.
pub fn seal(public_key: &str, plaintext: &[u8]) -> Result<String, SealError> {
    let recipient =
        pq::Recipient::from_str(public_key).map_err(|e| SealError::Key(e.to_string()))?;
    Ok(age::encrypt_and_armor(&recipient, plaintext)?)
}

/// The key that a host opens sealed data with.
pub struct HostKey(pq::Identity);

impl HostKey {
    pub fn generate() -> Self {
        Self(pq::Identity::generate())
    }

    pub fn public_key(&self) -> String {
        self.0.to_public().to_string()
    }

    /// The private key, for storing.
    pub fn expose(&self) -> String {
        self.0.to_string().expose_secret().to_owned()
    }

    /// The key that the host proves to other hosts.
    pub fn signing_key(&self) -> Result<SigningKey, BadKey> {
        SigningKey::from_seed(derive(self.expose().as_bytes(), "signing key"))
    }

    pub fn open(&self, sealed: &str) -> Result<Vec<u8>, SealError> {
        Ok(age::decrypt(&self.0, sealed.as_bytes())?)
    }
}

impl FromStr for HostKey {
    type Err = SealError;

    fn from_str(text: &str) -> Result<Self, SealError> {
        pq::Identity::from_str(text).map(Self).map_err(|e| SealError::Key(e.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_host_opens_it() {
        let host = HostKey::generate();
        let sealed = seal(&host.public_key(), b"hunter2").unwrap();
        let restarted: HostKey = host.expose().parse().unwrap();
        assert_eq!(restarted.open(&sealed).unwrap(), b"hunter2");
        assert!(matches!(HostKey::generate().open(&sealed), Err(SealError::Open(_))));
    }
}
