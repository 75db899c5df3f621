//! When a certificate counts, and when to replace it.

use std::time::SystemTime;

use x509_parser::pem::Pem;

use crate::CertificateError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Validity {
    pub not_before: SystemTime,
    pub not_after: SystemTime,
}

impl Validity {
    /// Of the first certificate in the PEM text.
    pub fn of(chain: &str) -> Result<Self, CertificateError> {
        let mut blocks = Pem::iter_from_buffer(chain.as_bytes()).map_while(Result::ok);
        let block = blocks.find(|block| block.label == "CERTIFICATE");
        let block = block.ok_or(CertificateError::Malformed)?;
        let certificate = block.parse_x509().map_err(|_| CertificateError::Malformed)?;
        let validity = certificate.validity();
        Ok(Self {
            not_before: validity.not_before.to_datetime().into(),
            not_after: validity.not_after.to_datetime().into(),
        })
    }

    pub fn covers(&self, now: SystemTime) -> bool {
        (self.not_before..=self.not_after).contains(&now)
    }

    /// Two thirds in, which leaves a month of a leaf's life to ride out an outage.
    pub fn renew_at(&self) -> SystemTime {
        let life = self.not_after.duration_since(self.not_before).unwrap_or_default();
        self.not_after - life / 3
    }
}
