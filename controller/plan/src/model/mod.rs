//! What goes into a plan and what comes out. Nothing here decides anything.

pub(crate) mod action;
pub mod elision;
pub(crate) mod heartbeats;
pub(crate) mod kubernetes;
pub(crate) mod objects;
pub(crate) mod quota;
pub(crate) mod revision_id;
pub(crate) mod settings;
pub(crate) mod snapshot;
pub(crate) mod store;
pub(crate) mod target;
pub(crate) mod token;
pub(crate) mod write;
pub(crate) mod write_tracker;

pub(crate) use snapshot::{is_moving, is_owned_by};
