//! Chooses a host for each instance.

use std::{cmp::Reverse, collections::BTreeMap};

use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use nodeboot_api::{
    Cause, Key, NodeHost, NodeHostStatus, NodeInstance, Reason, Resources, Shape, Spread, VolumeId,
};

use crate::{World, template::Template};

/// The hosts, and what has been promised of each, this plan's own placements included.
pub(crate) struct Placer<'a> {
    world: &'a World,
    hosts: BTreeMap<&'a str, Candidate<'a>>,
}

struct Candidate<'a> {
    host: &'a NodeHost,
    status: &'a NodeHostStatus,
    booked: Resources,
}

/// How many replicas of one NodeConfig each host has.
pub(crate) type Siblings<'a> = BTreeMap<&'a str, u32>;

pub(crate) fn siblings<'a>(instances: &[&'a NodeInstance]) -> Siblings<'a> {
    let mut counts = Siblings::new();
    instances.iter().for_each(|instance| *counts.entry(&instance.spec.host).or_default() += 1);
    counts
}

fn resources(shape: &Shape) -> Resources {
    Resources { cpus: shape.cpus, memory: shape.memory }
}

impl<'a> Placer<'a> {
    pub fn new(world: &'a World) -> Self {
        let candidate = |(key, host): (&'a Key, &'a NodeHost)| {
            let status = host.status.as_ref()?;
            Some((key.name.as_str(), Candidate { host, status, booked: status.taken }))
        };
        let mut hosts: BTreeMap<_, _> = world.hosts.iter().filter_map(candidate).collect();
        for instance in world.instances.values() {
            if let (Some(host), Some(vm)) =
                (hosts.get_mut(instance.spec.host.as_str()), &instance.spec.vm)
            {
                host.booked += resources(&vm.shape);
            }
        }
        Self { world, hosts }
    }

    /// Chooses a host and books the room on it.
    pub fn place(
        &mut self,
        template: &Template,
        ordinal: u32,
        siblings: &mut Siblings<'a>,
    ) -> Result<&'a str, Cause> {
        let wanted = resources(&template.shape(self.world, ordinal));
        let key = template.config.instance_key(ordinal);
        let settings = template.config.settings();
        let selector = settings.host_selector.clone().and_then(|s| Selector::try_from(s).ok());
        let (home, adopts) = match self.orphans_host(&key) {
            Some(host) => (Some(host), true),
            None => (self.volumes_host(template, &key)?, false),
        };

        let mut refusals = BTreeMap::<&str, u32>::new();
        let mut best = None;
        for (name, candidate) in &self.hosts {
            let replicas_here = siblings.get(name).copied().unwrap_or_default();
            let refusal = if home.is_some_and(|home| home != *name) {
                Some("without its data")
            } else if adopts {
                None
            } else if selector.as_ref().is_some_and(|s| !s.matches(candidate.host.labels())) {
                Some("not matching hostSelector")
            } else if settings.spread == Spread::Required && replicas_here > 0 {
                Some("running another replica")
            } else {
                candidate.lacks(wanted)
            };
            match refusal {
                Some(why) => *refusals.entry(why).or_default() += 1,
                None => {
                    best = best.max(Some((
                        Reverse(replicas_here),
                        candidate.free_memory(),
                        Reverse(*name),
                    )))
                }
            }
        }
        let Some((_, _, Reverse(name))) = best else { return Err(unschedulable(&refusals)) };
        self.hosts.entry(name).and_modify(|host| host.booked += wanted);
        *siblings.entry(name).or_default() += 1;
        Ok(name)
    }

    /// Books the room for a VM to change shape where it is.
    pub fn resize(&mut self, host: &str, from: &Shape, to: &Shape) -> Result<(), Cause> {
        let Some(candidate) = self.hosts.get_mut(host) else { return Ok(()) };
        let more = Resources {
            cpus: to.cpus.saturating_sub(from.cpus),
            memory: nodeboot_api::Size(to.memory.0.saturating_sub(from.memory.0)),
        };
        if let Some(why) = candidate.lacks(more) {
            return Err(Cause::new(
                Reason::Unschedulable,
                format!("it cannot grow on {host}, which is {why}"),
            ));
        }
        candidate.booked += more;
        Ok(())
    }

    fn orphans_host(&self, instance: &Key) -> Option<&'a str> {
        let has_it = |candidate: &Candidate| {
            let mut orphans = candidate.status.orphans.iter();
            orphans.any(|orphan| orphan.site == self.world.site && orphan.instance == *instance)
                || candidate.host.spec.left_behind.contains(instance)
        };
        self.hosts.iter().find(|(_, candidate)| has_it(candidate)).map(|(name, _)| *name)
    }

    /// The host that has the instance's volumes, by their records or, failing those, by their files.
    fn volumes_host(&self, template: &Template, instance: &Key) -> Result<Option<&'a str>, Cause> {
        for volume in &template.config.settings().volumes {
            let id = VolumeId {
                site: self.world.site.clone(),
                instance: instance.clone(),
                name: volume.name.clone(),
            };
            let Some(record) = self.world.volumes.get(&id.key()) else {
                let has_it = |candidate: &Candidate| {
                    candidate.status.volumes.iter().any(|stored| stored.id == id)
                };
                match self.hosts.iter().find(|(_, candidate)| has_it(candidate)) {
                    Some((name, _)) => return Ok(Some(name)),
                    None => continue,
                }
            };
            let (key, host) = (id.key(), record.spec.host.as_str());
            if record.metadata.deletion_timestamp.is_some() {
                return Err(Cause::new(
                    Reason::Pending,
                    format!("waiting for NodeVolume {key} to be deleted"),
                ));
            }
            if !self.hosts.contains_key(host) {
                let message = format!(
                    "its volume is on {host}, which is gone; delete NodeVolume {key} to start with an empty one"
                );
                return Err(Cause::new(Reason::VolumeLost, message));
            }
            return Ok(Some(host));
        }
        Ok(None)
    }
}

impl Candidate<'_> {
    fn free_memory(&self) -> u64 {
        self.status.capacity.memory.0.saturating_sub(self.booked.memory.0)
    }

    fn lacks(&self, wanted: Resources) -> Option<&'static str> {
        (wanted.memory.0 > self.free_memory()).then_some("short of memory")
    }
}

fn unschedulable(refusals: &BTreeMap<&str, u32>) -> Cause {
    let groups: Vec<String> =
        refusals.iter().map(|(why, count)| format!("{count} {why}")).collect();
    let message = if groups.is_empty() {
        "there is no NodeHost; start `nodeboot daemon --kubeconfig FILE` on one".to_owned()
    } else {
        format!("no host fits: {}", groups.join(", "))
    };
    Cause::new(Reason::Unschedulable, message)
}
