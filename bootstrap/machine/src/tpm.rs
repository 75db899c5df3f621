//! The state of a VM's emulated TPM, which libvirt keeps outside the VM's folder.

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use crate::{Folder, FolderFile, Identity};

const ALL: &str = "/var/lib/libvirt/swtpm";

/// It exists from the VM's first start.
pub fn tpm_state(identity: &Identity) -> PathBuf {
    Path::new(ALL).join(identity.uuid().to_string()).join("tpm2/tpm2-00.permall")
}

#[doc(hidden)]
impl Folder {
    /// Hands libvirt the state that came in a move, if any did. Libvirt gives it to swtpm's user at
    /// each start, and removes it with the domain.
    pub fn install_tpm_state(&self, identity: &Identity) -> io::Result<()> {
        let (from, to) = (self.path_of(FolderFile::Tpm), tpm_state(identity));
        if !from.exists() {
            return Ok(());
        }
        DirBuilder::new().recursive(true).mode(0o711).create(to.parent().unwrap_or(&to))?;
        fs::copy(&from, &to)?;
        let mut written = to.ancestors().take_while(|path| path.starts_with(ALL));
        written.try_for_each(|path| File::open(path)?.sync_all())?;
        fs::remove_file(from)
    }
}
