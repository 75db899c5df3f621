//! Tests that take minutes each. `tests/run --all` runs them.

mod containers;
mod guests;
mod host;
mod networks;
mod upgrade;
