mod relay;
mod unreadable;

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
