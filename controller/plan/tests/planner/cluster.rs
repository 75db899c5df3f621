//! What a fleet has besides when it is a cluster: heartbeats, room, and hosts that can go away.

use std::time::Duration;

use nodeboot_api::*;
use nodeboot_plan::{Cluster, JoinPoint};
use nodeboot_trust::SigningKey;

use crate::fleet::Fleet;

pub const SILENCE: u64 = 40;
pub const LOSS: u64 = 300;

impl Fleet {
    /// Each host has 8 CPUs, 8Gi of memory and 100Gi of disk to give.
    pub fn cluster(hosts: &[&str]) -> Self {
        let mut fleet = Self::of(hosts);
        let point = JoinPoint {
            url: "https://api".into(),
            endpoint: "api:443".into(),
            ca: "CA".into(),
            ca_hashes: vec![],
        };
        fleet.snapshot.settings.cluster = Some(Cluster {
            namespace: "system".into(),
            key: SigningKey::from_seed([1; 32]).unwrap(),
            silence: Duration::from_secs(SILENCE),
            loss: Duration::from_secs(LOSS),
            join: Some(point),
        });
        for (name, number) in hosts.iter().zip(1..) {
            let status = fleet.status(name);
            status.architecture = "x86_64".into();
            status.features = vec![Feature::Doors, Feature::Containers];
            status.address = Some([10, 0, 0, number].into());
            status.peer = Some(PeerPort { port: Some(1), key: format!("key of {name}") });
            status.room = Some(Allocatable {
                cpus: 8,
                disk: Size::gib(100),
                networks: vec!["default".into()],
                ..<_>::default()
            });
        }
        fleet.report_hosts();
        fleet
    }

    pub fn host(&mut self, name: &str) -> &mut NodeHost {
        self.snapshot.objects.hosts.get_mut(&Key::global(name)).unwrap()
    }

    pub fn status(&mut self, name: &str) -> &mut NodeHostStatus {
        self.host(name).status.as_mut().unwrap()
    }

    pub fn room(&mut self, name: &str) -> &mut Allocatable {
        self.status(name).room.as_mut().unwrap()
    }

    pub fn set(&mut self, name: &str, availability: Availability) -> &mut Self {
        self.host(name).spec.availability = availability;
        self
    }

    pub fn cut(&mut self, hosts: &[&str]) -> &mut Self {
        self.cut_off = hosts.iter().map(ToString::to_string).collect();
        self
    }

    pub fn hosts(&self) -> Vec<String> {
        self.each(|one| one.spec.host.clone())
    }

    pub fn cause(&self) -> String {
        self.conditions().cause(ConditionType::Ready).unwrap().to_string()
    }

    /// With the controller listening, and only the Leases of hosts that are not cut off renewed.
    pub fn listen(&mut self, seconds: u64) -> &mut Self {
        for _ in 0..seconds / 5 {
            self.now += Duration::from_secs(5);
            let heard = self
                .snapshot
                .objects
                .hosts
                .keys()
                .filter(|host| !self.cut_off.contains(&host.name));
            for lease in heard.map(|host| format!("host.{host}")).chain(["leader".into()]) {
                self.snapshot.heartbeats.observe_lease(&lease, self.now);
            }
        }
        self
    }

    /// The same, with planning and acting all along.
    pub fn pass(&mut self, seconds: u64) -> &mut Self {
        (0..seconds / 10).for_each(|_| _ = self.listen(10).settle());
        self
    }

    pub fn report_hosts(&mut self) {
        let (snapshot, is_heard) =
            (&mut self.snapshot, |key: &Key| !self.cut_off.contains(&key.name));
        for (_, host) in snapshot
            .objects
            .hosts
            .iter_mut()
            .filter(|(key, _)| snapshot.settings.cluster.is_some() && is_heard(key))
        {
            let (old, status) = (host.clone(), host.status.as_mut().unwrap());
            let report = |order: &Prewarm| {
                let digest = order.image.known_digest().or(Some(self.latest.clone()));
                let image = Some(ArtifactStatus { digest, ..<_>::default() });
                let files = NextStatus { ready: true, image, ..<_>::default() };
                PrewarmReport {
                    config: order.config.clone(),
                    template: order.template.clone(),
                    files,
                }
            };
            status.prewarm = old.spec.prewarm.iter().map(report).collect();
            let served = old
                .spec
                .routes
                .iter()
                .filter(|route| !route.door.as_ref().is_some_and(|door| door.shut));
            status.routes = served.map(report_route).collect();
            let leases = snapshot.objects.networks.values().flat_map(NodeNetwork::leases);
            let kept = Vec::from_iter(
                status.orphan_leases.values().flatten().map(|one| one.address.addr()),
            );
            let free = leases.filter(|one| {
                one.state == LeaseState::Held
                    && one.host == Key::of(&old).name
                    && !kept.contains(&one.address)
            });
            status.released_leases = free.map(|lease| lease.release_id.clone()).collect();
            status.heeded = old.spec.tombstones.iter().map(|stone| stone.uid.clone()).collect();
            status.conditions.set(ConditionType::Ready, true, Reason::Ready, self.now);
            snapshot.heartbeats.observe_host(Some(&old), host, self.now);
        }
    }
}

fn report_route(route: &Route) -> RouteStatus {
    let registered = SubscriberStatus { state: SubscriberState::Registered, ..<_>::default() };
    RouteStatus {
        exposure: route.exposure.clone(),
        port: route.port,
        listening: route.port > 0,
        fault: None,
        generation: route.door.as_ref().and_then(|door| door.generation),
        subscriber: (route.port == 0).then_some(registered),
    }
}
