//! Checks OpenPGP signatures against the keys that a user gave.

use std::io::{self, Read};

use nodeboot_api::{Cause, Reason};
use pgp::{
    armor::Dearmor,
    composed::{CleartextSignedMessage, Deserializable, DetachedSignature, SignedPublicKey},
    crypto::hash::HashAlgorithm,
    packet::{Packet, PacketParser, Signature, SignatureType},
    types::{KeyDetails, VerifyingKey},
};

use crate::{failure::one_line, key_validity::Validity};

const KEY_BLOCK: &str = "-----BEGIN PGP PUBLIC KEY BLOCK-----";

pub(crate) struct Keyring {
    keys: Vec<SignedPublicKey>,
    /// The signatures of blocks that hold no key, which is how revocation certificates come.
    certificates: Vec<Signature>,
}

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
        let mut ring = Self { keys: Vec::new(), certificates: Vec::new() };
        for block in blocks {
            let before = ring.keys.len();
            for key in SignedPublicKey::from_reader_many(block).map_err(unreadable)?.0 {
                ring.keys.push(key.map_err(unreadable)?);
            }
            if ring.keys.len() == before {
                let packets = PacketParser::new(io::BufReader::new(Dearmor::new(block)));
                ring.certificates.extend(packets.map_while(|packet| match packet {
                    Ok(Packet::Signature(signature)) => Some(signature),
                    _ => None,
                }));
            }
        }
        if ring.keys.is_empty() {
            return Err(invalid("no key is given"));
        }
        Ok(ring)
    }

    /// Whether any key or subkey expires or is revoked.
    pub fn can_lapse(&self) -> bool {
        self.keys.iter().any(|key| {
            let copies = self.copies_of(key);
            let mut subkeys = key.public_subkeys.iter();
            Validity::of_primary(&key.primary_key, &copies, &self.certificates).ends()
                || subkeys
                    .any(|one| Validity::of_subkey(&one.key, &key.primary_key, &copies).ends())
        })
    }

    /// A keyring often has a key twice, as it was and as it was later renewed or revoked.
    fn copies_of(&self, key: &SignedPublicKey) -> Vec<&SignedPublicKey> {
        self.keys.iter().filter(|other| other.primary_key == key.primary_key).collect()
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
        self.check(&detached(signature)?, data)
    }

    /// False if the signature is not over this data. An error if it is, and does not count.
    pub fn signs<R: Read>(
        &self,
        signature: &[u8],
        data: impl Fn() -> io::Result<R>,
    ) -> Result<bool, Cause> {
        self.verdict(&detached(signature)?, data).transpose().map(|valid| valid.is_some())
    }

    fn check<R: Read>(
        &self,
        signatures: &[Signature],
        data: impl Fn() -> io::Result<R>,
    ) -> Result<(), Cause> {
        self.verdict(signatures, data).unwrap_or_else(|| {
            let issuers = signatures.iter().flat_map(|signature| signature.issuer_key_id());
            let issuers: Vec<String> = issuers.map(ToString::to_string).collect();
            Err(invalid(format!(
                "no given key signed these bytes; the signature names key {}",
                one_line(&issuers.join(", "), 100)
            )))
        })
    }

    /// Nothing if no key signed the data. One signature that counts is enough.
    fn verdict<R: Read>(
        &self,
        signatures: &[Signature],
        data: impl Fn() -> io::Result<R>,
    ) -> Option<Result<(), Cause>> {
        let sound: Vec<&Signature> = signatures.iter().filter(|one| is_sound(one)).collect();
        if sound.is_empty() {
            return Some(Err(invalid("it has no signature made with SHA-2 or SHA-3")));
        }
        let mut refusal = None;
        for (key, signature) in self.keys.iter().flat_map(|k| sound.iter().map(move |s| (k, *s))) {
            match self.judge(key, signature, &data) {
                Some(Ok(())) => return Some(Ok(())),
                Some(Err(why)) => refusal = Some(Err(invalid(why))),
                None => {}
            }
        }
        refusal
    }

    fn judge<R: Read>(
        &self,
        key: &SignedPublicKey,
        signature: &Signature,
        data: impl Fn() -> io::Result<R>,
    ) -> Option<Result<(), String>> {
        let primary = &key.primary_key;
        let subkey = match is_by(primary, signature, &data) {
            true => None,
            false => Some(key.public_subkeys.iter().find(|subkey| {
                is_by(*subkey, signature, &data) && subkey.verify_bindings(primary).is_ok()
            })?),
        };
        let copies = self.copies_of(key);
        let own = Validity::of_primary(primary, &copies, &self.certificates);
        let mut verdict = own.admit(signature, &format!("key {}", primary.legacy_key_id()));
        if let Some(subkey) = subkey {
            let name = format!("subkey {}", subkey.key.legacy_key_id());
            let validity = Validity::of_subkey(&subkey.key, primary, &copies);
            verdict = verdict.and_then(|()| validity.admit(signature, &name));
        }
        let now = jiff::Timestamp::now().as_second();
        Some(verdict.and_then(|()| crate::key_validity::unexpired(signature, now)))
    }
}

fn detached(bytes: &[u8]) -> Result<Vec<Signature>, Cause> {
    DetachedSignature::from_reader_many(bytes)
        .and_then(|(all, _)| all.map(|one| Ok(one?.signature)).collect())
        .map_err(|error| invalid(format!("the signature cannot be read: {error}")))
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
