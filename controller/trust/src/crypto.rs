//! The work that needs randomness, behind a trait so that its callers can be pure.

use std::time::SystemTime;

use crate::{Authority, Certificate, CertificateError};

pub trait Crypto {
    /// Encrypts for one host's public key.
    fn seal(&self, host_key: &str, plaintext: &[u8]) -> Result<String, String>;

    fn new_authority(&self, name: &str, now: SystemTime) -> Result<Certificate, CertificateError>;

    /// A server's certificate, with a new key.
    fn issue(
        &self,
        authority: &Certificate,
        names: &[String],
        now: SystemTime,
    ) -> Result<Certificate, CertificateError>;
}

/// Takes its randomness from the operating system.
pub struct SystemCrypto;

impl Crypto for SystemCrypto {
    fn seal(&self, host_key: &str, plaintext: &[u8]) -> Result<String, String> {
        crate::seal(host_key, plaintext).map_err(|error| error.to_string())
    }

    fn new_authority(&self, name: &str, now: SystemTime) -> Result<Certificate, CertificateError> {
        Ok(Authority::generate(name, now)?.certificate().clone())
    }

    fn issue(
        &self,
        authority: &Certificate,
        names: &[String],
        now: SystemTime,
    ) -> Result<Certificate, CertificateError> {
        Authority::load(authority.clone())?.issue(names, now)
    }
}
