//! What a download must be, from the request's hash, checksum file and signature.

use std::{fs::File, path::Path};

use nodeboot_api::{Cause, Checksum, Digest, Reason, Source};

use crate::{Request, checksums, origin::Origins, signature::Keyring};

/// As far as that is known before the bytes come.
#[derive(Default)]
pub(crate) struct Expected {
    pub digest: Option<Digest>,
    /// A detached signature that is still to be checked against the bytes themselves.
    pub signature: Option<(Keyring, Vec<u8>)>,
}

impl Expected {
    pub fn of(request: &Request, origins: &Origins) -> Result<Self, Cause> {
        let Request { checksum, signed, .. } = request;
        let read = |what: &str, source: &Source| {
            origins.read_small(source).map_err(|cause| cause.about(format!("{what} {source}")))
        };
        let mut expected = Self { digest: request.known_digest().cloned(), signature: None };
        let mut clear_signed_by = None;
        if let Some(by) = signed {
            let keys = Keyring::parse(&by.keys)?;
            match &by.signature {
                Some(url) => expected.signature = Some((keys, read("signature", url)?)),
                None => clear_signed_by = Some(keys),
            }
        }
        match checksum {
            Some(Checksum::File(url)) if expected.digest.is_none() || signed.is_some() => {
                let file = expected.authenticate(read("checksum file", url)?, clear_signed_by);
                let listed = file.and_then(|file| checksums::find(&file, url, &request.source));
                let listed = listed.map_err(|cause| cause.about(format!("checksum file {url}")))?;
                if let Some(earlier) =
                    expected.digest.replace(listed.clone()).filter(|d| *d != listed)
                {
                    let message =
                        format!("this revision is held to {earlier}, and {url} now gives {listed}");
                    return Err(Cause::new(Reason::HashMismatch, message));
                }
            }
            _ if clear_signed_by.is_some() => {
                let message =
                    "give the URL of a signature, or a clear-signed checksum file as the hash";
                return Err(Cause::new(Reason::SignatureInvalid, message));
            }
            _ => {}
        }
        Ok(expected)
    }

    /// Gives the part of a checksum file that counts.
    fn authenticate(
        &mut self,
        file: Vec<u8>,
        clear_signed_by: Option<Keyring>,
    ) -> Result<Vec<u8>, Cause> {
        if let Some(keys) = clear_signed_by {
            return keys.open_clear_signed(&file);
        }
        // A detached signature that is not the checksum file's must be the image's.
        if let Some((keys, signature)) = &self.signature
            && keys.signs(signature, || Ok(&file[..]))?
        {
            self.signature = None;
        }
        Ok(file)
    }

    pub fn check_signature(&self, download: &Path) -> Result<(), Cause> {
        let Some((keys, signature)) = &self.signature else { return Ok(()) };
        keys.check_detached(signature, || File::open(download))
    }
}
