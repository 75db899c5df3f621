//! Names of earlier releases.

#![allow(deprecated)]

use std::{
    collections::{BTreeMap, BTreeSet},
    time::SystemTime,
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::core::ObjectMeta;
use nodeboot_api::{
    Application, Artifact, Cause, Exposure, Key, Kind, NodeConfig, NodeHost, NodeInstance,
    NodeNetwork, NodeOperation, NodeVolume, Object,
};
use nodeboot_trust::{Certificate, CertificateError, Crypto, SigningKey, SystemCrypto};

use crate::{Change, Cluster, ClusterNode, Heartbeats, Objects, Plan, Snapshot, Stamp, Write};

#[deprecated = "use `ClusterAction`"]
pub type Chore = crate::ClusterAction;

#[deprecated = "use `EndpointsKind`"]
pub type Listing = crate::EndpointsKind;

#[deprecated = "use `PlannedEvent`"]
pub type Notice = crate::PlannedEvent;

impl Heartbeats {
    #[deprecated = "use `observe_lease`"]
    pub fn hear_lease(&mut self, name: &str, now: Timestamp) {
        self.observe_lease(name, now);
    }

    #[deprecated = "use `observe_host`"]
    pub fn hear_host(&mut self, old: Option<&NodeHost>, new: &NodeHost, now: Timestamp) {
        self.observe_host(old, new, now);
    }
}

#[deprecated = "use `nodeboot_trust::Crypto`"]
pub type Seal<'a> = &'a dyn Fn(&str, &[u8]) -> Result<String, String>;

struct WithSeal<'a>(Seal<'a>);

impl Crypto for WithSeal<'_> {
    fn seal(&self, host_key: &str, plaintext: &[u8]) -> Result<String, String> {
        self.0(host_key, plaintext)
    }

    fn new_authority(&self, name: &str, now: SystemTime) -> Result<Certificate, CertificateError> {
        SystemCrypto.new_authority(name, now)
    }

    fn issue(
        &self,
        from: &Certificate,
        names: &[String],
        now: SystemTime,
    ) -> Result<Certificate, CertificateError> {
        SystemCrypto.issue(from, names, now)
    }
}

/// Declares `World`, whose fields are those of a [`Snapshot`] in one flat struct.
macro_rules! world {
    ($($field:ident: $type:ty = $($path:ident).+,)*) => {
        #[deprecated = "use `Snapshot`"]
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct World { $(pub $field: $type),* }

        impl From<World> for Snapshot {
            fn from(world: World) -> Self {
                let mut snapshot = Self::default();
                $(snapshot.$($path).+ = world.$field;)*
                snapshot
            }
        }

        impl From<Snapshot> for World {
            fn from(snapshot: Snapshot) -> Self {
                Self { $($field: snapshot.$($path).+),* }
            }
        }
    };
}

world! {
    site: String = settings.site,
    application_image: Option<Artifact> = settings.application_image,
    relays: BTreeMap<String, String> = settings.relays,
    own_key: Option<SigningKey> = settings.own_key,
    own_bridges: Vec<String> = settings.own_bridges,
    cluster: Option<Cluster> = settings.cluster,
    unreadable: BTreeSet<(Kind, Key)> = objects.unreadable,
    applications: BTreeMap<Key, Application> = objects.applications,
    configs: BTreeMap<Key, NodeConfig> = objects.configs,
    instances: BTreeMap<Key, NodeInstance> = objects.instances,
    volumes: BTreeMap<Key, NodeVolume> = objects.volumes,
    exposures: BTreeMap<Key, Exposure> = objects.exposures,
    hosts: BTreeMap<Key, NodeHost> = objects.hosts,
    operations: BTreeMap<Key, NodeOperation> = objects.operations,
    networks: BTreeMap<Key, NodeNetwork> = objects.networks,
    secrets: BTreeMap<Key, Secret> = objects.secrets,
    config_maps: BTreeMap<Key, ConfigMap> = objects.config_maps,
    privileged: Option<BTreeSet<String>> = kubernetes.privileged,
    terminating: BTreeSet<String> = kubernetes.terminating,
    uninstalling: bool = kubernetes.uninstalling,
    nodes: BTreeMap<String, ClusterNode> = kubernetes.nodes,
    tokens: BTreeMap<String, Timestamp> = kubernetes.tokens,
    listings: BTreeMap<Listing, BTreeMap<Key, Option<String>>> = kubernetes.endpoints,
    heartbeats: Heartbeats = heartbeats,
}

impl World {
    fn snapshot(&self) -> Snapshot {
        self.clone().into()
    }

    fn change<T>(&mut self, change: impl FnOnce(&mut Objects) -> T) -> T {
        let mut snapshot = Snapshot::from(std::mem::take(self));
        let result = change(&mut snapshot.objects);
        *self = snapshot.into();
        result
    }

    pub fn insert(&mut self, object: Object) {
        self.change(|objects| objects.insert(object));
    }

    pub fn remove(&mut self, kind: Kind, key: &Key) -> Option<Object> {
        self.change(|objects| objects.remove(kind, key))
    }

    pub fn apply(&mut self, write: Write, stamp: &mut Stamp) {
        self.change(|objects| objects.apply(write, stamp));
    }

    pub fn declare(&mut self, object: Object, stamp: &mut Stamp) {
        self.change(|objects| objects.declare(object, stamp));
    }

    pub fn metadata(&self, kind: Kind, key: &Key) -> Option<&ObjectMeta> {
        Some(match kind {
            Kind::Application => &self.applications.get(key)?.metadata,
            Kind::NodeConfig => &self.configs.get(key)?.metadata,
            Kind::NodeInstance => &self.instances.get(key)?.metadata,
            Kind::NodeVolume => &self.volumes.get(key)?.metadata,
            Kind::Exposure => &self.exposures.get(key)?.metadata,
            Kind::NodeHost => &self.hosts.get(key)?.metadata,
            Kind::NodeOperation => &self.operations.get(key)?.metadata,
            Kind::NodeNetwork => &self.networks.get(key)?.metadata,
            Kind::Secret => &self.secrets.get(key)?.metadata,
            Kind::ConfigMap => &self.config_maps.get(key)?.metadata,
        })
    }

    pub fn keys(&self, kind: Kind) -> Vec<Key> {
        self.snapshot().objects.keys(kind)
    }

    pub fn objects(&self) -> impl Iterator<Item = Object> {
        Vec::from_iter(self.snapshot().objects.all()).into_iter()
    }

    pub fn references(&self) -> impl Iterator<Item = (Kind, Key)> {
        Vec::from_iter(crate::Planner::default().references(&self.snapshot())).into_iter()
    }
}

#[deprecated = "use `reconcile`"]
pub fn plan(world: &World, now: Timestamp, seal: Seal) -> Plan {
    crate::reconcile(&world.snapshot(), now, &WithSeal(seal))
}

#[deprecated = "use `events_for`"]
pub fn notices(before: &World, write: &Write) -> Vec<Notice> {
    crate::events_for(&before.snapshot(), write)
}

#[deprecated = "use `dry_run`"]
pub fn preview(before: &World, after: &World, key: &Key) -> Result<Vec<Change>, Cause> {
    crate::dry_run(&before.snapshot(), &after.snapshot(), key)
}

#[deprecated = "use `dry_run_application`"]
pub fn preview_application(
    before: &World,
    after: &World,
    key: &Key,
    stamp: &mut Stamp,
) -> Result<Vec<Change>, Cause> {
    crate::dry_run_application(&before.snapshot(), &after.snapshot(), key, stamp)
}
