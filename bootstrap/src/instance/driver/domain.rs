//! The instance's domain, through libvirt.

use nodeboot_api::{Cause, Reason};
use nodeboot_machine::{Error, Hardware, Power};
use nodeboot_worker::{Domain, Driver, StoredVm};

use super::HostDriver;
use crate::{cause::cause_of, instance::define};

impl Domain for HostDriver {
    fn power(&self) -> Result<Option<Power>, Cause> {
        self.host.hypervisor.power(&self.identity).map_err(cause_of)
    }

    fn is_saved(&self) -> Result<bool, Cause> {
        self.host.hypervisor.is_saved(&self.identity).map_err(cause_of)
    }

    fn hardware(&self) -> Result<Hardware, Cause> {
        self.host.hypervisor.hardware(&self.identity).map_err(cause_of)
    }

    fn check_devices(&self, names: &[String]) -> Result<(), Cause> {
        self.host.check_devices(&self.identity, names)
    }

    fn define(&mut self, built: &StoredVm) -> Result<(), Cause> {
        define(&self.host, &self.identity, built).map(drop)
    }

    fn undefine(&mut self, keep: &[&str]) -> Result<(), Cause> {
        match self.host.hypervisor.undefine(&self.identity) {
            Ok(()) | Err(Error::NameTaken(_)) => {}
            Err(error) => return Err(cause_of(error)),
        }
        self.host.publish_devices();
        if let Err(error) = self.host.hypervisor.remove_unused_networks(keep) {
            tracing::warn!("{}: {error}", self.key());
        }
        Ok(())
    }

    fn start(&mut self, built: &StoredVm) -> Result<(), Cause> {
        // A saved guest is started without asking first, and must not run unfiltered.
        for lease in built.vm.leases() {
            let waiting = || {
                Cause::new(Reason::Starting, format!("waiting for NodeNetwork {}", lease.network))
            };
            self.port(lease).unwrap_or_else(|| Err(waiting()))?;
        }
        // Its operator may have named other devices since, or the bus may have been renumbered.
        if !built.vm.shape.devices.is_empty() {
            self.define(built)?;
        }
        self.host.hypervisor.start(&self.describe(built)?).map_err(cause_of)
    }

    fn resume(&mut self) -> Result<(), Cause> {
        self.host.hypervisor.resume(&self.identity).map_err(cause_of)
    }

    fn press_power_button(&mut self) -> Result<(), Cause> {
        self.host.hypervisor.press_power_button(&self.identity).map_err(cause_of)
    }

    fn cut_power(&mut self) -> Result<(), Cause> {
        self.host.hypervisor.cut_power(&self.identity).map_err(cause_of)
    }

    fn enable_autostart(&mut self, built: &StoredVm) -> Result<(), Cause> {
        self.host.hypervisor.set_autostart(&self.describe(built)?, true).map_err(cause_of)
    }

    fn disable_autostart(&mut self) -> Result<(), Cause> {
        self.host.hypervisor.set_domain_autostart(&self.identity, false).map_err(cause_of)
    }
}
