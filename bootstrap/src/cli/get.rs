//! `get`

use std::path::Path;

use anyhow::{bail, ensure};
use clap::ValueEnum;
use jiff::Timestamp;
use nodeboot_api::{
    Cause, ConditionType, Conditions, Key, Kind, NodeHostStatus, Object, Reason, StoredVolume,
};

use super::{client::Client, print, table};
use crate::protocol::{Reply, Request};

/// Below the tables, whose rows give every object's reason.
const MOST_COMPLAINTS: usize = 20;

#[derive(clap::Args)]
pub struct Get {
    #[arg(ignore_case = true)]
    kind: Option<Shown>,
    /// NAME or NAMESPACE/NAME
    name: Option<String>,
    /// How to print them
    #[arg(short, long, env = "NODEBOOT_OUTPUT", default_value = "table")]
    output: Output,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Output {
    Table,
    Json,
    Yaml,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Shown {
    #[value(aliases = ["application", "apps", "app"])]
    Applications,
    #[value(name = "nodeconfigs", aliases = ["nodeconfig", "configs", "config"])]
    Configs,
    #[value(name = "nodeinstances", aliases = ["nodeinstance", "instances", "instance"])]
    Instances,
    #[value(alias = "exposure")]
    Exposures,
    #[value(name = "nodevolumes", aliases = ["nodevolume", "volumes", "volume"])]
    Volumes,
    #[value(name = "nodehosts", aliases = ["nodehost", "hosts", "host"])]
    Hosts,
    #[value(name = "nodeoperations", aliases = ["nodeoperation", "operations", "operation"])]
    Operations,
    #[value(name = "nodenetworks", aliases = ["nodenetwork", "networks", "network"])]
    Networks,
}

impl Shown {
    fn kind(self) -> Kind {
        match self {
            Self::Applications => Kind::Application,
            Self::Configs => Kind::NodeConfig,
            Self::Instances => Kind::NodeInstance,
            Self::Exposures => Kind::Exposure,
            Self::Volumes => Kind::NodeVolume,
            Self::Hosts => Kind::NodeHost,
            Self::Operations => Kind::NodeOperation,
            Self::Networks => Kind::NodeNetwork,
        }
    }

    fn header(self) -> &'static [&'static str] {
        match self {
            Self::Applications => &["APPLICATION", "SERVICES", "STATUS", "AGE"],
            Self::Configs => {
                &["NODECONFIG", "DESIRED", "READY", "UPDATED", "STATUS", "SERVING", "AGE"]
            }
            Self::Instances => &["INSTANCE", "PHASE", "STATUS", "ADDRESS", "RESTARTS", "AGE"],
            Self::Exposures => &["EXPOSURE", "SERVICE", "PHASE", "STATUS", "ADDRESS", "AGE"],
            Self::Volumes => &["VOLUME", "PHASE", "SIZE", "RECLAIM", "AGE"],
            Self::Operations => &["OPERATION", "INSTANCE", "PHASE", "PROGRESS", "MESSAGE", "AGE"],
            Self::Networks => &["NETWORK", "PREFIX", "BRIDGE", "LEASES", "STATUS", "AGE"],
            Self::Hosts => &["HOST", "ADDRESS", "ARCH", "VIRT", "CPUS", "MEMORY", "AGE"],
        }
    }
}

impl Get {
    pub fn run(self, data_dir: &Path) -> anyhow::Result<()> {
        let Reply::Objects(all) = Client::ask(data_dir, &Request::Get)?.next()? else {
            bail!("the daemon gave no list")
        };
        let is_named = |object: &Object, name: &String| {
            [Key::parse(name), Key::global(name)].contains(&object.key())
        };
        let objects: Vec<&Object> = all
            .iter()
            .filter(|object| self.kind.is_none_or(|shown| shown.kind() == object.kind()))
            .filter(|object| self.name.as_ref().is_none_or(|name| is_named(object, name)))
            .collect();
        if let Some((shown, name)) = self.kind.zip(self.name.as_ref()) {
            ensure!(!objects.is_empty(), "there is no {} {name}", shown.kind());
        }
        let list = || serde_json::json!({"apiVersion": "v1", "kind": "List", "items": objects});
        match self.output {
            Output::Json => print(&serde_json::to_string_pretty(&list())?),
            Output::Yaml => print(&serde_saphyr::to_string(&list())?),
            Output::Table => print(&self.tables(&objects, &all)),
        }
    }

