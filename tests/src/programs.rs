//! Where the built programs and guests are.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use sha2::{Digest, Sha256};

use crate::Run;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The folder of the profile that this test or benchmark was built with.
pub(crate) fn built() -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned()
}

pub(crate) fn lab_folder() -> PathBuf {
    built().with_file_name("lab")
}

pub fn program(name: &str) -> PathBuf {
    let path = built().join(name);
    assert!(path.exists(), "{} is not built; use tests/run", path.display());
    path
}

/// The folder of the last release's programs, whose name is its commit.
pub fn last_release() -> PathBuf {
    Command::new(repository().join("tests/release/build")).arg(lab_folder()).run().ok().into()
}

#[derive(Clone, Copy)]
pub enum Guest {
    /// Busybox. It boots in seconds and runs `#!` user-data.
    Small,
    /// Debian 12 with cloud-init and ifupdown.
    Debian,
    /// Debian 13 with cloud-init and netplan. Only the slow tests boot it.
    Debian13,
    /// The small one, which UEFI boots through Debian's signed shim and GRUB. Also for the slow tests.
    Signed,
}

impl Guest {
    pub fn image(self) -> PathBuf {
        let name = match self {
            Self::Small => "small",
            Self::Debian => "debian",
            Self::Debian13 => "debian13",
            Self::Signed => "signed",
        };
        Command::new(repository().join("tests/guests/build"))
            .arg(name)
            .arg(lab_folder())
            .run()
            .ok()
            .into()
    }
}

/// The folder of an apt repository with containerd and Kubernetes, for the Debian 13 guest.
pub fn guest_packages() -> PathBuf {
    Command::new(repository().join("tests/guests/packages")).arg(lab_folder()).run().ok().into()
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}
