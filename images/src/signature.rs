//! Checks OpenPGP signatures against the keys that a user gave.

use std::io::{self, Read};

use nodeboot_api::{Cause, Reason};
use pgp::{
    composed::{CleartextSignedMessage, Deserializable, DetachedSignature, SignedPublicKey},
    crypto::hash::HashAlgorithm,
    packet::{Signature, SignatureType},
    types::VerifyingKey,
};

const KEY_BLOCK: &str = "-----BEGIN PGP PUBLIC KEY BLOCK-----";

pub(crate) struct Keyring(Vec<SignedPublicKey>);

fn invalid(why: impl std::fmt::Display) -> Cause {
    Cause::new(Reason::SignatureInvalid, why)
}

impl Keyring {
    /// Reads a binary keyring, or any number of armoured blocks.
    pub fn parse(bytes: &[u8]) -> Result<Self, Cause> {
        let text = String::from_utf8_lossy(bytes);
        let mut blocks: Vec<&[u8]> =
            text.match_indices(KEY_BLOCK).map(|(start, _)| text[start..].as_bytes()).collect();
        blocks.extend(blocks.is_empty().then_some(bytes));
        let unreadable = |error| invalid(format!("the keys are not OpenPGP public keys: {error}"));
        let mut keys = Vec::new();
        for block in blocks {
            for key in SignedPublicKey::from_reader_many(block).map_err(unreadable)?.0 {
                keys.push(key.map_err(unreadable)?);
            }
        }
        keys.retain(|key| key.details.revocation_signatures.is_empty());
        if keys.is_empty() {
            return Err(invalid("no key is given that is not revoked"));
        }
        Ok(Self(keys))
    }

    /// The text inside a clear-signed file. What stands around it is no part of the result.
    pub fn open_clear_signed(&self, file: &[u8]) -> Result<Vec<u8>, Cause> {
        let text = String::from_utf8_lossy(file);
        let start = text.find("-----BEGIN PGP SIGNED MESSAGE-----").ok_or_else(|| {
            invalid("it is not clear-signed\nhint: give the URL of its detached signature")
        })?;
        let (message, _) = CleartextSignedMessage::from_string(&text[start..])
            .map_err(|error| invalid(format!("its signature cannot be read: {error}")))?;
        let signed = message.signed_text();
        self.check(message.signatures(), || Ok(signed.as_bytes()))?;
        Ok(signed.into())
    }

    pub fn check_detached<R: Read>(
        &self,
        signature: &[u8],
        data: impl Fn() -> io::Result<R>,
    ) -> Result<(), Cause> {
        let signatures = DetachedSignature::from_reader_many(signature)
            .and_then(|(all, _)| all.map(|one| Ok(one?.signature)).collect::<Result<Vec<_>, _>>())
            .map_err(|error| invalid(format!("the signature cannot be read: {error}")))?;
        self.check(&signatures, data)
    }

    fn check<R: Read>(
        &self,
        signatures: &[Signature],
        data: impl Fn() -> io::Result<R>,
    ) -> Result<(), Cause> {
        let sound: Vec<&Signature> = signatures.iter().filter(|one| is_sound(one)).collect();
        if sound.is_empty() {
            return Err(invalid("it has no signature made with SHA-2 or SHA-3"));
        }
        let by = |key: &SignedPublicKey, signature: &Signature| {
            let mut subkeys = key.public_subkeys.iter().filter(|subkey| {
                let revokes = |one: &Signature| one.typ() == Some(SignatureType::SubkeyRevocation);
                !subkey.signatures.iter().any(revokes)
                    && subkey.verify_bindings(&key.primary_key).is_ok()
            });
            is_by(key, signature, &data) || subkeys.any(|subkey| is_by(subkey, signature, &data))
        };
        if self.0.iter().any(|key| sound.iter().any(|signature| by(key, signature))) {
            return Ok(());
        }
        let issuers = sound.iter().flat_map(|signature| signature.issuer_key_id());
        let issuers: Vec<String> = issuers.map(ToString::to_string).collect();
        Err(invalid(format!(
            "no given key signed these bytes; the signature names key {}",
            issuers.join(", ")
        )))
    }
}

fn is_by<R: Read>(
    key: &impl VerifyingKey,
    signature: &Signature,
    data: impl Fn() -> io::Result<R>,
) -> bool {
    data().is_ok_and(|data| signature.verify(key, data).is_ok())
}

/// Whether it is a signature over a document, with a hash that cannot be forged.
fn is_sound(signature: &Signature) -> bool {
    use HashAlgorithm::{Sha3_256, Sha3_512, Sha224, Sha256, Sha384, Sha512};
    matches!(signature.typ(), Some(SignatureType::Binary | SignatureType::Text))
        && matches!(
            signature.hash_alg(),
            Some(Sha224 | Sha256 | Sha384 | Sha512 | Sha3_256 | Sha3_512)
        )
}
