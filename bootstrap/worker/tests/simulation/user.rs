//! A user who often changes their mind, with a database that has a volume and a web tier that has none.

use std::sync::LazyLock;

use fastrand::Rng;
use nodeboot_api::*;

use crate::{api_server::ApiServer, history::HOSTS};

pub const CONFIGS: [&str; 2] = ["db", "web"];

static MANIFESTS: LazyLock<Vec<Object>> = LazyLock::new(|| {
    let image = format!("osImage: {{url: /a, hash: 'sha256:{}'}}", "a".repeat(64));
    let config = |name, spec| {
        format!(
            "{{apiVersion: bundleext.gke.io/v1alpha1, kind: NodeConfig, metadata: {{name: {name}}}, {image}, initFile: '0', spec: {{memory: 1Gi, stopTimeout: 20s, joinCluster: {{}}, {spec}}}}}"
        )
    };
    let db = config(
        "db",
        "replicas: 2, volumes: [{name: data, size: 1Gi, reclaim: Delete}], backup: {repository: r, secretRef: {name: backup}, every: 3m}",
    );
    let web = config("web", "replicas: 2, onHostLoss: Replace, services: [{name: http, port: 80}]");
    // With no address to spare, so that each is leased again as soon as it may be.
    let network = "{apiVersion: nodeboot.dev/v1alpha1, kind: NodeNetwork, metadata: {name: inside}, spec: {prefix: 10.1.0.0/24, range: 10.1.0.2-10.1.0.7}}";
    let secret =
        "{apiVersion: v1, kind: Secret, metadata: {name: backup}, stringData: {password: p}}";
    manifest::parse("simulation", &[&db, &web, network, secret].join("\n---\n")).unwrap().objects
});

#[derive(Debug)]
pub enum UserAction {
    /// Of one NodeConfig, in one apply.
    Edit(usize, Vec<Edit>),
    Undo(usize),
    Delete(Kind, Key),
    Operate(String, OperationAction),
    SetAvailability(&'static str, Availability),
    BlockEvictions(bool),
}

#[derive(Debug)]
pub enum Edit {
    Replicas(u32),
    Init(u8),
    Cpus(u32),
    Reclaim(Reclaim),
    Overlay(bool),
    Device(bool),
    Bake(Option<u8>),
}

pub struct User {
    /// Each NodeConfig as it is declared, and as it was before the last edit.
    declared: [[NodeConfig; 2]; 2],
    operations: u32,
    /// Mostly moves, backs up and restores, which take longer than other users leave an instance be.
    minds_data: bool,
    /// Has the web tier's image baked.
    pub bakes: bool,
}

fn overlay() -> Vec<Network> {
    vec![Network { node_network: Some("inside".into()), ..Network::default() }]
}

fn bake(number: u8) -> Bake {
    Bake { script: number.to_string(), timeout: None }
}

impl User {
    pub fn new(rng: &mut Rng) -> Self {
        let bakes = rng.u8(..4) == 0;
        let declared = [0, 1].map(|index| {
            let Object::NodeConfig(mut config) = MANIFESTS[index].clone() else { unreachable!() };
            config.spec.settings.join_cluster.take_if(|_| rng.bool());
            config.spec.settings.networks = rng.bool().then(overlay);
            config.spec.settings.bake = (bakes && index == 1).then(|| bake(0));
            [*config.clone(), *config]
        });
        Self { declared, operations: 0, minds_data: !bakes && rng.u8(..3) == 0, bakes }
    }

    pub fn secret() -> Object {
        MANIFESTS[3].clone()
    }

    /// Applies its manifests, but for one that is still being deleted.
    pub fn apply(&self, api: &mut ApiServer) {
        if api.objects.networks.is_empty() {
            let Object::NodeNetwork(mut network) = MANIFESTS[2].clone() else { unreachable!() };
            if self.bakes {
                network.spec.range = "10.1.0.2-10.1.0.8".parse().ok();
            }
            api.declare((*network).into());
        }
        for [config, _] in &self.declared {
            let is_there = |old: &NodeConfig| {
                old.metadata.deletion_timestamp.is_some() || old.spec == config.spec
            };
            if !api.objects.configs.get(&Key::of(config)).is_some_and(is_there) {
                api.declare(config.clone().into());
            }
        }
    }

    /// Takes the network out of its manifests.
    pub fn leave_the_network(&mut self) {
        self.declared.iter_mut().for_each(|[config, _]| config.spec.settings.networks = None);
    }

