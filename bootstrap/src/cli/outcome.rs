//! Decides, from the objects, whether what a user asked for has come about.

use kube::ResourceExt;
use nodeboot_api::{
    ConditionType, Exposure, ExposurePhase, Key, Kind, NodeConfig, NodeInstance, NodeNetwork,
    NodeOperation, Object, OperationPhase, Phase, Reason,
};

use crate::daemon::is_of;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Wait {
    /// Every init has exited 0
    Ready,
    /// Every VM has been started
    Running,
}

/// The NodeConfigs that a command is about, and all that belongs to them.
#[derive(Default)]
pub struct RelatedObjects {
    pub configs: Vec<NodeConfig>,
    pub instances: Vec<NodeInstance>,
    pub exposures: Vec<Exposure>,
    pub operations: Vec<NodeOperation>,
    pub networks: Vec<NodeNetwork>,
}

pub enum Outcome {
    Waiting(String),
    /// The nodes are Ready, and a service does not answer yet.
    Settling,
    Done,
    Failed(String),
}

impl RelatedObjects {
    pub fn of(objects: Vec<Object>, named: &[(Kind, Key)]) -> Self {
        let is_meant = |object: &&Object| match object {
            Object::NodeConfig(config) => named.iter().any(|(kind, key)| is_of(config, *kind, key)),
            _ => false,
        };
        let configs: Vec<Key> = objects.iter().filter(is_meant).map(Object::key).collect();
        let mut related = Self::default();
        for object in objects {
            let key = object.key();
            match object {
                Object::NodeConfig(config) if configs.contains(&key) => {
                    related.configs.push(*config)
                }
                Object::NodeInstance(one) if configs.contains(&key.sibling(&one.spec.config)) => {
                    related.instances.push(*one)
                }
                Object::Exposure(one)
                    if one.spec.service().is_some_and(|(of, _)| configs.contains(&of)) =>
                {
                    related.exposures.push(*one)
                }
                Object::NodeOperation(one)
                    if named.contains(&(Kind::NodeOperation, key.clone())) =>
                {
                    related.operations.push(*one)
                }
                Object::NodeNetwork(one) if named.contains(&(Kind::NodeNetwork, key.clone())) => {
                    related.networks.push(*one)
                }
                _ => {}
            }
        }
        related
            .instances
            .sort_by_key(|one| (one.namespace(), one.spec.config.clone(), one.spec.ordinal));
        related
    }

    fn instances_of(&self, config: &NodeConfig) -> impl Iterator<Item = &NodeInstance> {
        let key = Key::of(config);
        self.instances.iter().filter(move |one| Key::of(*one).sibling(&one.spec.config) == key)
    }

    pub fn outcome(&self, wait: Wait) -> Outcome {
        for network in &self.networks {
            let conditions = network.status.as_ref().map(|status| &status.conditions);
            let unmet = conditions.filter(|all| !all.holds(ConditionType::Ready));
            if let Some(cause) = unmet.and_then(|all| all.cause(ConditionType::Ready)) {
                return Outcome::Failed(
                    cause.about(format!("NodeNetwork {}", Key::of(network))).to_string(),
                );
            }
        }
        let mut waiting = None;
        for operation in &self.operations {
            let status = operation.status.clone().unwrap_or_default();
            let why = format!("NodeOperation {}: {}", Key::of(operation), status.message);
            match status.phase {
                OperationPhase::Succeeded => {}
                OperationPhase::Failed => return Outcome::Failed(why),
                _ => _ = waiting.get_or_insert(why),
            }
        }
        for config in &self.configs {
            let status = config.status.clone().unwrap_or_default();
            let replicas = config.settings().replicas.0;
            let all_run = (status.replicas, status.updated_replicas) == (replicas, replicas)
                && self.instances_of(config).all(|one| one.holds(ConditionType::Running));
            if status.conditions.holds(ConditionType::Ready) || wait == Wait::Running && all_run {
                continue;
            }
            let cause =
                status.conditions.cause(ConditionType::Ready).unwrap_or(Reason::Pending.into());
            if !status.conditions.holds(ConditionType::Progressing) {
                return Outcome::Failed(format!(
                    "{cause}{}",
                    self.init_output(config, &cause.message)
                ));
            }
            waiting.get_or_insert(cause.to_string());
        }
        if let Some(why) = waiting {
            return Outcome::Waiting(why);
        }
        let mut outcome = Outcome::Done;
        for exposure in self.exposures.iter().filter(|_| wait == Wait::Ready) {
            let status = exposure.status.clone().unwrap_or_default();
            let cause =
                status.conditions.cause(ConditionType::Ready).unwrap_or(Reason::Pending.into());
            let heard_of = status
                .conditions
                .get(ConditionType::Ready)
                .and_then(|ready| ready.observed_generation);
            match cause.reason {
                _ if heard_of != exposure.metadata.generation => outcome = Outcome::Settling,
                _ if status.phase == ExposurePhase::Failed => {
                    return Outcome::Failed(
                        cause.about(format!("Exposure {}", exposure.name_any())).to_string(),
                    );
                }
                Reason::Starting
                | Reason::NoReadyReplica
                | Reason::ServiceNotAnswering
                | Reason::NotRegistered
                    if !self.instances.is_empty() =>
                {
                    outcome = Outcome::Settling
                }
                _ => {}
            }
        }
        outcome
    }

    /// The last lines of the init that `message` speaks of, and the ways to learn more.
    fn init_output(&self, config: &NodeConfig, message: &str) -> String {
        let is_meant = |one: &&NodeInstance| {
            one.phase() == Phase::Failed && message.starts_with(&format!("{}:", Key::of(*one)))
        };
        let failed = self.instances_of(config).find(is_meant).filter(|one| {
            matches!(
                one.cause().reason,
                Reason::InitFailed
                    | Reason::InitInterrupted
                    | Reason::InitTimeout
                    | Reason::ContainerCrashing
            )
        });
        let Some(instance) = failed else { return String::new() };
        let tail = instance
            .status
            .iter()
            .flat_map(|status| &status.init)
            .flat_map(|init| init.log_tail.lines());

        let ssh =
            ssh_command(instance).map(|command| format!(", or `{command}`")).unwrap_or_default();
        let key = Key::of(instance);
        format!(
            "{}\nhint: the VM is left up; see `nodeboot logs {key}`, `nodeboot console {key}`{ssh}",
            crate::excerpt::last_lines(tail)
        )
    }
}

pub fn ssh_command(instance: &NodeInstance) -> Option<String> {
    let address = instance.status.as_ref()?.addresses.first()?;
    Some(format!("ssh {}@{address}", instance.built()?.ssh_user.as_ref()?))
}
