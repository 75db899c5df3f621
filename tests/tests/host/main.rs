//! One host with no cluster, against real libvirt and QEMU.

mod applications;
mod backups;
mod baking;
mod changes;
mod debian;
mod debugging;
mod exposures;
mod failures;
mod faults;
mod floating;
mod inits;
mod machines;
mod networks;
mod operations;
mod package;
mod saved;
mod service;
mod spine;
mod status;
mod volumes;
