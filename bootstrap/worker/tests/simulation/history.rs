//! Chooses what happens next, and makes it happen.

mod outages;

use std::{
    cell::RefCell,
    collections::BTreeSet,
    rc::Rc,
    time::{Duration, Instant},
};

use fastrand::Rng;
use nodeboot_api::{Key, Kind, NodeHost, NodeInstance, Object, OperationAction};
use nodeboot_plan::{Quota, Write};

pub use self::outages::Outage;
use crate::{
    api_server::ApiServer,
    controller::{Controller, Fate, KINDS, Request},
    daemon::Daemon,
    machine::{Fault, Machine},
    promises::Promises,
    user::{User, UserAction},
};

pub const HOSTS: [&str; 3] = ["a", "b", "c"];
const ROUNDS: u32 = 30;

pub struct Host {
    pub name: &'static str,
    pub machine: Rc<RefCell<Machine>>,
    pub is_cut_off: bool,
}

pub struct History<'t> {
    rng: Rng,
    trace: Option<&'t mut dyn FnMut(String)>,
    pub api: ApiServer,
    pub controller: Controller,
    pub hosts: Vec<Host>,
    /// For each host. Absent while it is dead.
    pub daemons: Vec<Option<Daemon>>,
    pub user: User,
    pub promises: Promises,
    /// The instances that the repository has a backup of.
    pub backed_up: BTreeSet<String>,
    /// How often each thing goes wrong. Each history has its own mix, so that rare paths are reached.
    pub odds: Odds,
}

#[derive(Default)]
pub struct Odds {
    delay: f32,
    failed_write: f32,
    worker_fault: f32,
    outage: f32,
    /// At each stage of a job, as few outages would otherwise meet one.
    outage_in_a_job: f32,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Watch(Kind),
    WatchKubernetes,
    Plan,
    Send,
    Kubelets,
    OnHost(usize, HostStep),
}

#[derive(Clone, Copy, Debug)]
enum HostStep {
    WatchInstances,
    WatchHost,
    WatchNetworks,
    Connect,
    Work,
    Report,
    Guests,
    Jobs,
}

impl<'t> History<'t> {
    pub fn new(seed: u64, trace: Option<&'t mut dyn FnMut(String)>) -> Self {
        let (mut rng, mut api) = (Rng::with_seed(seed), ApiServer::default());
        HOSTS.iter().for_each(|name| api.declare(NodeHost::new(name, <_>::default()).into()));
        api.declare(User::secret());
        let mut quota = Quota::default();
        quota.cpus = rng.choice([None, None, Some(3), Some(5)]).unwrap();
        api.kubernetes.quotas.insert(Key::parse("team"), quota);
        let now = (Instant::now(), api.now);
        let host = |name| Host {
            name,
            machine: Rc::new(Machine::new(name, now).into()),
            is_cut_off: false,
        };
        Self {
            user: User::new(&mut rng),
            controller: Controller::start(&mut api),
            hosts: HOSTS.map(host).into(),
            daemons: HOSTS.map(|_| None).into(),
            promises: Promises::default(),
            backed_up: BTreeSet::new(),
            odds: Odds::default(),
            rng,
            trace,
            api,
        }
    }

    pub fn run(mut self) {
        self.user.apply(&mut self.api);
        self.api.blocks_evictions = self.rng.bool();
        for _ in 0..self.rng.u8(..12) {
            self.round(1);
        }
        let mut odds = |most: f32| self.rng.choice([0.0, most / 4.0, most]).unwrap();
        self.odds = Odds {
            delay: odds(0.5),
            failed_write: odds(0.4),
            worker_fault: odds(0.2),
            outage: odds(0.6),
            outage_in_a_job: odds(0.2),
        };
        for _ in 0..ROUNDS {
            if let Some(action) =
                self.rng.bool().then(|| self.user.choose(&mut self.rng, &self.api)).flatten()
            {
                self.ask(&action);
            }
            self.risk_an_outage(self.odds.outage);
            let seconds = self.rng.choice([0, 1, 1, 2, 4, 15]).unwrap();
            self.round(seconds);
        }
        self.endgame();
    }

    pub fn log(&mut self, line: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.trace {
            trace(format!("{:4} {}", self.api.now.as_second(), line()));
        }
    }

    fn happens(&mut self, odds: f32) -> bool {
        self.rng.f32() < odds
    }

