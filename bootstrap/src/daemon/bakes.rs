//! What commands do with this host's own bakes.

use anyhow::Context;
use nodeboot_api::{Key, Kind, NodeConfig, Phase};
use nodeboot_images::{Entry, Requester, pull_baked};
use nodeboot_plan::{Snapshot, Write};

use super::store::{self, is_of};
use crate::context::HostContext;

/// Deletes the failed bake VMs of these objects. The planner then makes new ones.
pub fn retry_failed(snapshot: &mut Snapshot, named: &[(Kind, Key)]) {
    let has_failed = |config: &&NodeConfig| {
        let instance = snapshot.objects.instances.get(&config.instance_key(0));
        config.is_a_bake()
            && named.iter().any(|(kind, key)| *key != Key::of(*config) && is_of(config, *kind, key))
            && instance.is_some_and(|instance| instance.phase() == Phase::Failed)
    };
    let failed = Vec::from_iter(snapshot.objects.configs.values().filter(has_failed).cloned());
    for config in failed {
        store::stamped(|stamp| snapshot.objects.apply(Write::Delete(config.into()), stamp));
    }
}

/// A NodeConfig's baked image. Blocks.
pub fn open(host: &HostContext, snapshot: &Snapshot, config: &Key) -> anyhow::Result<Entry> {
    let status = snapshot.objects.configs.get(config).and_then(|one| one.status.as_ref());
    let digest = status.and_then(|status| status.bakes.first()?.digest.as_ref());
    let digest = digest.with_context(|| format!("NodeConfig {config} has no baked image"))?;
    let (cache, options) = (&host.images.cache, &host.settings.options.fetch);
    Ok(pull_baked(cache, options, digest, Requester::Operator, &|_| true, None)?.entry)
}
