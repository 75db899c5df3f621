//! Gives the same answer to the same question, so that two plans can be compared.

use std::{cell::RefCell, collections::BTreeMap, time::SystemTime};

use nodeboot_api::digest_of;
use nodeboot_trust::{Certificate, CertificateError, Crypto, SystemCrypto};

type Issued = Result<Certificate, CertificateError>;

pub struct RepeatableCrypto {
    pub seal: fn(&str, &[u8]) -> String,
    issued: RefCell<BTreeMap<String, Certificate>>,
}

impl Default for RepeatableCrypto {
    fn default() -> Self {
        Self { seal: |key, text| digest_of([key.as_bytes(), text]), issued: RefCell::default() }
    }
}

impl RepeatableCrypto {
    fn once(&self, request: String, make: impl FnOnce() -> Issued) -> Issued {
        let mut issued = self.issued.borrow_mut();
        let certificate = issued.get(&request).cloned().map_or_else(make, Ok)?;
        issued.insert(request, certificate.clone());
        Ok(certificate)
    }
}

impl Crypto for RepeatableCrypto {
    fn seal(&self, host_key: &str, plaintext: &[u8]) -> Result<String, String> {
        Ok((self.seal)(host_key, plaintext))
    }

    fn new_authority(&self, name: &str, now: SystemTime) -> Issued {
        self.once(format!("{name} {now:?}"), || SystemCrypto.new_authority(name, now))
    }

    fn issue(&self, authority: &Certificate, names: &[String], now: SystemTime) -> Issued {
        let request = format!("{} {names:?} {now:?}", authority.chain);
        self.once(request, || SystemCrypto.issue(authority, names, now))
    }
}
