//! The planner, against hosts that do at once what they are told.

mod applications;
mod backups;
mod baking;
mod cluster;
mod crypto;
mod exposures;
mod fleet;
mod floating;
mod hardware;
mod history;
mod hosts;
mod incremental;
mod init_from;
mod joining;
mod networks;
mod placement;
mod properties;
mod quotas;
mod revisions;
mod scenarios;
mod sharing;
mod size;
mod truth;
mod volumes;
mod writes;
