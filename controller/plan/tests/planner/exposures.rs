use std::time::Duration;

use nodeboot_api::*;
use nodeboot_plan::{ClusterAction, EndpointsKind};
use serde_json::{Value, json};

use crate::fleet::{Fleet, web};

/// Two replicas on a and b, with the services `http` and `tcp`.
fn serving() -> Fleet {
    let mut fleet = Fleet::cluster(&["a", "b"]);
    let off = "expose: {suspend: true}";
    fleet.declare(&web(&format!("spec: {{replicas: 2, services: [{{name: http, port: 80, {off}}}, {{name: tcp, port: 22, protocol: tcp, {off}}}]}}"))).settle();
    fleet
}

impl Fleet {
    /// Each is a second younger than the one before.
    fn expose(&mut self, name: &str, fields: &str) -> &mut Self {
        let service = if fields.contains("serviceRef") { "" } else { "serviceRef: web/http, " };
        self.now += Duration::from_secs(1);
        self.declare(&format!(
"apiVersion: exposure.socialweb.computer/v1alpha1\nkind: Exposure\nmetadata: {{name: {name}}}\nspec: {{{service}{fields}}}"
)).settle()
    }

    fn exposure(&self, name: &str) -> ExposureStatus {
        self.snapshot.objects.exposures[&Key::global(name)].status.clone().unwrap()
    }

    fn trouble(&self, name: &str) -> String {
        self.exposure(name).conditions.cause(ConditionType::Ready).unwrap().to_string()
    }

    fn door(&mut self, host: &str, name: &str) -> Option<RouteConfig> {
        self.host(host).spec.routes.iter().find(|route| route.exposure == name)?.door.clone()
    }
}

#[test]
fn a_port_is_shared_by_name_and_path_and_a_clash_mends_when_the_older_one_goes() {
    let mut fleet = serving();
    fleet
        .expose("z", "port: 80, hostname: A.test")
        .expose("y", "port: 80, hostname: a.test, path: /api/");
    fleet
        .expose("x", "port: 80, hostname: a.test, path: /api")
        .expose("w", "port: 80, serviceRef: web/tcp");
    assert_eq!(
        ["z", "y"].map(|name| fleet.exposure(name).address),
        ["http://a.test:80", "http://a.test:80/api"]
    );
    assert_eq!(
        fleet.trouble("x"),
        "PortTaken: port 80 belongs to Exposure y, and both ask for one host name and path"
    );
    assert!(
        fleet.trouble("w").contains("TCP service cannot share") && fleet.door("a", "w").is_none()
    );
    assert!(fleet.delete(Kind::Exposure, "y").settle().exposure("x").ready);

    let leased = fleet.expose("v", "").exposure("v").port.unwrap();
    assert!(
        fleet
            .expose("z", &format!("port: {leased}"))
            .trouble("z")
            .contains("a leased port is not shared")
    );
    assert_eq!(fleet.expose("x", "").exposure("x").port, Some(80));
}

#[test]
fn one_that_is_not_served_keeps_its_path_from_a_laxer_one() {
    let mut fleet = serving();
    fleet.expose("open", "port: 80");
    for (fields, reason) in [
        ("suspend: true", "Suspended"),
        ("tls: {enabled: true}, auth: {required: true}", "PortTaken"),
        ("auth: {allowedDIDs: [nobody]}", "Invalid"),
        ("serviceRef: gone/http", "ServiceMissing"),
    ] {
        fleet.expose("admin", &format!("port: 80, path: /admin, {fields}"));
        assert!(
            fleet.trouble("admin").starts_with(reason)
                && fleet.exposure("admin").address.is_empty()
        );
        assert_eq!(
            fleet.door("b", "admin").map(|door| (door.shut, door.path)),
            Some((true, "/admin".into()))
        );
    }
}

#[test]
fn a_daemon_of_the_first_release_is_given_nothing_that_it_would_serve_unguarded() {
    for fields in [
        "auth: {allowedDIDs: ['*']}",
        "tls: {enabled: true}",
        "path: /a",
        "mode: ingress, ingressAddress: r",
        "",
    ] {
        let mut fleet = serving();
        ["a", "b"].into_iter().for_each(|host| fleet.status(host).features.clear());
        let is_served = fleet.expose("x", fields).exposure("x").ready;
        assert_eq!(
            (is_served, fleet.host("a").spec.routes.len()),
            (fields.is_empty(), fields.is_empty().into())
        );
    }
}

