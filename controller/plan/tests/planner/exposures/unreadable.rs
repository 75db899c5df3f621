//! The routes of objects that the controller cannot decode.

use super::*;

impl Fleet {
    /// As the controller notes an object that it cannot decode.
    fn make_unreadable(&mut self, kind: Kind, key: Key, spec: Value) -> Object {
        let object = self.snapshot.objects.remove(kind, &key).unwrap();
        self.snapshot.objects.unreadable.insert((kind, key.clone()));
        self.snapshot.objects.unreadable_specs.insert((kind, key), spec);
        object
    }

    /// Carries out the plan's Services and EndpointSlices, and says how many of them changed.
    fn publish(&mut self) -> usize {
        let chores = self.next_plan().chores;
        for action in &chores {
            if let ClusterAction::Publish { kind, key, object } = action {
                let content = object["metadata"]["annotations"][EndpointsKind::CONTENT].as_str();
                let known = self.snapshot.kubernetes.endpoints.entry(*kind).or_default();
                known.insert(key.clone(), content.map(str::to_owned));
            }
        }
        chores.len()
    }

    fn routes(&self) -> Vec<Vec<Route>> {
        self.snapshot.objects.hosts.values().map(|host| host.spec.routes.clone()).collect()
    }
}

const GUARDED: &str = "port: 80, path: /admin, auth: {allowedDIDs: ['*']}";

fn with_every_kind_of_route() -> Fleet {
    let mut fleet = serving();
    fleet.expose("open", "port: 80").expose("admin", GUARDED);
    fleet.expose("leased", "tls: {enabled: true}").expose("ssh", "serviceRef: web/tcp");
    fleet.expose("relayed", "mode: ingress, ingressAddress: r.test");
    assert!(fleet.publish() > 0);
    fleet
}

#[test]
fn the_exposures_of_an_unreadable_node_config_serve_on() {
    let mut fleet = with_every_kind_of_route();
    let (routes, exposures) = (fleet.routes(), fleet.snapshot.objects.exposures.clone());
    let config = fleet.make_unreadable(Kind::NodeConfig, Key::parse("web"), json!({"later": 1}));
    assert_eq!((fleet.pass(60).routes(), fleet.publish()), (routes, 0));
    assert_eq!(fleet.snapshot.objects.exposures, exposures);

    assert!(fleet.expose("ssh", "").trouble("ssh").starts_with("Unreadable: NodeConfig web"));
    assert!(fleet.door("a", "ssh").is_none());
    fleet.snapshot.objects.insert(config);
    assert!(fleet.settle().exposure("ssh").ready);
}

#[test]
fn an_unreadable_exposure_keeps_its_routes_its_port_and_its_service() {
    let mut fleet = with_every_kind_of_route();
    let (routes, leased) = (fleet.routes(), fleet.exposure("leased").port.unwrap());
    for name in ["admin", "leased", "ssh", "relayed"] {
        let mut spec = json!(fleet.snapshot.objects.exposures[&Key::global(name)].spec);
        spec["later"] = 1.into();
        fleet.make_unreadable(Kind::Exposure, Key::global(name), spec);
    }
    assert_eq!((fleet.pass(60).routes(), fleet.publish()), (routes, 0));
    for fields in
        [&format!("port: {leased}, path: /x, tls: {{enabled: true}}"), "port: 80, path: /admin"]
    {
        assert!(fleet.expose("late", fields).trouble("late").starts_with("PortTaken"));
    }

    fleet.snapshot.objects.remove(Kind::Exposure, &Key::global("admin"));
    assert!(fleet.settle().exposure("late").ready && fleet.door("a", "admin").is_none());
}

#[test]
fn what_is_unreadable_and_asks_for_another_guard_is_shut() {
    for asked in [
        json!({"auth": {"oidc": {}}}),
        json!({"auth": {"allowedDIDs": ["did:web:a.test"]}}),
        json!({"tls": {"enabled": true}}),
        json!({"tls": {"later": true}}),
        json!({"mode": "mesh"}),
        json!({"suspend": true}),
    ] {
        let mut fleet = serving();
        fleet.expose("open", "port: 80").expose("admin", GUARDED);
        fleet.make_unreadable(Kind::Exposure, Key::global("admin"), asked.clone());
        assert!(fleet.pass(20).door("a", "admin").unwrap().shut, "{asked}");

        for (expose, routes) in [(json!({"later": 1}), 1), (asked, 0)] {
            let mut fleet = Fleet::cluster(&["a"]);
            fleet.declare(&web("spec: {services: [{name: http, port: 80}]}")).settle();
            let spec = json!({"services": [{"name": "http", "expose": expose}]});
            fleet.make_unreadable(Kind::NodeConfig, Key::parse("web"), spec);
            assert_eq!(fleet.settle().host("a").spec.routes.len(), routes, "{expose}");
        }
    }
}
