//! An instance's life on its host. One worker for each identity is all that changes its VM.
//!
//! Each turn goes round `observe`, `decide` and `act` until no step is due, and then does `report`.
//! Deciding and reporting are pure. The other two reach the host only through a [`Driver`].
#![doc(hidden)]

mod record;

mod driver;

mod decide;

mod state;

mod moves;
mod operation;
mod persist;

mod act;
mod job;
mod observe;
mod report;

mod worker;

pub use driver::{
    Clock, Disks, Domain, Download, Driver, Fetcher, Guest, Job, JobStatus, Jobs, ProbeTargets,
    Report,
};
pub use moves::Offer;
pub use record::{MoveState, Record, StoredVm};
pub use state::back_off;
pub use worker::{Command, Message, Reply, Worker};
