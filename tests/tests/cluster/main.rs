//! A real API server, the controller, and hosts that have joined.

mod applications;
mod baking;
mod chart;
mod debian;
mod definitions;
mod exposures;
mod fleet;
mod hosts;
mod images;
mod joining;
mod later_release;
mod leaving;
mod monitoring;
mod moves;
mod networks;
mod one_site;
mod operations;
mod privileges;
mod refusals;
mod rollouts;
mod safety;
mod spine;
mod tenants;
mod volumes;
