//! Turns I/O errors into causes.

use std::{error::Error, fmt::Display, io};

use nodeboot_api::{Cause, Reason};

pub(crate) trait Explain<T> {
    /// Says what was being done, as in "cannot write to the cache".
    fn explain(self, doing: impl Display) -> Result<T, Cause>;
}

impl<T> Explain<T> for io::Result<T> {
    fn explain(self, doing: impl Display) -> Result<T, Cause> {
        self.map_err(|error| match error.downcast::<Cause>() {
            Ok(cause) => cause,
            Err(error) => {
                let reason = match error.kind() {
                    io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Reason::DiskFull,
                    _ => Reason::HostError,
                };
                Cause::new(reason, format!("{doing}: {error}"))
            }
        })
    }
}

pub(crate) fn refused(why: impl Display) -> Cause {
    Cause::new(Reason::ImageRefused, why)
}

pub(crate) fn failed(why: impl Display) -> Cause {
    Cause::new(Reason::FetchFailed, why)
}

pub(crate) fn unreachable(why: impl Display) -> Cause {
    Cause::new(Reason::OriginUnreachable, why)
}

/// The outer layers of an HTTP client's error only repeat that a request failed.
pub(crate) fn root_of(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.last().unwrap_or(error).to_string()
}
