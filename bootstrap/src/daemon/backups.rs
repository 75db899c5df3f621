//! `backup`, `restore` and `backups`.

use std::sync::{Arc, mpsc};

use anyhow::{Context, bail, ensure};
use nodeboot_api::Backup;
use nodeboot_api::{Key, NodeOperation, NodeOperationSpec};
use nodeboot_machine::Identity;
use nodeboot_worker::JobStatus;

use super::{
    standalone::{IfUnsaved, Standalone},
    store,
};
use crate::{
    context::HostContext,
    host::Host,
    job::{JobProcess, RepositoryAccess, Task},
    status_store::Authority,
};

/// Creates a NodeOperation for one of the host's own instances.
pub async fn operate(
    host: &Host,
    standalone: &Arc<Standalone>,
    identity: Identity,
    mut spec: NodeOperationSpec,
) -> anyhow::Result<Key> {
    let verb = spec.action().context("it is no operation")?.as_str().to_lowercase();
    ensure!(
        host.context.authority(&identity.site) == Authority::Standalone,
        "it is the cluster's\nhint: run `kubectl nodeboot {verb} -n {} {}`",
        identity.namespace,
        identity.name
    );
    let suffix = &uuid::Uuid::new_v4().to_string()[..8];
    let key = Key::new(&identity.namespace, format!("{}-{verb}-{suffix}", identity.name));
    spec.instance = identity.name;
    let mut operation = NodeOperation::new(&key.name, spec);
    operation.metadata.namespace = Some(identity.namespace);
    let declare = |snapshot: &mut nodeboot_plan::Snapshot| {
        store::stamped(|stamp| snapshot.objects.declare(operation.into(), stamp));
        Ok(key)
    };
    standalone.change(IfUnsaved::Refuse, declare).await
}

/// Those of an instance, or of all a NodeConfig's replicas, present or not. Blocks.
pub fn list(host: &HostContext, name: &str) -> anyhow::Result<Vec<Backup>> {
    let key = Key::parse(name);
    let found = host.store.read(|now| {
        let mut all = now
            .reports
            .iter()
            .filter_map(|(identity, report)| Some((identity, report.instance.as_ref()?)));
        let (identity, _) = all.find(|(identity, one)| {
            identity.namespace == key.namespace
                && [&identity.name, &one.spec.config].contains(&&key.name)
        })?;
        Some(identity.clone())
    });
    let identity = found.context(
        "there is no such instance or NodeConfig on this host\nhint: `nodeboot get` lists them",
    )?;
    list_of(host, &identity, identity.name != key.name)
}

pub fn list_of(
    host: &HostContext,
    identity: &Identity,
    all_replicas: bool,
) -> anyhow::Result<Vec<Backup>> {
    let target =
        host.store.read(|now| now.reports.get(identity)?.instance.as_ref()?.spec.backup.clone());
    let target = target.context("its NodeConfig names no repository\nhint: give it spec.backup")?;
    let (task, (changed, changes)) =
        (Task::List(RepositoryAccess::of(host, identity, &target)?), mpsc::channel());
    let job = JobProcess::start(host, identity, task, move || _ = changed.send(()))?;
    changes.into_iter().for_each(drop);
    let mut backups: Vec<Backup> = match job.status() {
        JobStatus::Done { message, .. } => serde_json::from_str(&message)?,
        JobStatus::Failed(cause) => bail!(cause),
        _ => bail!("the listing was interrupted"),
    };
    let stem = |name: &str| name.rsplit_once('-').map(|(stem, _)| stem.to_owned());
    backups.retain(|one| match all_replicas {
        false => one.instance.name == identity.name,
        true => stem(&one.instance.name) == stem(&identity.name),
    });
    Ok(backups)
}
