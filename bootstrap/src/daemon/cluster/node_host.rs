//! Registers the host's NodeHost, does what its spec says, and writes its status.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use jiff::Timestamp;
use kube::{
    Api, Client, Resource,
    api::{DynamicObject, Patch, PatchParams},
};
use nodeboot_api::{
    Architecture, Availability, Cause, ConditionType, Kind, NetworkId, NodeHost, NodeHostSpec,
    NodeHostStatus, PeerPort, Reason, Route, shortened,
};

use super::{
    FIELD_MANAGER, heartbeat::LeaseConfig, ignore_conflict, post, reflector::Reflector,
    safety::safety,
};
use crate::{durable, host::Host, status_store::Authority};

const ROUTES: &str = "routes.json";
const MAINTENANCE: &str = "maintenance.json";

/// The API server may live in the VMs that these lead to.
pub fn serve_stored_routes(host: &Host) -> anyhow::Result<()> {
    let stored = durable::read::<Vec<Route>>(&host.context.data_dir.join(ROUTES))?;
    host.serve(Authority::Cluster, &stored.unwrap_or_default());
    Ok(())
}

/// Drops what a cluster that the host has left had it serve.
pub fn forget(host: &Host) -> std::io::Result<()> {
    host.serve(Authority::Cluster, &[]);
    durable::write(&host.context.data_dir.join(ROUTES), &Vec::<Route>::new())
}

/// A host is rebooted during its maintenance, and must not start its VMs then.
pub fn recall_maintenance(data_dir: &Path) -> anyhow::Result<bool> {
    Ok(durable::read(&data_dir.join(MAINTENANCE))?.unwrap_or_default())
}

pub struct NodeHostSync {
    host: Arc<Host>,
    api: Api<NodeHost>,
    labels: BTreeMap<String, String>,
    peer_port: Option<u16>,
    pub reflector: Reflector<NodeHost>,
    registered: bool,
    /// What of the spec is on disk.
    stored: Option<(Vec<Route>, bool)>,
    applied_tombstones: Vec<String>,
    dropped_copies: Vec<String>,
    /// What could be read of a NodeHost that cannot be decoded as a whole.
    salvaged: LeaseConfig,
}

impl NodeHostSync {
    pub fn new(
        host: Arc<Host>,
        client: Client,
        given: BTreeMap<String, String>,
        peer_port: Option<u16>,
    ) -> Self {
        let (name, hypervisor) = (&host.context.identity.name, &host.context.hypervisor);
        let mut labels = BTreeMap::from([("kubernetes.io/hostname".into(), shortened(name, 63))]);
        let is_ours = |one: &Architecture| {
            hypervisor.platform().is_ok_and(|own| own.architecture == one.machine())
        };
        let architecture = [Architecture::Amd64, Architecture::Arm64].into_iter().find(is_ours);
        labels.extend(
            architecture
                .map(|one| ("kubernetes.io/arch".into(), format!("{one:?}").to_lowercase())),
        );
        labels.extend(given);
        let reflector = Reflector::new(client.clone(), format!("metadata.name={name}"));
        Self {
            host,
            api: Api::all(client),
            labels,
            peer_port,
            reflector,
            registered: false,
            stored: None,
            applied_tombstones: Vec::new(),
            dropped_copies: Vec::new(),
            salvaged: None,
        }
    }

    pub fn lease(&self) -> LeaseConfig {
        match self.object() {
            Some(own) => own.spec.membership.clone().zip(own.owner_ref(&())),
            None => self.salvaged.clone(),
        }
    }

    /// A host whose heartbeat stopped would be given up, and its VMs made a second time.
    async fn salvage_lease(&mut self) -> anyhow::Result<()> {
        let resource = Kind::NodeHost.resource();
        let api = Api::<DynamicObject>::all_with(self.api.clone().into_client(), &resource);
        let Some(mut own) = api.get_opt(&self.host.context.identity.name).await? else {
            return Ok(());
        };
        let membership = serde_json::from_value(own.data["spec"]["membership"].take()).ok();
        self.salvaged = membership.zip(own.owner_ref(&resource));
        Ok(())
    }

    /// Says whether the NodeHost has been listed. Until then no instance is known not to be superseded.
    pub fn note_tombstones(&self) -> bool {
        self.object().inspect(|own| self.host.note_tombstones(&own.spec.tombstones));
        self.reflector.objects.is_some()
    }

    pub fn networks(&self) -> &[NetworkId] {
        self.object().map_or(&[], |own| &own.spec.networks)
    }

    fn object(&self) -> Option<&NodeHost> {
        self.reflector.decoded().next()
    }

