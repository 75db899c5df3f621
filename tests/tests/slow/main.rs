//! Tests that take minutes each. `tests/run --all` runs them.

mod backups;
mod containers;
mod firmware;
mod guests;
mod host;
mod kubernetes;
mod manual;
mod moves;
mod networks;
mod plug_in;
mod upgrade;
