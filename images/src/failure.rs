//! Turns I/O errors into causes.

use std::{error::Error, fmt::Display, io};

use nodeboot_api::{Cause, Reason};

pub(crate) const CANNOT_WRITE: &str = "cannot write to the cache";

pub(crate) trait Explain<T> {
    /// Says what was being done, as in "cannot write to the cache".
    fn explain(self, doing: impl Display) -> Result<T, Cause>;
}

impl<T> Explain<T> for io::Result<T> {
    fn explain(self, doing: impl Display) -> Result<T, Cause> {
        self.map_err(|error| {
            error.downcast().unwrap_or_else(|error| Cause::from(error).about(doing))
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

/// Someone else's text, made fit for a message: no control characters, and at most `most` long.
pub(crate) fn one_line(text: &str, most: usize) -> String {
    let mut characters = text.trim().chars().map(|c| if c.is_control() { ' ' } else { c });
    let start: String = characters.by_ref().take(most).collect();
    if characters.next().is_some() { start + "..." } else { start }
}

/// The outer layers of an HTTP client's error only repeat that a request failed.
pub(crate) fn root_of(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.last().unwrap_or(error).to_string()
}
