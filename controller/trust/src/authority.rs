//! Our certificate authority.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

use aws_lc_rs::signature::Ed25519KeyPair;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
};

const DAY: u64 = 24 * 60 * 60;
/// Clients are given the CA by hand, so it should outlast the site.
const AUTHORITY_LIFE: Duration = Duration::from_secs(20 * 365 * DAY);
/// What public CAs give, so no client finds it too long.
const LEAF_LIFE: Duration = Duration::from_secs(90 * DAY);
/// For clients whose clocks are behind.
const BACKDATING: Duration = Duration::from_secs(60 * 60);
/// X.509's limit on a common name.
const LONGEST_COMMON_NAME: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error("it holds no certificate in PEM")]
    Malformed,
    #[error("a certificate needs at least one name")]
    Nameless,
    #[error("the CA's key does not belong to its certificate")]
    WrongKey,
    #[error("{0}")]
    Library(#[from] rcgen::Error),
}

/// A chain, leaf first, and the leaf's private key, both in PEM. `Debug` shows neither.
#[derive(Clone, PartialEq, Eq)]
pub struct Certificate {
    pub chain: String,
    pub key: String,
}

impl fmt::Debug for Certificate {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Certificate").finish_non_exhaustive()
    }
}

impl Certificate {
    /// A server's, that is its own CA and never expires. All who have `seed` make the very same one.
    #[doc(hidden)]
    pub fn derived(seed: [u8; 32], name: &str) -> Result<Self, CertificateError> {
        let private =
            Ed25519KeyPair::from_seed_unchecked(&seed).ok().and_then(|pair| pair.to_pkcs8v1().ok());
        let key = KeyPair::try_from(private.ok_or(CertificateError::WrongKey)?.as_ref())?;
        Ok(Self {
            chain: CertificateParams::new([name.into()])?.self_signed(&key)?.pem(),
            key: key.serialize_pem(),
        })
    }
}

pub struct Authority {
    own: Certificate,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn generate(name: &str, now: SystemTime) -> Result<Self, CertificateError> {
        let mut params = describe(name, Vec::new(), now, AUTHORITY_LIFE)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = KeyPair::generate()?;
        Self::load(Certificate { chain: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    pub fn load(own: Certificate) -> Result<Self, CertificateError> {
        let key = KeyPair::from_pem(&own.key)?;
        let block = pem::parse(&own.chain).map_err(|_| CertificateError::Malformed)?;
        let (_, certificate) = x509_parser::parse_x509_certificate(block.contents())
            .map_err(|_| CertificateError::Malformed)?;
        if certificate.public_key().raw != key.subject_public_key_info() {
            return Err(CertificateError::WrongKey);
        }
        Ok(Self { issuer: Issuer::from_ca_cert_pem(&own.chain, key)?, own })
    }

    /// Store both parts for `load`, and publish `chain` to clients.
    pub fn certificate(&self) -> &Certificate {
        &self.own
    }

    /// A new key and a server's certificate for these host names and IP addresses.
    pub fn issue(
        &self,
        names: &[String],
        now: SystemTime,
    ) -> Result<Certificate, CertificateError> {
        self.issue_for(ExtendedKeyUsagePurpose::ServerAuth, names, now)
    }

    /// A new key and a client's certificate.
    pub fn issue_client(
        &self,
        name: &str,
        now: SystemTime,
    ) -> Result<Certificate, CertificateError> {
        self.issue_for(ExtendedKeyUsagePurpose::ClientAuth, &[name.to_owned()], now)
    }

    fn issue_for(
        &self,
        purpose: ExtendedKeyUsagePurpose,
        names: &[String],
        now: SystemTime,
    ) -> Result<Certificate, CertificateError> {
        let first = names.first().ok_or(CertificateError::Nameless)?;
        let mut params = describe(first, names.to_vec(), now, LEAF_LIFE)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![purpose];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let chain = params.signed_by(&key, &self.issuer)?.pem();
        Ok(Certificate { chain, key: key.serialize_pem() })
    }
}

fn describe(
    subject: &str,
    names: Vec<String>,
    now: SystemTime,
    life: Duration,
) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(names)?;
    let subject: String = subject.chars().take(LONGEST_COMMON_NAME).collect();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, subject);
    (params.not_before, params.not_after) = ((now - BACKDATING).into(), (now + life).into());
    Ok(params)
}