    pub fn choose(&self, rng: &mut Rng, api: &ApiServer) -> Option<UserAction> {
        use Availability::{Active, Cordoned, Drained, Maintenance};
        use OperationAction::{Backup, Move, Restart, Restore, Start, Stop};
        let edit = |rng: &mut Rng| match rng.u8(..if self.bakes { 13 } else { 10 }) {
            0..4 => Edit::Replicas(rng.u32(..4)),
            4 => Edit::Init(rng.u8(..3)),
            5 => Edit::Cpus(rng.u32(1..3)),
            6 => Edit::Overlay(rng.bool()),
            9 => Edit::Device(rng.bool()),
            10.. => Edit::Bake(rng.choice([None, Some(0), Some(0), Some(1)]).unwrap()),
            _ => Edit::Reclaim(if rng.bool() { Reclaim::Delete } else { Reclaim::Retain }),
        };
        let delete = |rng: &mut Rng, kind| {
            Some(UserAction::Delete(kind, rng.choice(api.objects.keys(kind))?))
        };
        let config = usize::from((rng.u8(..3) == 0) != self.bakes);
        if self.minds_data && rng.u8(..8) > 0 {
            let is_idle = api.objects.operations.values().all(|one| one.phase().is_finished());
            let action = rng.choice([Backup, Restore, Move, Move]).filter(|_| is_idle)?;
            return Some(UserAction::Operate("db-0".into(), action));
        }
        match rng.u8(..39) {
            0..10 => Some(UserAction::Edit(config, (0..rng.u8(1..3)).map(|_| edit(rng)).collect())),
            10..15 => Some(UserAction::Undo(config)),
            15..19 => delete(rng, Kind::NodeInstance),
            19 => delete(rng, Kind::NodeConfig),
            20 => delete(rng, Kind::NodeVolume),
            21 => delete(rng, Kind::NodeOperation),
            22..26 | 33.. => {
                let instance = format!("{}-{}", CONFIGS[config], rng.u8(..2));
                Some(UserAction::Operate(
                    instance,
                    rng.choice([
                        Restart, Restart, Stop, Start, Backup, Backup, Restore, Move, Move, Move,
                    ])?,
                ))
            }
            26..30 => Some(UserAction::SetAvailability(
                rng.choice(HOSTS)?,
                rng.choice([Active, Active, Cordoned, Maintenance, Drained])?,
            )),
            30 => delete(rng, Kind::NodeNetwork),
            _ => Some(UserAction::BlockEvictions(!api.blocks_evictions)),
        }
    }

    pub fn act(&mut self, action: &UserAction, api: &mut ApiServer) {
        match action {
            UserAction::Edit(index, edits) => {
                let [config, before] = &mut self.declared[*index];
                before.clone_from(config);
                for edit in edits {
                    let settings = &mut config.spec.settings;
                    match *edit {
                        Edit::Replicas(count) => settings.replicas.0 = count,
                        Edit::Init(number) => config.spec.init_file = Some(number.to_string()),
                        Edit::Cpus(count) => settings.cpus.0 = count,
                        Edit::Overlay(is_on) => settings.networks = is_on.then(overlay),
                        Edit::Device(has_one) => {
                            settings.devices =
                                Vec::from_iter(has_one.then(|| Device { name: "gpu".into() }))
                        }
                        Edit::Bake(number) => {
                            settings.bake = number.map(bake).filter(|_| *index == 1)
                        }
                        Edit::Reclaim(to) => {
                            settings.volumes.iter_mut().for_each(|one| one.reclaim = to)
                        }
                    }
                }
                self.apply(api);
            }
            UserAction::Undo(index) => {
                self.declared[*index].swap(0, 1);
                self.apply(api);
            }
            UserAction::Delete(kind, key) => _ = api.delete(*kind, key),
            UserAction::Operate(instance, action) => {
                self.operations += 1;
                let mut operation =
                    NodeOperation::new(&self.operations.to_string(), <_>::default());
                let (spec, given) =
                    (&mut operation.spec, |one| (*action == one).then(NoOptions::default));
                spec.instance.clone_from(instance);
                use OperationAction::{Backup, Move, Restart, Restore, Start, Stop};
                [spec.restart, spec.stop, spec.start, spec.backup] =
                    [Restart, Stop, Start, Backup].map(given);
                spec.restore = given(Restore).map(|_| RestoreOptions::default());
                spec.relocate = given(Move).map(|_| MoveOptions::default());
                operation.metadata.namespace = Some(Key::DEFAULT_NAMESPACE.into());
                api.declare(operation.into());
            }
            UserAction::SetAvailability(name, to) => {
                let mut host = api.objects.hosts[&Key::global(*name)].clone();
                if std::mem::replace(&mut host.spec.availability, *to) != *to {
                    api.declare(host.into());
                }
            }
            UserAction::BlockEvictions(is_on) => api.blocks_evictions = *is_on,
        }
    }
}
