//! A real API server, the controller, and hosts that have joined.

mod definitions;
mod safety;
mod spine;
