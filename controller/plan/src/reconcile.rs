//! Runs the parts of the planner in order.

use jiff::Timestamp;
use nodeboot_api::Kind;
use nodeboot_trust::Crypto;

use crate::{
    Plan, Snapshot, applications,
    builder::{
        PlanBuilder,
        selection::{Requeue, Selection},
    },
    exposures, hosts,
    images::sharing::Sharing,
    liveness,
    model::snapshot::{ByConfig, by_config},
    moves, networks, nodes, operations, rollout,
    scheduling::Scheduler,
    storage,
};

pub fn reconcile(snapshot: &Snapshot, now: Timestamp, crypto: &dyn Crypto) -> Plan {
    reconcile_selection(snapshot, &Selection::All, now, crypto).0
}

pub(crate) fn reconcile_selection(
    snapshot: &Snapshot,
    selection: &Selection,
    now: Timestamp,
    crypto: &dyn Crypto,
) -> (Plan, Requeue) {
    let (objects, mut builder) =
        (&snapshot.objects, PlanBuilder::new(snapshot, selection, now, crypto));
    let by_config = by_config(selection.of(Kind::NodeInstance, &objects.instances));
    // First, so that no other write takes its place in the plan.
    liveness::plan(&mut builder);
    // Before instances go, so that no volume is left without its record.
    storage::plan(&mut builder);
    // Before any other write to an instance.
    moves::plan(&mut builder);
    networks::plan(&mut builder);
    plan_configs(&mut builder, &by_config);
    for (key, application) in selection.of(Kind::Application, &objects.applications) {
        builder.focus_on(Kind::Application, key);
        applications::plan(&mut builder, application);
    }
    operations::plan(&mut builder);
    exposures::generated::sweep(&mut builder);
    exposures::plan(&mut builder, &by_config);
    hosts::duplicates::plan(&mut builder);
    hosts::plan(&mut builder);
    nodes::plan(&mut builder);
    builder.finish()
}

fn plan_configs<'a>(builder: &mut PlanBuilder<'a>, by_config: &ByConfig<'a>) {
    let (snapshot, all) = (builder.snapshot, &builder.snapshot.objects.configs);
    let mut scheduler = Scheduler::new(snapshot, builder.selection);
    let mut sharing = Sharing::new(snapshot);
    let mut configs = builder.selection.of(Kind::NodeConfig, all);
    // A plan holds only so many writes. Starting anywhere gives each NodeConfig its turn.
    let start = (builder.now.as_millisecond().unsigned_abs() as usize).checked_rem(all.len());
    let first = start.filter(|_| configs.len() > 1).and_then(|start| all.keys().nth(start));
    let skipped = configs.partition_point(|(key, _)| Some(*key) < first);
    configs.rotate_left(skipped);
    for (key, config) in configs {
        builder.focus_on(Kind::NodeConfig, key);
        let instances = by_config.get(key).map(Vec::as_slice).unwrap_or_default();
        rollout::plan(builder, &mut scheduler, &mut sharing, config, instances);
        if scheduler.take_has_read_bookings() {
            builder.plan_again();
        }
    }
    for (key, instances) in by_config.iter().filter(|(key, _)| !snapshot.has_config(key)) {
        builder.focus_on(Kind::NodeConfig, key);
        instances.iter().for_each(|instance| rollout::instances::without_config(builder, instance));
    }
}
