//! Every decision that nodeboot makes about its objects.
//!
//! [`reconcile`] takes the objects and the time, and gives the writes that bring them one step
//! closer to what is declared. Applying them and planning again ends in a plan with no writes.
//! [`Planner`] gives the same plans, at a cost that follows what has changed.
//!
//! Each module uses only those that are declared before it. A test checks that.

mod model;

mod builder;

mod conditions;
mod liveness;
mod networks;
mod nodes;
mod operations;
mod peers;

mod backups;
mod exposures;
mod storage;

mod hosts;
mod moves;
mod template;

mod images;
mod scheduling;

mod applications;
mod rollout;

mod dry_run;
mod events;
mod reconcile;

mod incremental;

mod deprecated;

#[allow(deprecated)]
pub use deprecated::*;
pub use dry_run::{Change, Effect, dry_run, dry_run_application};
pub use events::{PlannedEvent, events_for};
pub use incremental::Planner;
pub use model::{
    action::ClusterAction,
    elision,
    heartbeats::Heartbeats,
    kubernetes::{ClusterNode, Drain, EndpointsKind, KubernetesState},
    objects::Objects,
    quota::Quota,
    revision_id::RevisionId,
    settings::{Cluster, JoinPoint, SiteSettings},
    snapshot::Snapshot,
    store::Stamp,
    target::{Queue, Target},
    token::Token,
    write::{Plan, Write},
    write_tracker::WriteTracker,
};
pub use nodes::must_leave;
pub use reconcile::reconcile;
