//! What a NodeConfig's status says besides Ready.

use nodeboot_api::{Availability::*, ConditionType::*, *};

use crate::fleet::{Fleet, web};

fn three(init: &str, most: u32) -> String {
    web(&format!(
        "initFile: echo {init}\nspec: {{replicas: 3, update: {{minReady: 20s, maxUnavailable: {most}}}}}"
    ))
}

#[test]
fn a_service_that_dies_halts_the_roll_out_and_is_the_first_to_be_mended() {
    let mut fleet = Fleet::cluster(&["a"]);
    fleet.declare(&three("one", 1)).pass(40).declare(&three("two", 1)).settle();
    fleet.dead.insert(2);
    assert_eq!(fleet.pass(300).incarnations(), [1, 1, 2]);
    assert!(fleet.cause().starts_with("ProbeFailed: the roll-out waits: web-2"));
    assert!(!fleet.conditions().holds(Progressing) && !fleet.conditions().holds(Serving));
    assert_eq!(fleet.declare(&three("two", 2)).pass(60).incarnations(), [1, 1, 2]);

    fleet.dead = [0].into();
    assert_eq!(fleet.act().declare(&three("three", 1)).pass(30).incarnations(), [2, 1, 2]);
}

#[test]
fn serving_says_which_replica_does_not_serve() {
    let mut fleet = Fleet::of(&["a"]);
    assert!(fleet.declare(&three("one", 1)).settle().conditions().holds(Serving));
    fleet.dead.insert(1);
    assert_eq!(fleet.settle().reason(), Reason::Ready);
    assert!(fleet.says(Serving).starts_with("ProbeFailed: web-1"));
}

#[test]
fn replicas_that_share_a_host_for_want_of_another_say_so_once_there_is_one() {
    let mut fleet = Fleet::cluster(&["a", "b"]);
    fleet.set("b", Cordoned).declare(&web("spec: {replicas: 3}")).settle();
    assert_eq!(fleet.says(Spread), "");
    assert!(
        fleet.set("b", Active).settle().says(Spread).contains("3 replicas are on a, and 0 on b")
    );
    assert_eq!(fleet.delete(Kind::NodeInstance, "web-0").settle().says(Spread), "");
}

#[test]
fn keys_and_joining_that_reach_only_new_vms_make_the_others_stale() {
    let with = |spec| web(&format!("spec: {{{spec}}}"));
    let mut fleet = Fleet::cluster(&["a"]);
    fleet.declare(&with("sshAuthorizedKeys: [a, b]")).settle();
    assert_eq!(fleet.declare(&with("sshAuthorizedKeys: [b, 'a ']")).settle().says(Stale), "");
    assert_eq!(
        fleet.declare(&with("sshAuthorizedKeys: [b]")).settle().says(Stale),
        "SettingsChanged: 1 of 1 instances were made before sshAuthorizedKeys changed"
    );
    assert_eq!(fleet.delete(Kind::NodeInstance, "web-0").settle().says(Stale), "");
    fleet.declare(&with("sshAuthorizedKeys: [b], joinCluster: {}")).settle();
    assert!(fleet.says(Stale).contains("joinCluster"));
}

#[test]
fn an_older_daemon_is_given_no_field_that_it_would_pass_over() {
    for (fields, feature) in [
        ("initFile: a\nspec: {initFormat: Raw}", "initFormat"),
        ("osImage: {url: /a, member: b}", "an archive's member"),
        ("spec: {services: [{name: a, port: 1, probe: {path: /}}]}", "probes"),
        ("spec: {containers: [{name: a, image: b, env: [{name: a.b}]}]}", "these variables' names"),
    ] {
        let mut fleet = Fleet::cluster(&["a"]);
        assert!(
            fleet
                .declare(&web(fields))
                .settle()
                .cause()
                .ends_with(&format!("too old for {feature}"))
        );
        fleet.declare(&web("")).settle().declare(&web(fields)).settle();
        assert_eq!((fleet.reason(), fleet.incarnations()), (Reason::Unsupported, vec![1]));
    }
}
