use nodeboot_api::*;
use nodeboot_trust::is_signed_by;

use crate::fleet::{Fleet, HASH, web};

/// By ordinal, the hosts that each instance is to ask.
fn peers(fleet: &Fleet) -> Vec<String> {
    fleet.each(|one| {
        let mut names: Vec<_> = one
            .spec
            .sources
            .iter()
            .flat_map(|all| &all.peers)
            .map(|peer| peer.host.as_str())
            .collect();
        names.sort();
        names.concat()
    })
}

#[test]
fn one_host_goes_to_the_origin_for_each_new_image() {
    let mut fleet = Fleet::cluster(&["a", "b", "c"]);
    assert_eq!(peers(fleet.declare(&web("spec: {replicas: 2}")).plan()), ["", "a"]);
    assert_eq!(peers(fleet.declare(&web("spec: {replicas: 4}")).plan()), ["", "a", "a", ""]);
    let ticket = fleet.each(|one| one.spec.sources.clone()).remove(1).unwrap().ticket;
    let controller = fleet.host("b").spec.membership.clone().unwrap().controller_key;
    let statement = Ticket::statement("key of b", "default", &[HASH.parse().unwrap()]);
    assert!(is_signed_by(&controller, &statement, &ticket.signature));

    let other = format!("osImage: {{url: /b, hash: {}}}\nspec: {{replicas: 3}}", "b".repeat(64));
    fleet.settle().declare(&web(&other)).plan();
    assert_eq!(peers(&fleet)[..3], ["c", "c", ""]);
}

#[test]
fn a_resolved_url_is_fetched_from_the_host_that_resolved_it() {
    let mut fleet = Fleet::cluster(&["a", "b", "c"]);
    assert_eq!(
        peers(fleet.declare(&web("osImage: {url: /a}\nspec: {replicas: 3}")).settle()),
        ["", "a", "a"]
    );
}

#[test]
fn nobody_is_sent_to_a_host_for_another_namespaces_image_or_to_a_silent_one() {
    let mut fleet = Fleet::cluster(&["a", "b", "c", "d"]);
    for (name, namespaces) in
        [("b", vec!["other".into()]), ("c", vec![]), ("d", vec!["default".into()])]
    {
        fleet.status(name).images = vec![CachedImage { digest: HASH.parse().unwrap(), namespaces }];
        fleet.set(name, Availability::Cordoned);
    }
    assert_eq!(peers(fleet.cut(&["c"]).pass(60).declare(&web("")).plan()), ["d"]);
}

#[test]
fn with_no_replica_one_host_resolves_the_url_and_the_others_are_held_to_it() {
    let mut fleet = Fleet::cluster(&["a", "b", "c"]);
    let orders = |fleet: &Fleet| {
        let all = fleet.snapshot.objects.hosts.values().flat_map(|host| &host.spec.prewarm);
        all.map(|order| (order.image.digest.is_some(), order.sources.is_some())).collect::<Vec<_>>()
    };
    let warm = |on| web(&format!("osImage: {{url: /a}}\nspec: {{replicas: 0, prewarm: {on}}}"));
    assert_eq!(orders(fleet.declare(&warm(true)).plan()), [(false, false)]);
    assert_eq!(orders(fleet.settle()), [(true, false), (true, true), (true, true)]);
    let status =
        fleet.snapshot.objects.configs[&Key::parse("web")].status.clone().unwrap().prewarm.unwrap();
    assert_eq!((status.hosts, status.ready), (3, 3));
    assert_eq!(orders(fleet.declare(&warm(false)).plan()), []);
}

#[test]
fn no_tenant_can_make_a_node_host_too_large() {
    let mut fleet = Fleet::cluster(&["a"]);
    let heavy = format!(
        "osImage: {{url: /a, signature: {{keys: {}}}}}\nspec: {{replicas: 0, prewarm: true}}",
        "k".repeat(600 << 10)
    );
    fleet
        .declare(&web(&heavy).replace("name: web", "name: heavy"))
        .declare(&web("spec: {replicas: 0, prewarm: true}"));
    let orders = &fleet.settle().host("a").spec.prewarm;
    assert_eq!(Vec::from_iter(orders.iter().map(|order| order.config.to_string())), ["web"]);
}
