//! `purge`: destroys an orphan, or deletes a volume.

use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use nodeboot_api::{Kind, VolumeId};
use nodeboot_machine::Identity;
use nodeboot_worker::Command;
use tokio::task::spawn_blocking;

use super::{
    cluster, names,
    standalone::{IfUnsaved, Standalone},
    store,
};
use crate::{context::ensure_detached, host::Host, protocol::ClusterLink, status_store::Authority};

pub async fn run(host: &Arc<Host>, standalone: &Arc<Standalone>, name: &str) -> anyhow::Result<()> {
    let store = &host.context.store;
    let recorded: Vec<_> =
        standalone.subscribe().borrow().objects.volumes.values().map(|one| one.id()).collect();
    if let Some(id) = store.read(|now| names::volume(now, &recorded, name))? {
        let record = recorded.contains(&id).then_some(standalone);
        return volume(host, record, id).await;
    }
    let identity = store.read(|now| names::find_instance(now, name))?;
    let missing = "there is no such orphan or volume\nhint: `nodeboot get` lists them";
    vm(host, &identity.context(missing)?).await
}

async fn vm(host: &Arc<Host>, identity: &Identity) -> anyhow::Result<()> {
    let own = &host.context;
    let is_the_clusters = |one: &Identity| own.authority(&one.site) == Authority::Cluster;
    let (link, is_orphan) = own.store.read(|now| {
        (now.cluster.clone(), now.reports.get(identity).is_some_and(|one| one.orphan.is_some()))
    });
    let has_left = matches!(link, ClusterLink::Standalone | ClusterLink::Refused(_));
    if is_the_clusters(identity) && has_left {
        host.disown(identity);
    } else if is_the_clusters(identity) && !is_orphan {
        bail!(
            "it is the cluster's\nhint: remove it there; or if this host has left the cluster, restart the daemon without its kubeconfig"
        );
    }
    host.command(identity, Command::Purge).await?;
    let has_others = own.store.read(|now| {
        now.reports.iter().any(|(one, report)| is_the_clusters(one) && report.instance.is_some())
    });
    if is_the_clusters(identity) && has_left && !has_others {
        let host = host.clone();
        spawn_blocking(move || cluster::forget(&host)).await??;
    }
    Ok(())
}

/// `record` is given where the host's own objects have a NodeVolume for it.
async fn volume(
    host: &Arc<Host>,
    record: Option<&Arc<Standalone>>,
    id: VolumeId,
) -> anyhow::Result<()> {
    ensure_detached(&id, &host.context.store).map_err(|cause| {
        let command = if record.is_some() { "down" } else { "purge" };
        anyhow!("{}\nhint: remove that first, with `nodeboot {command}`", cause.message)
    })?;
    let Some(standalone) = record else {
        let own = host.context.clone();
        return Ok(spawn_blocking(move || own.volumes.delete(&id, &own.store)).await??);
    };
    let (key, mut snapshots) = (id.key(), standalone.subscribe());
    let objects = vec![(Kind::NodeVolume, key.clone())];
    standalone.change(IfUnsaved::CarryOn, |snapshot| store::delete(snapshot, objects)).await?;
    Ok(snapshots
        .wait_for(|snapshot| !snapshot.objects.volumes.contains_key(&key))
        .await
        .map(drop)?)
}
