//! The leader's loop, with each watch as stale and each write as slow as the history wants.

use std::time::{Duration, SystemTime};

use nodeboot_api::{Key, Kind, Object};
use nodeboot_plan::{
    Cluster, ClusterAction, EndpointsKind, JoinPoint, Planner, SiteSettings, Snapshot, Target,
    Write, reconcile,
};
use nodeboot_trust::{Certificate, CertificateError, Crypto, SigningKey};

use crate::api_server::ApiServer;

pub const SITE: &str = "site";
pub const KINDS: [Kind; 7] = [
    Kind::NodeConfig,
    Kind::NodeInstance,
    Kind::NodeVolume,
    Kind::Exposure,
    Kind::NodeHost,
    Kind::NodeOperation,
    Kind::NodeNetwork,
];

pub enum Request {
    Write(Write),
    Action(ClusterAction),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Answered,
    Refused,
    /// It is made, and the controller is told that it failed.
    AnswerLost,
}

pub struct Controller {
    pub view: Snapshot,
    planner: Planner,
    pub in_flight: Vec<(Target, Request)>,
}

struct NoCrypto;

impl Crypto for NoCrypto {
    fn seal(&self, host_key: &str, _: &[u8]) -> Result<String, String> {
        Ok(format!("for {host_key}"))
    }

    fn new_authority(&self, _: &str, _: SystemTime) -> Result<Certificate, CertificateError> {
        unreachable!("no history asks for TLS")
    }

    fn issue(
        &self,
        _: &Certificate,
        _: &[String],
        _: SystemTime,
    ) -> Result<Certificate, CertificateError> {
        unreachable!("no history asks for TLS")
    }
}

impl Controller {
    pub fn start(api: &mut ApiServer) -> Self {
        let (url, endpoint, ca) = ("https://api".into(), "api:443".into(), "CA".into());
        let cluster = Cluster {
            namespace: "system".into(),
            key: SigningKey::from_seed([1; 32]).unwrap(),
            silence: Duration::from_secs(10),
            loss: Duration::from_secs(20),
            join: Some(JoinPoint { url, endpoint, ca, ca_hashes: Vec::new() }),
        };
        let settings = SiteSettings { site: SITE.into(), cluster: Some(cluster), ..<_>::default() };
        let (objects, kubernetes) = (api.objects.clone(), api.kubernetes.clone());
        api.unwatched.clear();
        let view = Snapshot { objects, kubernetes, ..Snapshot::new(settings) };
        Self { view, planner: Planner::default(), in_flight: Vec::new() }
    }

    pub fn watch(&mut self, api: &mut ApiServer, kind: Kind) {
        for key in api.unwatched.remove(&kind).unwrap_or_default() {
            self.read(api, kind, &key);
        }
    }

    fn read(&mut self, api: &mut ApiServer, kind: Kind, key: &Key) {
        let Snapshot { objects, heartbeats, .. } = &mut self.view;
        let new = api.get(kind, key);
        if new.as_ref().map(Object::metadata) == objects.metadata(kind, key) {
            return;
        }
        if let Some(Object::NodeHost(host)) = &new {
            heartbeats.observe_host(objects.hosts.get(key), host, api.now);
        }
        match new {
            Some(object) => objects.insert(object),
            None => _ = objects.remove(kind, key),
        }
        self.planner.object_changed(kind, key);
    }

    /// The watches on Nodes, tokens and endpoints.
    pub fn watch_kubernetes(&mut self, api: &ApiServer) {
        let (old, new) = (&self.view.kubernetes, &api.kubernetes);
        for name in old.nodes.keys().chain(new.nodes.keys()) {
            if old.nodes.get(name) != new.nodes.get(name) {
                self.planner.node_changed(name);
            }
        }
        for kind in [EndpointsKind::Service, EndpointsKind::EndpointSlice] {
            let both = [old, new].map(|state| state.endpoints.get(&kind));
            for key in both.into_iter().flatten().flat_map(|all| all.keys()) {
                let [old, new] = both.map(|all| all?.get(key));
                if old != new {
                    self.planner.endpoints_changed(kind, key);
                }
            }
        }
        self.view.kubernetes.clone_from(new);
    }

    /// Gives the requests that it has added.
    pub fn plan(&mut self, api: &ApiServer) -> &[(Target, Request)] {
        self.view.writes.expire(api.now);
        let plan = self.planner.plan(&self.view, api.now, &NoCrypto);
        let full = reconcile(&self.view, api.now, &NoCrypto);
        assert_eq!((&plan.writes, &plan.chores), (&full.writes, &full.chores), "not a full plan's");
        assert!(full.wake_at.is_none_or(|due| plan.wake_at.is_some_and(|own| own <= due)));

        let earlier = self.in_flight.len();
        for write in plan.writes {
            let target = Target::of_write(&self.view, &write);
            self.view.writes.begin(&target, Some(&write));
            self.in_flight.push((target, Request::Write(write)));
        }
        for action in plan.chores {
            let target = Target::of_action(&self.view, &action);
            self.view.writes.begin(&target, None);
            self.in_flight.push((target, Request::Action(action)));
        }
        &self.in_flight[earlier..]
    }

    /// Says whether the request took effect.
    pub fn send(
        &mut self,
        api: &mut ApiServer,
        target: &Target,
        request: &Request,
        fate: Fate,
    ) -> bool {
        let is_made = fate != Fate::Refused
            && match request {
                Request::Write(write) => api.write(write.clone()).is_ok(),
                Request::Action(action) => api.carry_out(action).is_ok(),
            };
        self.view.writes.end(target);
        match fate {
            Fate::Answered if is_made => self.view.writes.note_success(target),
            Fate::Answered => {}
            _ => _ = self.view.writes.note_failure(target, "no", api.now),
        }
        // As the controller does, it reads an object again when its write is in doubt.
        match target.own_object() {
            Some((kind, key)) if is_made => self.read(api, kind, &key),
            None if is_made
                && (fate == Fate::Answered
                    || matches!(request, Request::Action(ClusterAction::Uncordon { .. }))) =>
            {
                self.watch_kubernetes(api)
            }
            _ => {}
        }
        is_made
    }
}
