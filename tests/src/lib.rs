//! The lab: hosts with a real libvirt each, a real API server and an origin, all in namespaces
//! that have no route out and end with the test. `tests/run` installs what it needs.

mod access;
mod cluster;
mod database;
mod emulated;
mod host;
mod machine;
mod manual;
mod measure;
mod networks;
mod origin;
mod programs;
mod registry;
mod run;
mod s3;
mod site;
mod tripwire;

pub use access::Workstation;
pub use cluster::Cluster;
pub use database::Database;
pub use emulated::EmulatedHost;
pub use host::Host;
pub use machine::{Machine, Process};
pub use manual::{blocks_in, commands_in, documents};
pub use measure::{Target, compare, median, report, side_by_side, verdict};
pub use networks::{SHELL, node_network, on_network};
pub use origin::{Origin, Reply, Request};
pub use programs::{Guest, guest_packages, last_release, program, repository, sha256};
pub use registry::{AS_DOCKER_HUB, BUSYBOX, Registry, application};
pub use run::{Ran, Run, eventually, eventually_some};
pub use s3::{S3Server, backup_secret, backup_to};
pub use site::{
    CGI, COUNT_ON_VOLUME, DEFAULT_ROUTE, SITE_ADDRESS, Site, exposure, operation, serving,
};
pub use tripwire::{Moment, Tripwire};
