//! Our domains. Each call first checks that the domain's metadata names the identity asked for.

use std::path::PathBuf;

use serde::Deserialize;
use virt::{connect::Connect, domain::Domain, error::ErrorNumber, sys};

use super::{Hypervisor, definitions, networks, own_networks};
use crate::{
    DomainOptions, Error, Identity, Machine,
    domain_xml::{self, METADATA_NAMESPACE},
    error::Explain,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Power {
    /// Or saved to disk, which [`Hypervisor::is_saved`] tells.
    Off,
    On,
    /// By a person, or by libvirt for a moment.
    Paused,
    /// Paused because a write failed, as on a full disk.
    Stalled,
}

/// A domain with our metadata.
#[derive(Debug)]
pub struct Found {
    pub identity: Identity,
    pub folder: PathBuf,
}

fn metadata(domain: &Domain) -> Result<Option<Found>, Error> {
    #[derive(Deserialize)]
    struct Element {
        #[serde(rename = "@site")]
        site: String,
        #[serde(rename = "@namespace")]
        namespace: String,
        #[serde(rename = "@name")]
        name: String,
        #[serde(rename = "@folder")]
        folder: PathBuf,
    }
    let xml = match domain.get_metadata(
        sys::VIR_DOMAIN_METADATA_ELEMENT as i32,
        Some(METADATA_NAMESPACE),
        0,
    ) {
        Err(error) if error.code() == ErrorNumber::NoDomainMetadata => return Ok(None),
        xml => xml.explain("cannot read a domain")?,
    };
    let found = |Element { site, namespace, name, folder }| Found {
        identity: Identity { site, namespace, name },
        folder,
    };
    Ok(quick_xml::de::from_str(&xml).ok().map(found))
}

pub(super) fn find(connect: &Connect, identity: &Identity) -> Result<Option<Domain>, Error> {
    let domain = match Domain::lookup_by_name(connect, &identity.domain()) {
        Err(error) if error.code() == ErrorNumber::NoDomain => return Ok(None),
        domain => domain.explain("cannot look for the domain")?,
    };
    match metadata(&domain)? {
        Some(found) if found.identity == *identity => Ok(Some(domain)),
        _ => Err(Error::NameTaken(identity.domain())),
    }
}

impl Hypervisor {
    pub(super) fn on_domain<T>(
        &self,
        identity: &Identity,
        doing: &str,
        call: impl FnOnce(&Domain) -> Result<T, virt::error::Error>,
    ) -> Result<T, Error> {
        self.with(|connect| {
            let missing = || Error::Host(format!("cannot {doing}: libvirt has no such domain"));
            call(&find(connect, identity)?.ok_or_else(missing)?).explain(format!("cannot {doing}"))
        })
    }

    /// Leaves out a user's clone of one of ours, which has the metadata and another name.
    pub fn domains(&self) -> Result<Vec<Found>, Error> {
        self.with(|connect| {
            let all = connect.list_all_domains(0).explain("cannot list domains")?;
            let ours = |domain: &Domain| {
                metadata(domain).ok()?.filter(|found| {
                    domain.get_name().is_ok_and(|name| name == found.identity.domain())
                })
            };
            Ok(all.iter().filter_map(ours).collect())
        })
    }

    /// Absent when the domain is not defined.
    pub fn power(&self, identity: &Identity) -> Result<Option<Power>, Error> {
        self.with(|connect| {
            let state = find(connect, identity)?.map(|domain| domain.get_state()).transpose();
            Ok(state.explain("cannot read the domain's state")?.map(|(state, why)| match state {
                sys::VIR_DOMAIN_SHUTOFF => Power::Off,
                sys::VIR_DOMAIN_PAUSED if why as u32 == sys::VIR_DOMAIN_PAUSED_IOERROR => {
                    Power::Stalled
                }
                sys::VIR_DOMAIN_PAUSED | sys::VIR_DOMAIN_PMSUSPENDED => Power::Paused,
                _ => Power::On,
            }))
        })
    }

    /// Whether the guest was suspended to disk, as by `virsh managedsave` or `libvirt-guests`.
    /// It has not shut down, and [`Self::start`] resumes it as it was.
    pub fn is_saved(&self, identity: &Identity) -> Result<bool, Error> {
        self.on_domain(identity, "read the domain's state", |domain| domain.has_managed_save(0))
    }

    /// Defines the domain, or changes it for its next start.
    pub fn define(&self, machine: &Machine) -> Result<(), Error> {
        self.define_as(machine, &DomainOptions::default())
    }

    #[doc(hidden)]
    pub fn define_as(&self, machine: &Machine, options: &DomainOptions) -> Result<(), Error> {
        let xml = domain_xml::render(machine, self.platform()?, options)?;
        self.with(|connect| {
            find(connect, &machine.identity)?;
            let _kept = own_networks::provide(connect, machine)?;
            Domain::define_xml(connect, &xml).map(drop).explain("cannot define the domain")
        })?;
        definitions::sync()
    }

    pub fn start(&self, machine: &Machine) -> Result<(), Error> {
        self.with(|connect| {
            let _kept = own_networks::provide(connect, machine)?;
            networks::start_all(connect, &machine.interfaces)
        })?;
        self.on_domain(&machine.identity, "start the VM", |domain| domain.create().map(drop))
    }

    pub fn press_power_button(&self, identity: &Identity) -> Result<(), Error> {
        let press = |domain: &Domain| {
            domain.shutdown_flags(sys::VIR_DOMAIN_SHUTDOWN_ACPI_POWER_BTN).map(drop)
        };
        self.on_domain(identity, "shut the VM down", |domain| unless_off(press(domain)))
    }

    pub fn cut_power(&self, identity: &Identity) -> Result<(), Error> {
        self.on_domain(identity, "stop the VM", |domain| unless_off(domain.destroy()))
    }

    pub fn resume(&self, identity: &Identity) -> Result<(), Error> {
        self.on_domain(identity, "resume the VM", |domain| domain.resume().map(drop))
    }

    /// Has libvirt itself start the domain when the host boots, or not.
    pub fn set_autostart(&self, machine: &Machine, on: bool) -> Result<(), Error> {
        if on {
            self.with(|connect| networks::start_all_at_boot(connect, &machine.interfaces))?;
        }
        self.set_domain_autostart(&machine.identity, on)
    }

    /// The same, leaving its networks as they are.
    pub fn set_domain_autostart(&self, identity: &Identity, on: bool) -> Result<(), Error> {
        self.on_domain(identity, "set autostart", |domain| domain.set_autostart(on).map(drop))?;
        definitions::sync()
    }

    /// Removes the domain, if there is one, and all that libvirt keeps for it.
    pub fn undefine(&self, identity: &Identity) -> Result<(), Error> {
        let everything = sys::VIR_DOMAIN_UNDEFINE_NVRAM
            | sys::VIR_DOMAIN_UNDEFINE_MANAGED_SAVE
            | sys::VIR_DOMAIN_UNDEFINE_SNAPSHOTS_METADATA
            | sys::VIR_DOMAIN_UNDEFINE_CHECKPOINTS_METADATA;
        self.with(|connect| {
            let undefined =
                find(connect, identity)?.map(|domain| domain.undefine_flags(everything));
            undefined.unwrap_or(Ok(())).explain("cannot remove the domain")
        })?;
        definitions::sync()
    }
}

/// A VM may go down by itself just as it is told to.
fn unless_off(result: Result<(), virt::error::Error>) -> Result<(), virt::error::Error> {
    result.or_else(
        |error| if error.code() == ErrorNumber::OperationInvalid { Ok(()) } else { Err(error) },
    )
}
