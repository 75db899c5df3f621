//! Which host dials a relay, and the address that callers get.

use super::*;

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
