//! The Ed25519 key by which the controller, or a host, is known.

use std::{fmt, str::FromStr, sync::Arc};

use aws_lc_rs::{
    hmac,
    signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey},
};
use base64::prelude::{BASE64_STANDARD, Engine};

#[derive(Clone)]
pub struct SigningKey {
    seed: [u8; 32],
    pub(crate) pair: Arc<Ed25519KeyPair>,
}

#[derive(Debug, thiserror::Error)]
#[error("a signing key is 32 bytes in base64")]
pub struct BadKey;

impl SigningKey {
    pub fn generate() -> Result<Self, BadKey> {
        let mut seed = [0; 32];
        aws_lc_rs::rand::fill(&mut seed).map_err(|_| BadKey)?;
        Self::from_seed(seed)
    }

    pub fn from_seed(seed: [u8; 32]) -> Result<Self, BadKey> {
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed).map_err(|_| BadKey)?;
        Ok(Self { seed, pair: Arc::new(pair) })
    }

    /// The private key, for storing.
    pub fn expose(&self) -> String {
        BASE64_STANDARD.encode(self.seed)
    }

    pub fn public_key(&self) -> String {
        BASE64_STANDARD.encode(self.pair.public_key())
    }

    /// The same statement always gives the same signature.
    pub fn sign(&self, statement: &str) -> String {
        BASE64_STANDARD.encode(self.pair.sign(statement.as_bytes()))
    }

    /// A secret that only this key's holder can work out, and that tells nothing of any other.
    pub fn derive(&self, purpose: &str) -> [u8; 32] {
        derive(&self.seed, purpose)
    }
}

pub(crate) fn derive(secret: &[u8], purpose: &str) -> [u8; 32] {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), purpose.as_bytes());
    std::array::from_fn(|index| tag.as_ref()[index])
}

pub fn is_signed_by(public_key: &str, statement: &str, signature: &str) -> bool {
    let [Ok(key), Ok(signature)] = [public_key, signature].map(|text| BASE64_STANDARD.decode(text))
    else {
        return false;
    };
    UnparsedPublicKey::new(&ED25519, key).verify(statement.as_bytes(), &signature).is_ok()
}

impl FromStr for SigningKey {
    type Err = BadKey;

    fn from_str(text: &str) -> Result<Self, BadKey> {
        let bytes = BASE64_STANDARD.decode(text.trim()).map_err(|_| BadKey)?;
        Self::from_seed(bytes.try_into().map_err(|_| BadKey)?)
    }
}

impl PartialEq for SigningKey {
    fn eq(&self, other: &Self) -> bool {
        self.public_key() == other.public_key()
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.public_key())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_holds_for_one_key_and_one_statement() {
        let (key, other) = (SigningKey::generate().unwrap(), SigningKey::generate().unwrap());
        let signature = key.expose().parse::<SigningKey>().unwrap().sign("yes");
        assert!(is_signed_by(&key.public_key(), "yes", &signature));
        assert!(!is_signed_by(&key.public_key(), "no", &signature));
        assert!(!is_signed_by(&other.public_key(), "yes", &signature));
        assert!(!is_signed_by("", "yes", ""));
        assert_ne!(key.derive("a"), other.derive("a"));
    }
}