#[test]
fn a_guard_that_is_not_yet_in_place_everywhere_is_never_said_to_be() {
    let mut fleet = serving();
    fleet
        .expose("open", "port: 80")
        .cut(&["b"])
        .expose("open", "port: 80, auth: {allowedDIDs: ['*']}");
    assert_eq!(
        fleet.exposure("open").conditions.get(ConditionType::Ready).unwrap().observed_generation,
        Some(1)
    );

    fleet.cut(&[]).status("b").features.clear();
    fleet
        .expose("open", "port: 80")
        .expose("admin", "port: 80, path: /admin, auth: {allowedDIDs: ['*']}");
    assert_eq!(fleet.host("b").spec.routes, []);

    let with = |expose| {
        web(&format!("spec: {{services: [{{name: own, port: 80, expose: {{{expose}}}}}]}}"))
    };
    let mut tenant = Fleet::cluster(&["a"]);
    tenant.snapshot.kubernetes.privileged = Some([].into());
    assert_eq!(tenant.declare(&with("")).settle().host("a").spec.routes.len(), 1);
    assert_eq!(
        tenant
            .declare(&with("hostname: a.test, auth: {required: true}"))
            .settle()
            .host("a")
            .spec
            .routes,
        []
    );
}

#[test]
fn our_ca_is_made_once_and_its_certificates_are_renewed_by_themselves() {
    let mut fleet = serving();
    let ca = fleet.expose("x", "tls: {enabled: true}").exposure("x").ca;
    let first = fleet.door("a", "x").unwrap().keys.unwrap();
    let due = first.renew_at.clone().unwrap().0;
    assert!(
        ca.contains("BEGIN CERTIFICATE")
            && fleet.exposure("x").address.starts_with("https://10.0.0.1:")
    );
    fleet.now = due - Duration::from_secs(1);
    assert_eq!((fleet.writes(), fleet.next_plan().wake_at), (vec![], Some(due)));
    fleet.now = due;
    assert!(fleet.settle().door("a", "x").unwrap().keys.unwrap().renew_at > first.renew_at);
    assert_eq!(fleet.expose("y", "tls: {enabled: true}").exposure("y").ca, ca);

    let given = "tls: {enabled: true, certRef: system/nodeboot-ca}";
    assert!(
        fleet
            .expose("y", "tls: {enabled: true, certRef: own}")
            .trouble("y")
            .contains("Secret own, which does not exist")
    );
    assert!(fleet.expose("y", given).exposure("y").ready);
    fleet.now += Duration::from_secs(21 * 365 * 24 * 3600);
    assert!(fleet.settle().trouble("y").contains("expired"));
}

#[test]
fn one_host_dials_the_relay_and_the_url_outlives_that_host_and_the_object() {
    let mut fleet = serving();
    let ingress = "mode: ingress, ingressRef: edge, path: /app, auth: {allowedDIDs: ['*']}";
    assert!(fleet.expose("x", ingress).trouble("x").contains("--relay edge="));
    fleet.snapshot.settings.relays.insert("edge".into(), "relay.test:8080".into());
    let first = fleet.settle().exposure("x");
    let IngressStatus { host, did, relay, url } = first.ingress.clone().unwrap();
    // The public URL must be the same in every release.
    assert_eq!(did, "did:key:zQ3shcHioAXEuUZ87VbKM1CG4T5eQbavB7nFNdJuL361iE1K9");
    assert_eq!(
        (host.clone(), relay.as_str()),
        (format!("{}.relay.test", did.to_lowercase().replace(':', "-")), "http://relay.test:8080")
    );
    assert_eq!([&url, &first.address, &first.endpoint], [&format!("http://{host}:8080/app"); 3]);
    assert!(first.audience == did && first.conditions.holds(ConditionType::IngressRegistered));

    let dialling = |fleet: &mut Fleet| ["a", "b"].map(|host| fleet.door(host, "x").is_some());
    assert_eq!(dialling(&mut fleet), [true, false]);
    assert_eq!(dialling(fleet.cut(&["a"]).pass(60)), [false, true]);
    assert_eq!(dialling(fleet.cut(&[]).pass(10)), [false, true]);
    assert_eq!(
        fleet.delete(Kind::Exposure, "x").settle().expose("x", ingress).exposure("x").address,
        url
    );

    let suspended = fleet.expose("x", &format!("{ingress}, suspend: true")).exposure("x");
    assert_eq!(
        suspended.conditions.cause(ConditionType::IngressRegistered).unwrap().reason,
        Reason::Closed
    );
    assert_eq!((suspended.phase, suspended.address), (ExposurePhase::Pending, String::new()));
    let exposure = fleet.snapshot.objects.exposures.get_mut(&Key::global("x")).unwrap();
    exposure.metadata.annotations = Some([(KEY_ANNOTATION.into(), "2".into())].into());
    assert_ne!(fleet.settle().exposure("x").audience, did);
    assert!(
        fleet
            .expose("x", "")
            .exposure("x")
            .conditions
            .get(ConditionType::IngressRegistered)
            .is_none()
    );
}