    pub fn ask(&mut self, action: &UserAction) {
        self.log(|| format!("user: {action:?}"));
        if let UserAction::Delete(Kind::NodeVolume, key) = action {
            self.promises.user_deleted_volume(&self.api.objects.volumes[key]);
        }
        if let UserAction::Operate(name, OperationAction::Restore) = action {
            self.promises.to_restore.insert(name.clone());
        }
        self.user.act(action, &mut self.api);
    }

    /// Lets time pass, and gives every part a chance to act, in any order.
    pub fn round(&mut self, seconds: u64) {
        self.pass(seconds);
        let mut steps = Vec::from(KINDS.map(Step::Watch));
        steps.extend([Step::WatchKubernetes, Step::Plan, Step::Send, Step::Kubelets]);
        for index in 0..HOSTS.len() {
            use HostStep::*;
            steps.extend(
                [WatchHost, WatchInstances, WatchNetworks, Connect, Jobs, Work, Report, Guests]
                    .map(|step| Step::OnHost(index, step)),
            );
        }
        // With no delays they go in the order that gets furthest.
        if self.odds.delay > 0.0 {
            self.rng.shuffle(&mut steps);
        }
        for step in steps {
            if !self.happens(self.odds.delay) {
                self.take(step);
                self.promises.check_copies(&self.hosts);
            }
        }
    }

    fn pass(&mut self, seconds: u64) {
        for tick in
            (0..=seconds).step_by(5).map(|passed| Duration::from_secs((seconds - passed).min(5)))
        {
            self.api.now += tick;
            let heartbeats = &mut self.controller.view.heartbeats;
            heartbeats.observe_lease("leader", self.api.now);
            for (host, daemon) in self.hosts.iter().zip(&self.daemons) {
                let now = &mut host.machine.borrow_mut().now;
                *now = (now.0 + tick, self.api.now);
                if daemon.is_some() && !host.is_cut_off {
                    heartbeats
                        .observe_lease(&[NodeHost::LEASE_PREFIX, host.name].concat(), self.api.now);
                }
            }
        }
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Watch(kind) => self.controller.watch(&mut self.api, kind),
            Step::WatchKubernetes => self.controller.watch_kubernetes(&self.api),
            Step::Plan => {
                let count = self.controller.plan(&self.api).len();
                let Controller { view, in_flight, .. } = &self.controller;
                self.promises.check_plan(view, &in_flight[in_flight.len() - count..], &self.hosts);
                if count > 0 {
                    self.log(|| format!("planned {count} requests"));
                }
            }
            Step::Send => self.send_requests(),
            Step::Kubelets => self.run_kubelets(),
            Step::OnHost(index, step) => self.take_on_host(index, step),
        }
    }

    fn send_requests(&mut self) {
        let mut requests = std::mem::take(&mut self.controller.in_flight);
        self.rng.shuffle(&mut requests);
        for (target, request) in requests {
            if self.happens(self.odds.delay) {
                self.controller.in_flight.push((target, request));
                continue;
            }
            let fate = match self.happens(self.odds.failed_write) {
                true => self.rng.choice([Fate::Refused, Fate::Refused, Fate::AnswerLost]).unwrap(),
                false => Fate::Answered,
            };
            let is_made = self.controller.send(&mut self.api, &target, &request, fate);
            self.log(|| {
                format!(
                    "{target}: {fate:?}, {}",
                    if is_made { describe(&request) } else { "not made".into() }
                )
            });
            if let (true, Request::Write(write)) = (is_made, &request) {
                self.promises.check_write(write, &self.api);
            }
        }
    }

    fn run_kubelets(&mut self) {
        let mut running = Vec::new();
        for host in self.hosts.iter().filter(|host| !host.is_cut_off) {
            let machine = host.machine.borrow();
            for (name, vm) in machine.vms.iter().filter(|(_, vm)| vm.has_booted()) {
                let Some(root) = &vm.root else { continue };
                let is_its_vm = |one: &NodeInstance| {
                    one.spec.host == host.name
                        && !one.is_leaving()
                        && one.spec.vm.as_ref().is_some_and(|vm| vm.revision == root.revision)
                };
                let is_current =
                    self.api.objects.instances.get(&Key::parse(name)).is_some_and(is_its_vm);
                running.extend(root.node.clone().map(|node| (node, is_current)));
            }
        }
        for (name, node) in &mut self.api.kubernetes.nodes {
            node.ready_since.take_if(|_| running.iter().all(|(one, _)| one != name));
        }
        for (name, is_current) in running {
            let state = &self.api.kubernetes;
            if state.nodes.contains_key(&name) || is_current && !state.tokens.is_empty() {
                self.api.kubelet_runs(&name);
            }
        }
    }

    fn take_on_host(&mut self, index: usize, step: HostStep) {
        let host = &self.hosts[index];
        let daemon = self.daemons[index]
            .get_or_insert_with(|| Daemon::start(host.name, host.machine.clone()));
        match step {
            HostStep::Guests => {
                host.machine.borrow_mut().make_progress();
                self.transfer_images(index);
            }
            HostStep::Work => {
                for name in Vec::from_iter(daemon.workers.keys().cloned()) {
                    self.with_faults(index, &name, |daemon| daemon.turn(&name).flatten());
                }
            }
            HostStep::Jobs => {
                for name in Vec::from_iter(daemon.workers.keys().cloned()) {
                    // Or few would end within a history.
                    for _ in 0..self.rng.u8(1..4) {
                        let fails = self.happens(self.odds.worker_fault / 4.0);
                        if self.run_job(index, &name, fails) {
                            self.risk_an_outage(self.odds.outage_in_a_job);
                        }
                        self.promises.check_copies(&self.hosts);
                    }
                }
                self.end_abandoned_arrivals(index);
            }
            HostStep::Connect => daemon.connect(),
            _ if host.is_cut_off => {}
            HostStep::WatchNetworks => daemon.watch_networks(&self.api),
            HostStep::WatchInstances => daemon.watch_instances(&self.api),
            HostStep::WatchHost => daemon.watch_host(&self.api),
            HostStep::Report => {
                self.with_faults(index, "", |daemon| (daemon.follow(), None).1);
                self.daemons[index]
                    .iter_mut()
                    .for_each(|daemon| daemon.write_statuses(&mut self.api));
            }
        }
    }

    /// `act` gives the object that it acted for.
    fn with_faults(
        &mut self,
        index: usize,
        name: &str,
        act: impl FnOnce(&mut Daemon) -> Option<std::sync::Arc<NodeInstance>>,
    ) {
        let after = self.rng.u8(..12);
        let fault = self
            .happens(self.odds.worker_fault)
            .then(|| if self.rng.bool() { Fault::Kill(after) } else { Fault::Error(after) });
        let (machine, Some(daemon)) = (self.hosts[index].machine.clone(), &mut self.daemons[index])
        else {
            return;
        };
        machine.borrow_mut().fault = fault;
        let assigned = act(daemon);
        let is_killed = machine.borrow().is_killed();
        machine.borrow_mut().fault = None;
        if !machine.borrow().effects.is_empty() {
            self.log(|| format!("host {}: {name}: {:?}", HOSTS[index], machine.borrow().effects));
        }
        self.promises.check_effects(
            name,
            assigned.as_deref(),
            &self.hosts[index],
            &self.hosts,
            &self.api,
        );
        if is_killed {
            self.suffer(Outage::Daemon(index));
        }
    }
}

