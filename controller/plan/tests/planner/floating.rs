use nodeboot_api::*;

use crate::fleet::{Fleet, web};

fn fleet() -> Fleet {
    let mut fleet = Fleet::cluster(&["a", "b", "c"]);
    ["a", "b", "c"]
        .into_iter()
        .for_each(|host| fleet.status(host).features.push(Feature::RoutePeers));
    fleet.declare(&web(
        "spec: {replicas: 4, services: [{name: http, port: 80}, {name: admin, port: 81}]}",
    ));
    fleet
}

fn exposure(name: &str, spec: &str) -> String {
    format!(
        "{{apiVersion: exposure.socialweb.computer/v1alpha1, kind: Exposure, metadata: {{name: {name}}}, spec: {{{spec}}}}}"
    )
}

impl Fleet {
    fn route(&mut self, host: &str, exposure: &str) -> Option<RouteConfig> {
        self.host(host).spec.routes.iter().find(|route| route.exposure == exposure)?.door.clone()
    }

    fn exposed(&self, name: &str) -> ExposureStatus {
        self.snapshot.objects.exposures[&Key::global(name)].status.clone().unwrap()
    }
}

#[test]
fn each_host_is_told_of_the_others_with_their_shares() {
    let mut fleet = fleet();
    fleet.status("c").features.retain(|feature| *feature != Feature::RoutePeers);
    fleet
        .declare(&exposure("shop", "serviceRef: web/http, port: 80, floatingAddress: 10.0.0.200"))
        .settle();
    let key = "key of a".into();
    assert_eq!(
        fleet.route("b", "shop").unwrap().peers,
        [RoutePeer { address: ([10, 0, 0, 1], 1).into(), key, replicas: 2 }]
    );
    assert_eq!(fleet.route("c", "shop"), None);
    fleet.status("b").floating_addresses = vec![[10, 0, 0, 200].into()];
    let ExposureStatus { address, holder, .. } = fleet.settle().exposed("shop");
    assert_eq!([address, holder], ["http://10.0.0.200:80", "b"]);
}

#[test]
fn an_address_is_the_older_exposures_and_only_its_nodeconfigs_other_services_share_it() {
    let mut fleet = fleet();
    let mut ask = |name: &str, service: &str, address: &str| {
        fleet.listen(5).declare(&exposure(
            name,
            &format!("serviceRef: web/{service}, floatingAddress: {address}"),
        ));
        fleet.settle().exposed(name).conditions.cause(ConditionType::Ready).unwrap().to_string()
    };
    assert_eq!(ask("old", "http", "10.0.0.200"), "Ready: ");
    assert!(
        ask("new", "http", "10.0.0.200")
            .starts_with("AddressTaken: 10.0.0.200 belongs to Exposure old\nhint:")
    );
    assert_eq!(ask("other", "admin", "10.0.0.200"), "Ready: ");
    assert!(ask("own", "http", "10.0.0.2").starts_with("AddressTaken: 10.0.0.2 belongs to host b"));
    assert!(fleet.delete(Kind::Exposure, "old").settle().exposed("new").ready);
}

#[test]
fn a_floating_address_needs_privilege() {
    let mut fleet = fleet();
    fleet.snapshot.kubernetes.privileged = Some([].into());
    fleet.declare(&web(
        "spec: {services: [{name: http, port: 80, expose: {floatingAddress: 10.0.0.200}}]}",
    ));
    assert!(fleet.settle().cause().starts_with("NotPrivileged: a floating address needs"));
}

#[test]
fn one_host_dials_a_relay_and_the_others_take_callers_only_from_their_peers() {
    let mut fleet = fleet();
    fleet
        .declare(&exposure(
            "public",
            "serviceRef: web/http, mode: ingress, ingressAddress: relay.test",
        ))
        .settle();
    let routes = ["a", "b", "c"].map(|host| fleet.route(host, "public").unwrap());
    let seen = routes
        .map(|one| (one.relay.is_some(), one.keys.is_some(), one.peers_only, one.peers.len()));
    assert_eq!(seen, [(true, true, false, 2), (false, false, true, 2), (false, false, true, 2)]);
}

#[test]
fn an_edit_to_an_older_exposure_takes_no_address_away() {
    let mut fleet = fleet();
    let with_the_address = "serviceRef: web/http, floatingAddress: 10.0.0.200";
    fleet.listen(5).declare(&exposure("old", "serviceRef: web/http")).settle();
    fleet.listen(5).declare(&exposure("new", with_the_address)).settle();
    fleet.declare(&exposure("old", with_the_address)).settle();
    assert_eq!(["old", "new"].map(|name| fleet.exposed(name).ready), [false, true]);
}