#[test]
fn a_service_lists_the_hosts_that_answer_and_takes_over_nobody_elses() {
    let published = |fleet: &Fleet, wanted| {
        fleet.next_plan().chores.into_iter().find_map(|action| match action {
            ClusterAction::Publish { kind, key, object }
                if kind == wanted && key.name.starts_with("door") =>
            {
                Some(object)
            }
            _ => None,
        })
    };
    let mut fleet = serving();
    assert_eq!(
        fleet.expose("door", "").cut(&["a"]).pass(60).exposure("door").service,
        "door.default.svc:80"
    );
    let slice = published(&fleet, EndpointsKind::EndpointSlice).unwrap();
    assert_eq!(
        slice["endpoints"],
        json!([{"addresses": ["10.0.0.2"], "conditions": {"ready": true}}])
    );

    fleet
        .snapshot
        .kubernetes
        .endpoints
        .insert(EndpointsKind::Service, [(Key::parse("door"), None)].into());
    assert_eq!(
        (published(fleet.settle(), EndpointsKind::Service), fleet.exposure("door").service),
        (None, String::new())
    );
}

#[test]
fn no_tenant_can_fill_a_node_host_with_routes() {
    let mut fleet = serving();
    for number in 0..14 {
        fleet.expose(
            &format!("x{number}"),
            &format!("tls: {{enabled: true, caBundle: {}}}", "c".repeat(60 << 10)),
        );
    }
    assert!(
        fleet.trouble("x13").contains("over the limit")
            && fleet.expose("small", "").exposure("small").ready
    );
}

#[test]
fn the_address_through_a_relay_has_the_scheme_and_port_that_callers_need() {
    let mut fleet = serving();
    for (fields, expected) in [
        ("ingressAddress: r.test", "https://LABEL.r.test"),
        ("ingressAddress: 'r.test:443'", "https://LABEL.r.test"),
        ("ingressAddress: 'r.test:8088'", "http://LABEL.r.test:8088"),
        ("ingressAddress: 'r.test:8088', publicHost: p.test", "https://LABEL.p.test"),
        ("ingressAddress: 'r.test:8088', publicHost: 'p.test:8443'", "https://LABEL.p.test:8443"),
        ("ingressAddress: 'r.test:8088', publicHost: 'p.test:8088'", "http://LABEL.p.test:8088"),
    ] {
        let status = fleet.expose("x", &format!("mode: ingress, {fields}")).exposure("x");
        let label = status.ingress.unwrap().did.to_lowercase().replace(':', "-");
        assert_eq!(status.address, expected.replace("LABEL", &label));
    }
}

impl Fleet {
    /// Passes time while only these hosts can reach the relay. Gives the hosts that dial it.
    fn reach_relay_from(&mut self, hosts: &[&str], seconds: u64) -> String {
        for _ in 0..seconds / 5 {
            self.listen(5).report_hosts();
            for (key, host) in &mut self.snapshot.objects.hosts {
                let routes = &mut host.status.as_mut().unwrap().routes;
                for route in routes.iter_mut().filter(|_| !hosts.contains(&key.name.as_str())) {
                    let subscriber = route.subscriber.as_mut().unwrap();
                    subscriber.state = SubscriberState::Waiting;
                    subscriber.last_error = format!("no route from {}", key.name);
                    route.fault = Some(Cause::new(Reason::NotRegistered, &subscriber.last_error));
                }
            }
            self.plan();
        }
        let dialling =
            self.snapshot.objects.hosts.iter().filter(|(_, host)| !host.spec.routes.is_empty());
        dialling.map(|(key, _)| key.name.as_str()).collect()
    }
}

