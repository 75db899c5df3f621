//! A real API server, the controller, and hosts that have joined.

mod applications;
mod chart;
mod debian;
mod definitions;
mod exposures;
mod fleet;
mod hosts;
mod images;
mod joining;
mod privileges;
mod rollouts;
mod safety;
mod spine;
