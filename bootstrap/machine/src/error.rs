use std::{fmt::Display, io};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the init file {0}")]
    Init(String),
    #[error("libvirt has a domain named {0} that was not made here; it is left alone")]
    NameTaken(String),
    #[error("{0}")]
    DiskFull(String),
    #[error("{0}")]
    Host(String),
}

impl Error {
    /// Libvirt and qemu-img say that a disk is full only in words.
    pub(crate) fn of_host(message: String) -> Self {
        let full = ["No space left on device", "Disk quota exceeded"];
        if full.iter().any(|words| message.contains(words)) {
            Self::DiskFull(message)
        } else {
            Self::Host(message)
        }
    }
}

pub(crate) trait Explain<T> {
    fn explain(self, doing: impl Display) -> Result<T, Error>;
}

impl<T> Explain<T> for io::Result<T> {
    fn explain(self, doing: impl Display) -> Result<T, Error> {
        self.map_err(|error| Error::of_host(format!("{doing}: {error}")))
    }
}

impl<T> Explain<T> for Result<T, virt::error::Error> {
    fn explain(self, doing: impl Display) -> Result<T, Error> {
        self.map_err(|error| Error::of_host(format!("{doing}: {}", error.message().trim())))
    }
}