fn describe(request: &Request) -> String {
    let write = match request {
        Request::Action(action) => return format!("{action:?}").chars().take(80).collect(),
        Request::Write(write) => write,
    };
    match (write, write.object()) {
        (Write::Finalizers(_), object) => format!("finalizers {:?}", object.metadata().finalizers),
        (_, Object::NodeInstance(one)) => {
            let spec = &one.spec;
            format!(
                "{:?} {:?} #{} on {:?} to {:?}, {:?} {:?}",
                one.metadata.uid,
                spec.state,
                spec.incarnation,
                spec.host,
                spec.moving_to,
                spec.operation,
                spec.current_move.as_ref().map(|one| (&one.id, one.mode, one.is_reverted))
            )
        }
        (_, Object::NodeHost(one)) => {
            let spec = &one.spec;
            format!(
                "{:?} {:?} {:?} silent {}",
                spec.discards,
                spec.tombstones,
                spec.stale_copies,
                one.is_silent()
            )
        }
        (_, Object::NodeVolume(one)) => format!(
            "{:?} on {} {:?}",
            one.spec.reclaim,
            one.spec.host,
            one.status.as_ref().map(|now| now.phase)
        ),
        (_, Object::NodeOperation(one)) => {
            format!("{:?} {:?}", one.phase(), one.status.as_ref().map(|now| &now.message))
        }
        (_, Object::NodeNetwork(one)) => format!("{:?}", one.leases()),
        _ => "made".into(),
    }
}
