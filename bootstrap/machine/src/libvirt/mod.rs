//! Connections to libvirt. A call that finds its connection dead gets a new one.

mod access;
mod backup;
mod definitions;
mod domains;
mod ffi;
mod hardware;
mod host_devices;
mod migration;
mod networks;
mod overlays;
mod own_networks;
mod platform;
mod relocation;
mod statistics;

use std::sync::{Mutex, OnceLock, PoisonError};

pub use access::{Console, Executed};
pub use backup::Export;
pub use domains::{Found, Power};
pub use ffi::{Event, Lease};
pub use hardware::{DiskChain, DiskLayer, Hardware};
pub use migration::{MigrationProgress, MigrationSockets};
pub use overlays::OverlayGateway;
pub use platform::{Platform, VirtType};
pub use relocation::MachinePaths;
pub use statistics::Statistics;
use virt::connect::Connect;

use crate::{Error, error::Explain};

/// libvirtd serves only a few requests of one connection at a time, so each caller has its own.
const IDLE_CONNECTIONS: usize = 2;

pub struct Hypervisor {
    uri: String,
    virt_type: Option<VirtType>,
    idle: Mutex<Vec<Connection>>,
    platform: OnceLock<Platform>,
}

struct Connection(Connect);

impl Drop for Connection {
    fn drop(&mut self) {
        let _ = self.0.close();
    }
}

impl Hypervisor {
    /// Connects on first use. With no `virt_type`, it takes KVM where that works.
    pub fn new(uri: &str, virt_type: Option<VirtType>) -> Self {
        Self { uri: uri.to_owned(), virt_type, idle: Mutex::default(), platform: OnceLock::new() }
    }

    fn connect(&self) -> Result<Connection, Error> {
        ffi::initialise();
        Connect::open(Some(&self.uri))
            .map(Connection)
            .explain(format!("cannot reach libvirt at {}", self.uri))
    }

    fn with<T>(&self, call: impl FnOnce(&Connect) -> Result<T, Error>) -> Result<T, Error> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let alive =
            std::iter::from_fn(|| idle().pop()).find(|one| one.0.is_alive().unwrap_or(false));
        let connection = alive.map_or_else(|| self.connect(), Ok)?;
        let result = call(&connection.0);
        let mut idle = idle();
        // One that failed may lead to a network daemon that has been restarted, and never mends.
        if result.is_ok() && idle.len() < IDLE_CONNECTIONS {
            idle.push(connection);
        }
        result
    }

    pub fn platform(&self) -> Result<&Platform, Error> {
        if let Some(platform) = self.platform.get() {
            return Ok(platform);
        }
        let platform = self.with(|connect| Platform::ask(connect, self.virt_type))?;
        Ok(self.platform.get_or_init(|| platform))
    }

    /// Tells `listener` of domains' changes until the result is dropped or [`Event::Closed`] comes.
    pub fn subscribe(
        &self,
        listener: Box<dyn Fn(Event) + Send + Sync>,
    ) -> Result<impl Send + use<>, Error> {
        ffi::Subscription::new(self.connect()?, listener).explain("cannot hear libvirt's events")
    }
}
