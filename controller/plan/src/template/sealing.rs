//! Seals a NodeConfig's secrets to a host's key.

use nodeboot_api::{BackupTarget, Cause, Payload, Reason, Sealed};
use serde::Serialize;

use super::{Template, references};
use crate::builder::PlanBuilder;

impl Template<'_> {
    /// Where a host is to back its instance up. `earlier` is not sealed again if it is still right.
    pub fn backup(
        &self,
        builder: &PlanBuilder,
        host_key: &str,
        earlier: Option<&BackupTarget>,
    ) -> Result<Option<Box<BackupTarget>>, Cause> {
        let Some((policy, (payload, digest))) =
            self.config.settings().backup.as_ref().zip(self.resolved.backup.as_ref())
        else {
            return Ok(None);
        };
        let earlier = earlier.map(|target| &target.sealed).into_iter();
        let sealed = seal(builder, host_key, ("", digest), earlier, || payload)?;
        Ok(Some(Box::new(BackupTarget {
            repository: policy.repository.clone(),
            keep: policy.keep,
            sealed,
        })))
    }

    /// The files' credentials alone, for a host that is to run no VM of them.
    pub fn credentials(
        &self,
        builder: &PlanBuilder,
        host_key: &str,
        earlier: Option<&Sealed>,
    ) -> Result<Option<Sealed>, Cause> {
        let payload = || {
            let mut payload =
                Payload { init_file: None, variables: Vec::new(), ..self.resolved.payload.clone() };
            payload
                .containers
                .iter_mut()
                .for_each(|one| (one.command, one.variables) = <_>::default());
            payload
        };
        let needed = !self.resolved.credentials.is_empty();
        let digests = ("", self.resolved.credentials.as_str());
        needed.then(|| seal(builder, host_key, digests, earlier.into_iter(), payload)).transpose()
    }
}

/// Takes one of `earlier` if it has the same recipient, and the same digests of its content.
pub(super) fn seal<'s, T: Serialize>(
    builder: &PlanBuilder,
    host_key: &str,
    (values, credentials): (&str, &str),
    mut earlier: impl Iterator<Item = &'s Sealed>,
    payload: impl FnOnce() -> T,
) -> Result<Sealed, Cause> {
    let recipient = Sealed::recipient_of(host_key);
    let is_current = |one: &&Sealed| {
        one.recipient == recipient && one.values == values && one.credentials == credentials
    };
    if let Some(sealed) = earlier.find(is_current) {
        return Ok(sealed.clone());
    }
    let ciphertext =
        builder.crypto.seal(host_key, &references::plaintext(&payload())?).map_err(|why| {
            Cause::new(Reason::HostError, format!("its host's key is unusable: {why}"))
        })?;
    Ok(Sealed { recipient, values: values.into(), credentials: credentials.into(), ciphertext })
}
