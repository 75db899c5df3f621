//! The sending side of a live migration, whose three streams go through Unix sockets.

use std::{
    fs::{self, DirBuilder},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use virt::{
    connect::Connect,
    domain::{Domain, MigrateParameters},
    sys,
};

use super::{
    Connection, Hypervisor, Power, ffi,
    relocation::{self, MachinePaths},
};
use crate::{Error, Folder, Identity, error::Explain};

/// Libvirt wants the disks' socket at the same path on both hosts.
const SOCKETS: &str = "/run/nodeboot/moves";

/// A folder that is removed when this is dropped.
pub struct MigrationSockets(PathBuf);

impl MigrationSockets {
    pub const LIBVIRT: &str = "libvirt";
    pub const MEMORY: &str = "memory";
    pub const DISKS: &str = "disks";

    fn all_of(identity: &Identity) -> PathBuf {
        Path::new(SOCKETS).join(&identity.uuid().simple().to_string()[..16])
    }

    /// All QEMUs are one user, so only `secret` keeps the others out.
    pub fn folder(identity: &Identity, secret: u64) -> PathBuf {
        Self::all_of(identity).join(format!("{secret:016x}"))
    }

    /// The QEMU that receives makes its sockets itself. The one that sends only connects.
    pub fn create(
        identity: &Identity,
        secret: u64,
        qemu_group: Option<u32>,
        is_target: bool,
    ) -> Result<Self, Error> {
        Self::remove(identity);
        let sockets = Self(Self::folder(identity, secret));
        let mode = fs::Permissions::from_mode(if is_target { 0o770 } else { 0o710 });
        (DirBuilder::new().recursive(true).mode(0o711).create(&sockets.0))
            .and_then(|()| std::os::unix::fs::chown(&sockets.0, None, qemu_group))
            .and_then(|()| fs::set_permissions(&sockets.0, mode))
            .explain(format!("cannot write to {SOCKETS}"))?;
        Ok(sockets)
    }

    /// For those that a killed process has left.
    pub fn remove(identity: &Identity) {
        let _ = fs::remove_dir_all(Self::all_of(identity));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }
}

impl Drop for MigrationSockets {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
        self.0.parent().map(fs::remove_dir);
    }
}

#[derive(Default)]
pub struct MigrationProgress {
    /// In bytes, as is the total.
    pub done: u64,
    pub total: u64,
    /// It comes after the disks.
    pub is_copying_memory: bool,
    /// The guest keeps writing to what has been sent.
    pub has_sent_memory_over: bool,
}

#[doc(hidden)]
impl Hypervisor {
    /// The target must have the domain defined, its read-only files, and a file for each other disk.
    pub fn migrate(
        &self,
        identity: &Identity,
        sockets: &MigrationSockets,
        [from, to]: [&MachinePaths; 2],
    ) -> Result<(), Error> {
        let xml = self.on_domain(identity, "read the domain", |domain| {
            domain.get_xml_desc(sys::VIR_DOMAIN_XML_MIGRATABLE)
        })?;
        let dest_xml = relocation::relocate(&xml, from, to).map_err(unreadable)?;
        // Without KVM, QEMU can miss a write to a page that it has sent, which corrupts the guest.
        // Libvirt pauses a guest that is not live only once its disks are copied.
        let live = if is_under_kvm(&xml).map_err(unreadable)? { sys::VIR_MIGRATE_LIVE } else { 0 };
        let uri = |name| Some(format!("unix://{}", sockets.path(name).display()));
        let parameters = MigrateParameters {
            dest_xml: Some(dest_xml),
            uri: uri(MigrationSockets::MEMORY),
            disks_uri: uri(MigrationSockets::DISKS),
            ..MigrateParameters::default()
        };
        let flags = live
            | sys::VIR_MIGRATE_NON_SHARED_INC
            | sys::VIR_MIGRATE_NON_SHARED_SYNCHRONOUS_WRITES
            | sys::VIR_MIGRATE_AUTO_CONVERGE
            | sys::VIR_MIGRATE_ABORT_ON_ERROR;
        let target = format!(
            "qemu+unix:///system?socket={}",
            sockets.path(MigrationSockets::LIBVIRT).display()
        );
        let target = Connect::open(Some(&target))
            .map(Connection)
            .explain("cannot reach the other host's libvirt")?;
        self.on_domain(identity, "migrate the VM", |domain| {
            domain.migrate3(&target.0, parameters, flags).map(drop)
        })
    }

