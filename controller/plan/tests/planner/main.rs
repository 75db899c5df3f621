//! The planner, against hosts that do at once what they are told.

mod fleet;
mod properties;
mod revisions;
mod scenarios;
