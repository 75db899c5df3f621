//! Runs the parts of the planner in order.

use jiff::Timestamp;
use nodeboot_api::{Key, Kind, NodeConfig};
use nodeboot_trust::Crypto;

use crate::{
    Plan, Snapshot, applications,
    builder::PlanBuilder,
    exposures::{self, generated},
    hosts::{self, duplicates},
    images::sharing::Sharing,
    liveness, nodes, operations,
    rollout::{self, instances},
    scheduling::Scheduler,
    storage,
};

pub fn reconcile(snapshot: &Snapshot, now: Timestamp, crypto: &dyn Crypto) -> Plan {
    let mut builder = PlanBuilder::new(snapshot, now, crypto);
    let mut scheduler = Scheduler::new(snapshot);
    let mut sharing = Sharing::new(snapshot);
    let by_config = snapshot.instances_by_config();
    // First, so that no other write takes its place in the plan.
    liveness::plan(&mut builder);
    // Before instances go, so that no volume is left without its record.
    storage::plan(&mut builder);
    // A plan holds only so many writes. Starting anywhere gives each NodeConfig its turn.
    let count = snapshot.objects.configs.len();
    let start = (now.as_millisecond().unsigned_abs() as usize).checked_rem(count).unwrap_or(0);
    for (key, config) in snapshot.objects.configs.iter().cycle().skip(start).take(count) {
        let instances = by_config.get(key).map(Vec::as_slice).unwrap_or_default();
        rollout::plan(&mut builder, &mut scheduler, &mut sharing, config, instances);
    }
    for (_, instances) in by_config.iter().filter(|(key, _)| !snapshot.has_config(key)) {
        instances.iter().for_each(|instance| instances::without_config(&mut builder, instance));
    }
    snapshot
        .objects
        .applications
        .values()
        .for_each(|application| applications::plan(&mut builder, application));
    operations::plan(&mut builder);
    generated::sweep(&mut builder);
    exposures::plan(&mut builder, &by_config);
    duplicates::plan(&mut builder);
    hosts::plan(&mut builder);
    nodes::plan(&mut builder);
    builder.finish()
}

impl Snapshot {
    /// The Secrets and ConfigMaps that a plan will look for.
    pub fn references(&self) -> impl Iterator<Item = (Kind, Key)> {
        let secrets =
            self.objects.exposures.values().filter_map(|one| exposures::secret_of(self, one));
        let of_configs = self.objects.configs.values().flat_map(NodeConfig::references);
        of_configs.chain(secrets.map(|key| (Kind::Secret, key)))
    }
}
