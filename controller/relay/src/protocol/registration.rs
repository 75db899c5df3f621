//! A subscriber's proof that it holds its key now.

use bytes::Bytes;
use nodeboot_trust::{Did, DidKey, KeyError};
use serde::{Deserialize, Serialize};

use super::frame::in_base64;

/// The relay's reply to a request for one.
#[derive(Debug, Serialize, Deserialize)]
pub struct Nonce {
    #[serde(with = "in_base64")]
    pub nonce: Bytes,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "$type", rename = "com.fedproxy.temp.xrpc.registration")]
pub struct Registration {
    key: Did,
    #[serde(with = "in_base64")]
    nonce: Bytes,
    signatures: Vec<Signature>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Signature {
    key: Did,
    #[serde(with = "in_base64")]
    signature: Bytes,
}

impl Registration {
    pub fn sign(key: &DidKey, Nonce { nonce }: Nonce) -> Result<Self, KeyError> {
        let signature = Signature { key: key.did(), signature: key.sign(&nonce)?.into() };
        Ok(Self { key: key.did(), nonce, signatures: vec![signature] })
    }

    /// The nonce, if `did` is both the registration's key and its signer.
    pub fn nonce_signed_by(&self, did: &Did) -> Option<&[u8]> {
        let own = self.signatures.iter().find(|signature| signature.key == *did)?;
        (self.key == *did && did.key()?.signed(&self.nonce, &own.signature)).then_some(&*self.nonce)
    }
}
