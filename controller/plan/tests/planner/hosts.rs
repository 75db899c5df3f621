use std::time::Duration;

use nodeboot_api::{Availability::*, *};

use crate::{
    cluster::{LOSS, SILENCE},
    fleet::{Fleet, web},
};

fn on_a(spec: &str) -> Fleet {
    let mut fleet = Fleet::cluster(&["a", "b", "c"]);
    fleet
        .set("b", Cordoned)
        .set("c", Cordoned)
        .declare(&web(&format!("spec: {{{spec}}}")))
        .settle();
    fleet.set("b", Active).set("c", Active).pass(10);
    fleet
}

fn absent(fleet: &Fleet) -> usize {
    fleet.snapshot.objects.instances.values().filter(|one| one.spec.state == State::Absent).count()
}

#[test]
fn a_drain_waits_for_the_files_and_stays_within_the_budget() {
    let mut fleet = on_a("replicas: 5, update: {maxUnavailable: 2}");
    assert_eq!(absent(fleet.set("a", Drained).plan()), 0);
    assert_eq!(absent(fleet.act().plan()), 2);
    assert_eq!(absent(fleet.act().plan()), 0, "the first two are not Ready yet");
    assert_eq!(fleet.settle().hosts(), ["b", "c", "b", "c", "b"]);
    assert!(
        fleet.conditions().get(ConditionType::Moving).is_none()
            && fleet.host("b").spec.prewarm.is_empty()
    );
}

#[test]
fn a_drain_that_is_called_off_or_blocked_costs_no_vm() {
    let mut fleet = on_a("");
    fleet.set("a", Drained).plan().set("a", Active).settle();
    assert_eq!(fleet.each(|one| (one.spec.incarnation, one.spec.moving_to.clone())), [(1, None)]);

    for (on_drain, why) in [("Replace", "it has volumes"), ("Move", "too old for moves")] {
        let mut fleet = on_a(&format!("volumes: [{{name: v, size: 1Gi}}], onDrain: {on_drain}"));
        assert_eq!(
            (fleet.set("a", Drained).settle().hosts(), fleet.reason()),
            (vec!["a".into()], Reason::Ready)
        );
        assert!(fleet.conditions().cause(ConditionType::Moving).unwrap().message.contains(why));
    }
}

#[test]
fn a_quota_neither_blocks_a_drain_nor_costs_its_vm() {
    let mut fleet = on_a("");
    fleet
        .limit(|quota| quota.cpus = Some(1))
        .declare(&web("spec: {cpus: 2}"))
        .set("a", Drained)
        .settle();
    assert_eq!(
        (fleet.hosts(), fleet.cpus(), fleet.reason()),
        (vec!["b".into()], vec![1], Reason::QuotaExceeded)
    );
}

#[test]
fn a_vm_is_not_given_up_while_a_quota_would_keep_it_from_coming_back() {
    let mut fleet = on_a("onHostLoss: Replace");
    fleet.limit(|quota| quota.cpus = Some(0)).cut(&["a"]).pass(900);
    assert_eq!(fleet.hosts(), ["a"]);
    assert_eq!(fleet.limit(|quota| quota.cpus = Some(1)).pass(60).hosts(), ["b"]);
}

#[test]
fn nothing_is_replaced_on_a_host_in_maintenance_however_long_it_is_away() {
    let mut fleet = on_a("onHostLoss: Replace");
    fleet
        .set("a", Maintenance)
        .cut(&["a"])
        .declare(&web("initFile: echo new\nspec: {onHostLoss: Replace}"));
    assert_eq!((fleet.pass(2 * LOSS).hosts(), fleet.incarnations()), (vec!["a".into()], vec![1]));
    assert_eq!(fleet.cut(&[]).set("a", Active).pass(10).incarnations(), [2]);
}

#[test]
fn wait_never_makes_a_second_copy() {
    let mut fleet = on_a("");
    assert_eq!(fleet.cut(&["a"]).pass(SILENCE - 10).each(NodeInstance::phase), [Phase::Ready]);
    assert_eq!(fleet.pass(10).each(NodeInstance::phase), [Phase::Unknown]);
    fleet.delete(Kind::NodeInstance, "web-0");
    assert_eq!(fleet.pass(3 * LOSS).hosts(), ["a"]);
}

#[test]
fn replace_leaves_a_tombstone_first_and_only_where_there_is_room() {
    let mut fleet = on_a("onHostLoss: Replace");
    let uid = fleet.each(|one| one.metadata.uid.clone().unwrap()).remove(0);
    assert_eq!(fleet.cut(&["a"]).pass(SILENCE + LOSS - 10).hosts(), ["a"]);
    assert!(
        fleet.set("b", Cordoned).set("c", Cordoned).pass(20).host("a").spec.tombstones.is_empty()
    );
    assert_eq!(fleet.set("c", Active).pass(10).hosts(), ["c"]);
    assert_eq!(fleet.host("a").spec.tombstones[0].uid, uid);
    assert!(fleet.cut(&[]).pass(10).host("a").spec.tombstones.is_empty());
}

