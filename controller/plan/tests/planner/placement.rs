use nodeboot_api::*;

use crate::fleet::{Fleet, HASH, web};

#[test]
fn each_kind_of_host_says_why_and_room_is_taken_as_soon_as_it_appears() {
    let mut fleet = Fleet::cluster(&["a", "b", "c", "d", "e", "f", "g", "h", "i"]);
    for name in ["a", "b", "c", "d", "e", "f"] {
        fleet.room(name).pools.insert("fast".into(), Size::gib(5));
    }
    fleet.room("a").cpus = 1;
    fleet.status("b").taken.memory = Size::gib(8);
    fleet.room("c").disk = Size::gib(9);
    fleet.room("d").disk_is_full = true;
    fleet.room("e").pools.insert("fast".into(), Size::gib(4));
    fleet.room("f").networks.clear();
    fleet.status("h").architecture = "aarch64".into();
    fleet.set("i", Availability::Cordoned);
    fleet
        .declare(&web(
            "spec: {cpus: 2, architecture: amd64, volumes: [{name: v, size: 5Gi, pool: fast}]}",
        ))
        .settle();
    assert_eq!(
        fleet.cause(),
        "Unschedulable: web-0: no host fits: 1 cordoned, 1 of architecture aarch64, 1 short of CPUs, 2 short of disk, \
         1 short of memory, 1 short of room in pool fast, 1 with no network default, 1 with no pool fast"
    );
    fleet.room("d").disk_is_full = false;
    assert_eq!(fleet.plan().hosts(), ["d"]);
}

#[test]
fn spread_comes_before_a_cached_image_and_that_before_free_memory() {
    let mut fleet = Fleet::cluster(&["a", "b", "c"]);
    fleet.status("c").taken.memory = Size::gib(4);
    fleet.status("c").images =
        vec![CachedImage { digest: HASH.parse().unwrap(), namespaces: vec![] }];
    fleet.status("b").images =
        vec![CachedImage { digest: HASH.parse().unwrap(), namespaces: vec!["other".into()] }];
    assert_eq!(fleet.declare(&web("spec: {replicas: 4}")).plan().hosts(), ["c", "a", "b", "c"]);
}

#[test]
fn replicas_keep_to_one_architecture_and_a_required_spread_to_one_a_host() {
    let mut fleet = Fleet::cluster(&["a", "b", "c"]);
    fleet.status("b").architecture = "aarch64".into();
    assert_eq!(
        fleet.declare(&web("spec: {replicas: 3, spread: Required}")).settle().hosts(),
        ["a", "c", ""]
    );
    assert!(fleet.cause().ends_with("1 of architecture aarch64, 2 running another replica"));
}

#[test]
fn a_kept_volume_holds_its_room_and_is_not_counted_twice() {
    let mut fleet = Fleet::cluster(&["a"]);
    let db = web("spec: {volumes: [{name: v, size: 85Gi}]}");
    fleet.declare(&db).settle().delete(Kind::NodeConfig, "web").settle();
    assert!(
        fleet.declare(&web("spec: {disk: 20Gi}")).settle().cause().ends_with("1 short of disk")
    );
    assert_eq!(fleet.declare(&db).settle().hosts(), ["a"]);
}

#[test]
fn a_burst_is_written_in_bounded_plans_and_a_refused_node_config_shuts_no_other_out() {
    let mut fleet = Fleet::cluster(&["a"]);
    for name in ["many", "web"] {
        fleet
            .declare(&web("spec: {replicas: 1000}").replace("name: web", &format!("name: {name}")));
    }
    fleet.writes().into_iter().for_each(|write| fleet.write(write));
    let mut firsts = std::collections::BTreeSet::new();
    for _ in 0..2 {
        fleet.now += std::time::Duration::from_millis(1);
        let writes = fleet.writes();
        assert!(writes.len() < 300);
        firsts.insert(writes[0].object().key().name);
    }
    assert_eq!(Vec::from_iter(firsts), ["many-0", "web-0"]);
}