#[test]
fn a_host_that_can_reach_the_relay_takes_over_and_nothing_flaps_when_none_can() {
    let mut fleet = Fleet::cluster(&["a", "b", "c"]);
    let expose = "{name: http, port: 80, expose: {suspend: true}}";
    fleet.declare(&web(&format!("spec: {{replicas: 3, services: [{expose}]}}"))).settle();
    fleet.expose("x", "mode: ingress, ingressAddress: r.test");
    assert_eq!(fleet.reach_relay_from(&[], 15), "a", "a restart of the relay moves nothing");
    assert!(
        fleet.next_plan().wake_at.is_some_and(|due| due <= fleet.now + Duration::from_secs(10))
    );
    assert_eq!(fleet.reach_relay_from(&["a", "b", "c"], 60), "a");
    assert_eq!(fleet.reach_relay_from(&["c"], 60), "c");
    assert!(fleet.exposure("x").ready);
    assert_eq!(fleet.reach_relay_from(&["a", "b", "c"], 60), "c");

    fleet.reach_relay_from(&[], 5);
    let status = fleet.exposure("x");
    assert_eq!(fleet.trouble("x"), "NotRegistered: c: no route from c");
    assert_eq!(fleet.reach_relay_from(&[], 60), "abc");
    let generations =
        |fleet: &mut Fleet| ["a", "b", "c"].map(|host| fleet.host(host).metadata.generation);
    let before = generations(&mut fleet);
    fleet.reach_relay_from(&[], 600);
    assert_eq!((generations(&mut fleet), fleet.exposure("x")), (before, status));
    assert_eq!(fleet.reach_relay_from(&["a", "b", "c"], 5).len(), 1);
}

#[test]
fn a_host_whose_replica_does_not_serve_never_takes_over_the_relay() {
    let mut fleet = serving();
    fleet.expose("x", "mode: ingress, ingressAddress: r.test");
    let (now, replicas) = (fleet.now, &mut fleet.snapshot.objects.instances);
    let status = replicas.values_mut().find(|one| one.spec.host == "b").unwrap().status.as_mut();
    status.unwrap().conditions.set(ConditionType::Serving, false, Reason::ServiceNotAnswering, now);
    assert_eq!(fleet.reach_relay_from(&["b"], 120), "a");
}

#[test]
fn replicas_that_are_not_ready_are_published_only_by_a_daemon_that_knows_how() {
    let mut fleet = serving();
    fleet.status("b").features.push(Feature::NotReadyAddresses);
    fleet.status("a").features = vec![Feature::Doors];
    fleet.expose("x", "publishNotReadyAddresses: true, auth: {allowedDIDs: ['*']}");
    let doors = ["a", "b"].map(|host| fleet.door(host, "x").unwrap());
    assert_eq!(
        doors.map(|door| (door.publish_not_ready_addresses, door.guard.is_some())),
        [(false, true), (true, true)]
    );
    for host in ["a", "b"] {
        fleet.status(host).routes[0].fault = Some(Reason::NoReadyReplica.into());
    }
    assert!(fleet.plan().trouble("x").contains("upgrade the daemon of a"));
}

#[test]
fn a_mode_of_a_later_release_is_refused_in_a_manifest_and_never_served() {
    let later = "spec: {services: [{name: http, port: 80, expose: {mode: mesh}}]}";
    let error = manifest::parse("test", &web(later)).unwrap_err().to_string();
    assert!(error.contains("`mesh`, expected `local` or `ingress`"), "{error}");
    let later = "spec: {services: [{name: http, port: 80, protocol: udp}]}";
    let error = manifest::parse("test", &web(later)).unwrap_err().to_string();
    assert!(error.contains("udp") && error.contains("tcp"), "{error}");

    let mut fleet = serving();
    fleet.expose("open", "port: 80").expose("x", "port: 80, path: /admin");
    let exposure = fleet.snapshot.objects.exposures.get_mut(&Key::global("x")).unwrap();
    exposure.spec.mode = serde_json::from_value("mesh".into()).unwrap();
    assert!(fleet.settle().trouble("x").starts_with("Invalid: spec.mode"));
    assert!(fleet.door("a", "x").unwrap().shut && fleet.exposure("x").address.is_empty());
}

#[test]
fn every_field_has_a_limit_and_no_problem_quotes_what_is_over_it() {
    let long = "a".repeat(200 << 10);
    let fields = [
        "serviceRef",
        "hostname",
        "path",
        "ingressRef",
        "ingressAddress",
        "ingressDial",
        "publicHost",
    ];
    let nested = [
        json!({"tls": {"certRef": long}}),
        json!({"tls": {"caBundle": long}}),
        json!({"tls": {"hostnames": [long]}}),
        json!({"auth": {"allowedDIDs": [long]}}),
    ];
    for spec in fields.map(|name| json!({name: long})).into_iter().chain(nested) {
        let problems = serde_json::from_value::<ExposureSpec>(spec).unwrap().problems("spec");
        assert!(problems.len() == 1 && problems[0].message.starts_with("204800 is over the limit"));
    }
}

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
