//! Once the faults stop, the site must become what is declared, outlast restarts, and leave nothing.

use nodeboot_api::*;
use nodeboot_worker::Command;

use crate::{
    history::{HOSTS, History, Odds, Outage},
    user::{CONFIGS, UserAction},
};

/// With ten seconds to each, this outlasts every back-off.
const MOST_ROUNDS: u32 = 150;

impl History<'_> {
    pub fn endgame(&mut self) {
        self.odds = Odds::default();
        self.api.kubernetes.quotas.clear();
        self.ask(&UserAction::BlockEvictions(false));
        for (index, name) in HOSTS.into_iter().enumerate() {
            // Or the host that has a replica's data could be full for good.
            self.hosts[index].machine.borrow_mut().memory = Size::gib(8);
            self.hosts[index].machine.borrow_mut().devices = 8;
            self.suffer(Outage::Partition(index, false));
            self.ask(&UserAction::SetAvailability(name, Availability::Active));
        }
        self.converge(|history| {
            history.user.apply(&mut history.api);
            history.do_what_status_asks();
            history.unmet()
        });

        let boots = self.boots();
        (0..HOSTS.len()).for_each(|index| self.suffer(Outage::Daemon(index)));
        self.suffer(Outage::Controller);
        (0..3).for_each(|_| self.round(1));
        assert_eq!(self.boots(), boots, "restarting our own processes restarted a VM");

        let was_up = self.running(0);
        self.suffer(Outage::Partition(0, true));
        self.suffer(Outage::PowerCut(0));
        assert!(self.running(0).is_empty());
        // One for the workers to report, and one for their networks to be there.
        (0..2).for_each(|_| self.round(0));
        assert_eq!(self.running(0), was_up, "a host needed the API server to start its VMs");
        self.suffer(Outage::Partition(0, false));

        for name in CONFIGS {
            self.ask(&UserAction::Delete(Kind::NodeConfig, Key::parse(name)));
        }
        self.ask(&UserAction::Delete(Kind::NodeNetwork, Key::parse("inside")));
        self.converge(|history| history.leftover());
    }

    /// Goes on until `unmet` has nothing to say, and nothing is written any more.
    fn converge(&mut self, mut unmet: impl FnMut(&mut Self) -> Option<String>) {
        let (mut why, mut is_idle) = (None, false);
        for _ in 0..MOST_ROUNDS {
            let before = self.api.version;
            self.round(if is_idle { 10 } else { 1 });
            is_idle = before == self.api.version;
            why = unmet(self);
            if why.is_none() && is_idle && before == self.api.version {
                return;
            }
        }
        panic!("it does not converge: {}", why.unwrap_or("writes go on".into()));
    }

    fn boots(&self) -> Vec<u32> {
        self.hosts
            .iter()
            .map(|host| host.machine.borrow().vms.values().map(|vm| vm.boots).sum())
            .collect()
    }

    fn running(&self, host: usize) -> Vec<String> {
        let machine = self.hosts[host].machine.borrow();
        machine.vms.iter().filter(|(_, vm)| vm.is_up()).map(|(name, _)| name.clone()).collect()
    }

    /// Starts the VMs that were stopped, purges those that were given up, tries a bake again, and lets a deleted network go.
    fn do_what_status_asks(&mut self) {
        let objects = &self.api.objects;
        if objects.instances.values().any(|one| one.cause().reason == Reason::NetworkInUse)
            || objects.configs.values().flat_map(|one| &one.status).any(|status| {
                status
                    .conditions
                    .cause(ConditionType::Ready)
                    .is_some_and(|cause| cause.reason == Reason::NetworkInUse)
            })
        {
            self.user.leave_the_network();
        }
        let has_failed = |(_, one): &(&Key, &NodeConfig)| {
            one.is_a_bake()
                && objects
                    .instances
                    .get(&one.instance_key(0))
                    .is_some_and(|vm| vm.phase() == Phase::Failed)
        };
        if let Some((key, _)) = objects.configs.iter().find(has_failed) {
            return self.ask(&UserAction::Delete(Kind::NodeConfig, key.clone()));
        }
        let mut stopped =
            objects.instances.iter().filter(|(_, one)| one.cause().reason == Reason::Stopped);
        if let Some((key, _)) = stopped
            .next()
            .filter(|_| objects.operations.values().all(|one| one.phase().is_finished()))
        {
            self.ask(&UserAction::Operate(key.name.clone(), OperationAction::Start));
        }
        for (host, daemon) in self.hosts.iter().zip(&mut self.daemons) {
            for (name, report) in &host.machine.borrow().reports {
                if let Some(daemon) = daemon
                    .as_mut()
                    .filter(|_| report.orphan.as_ref().is_some_and(|one| one.superseded))
                {
                    self.promises.purged.insert((host.name, name.clone()));
                    daemon.command(name, Command::Purge, || ());
                }
            }
        }
    }

    fn unmet(&self) -> Option<String> {
        let (objects, mut wanted, mut nodes) = (&self.api.objects, Vec::new(), 0);
        for name in CONFIGS {
            let config = &objects.configs[&Key::parse(name)];
            let status = config
                .status
                .as_ref()
                .filter(|now| now.observed_generation == config.metadata.generation);
            let holds = |kind| status.is_some_and(|now| now.conditions.holds(kind));
            if !holds(ConditionType::Ready) {
                return Some(format!(
                    "{name} is {:?}",
                    status.and_then(|now| now.conditions.cause(ConditionType::Ready))
                ));
            }
            let Settings { replicas, cpus, devices, join_cluster, .. } = config.settings();
            nodes += join_cluster.as_ref().map_or(0, |_| replicas.0 as usize);
            for key in (0..replicas.0).map(|ordinal| config.instance_key(ordinal)) {
                let Some(spec) = objects.instances.get(&key).map(|one| &one.spec) else {
                    return Some(format!("{key} is missing"));
                };
                let revision = spec.vm.as_ref().map(|vm| vm.revision.clone());
                wanted.push((
                    key.name,
                    spec.host.clone(),
                    revision,
                    Some(((cpus.0, devices.len()), true)),
                ));
            }
        }
        let mut found = Vec::new();
        for host in &self.hosts {
            for (name, vm) in host
                .machine
                .borrow()
                .vms
                .iter()
                .filter(|(_, vm)| vm.root.is_some() || vm.domain.is_some())
            {
                let revision = vm.root.as_ref().map(|root| root.revision.clone());
                found.push((
                    name.clone(),
                    host.name.to_owned(),
                    revision,
                    vm.domain.as_ref().map(|one| {
                        (
                            one.shape,
                            one.has_booted && vm.runs() && !vm.is_frozen && vm.restored.is_empty(),
                        )
                    }),
                ));
            }
        }
        found.sort();
        if found != wanted {
            return Some(format!("the hosts have {found:?}, and not {wanted:?}"));
        }
        if self.api.kubernetes.nodes.len() != nodes {
            return Some(format!("the Nodes are {:?}", self.api.kubernetes.nodes));
        }
        let open = objects.operations.iter().find(|(_, one)| !one.phase().is_finished());
        open.map(|(key, one)| format!("operation {key} is {:?}", one.status))
    }

    /// Volumes that are retained may stay, each with its NodeVolume.
    fn leftover(&self) -> Option<String> {
        let (objects, state) = (&self.api.objects, &self.api.kubernetes);
        let kinds = [Kind::NodeConfig, Kind::NodeInstance, Kind::Exposure, Kind::NodeNetwork];
        let mut left = Vec::from_iter(
            kinds.into_iter().flat_map(|kind| objects.keys(kind)).map(|key| key.name),
        );
        left.extend(state.nodes.keys().chain(state.tokens.keys()).cloned());
        left.extend(state.endpoints.values().flat_map(|all| all.keys()).map(Key::to_string));
        for host in &self.hosts {
            let machine = host.machine.borrow();
            let vms = machine
                .vms
                .iter()
                .filter(|(_, vm)| vm.record.is_some() || vm.root.is_some() || vm.domain.is_some());
            left.extend(vms.map(|(name, _)| format!("the VM {name}")));
            left.extend(machine.networks.keys().map(|id| format!("the network {}", id.key)));
            let is_recorded = |id: &VolumeId| {
                objects.volumes.get(&id.key()).is_some_and(|one| one.spec.host == host.name)
            };
            left.extend(
                machine
                    .volumes
                    .keys()
                    .filter(|id| !is_recorded(id))
                    .map(|id| format!("the volume of {}", id.instance)),
            );
        }
        (!left.is_empty()).then(|| format!("{left:?} are left"))
    }
}
