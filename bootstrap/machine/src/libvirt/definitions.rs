//! Makes libvirt's definitions last through a power cut.
//!
//! Libvirt syncs a definition's file, but not the folder that it then renames it into or removes it
//! from. After a power cut a VM would start in its earlier shape, or a removed domain would be back.

use std::{fs::File, io::ErrorKind};

use crate::{Error, error::Explain};

const FOLDERS: [&str; 4] = [
    "/etc/libvirt/qemu",
    "/etc/libvirt/qemu/autostart",
    "/etc/libvirt/qemu/networks",
    "/etc/libvirt/qemu/networks/autostart",
];

pub(super) fn sync() -> Result<(), Error> {
    FOLDERS.iter().try_for_each(|folder| match File::open(folder) {
        // Libvirt makes some of them on first use, and may close them to all but root.
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {
            Ok(())
        }
        opened => opened.and_then(|it| it.sync_all()).explain(format!("cannot sync {folder}")),
    })
}