    fn tables(&self, objects: &[&Object], all: &[Object]) -> String {
        let mut tables = Vec::new();
        for shown in Shown::value_variants() {
            let rows: Vec<_> = objects
                .iter()
                .filter(|one| one.kind() == shown.kind())
                .map(|one| row(one))
                .collect();
            if self.kind == Some(*shown) || !rows.is_empty() {
                tables.push(table(shown.header(), rows));
            }
        }
        let own = all.iter().find_map(|object| {
            if let Object::NodeHost(host) = object { host.status.as_ref() } else { None }
        });
        let left_over =
            own.filter(|_| self.name.is_none()).map(|own| left_over(own, all)).unwrap_or_default();
        if !left_over.is_empty() && self.kind != Some(Shown::Exposures) {
            tables.push(table(&["ORPHAN", "KIND", "DOMAIN OR SIZE"], left_over));
        }
        let conditions = objects.iter().filter_map(|object| match object {
            Object::NodeConfig(config) => Some(&config.status.as_ref()?.conditions),
            Object::Application(application) => Some(&application.status.as_ref()?.conditions),
            Object::NodeNetwork(network) => Some(&network.status.as_ref()?.conditions),
            _ => None,
        });
        tables.extend(
            conditions.flat_map(complaints).take(MOST_COMPLAINTS).map(|one| one.to_string()),
        );
        tables.join("\n\n")
    }
}

/// Why an object is not Ready, or else does not serve, and what is amiss with its VMs and backups.
fn complaints(conditions: &Conditions) -> impl Iterator<Item = Cause> {
    let unmet = [ConditionType::Ready, ConditionType::Serving]
        .into_iter()
        .find(|kind| !conditions.holds(*kind));
    let backups = Some(ConditionType::BackedUp).filter(|kind| !conditions.holds(*kind));
    let causes = unmet
        .into_iter()
        .chain([ConditionType::Stale])
        .chain(backups)
        .filter_map(|kind| conditions.cause(kind));
    causes.filter(|cause| cause.reason != Reason::NoReadyReplica)
}

/// The VMs and volumes on the host that no object here speaks of.
fn left_over(host: &NodeHostStatus, objects: &[Object]) -> Vec<Vec<String>> {
    let vms =
        host.orphans.iter().map(|vm| vec![vm.instance.to_string(), "VM".into(), vm.domain.clone()]);
    let unclaimed = host.volumes.iter().filter(|stored| {
        !objects.iter().any(|object| match object {
            Object::NodeVolume(volume) => volume.id() == stored.id,
            Object::NodeInstance(one) => {
                one.spec.site == stored.id.site && object.key() == stored.id.instance
            }
            _ => false,
        })
    });
    let describe = |volume: &StoredVolume| {
        let key = volume.id.key();
        let is_shared =
            host.volumes.iter().any(|other| other.id != volume.id && other.id.key() == key);
        let name = if is_shared { volume.id.qualified_name() } else { key.to_string() };
        vec![name, "volume".into(), volume.size.to_string()]
    };
    vms.chain(unclaimed.map(describe)).collect()
}

fn row(object: &Object) -> Vec<String> {
    let reason = |conditions: &Conditions| {
        conditions
            .cause(ConditionType::Ready)
            .map(|cause| cause.reason.to_string())
            .unwrap_or_default()
    };
    let cells = match object {
        Object::Application(application) => {
            let status = application.status.clone().unwrap_or_default();
            vec![status.ready_services, reason(&status.conditions)]
        }
        Object::NodeConfig(config) => {
            let status = config.status.clone().unwrap_or_default();
            let counts =
                [config.settings().replicas.0, status.ready_replicas, status.updated_replicas];
            let serving =
                status.conditions.get(ConditionType::Serving).map(|one| one.status.clone());
            let states = [reason(&status.conditions), serving.unwrap_or_default()];
            counts.iter().map(ToString::to_string).chain(states).collect()
        }
        Object::NodeInstance(instance) => {
            let status = instance.status.clone().unwrap_or_default();
            let addresses: Vec<String> = status.addresses.iter().map(ToString::to_string).collect();
            vec![
                format!("{:?}", status.phase),
                reason(&status.conditions),
                addresses.join(","),
                status.restart_count.to_string(),
            ]
        }
        Object::Exposure(exposure) => {
            let status = exposure.status.clone().unwrap_or_default();
            vec![
                exposure.spec.service_ref.clone(),
                format!("{:?}", status.phase),
                reason(&status.conditions),
                status.address,
            ]
        }
        Object::NodeVolume(volume) => {
            let phase = volume.status.clone().unwrap_or_default().phase;
            vec![
                format!("{phase:?}"),
                volume.spec.size.to_string(),
                format!("{:?}", volume.spec.reclaim),
            ]
        }
        Object::NodeHost(host) => {
            let NodeHostStatus { address, architecture, virt_type, capacity, .. } =
                host.status.clone().unwrap_or_default();
            let address = address.map(|address| address.to_string()).unwrap_or_default();
            vec![
                address,
                architecture,
                virt_type,
                capacity.cpus.to_string(),
                capacity.memory.approximate(),
            ]
        }
        Object::NodeOperation(operation) => {
            let status = operation.status.clone().unwrap_or_default();
            let message = status.message.lines().next().unwrap_or_default();
            vec![
                operation.spec.instance.clone(),
                status.phase.as_str().into(),
                format!("{}%", status.progress),
                message.into(),
            ]
        }
        Object::NodeNetwork(network) => {
            let segment = network.segment();
            vec![
                segment.map(|one| one.prefix.to_string()).unwrap_or_default(),
                segment.and_then(|one| one.bridge.clone()).unwrap_or_default(),
                network.leases().len().to_string(),
                network.status.as_ref().map(|now| reason(&now.conditions)).unwrap_or_default(),
            ]
        }
        Object::Secret(_) | Object::ConfigMap(_) => Vec::new(),
    };
    [vec![object.key().to_string()], cells, vec![age(object)]].concat()
}

fn age(object: &Object) -> String {
    let created =
        object.metadata().creation_timestamp.as_ref().map_or_else(Timestamp::now, |time| time.0);
    let seconds = Timestamp::now().duration_since(created).as_secs().max(0);
    let (length, unit) = [(86400, 'd'), (3600, 'h'), (60, 'm')]
        .into_iter()
        .find(|(length, _)| seconds >= 2 * length)
        .unwrap_or((1, 's'));
    format!("{}{unit}", seconds / length)
}
