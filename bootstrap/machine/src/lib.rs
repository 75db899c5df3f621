//! One VM from a plain description: its seed, its disks and its libvirt domain.
//!
//! Every call blocks.

mod domain_xml;
mod error;
mod file_system;
mod folder;
mod folder_file;
mod guest;
mod host_program;
mod libvirt;
mod machine;
mod pci;
mod report;
mod seed;
mod tpm;

#[doc(hidden)]
pub use domain_xml::DomainOptions;
pub use error::Error;
pub use folder::{Base, Folder, Log};
#[doc(hidden)]
pub use folder_file::{FolderFile, sha256_of};
pub use guest::{Container, ContainerOptions, GuestTools, Init, Provisioning, Seed, VolumeMount};
pub use host_program::ContainerRuntime;
pub use libvirt::{
    Console, DiskChain, DiskLayer, Event, Executed, Found, Hardware, Hypervisor, Lease,
    OverlayGateway, Platform, Power, Statistics, VirtType,
};
#[doc(hidden)]
pub use libvirt::{Export, MachinePaths, MigrationProgress, MigrationSockets};
pub use machine::{Format, Identity, Interface, Link, Machine, Volume};
#[doc(hidden)]
pub use pci::PciAddress;
pub use report::{ContainerState, GuestReport, InitResult};
#[doc(hidden)]
pub use tpm::tpm_state;
