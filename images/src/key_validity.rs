//! When an OpenPGP key may sign, by its own newest self-signatures. The library leaves that to us.

use pgp::{
    composed::SignedPublicKey,
    packet::{PublicKey, PublicSubkey, Signature, SignatureType},
    types::{KeyDetails, Tag},
};

/// Times are seconds since 1970.
pub(crate) struct Validity {
    created: i64,
    expires: Option<i64>,
    revoked: bool,
}

impl Validity {
    /// `copies` are all that the keyring has of this key.
    pub fn of_primary(
        key: &PublicKey,
        copies: &[&SignedPublicKey],
        certificates: &[Signature],
    ) -> Self {
        let details = || copies.iter().map(|copy| &copy.details);
        let direct = details().flat_map(|one| &one.direct_signatures);
        let direct = direct.filter(|signature| signature.verify_key(key).is_ok());
        let certifications = details().flat_map(|one| &one.users).flat_map(|user| {
            user.signatures.iter().filter(|signature| {
                signature.typ() != Some(SignatureType::CertRevocation)
                    && signature.verify_certification(key, Tag::UserId, &user.id).is_ok()
            })
        });
        let revokes = |one: &Signature| {
            one.typ() == Some(SignatureType::KeyRevocation) && one.verify_key(key).is_ok()
        };
        // One that comes with the key is not verified, as a designated revoker may have made it.
        let revoked = details().any(|one| !one.revocation_signatures.is_empty())
            || certificates.iter().any(revokes);
        Self::new(key, lifetime(direct).or_else(|| lifetime(certifications)), revoked)
    }

    pub fn of_subkey(key: &PublicSubkey, primary: &PublicKey, copies: &[&SignedPublicKey]) -> Self {
        let subkeys = copies.iter().flat_map(|copy| &copy.public_subkeys);
        let signatures = subkeys.filter(|one| one.key == *key).flat_map(|one| &one.signatures);
        let revokes = |one: &Signature| one.typ() == Some(SignatureType::SubkeyRevocation);
        let revoked = signatures.clone().any(revokes);
        let bindings = signatures.filter(|one| one.verify_subkey_binding(primary, key).is_ok());
        Self::new(key, lifetime(bindings), revoked)
    }

    fn new(key: &impl KeyDetails, lifetime: Option<u32>, revoked: bool) -> Self {
        let created = i64::from(key.created_at().as_secs());
        Self { created, expires: lifetime.map(|seconds| created + i64::from(seconds)), revoked }
    }

    pub fn ends(&self) -> bool {
        self.revoked || self.expires.is_some()
    }

    /// A signature outlives its key's expiry, as a release outlives it. None outlives a revocation.
    pub fn admit(&self, signature: &Signature, name: &str) -> Result<(), String> {
        let made = made(signature).ok_or("the signature has no date")?;
        match self.expires {
            _ if self.revoked => Err(format!("it is signed by {name}, which is revoked")),
            _ if made < self.created => {
                Err(format!("the signature is dated {}, before {name} was made", date(made)))
            }
            Some(end) if made >= end => Err(format!(
                "it was signed at {}, after {name} expired at {}\nhint: if the key was renewed, give its current export",
                date(made),
                date(end)
            )),
            _ => Ok(()),
        }
    }
}

/// A signature may give an end of its own.
pub(crate) fn unexpired(signature: &Signature, now: i64) -> Result<(), String> {
    let lifetime = signature.signature_expiration_time().and_then(|time| time.as_secs());
    match made(signature).zip(lifetime).map(|(made, seconds)| made + i64::from(seconds)) {
        Some(end) if now >= end => Err(format!("the signature expired at {}", date(end))),
        _ => Ok(()),
    }
}

/// What the newest of them gives the key.
fn lifetime<'a>(self_signatures: impl Iterator<Item = &'a Signature>) -> Option<u32> {
    self_signatures.max_by_key(|one| made(one))?.key_expiration_time()?.as_secs()
}

fn made(signature: &Signature) -> Option<i64> {
    signature.created().map(|time| time.as_secs().into())
}

fn date(seconds: i64) -> jiff::Timestamp {
    jiff::Timestamp::from_second(seconds).unwrap_or_default()
}