#[test]
fn a_superseded_vm_draws_no_instance_back() {
    let mut fleet = on_a("");
    let revision = fleet.each(|one| one.built().unwrap().revision.clone()).remove(0);
    fleet.delete(Kind::NodeConfig, "web").settle().status("a").orphans = vec![Orphan {
        site: "site".into(),
        instance: Key::parse("web-0"),
        domain: String::new(),
        revision,
        values: String::new(),
        resources: Resources::default(),
        superseded: true,
    }];
    assert_eq!(fleet.declare(&web("")).settle().hosts(), ["b"]);
}

#[test]
fn an_outage_of_most_hosts_replaces_nothing_nor_do_its_stragglers_at_once() {
    let mut fleet = on_a("onHostLoss: Replace");
    assert_eq!(fleet.cut(&["a", "b"]).pass(3 * LOSS).hosts(), ["a"]);
    assert_eq!(fleet.cut(&["a"]).act().pass(LOSS - 10).hosts(), ["a"]);
    assert_eq!(fleet.pass(10).hosts(), ["b"]);
}

#[test]
fn a_controller_that_was_deaf_starts_counting_anew() {
    let mut fleet = on_a("onHostLoss: Replace");
    fleet.cut(&["a", "b", "c"]).now += Duration::from_secs(LOSS);
    assert!(
        fleet
            .plan()
            .listen(10)
            .plan()
            .snapshot
            .objects
            .hosts
            .values()
            .all(|host| !host.is_silent())
    );

    fleet.cut(&["a"]).pass(SILENCE + LOSS - 30).now += Duration::from_secs(LOSS);
    assert_eq!(fleet.settle().pass(LOSS - 10).hosts(), ["a"]);
    assert_eq!(fleet.pass(20).hosts(), ["b"]);
}

#[test]
fn a_host_with_no_heartbeat_at_all_is_of_the_first_release_and_is_not_judged() {
    let mut fleet = on_a("");
    fleet.cut(&["a"]).status("a").conditions = Conditions::default();
    assert_eq!(fleet.pass(LOSS).reason(), Reason::Ready);
}

#[test]
fn a_deleted_node_host_keeps_its_instances_for_as_long_as_it_is_heard() {
    let mut fleet = on_a("");
    fleet.snapshot.objects.remove(Kind::NodeHost, &Key::global("a"));
    for _ in 0..LOSS / 10 {
        fleet.snapshot.heartbeats.observe_lease("host.a", fleet.now);
        assert_eq!(fleet.listen(10).plan().hosts(), ["a"]);
    }
    assert_eq!(fleet.pass(SILENCE).hosts(), ["b"]);
}

#[test]
fn an_orphan_whose_instance_runs_on_another_machine_is_stopped() {
    let stones_for = |site: &str, key: &str| {
        let mut fleet = on_a("");
        let status = fleet.status("b");
        status.public_key = key.into();
        status.orphans = vec![Orphan {
            site: site.into(),
            instance: Key::parse("web-0"),
            domain: String::new(),
            revision: String::new(),
            values: String::new(),
            resources: Resources::default(),
            superseded: false,
        }];
        status.orphan_owners = [(String::new(), "earlier".into())].into();
        let instance = fleet.snapshot.objects.instances.values_mut().next().unwrap();
        let conditions = &mut instance.status.as_mut().unwrap().conditions;
        conditions.set(ConditionType::Running, true, Reason::Ready, fleet.now);
        Vec::from_iter(fleet.plan().host("b").spec.tombstones.iter().map(|stone| stone.uid.clone()))
    };
    assert_eq!(stones_for("site", "b"), ["earlier"]);
    assert!(stones_for("another site", "b").is_empty());
    assert!(stones_for("site", "a").is_empty(), "it is the same host under a new name");
}

#[test]
fn a_host_of_an_unknown_availability_gets_no_vm_and_keeps_that_value() {
    let mut fleet = Fleet::cluster(&["a"]);
    let later = serde_json::from_str("\"Hibernating\"").unwrap();
    assert!(
        fleet.set("a", later).declare(&web("")).settle().cause().contains("unknown availability")
    );
    assert_eq!(fleet.host("a").spec.availability.as_str(), "Hibernating");
}

#[test]
fn the_old_vms_end_does_not_pass_for_that_of_the_one_on_a_silent_host() {
    let mut fleet = on_a("");
    fleet.set("a", Drained).plan().act().plan();
    assert_eq!(absent(&fleet), 1);
    assert_eq!(fleet.act().plan().hosts(), ["b"]);
    fleet.cut(&["b"]).pass(2 * SILENCE);
    fleet.delete(Kind::NodeInstance, "web-0").pass(60);
    assert_eq!(fleet.hosts(), ["b"], "b may be running it");
}
