//! Every decision that nodeboot makes about its objects.
//!
//! [`reconcile`] takes the objects and the time, and gives the writes that bring them one step closer
//! to what is declared. Applying them and planning again ends in a plan with no writes.

mod action;
mod applications;
mod builder;

mod config;
mod creation;
mod deprecated;
mod duplicates;
pub mod elision;
mod exposures;
mod features;
mod foreign_volumes;
mod groups;
mod hosts;
mod instance_size;
mod instances;
mod join;
mod kubernetes;
mod liveness;
mod moves;
mod nodes;
mod notices;
mod objects;
mod peers;
mod pins;
mod placement;
mod preview;
mod prewarm;
mod references;
mod revision;
mod rollout;
mod room;
mod routing;
mod settings;
mod sharing;
mod snapshot;
mod status;
mod store;
mod target;
mod template;
mod throttle;
mod volumes;
mod write_tracker;

pub use action::ClusterAction;
pub use builder::{Plan, Write};
#[allow(deprecated)]
pub use deprecated::*;
use jiff::Timestamp;
pub use join::Token;
pub use kubernetes::{ClusterNode, Drain, EndpointsKind, KubernetesState};
pub use liveness::Heartbeats;
use nodeboot_trust::Crypto;
pub use nodes::must_leave;
pub use notices::{PlannedEvent, events_for};
pub use objects::Objects;
pub use preview::{Change, Effect, dry_run, dry_run_application};
pub use settings::{Cluster, JoinPoint, SiteSettings};

pub use snapshot::Snapshot;
pub use store::Stamp;
pub use target::{Queue, Target};
pub use write_tracker::WriteTracker;

pub fn reconcile(snapshot: &Snapshot, now: Timestamp, crypto: &dyn Crypto) -> Plan {
    let mut builder = builder::PlanBuilder::new(snapshot, now, crypto);
    let mut scheduler = placement::Scheduler::new(snapshot);
    let by_config = snapshot.instances_by_config();
    // First, so that no other write takes its place in the plan.
    liveness::plan(&mut builder);
    // Before instances go, so that no volume is left without its record.
    volumes::plan(&mut builder);
    // A plan holds only so many writes. Starting anywhere gives each NodeConfig its turn.
    let count = snapshot.objects.configs.len();
    let start = (now.as_millisecond().unsigned_abs() as usize).checked_rem(count).unwrap_or(0);
    for (key, config) in snapshot.objects.configs.iter().cycle().skip(start).take(count) {
        let instances = by_config.get(key).map(Vec::as_slice).unwrap_or_default();
        config::plan(&mut builder, &mut scheduler, config, instances);
    }
    for (_, instances) in by_config.iter().filter(|(key, _)| !snapshot.has_config(key)) {
        instances.iter().for_each(|instance| instances::without_config(&mut builder, instance));
    }
    snapshot
        .objects
        .applications
        .values()
        .for_each(|application| applications::plan(&mut builder, application));
    exposures::sweep(&mut builder);
    routing::plan(&mut builder, &by_config);
    duplicates::plan(&mut builder);
    hosts::plan(&mut builder);
    nodes::plan(&mut builder);
    builder.finish()
}