    /// Maintenance ends only once `knows_instances`, as the stored ones may be another host's by now.
    pub async fn sync(&mut self, knows_instances: bool) -> anyhow::Result<()> {
        let Some(objects) = &self.reflector.objects else { return Ok(()) };
        let undecoded =
            objects.values().find_map(|own| own.0.as_ref().err()).map(|one| one.error.clone());
        if objects.is_empty() || !self.registered {
            self.register().await?;
        }
        if let Some(error) = undecoded {
            self.salvage_lease().await?;
            anyhow::bail!("its NodeHost cannot be decoded: {error}");
        }
        let Some(mut own) = self.object().cloned() else { return Ok(()) };
        let followed = self.follow(&own.spec, knows_instances).await;
        let status = Some(self.status(&own));
        if own.status != status {
            own.status = status;
            let written =
                self.api.replace_status(&self.host.context.identity.name, &post(), &own).await;
            ignore_conflict(written)?.into_iter().for_each(|own| self.reflector.store(own));
        }
        followed
    }

    async fn register(&mut self) -> kube::Result<()> {
        let name = &self.host.context.identity.name;
        let own = serde_json::json!({
            "apiVersion": NodeHost::api_version(&()),
            "kind": NodeHost::kind(&()),
            "metadata": {"name": name, "labels": self.labels},
            "spec": {},
        });
        self.api
            .patch_metadata(name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(own))
            .await?;
        self.registered = true;
        Ok(())
    }

    async fn follow(&mut self, spec: &NodeHostSpec, knows_instances: bool) -> anyhow::Result<()> {
        let host = self.host.clone();
        let was_in_maintenance = host.is_in_maintenance();
        let maintenance = match spec.availability {
            Availability::Maintenance => true,
            Availability::Other(_) => was_in_maintenance,
            _ => was_in_maintenance && !knows_instances,
        };
        host.note_tombstones(&spec.tombstones);
        host.serve(Authority::Cluster, &spec.routes);
        host.prewarm(Authority::Cluster, &spec.prewarm);
        spec.membership
            .iter()
            .for_each(|lease| host.context.images.peer_server.trust(&lease.controller_key));
        self.applied_tombstones
            .retain(|uid| spec.tombstones.iter().any(|tombstone| tombstone.uid == *uid));
        let mut applied = Ok(());
        for tombstone in &spec.tombstones {
            if !self.applied_tombstones.contains(&tombstone.uid) {
                match host.apply_tombstone(tombstone.clone()).await {
                    Ok(()) => self.applied_tombstones.push(tombstone.uid.clone()),
                    Err(error) => applied = Err(error.context(tombstone.instance.to_string())),
                }
            }
        }

        host.admit_moves(&spec.move_tickets);
        self.dropped_copies.retain(|id| spec.stale_copies.iter().any(|copy| copy.id == *id));
        for copy in &spec.stale_copies {
            if !self.dropped_copies.contains(&copy.id) {
                match host.drop_copy(copy).await {
                    Ok(()) => self.dropped_copies.push(copy.id.clone()),
                    Err(error) => {
                        applied = Err(error.context(format!(
                            "the stale copy of {} is not deleted yet",
                            copy.instance
                        )))
                    }
                }
            }
        }

        let (lasting, discards) = ((spec.routes.clone(), maintenance), spec.discards.clone());
        let is_stored = self.stored.take().as_ref() == Some(&lasting);
        let stored = tokio::task::spawn_blocking(move || {
            host.discard(Authority::Cluster, &discards);
            if !is_stored {
                durable::write(&host.context.data_dir.join(ROUTES), &lasting.0)?;
                durable::write(&host.context.data_dir.join(MAINTENANCE), &lasting.1)?;
            }
            std::io::Result::Ok(lasting)
        });
        let stored = stored.await?;
        self.host.set_maintenance(maintenance);
        self.stored = Some(stored?);
        applied
    }

    fn status(&self, own: &NodeHost) -> NodeHostStatus {
        let (host, now) = (&self.host.context, Timestamp::now());
        let mut status = host.store.read(|store| host.status(Authority::Cluster, store));
        status.peer =
            Some(PeerPort { port: self.peer_port, key: host.identity.signing_key.public_key() });
        status.heeded = [&self.applied_tombstones[..], &self.dropped_copies].concat();
        let conditions = &mut status.conditions;
        *conditions = own.status.as_ref().map(|old| old.conditions.clone()).unwrap_or_default();
        conditions.set(ConditionType::Ready, true, Reason::Ready, now);
        match host.store.read(|store| safety(host, own.spec.availability, store)) {
            Some(_) if self.stored.is_none() => {
                let cause = Cause::new(Reason::HostError, "its availability cannot be stored");
                conditions.set(ConditionType::SafeToReboot, false, cause, now);
            }
            Some((is_safe, cause)) => {
                conditions.set(ConditionType::SafeToReboot, is_safe, cause, now)
            }
            None => conditions.remove(ConditionType::SafeToReboot),
        }
        status
    }
}