    /// QEMU pauses the guest once what is left can be sent in this time.
    pub fn limit_downtime(&self, identity: &Identity, limit: Duration) -> Result<(), Error> {
        self.on_domain(identity, "limit the pause", |domain| {
            domain.migrate_set_max_downtime(limit.as_millis() as u64, 0).map(drop)
        })
    }

    pub fn migration_progress(&self, identity: &Identity) -> Result<MigrationProgress, Error> {
        let job =
            self.on_domain(identity, "read the migration's progress", Domain::get_job_info)?;
        Ok(MigrationProgress {
            done: job.data_processed.unwrap_or_default(),
            total: job.data_total.unwrap_or_default(),
            is_copying_memory: job.mem_processed > Some(0),
            has_sent_memory_over: job.mem_processed > job.mem_total,
        })
    }

    /// Has `migrate` fail, unless all has been sent. It never resumes a VM that the target may be running.
    pub fn abort_migration(&self, identity: &Identity) -> Result<(), Error> {
        self.on_domain(identity, "abort the migration", ffi::abort_job)
    }

    /// Has a VM whose migration was cut short run on here. Fails until the migration has ended.
    pub fn abandon_migration(&self, identity: &Identity) -> Result<(), Error> {
        if self.power(identity)?.is_none_or(|power| power == Power::Off) {
            return Ok(());
        }
        let has_ended = self.on_domain(identity, "end the migration", |domain| {
            let has_a_job = domain.get_job_info()?.r#type != sys::VIR_DOMAIN_JOB_NONE as i32;
            if has_a_job && ffi::backup_xml(domain).is_err() {
                return ffi::abort_job(domain).map(|()| false);
            }
            let (state, why) = domain.get_state()?;
            let is_meant = [sys::VIR_DOMAIN_PAUSED_USER, sys::VIR_DOMAIN_PAUSED_IOERROR]
                .contains(&(why as u32));
            if state == sys::VIR_DOMAIN_PAUSED && !is_meant {
                domain.resume()?;
            }
            Ok(true)
        })?;
        has_ended.then_some(()).ok_or_else(|| Error::Host("its migration is still ending".into()))
    }

    /// The file with its UEFI variables, if it has one.
    pub fn nvram(&self, identity: &Identity, folder: &Folder) -> Result<Option<PathBuf>, Error> {
        #[derive(serde::Deserialize)]
        struct DomainXml {
            os: Os,
        }
        #[derive(serde::Deserialize)]
        struct Os {
            nvram: Option<PathBuf>,
        }
        let xml = self.on_domain(identity, "read the domain", |domain| domain.get_xml_desc(0))?;
        let named =
            quick_xml::de::from_str::<DomainXml>(&xml).ok().and_then(|domain| domain.os.nvram);
        if named.as_ref().is_some_and(|path| path.extension().is_some_and(|its| its == "qcow2")) {
            return Err(Error::Host(
                "its UEFI variables are in qcow2, and only raw ones can move".into(),
            ));
        }
        // Before 9.2, libvirt names it only while the VM runs.
        let default = format!("/var/lib/libvirt/qemu/nvram/{}_VARS.fd", identity.domain());
        Ok(named.into_iter().chain([folder.nvram(), default.into()]).find(|path| path.exists()))
    }

    /// Where this host's libvirt listens.
    pub fn socket(&self) -> PathBuf {
        let given = self.uri.split(['?', '&']).find_map(|part| part.strip_prefix("socket="));
        let modular = Some("/run/libvirt/virtqemud-sock").filter(|path| Path::new(path).exists());
        given.or(modular).unwrap_or("/run/libvirt/libvirt-sock").into()
    }
}

fn unreadable(error: impl std::fmt::Display) -> Error {
    Error::Host(format!("cannot read the domain: {error}"))
}

fn is_under_kvm(xml: &str) -> Result<bool, quick_xml::DeError> {
    #[derive(serde::Deserialize)]
    struct DomainXml {
        #[serde(rename = "@type")]
        virt_type: String,
    }
    Ok(quick_xml::de::from_str::<DomainXml>(xml)?.virt_type == "kvm")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_domains_own_type_says_whether_it_is_under_kvm() {
        let of =
            |own| is_under_kvm(&format!("<domain type='{own}' id='1'><a type='kvm'/></domain>"));
        assert_eq!([of("kvm").unwrap(), of("qemu").unwrap()], [true, false]);
    }
}
