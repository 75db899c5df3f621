use std::time::Duration;

use nodeboot_api::{Algorithm, ConditionType, Digest, Key, Kind, Reason, State};

use crate::fleet::{Fleet, web};

fn three(init: &str, update: &str) -> String {
    web(&format!("initFile: echo {init}\nspec: {{replicas: 3, update: {{{update}}}}}"))
}

fn running_three(update: &str) -> Fleet {
    let mut fleet = Fleet::of(&["a", "b"]);
    fleet.declare(&three("one", update)).settle().declare(&three("two", update));
    fleet
}

#[test]
fn replicas_spread_and_what_does_not_fit_says_why() {
    let mut fleet = Fleet::of(&["a", "b"]);
    fleet.declare(&web("spec: {replicas: 5, memory: 4Gi}")).settle();
    assert_eq!(fleet.each(|one| one.spec.host.clone()), ["a", "b", "a", "b", ""]);
    assert_eq!(
        fleet.conditions().cause(ConditionType::Ready).unwrap().to_string(),
        "Unschedulable: web-4: no host fits: 2 short of memory"
    );
}

#[test]
fn no_vm_is_replaced_before_its_host_has_the_next_one() {
    let mut fleet = running_three("");
    assert_eq!(fleet.plan().incarnations(), [1, 1, 1]);
    assert_eq!(fleet.act().plan().incarnations(), [1, 1, 2]);
    assert_eq!(fleet.act().plan().incarnations(), [1, 2, 2]);
    assert_eq!(fleet.settle().reason(), Reason::Ready);
}

#[test]
fn a_failing_revision_stops_at_one_instance_and_a_revert_mends_that_one() {
    let mut fleet = running_three("");
    fleet.broken = fleet.plan().each(|one| one.spec.next.as_ref().unwrap().revision.clone()).pop();
    assert_eq!(
        (fleet.settle().incarnations(), fleet.reason()),
        (vec![1, 1, 2], Reason::InitFailed)
    );
    assert_eq!(fleet.declare(&three("one", "")).settle().incarnations(), [1, 1, 3]);
}

#[test]
fn partition_on_delete_and_min_ready_hold_a_roll_out_back() {
    assert_eq!(running_three("partition: 1").settle().incarnations(), [1, 2, 2]);
    assert_eq!(running_three("strategy: OnDelete").settle().incarnations(), [1, 1, 1]);
    let mut fleet = running_three("minReady: 1m");
    for expected in [[1, 1, 2], [1, 2, 2], [2, 2, 2]] {
        fleet.now += Duration::from_secs(61);
        assert_eq!(fleet.settle().incarnations(), expected);
    }
}

#[test]
fn one_replica_resolves_a_url_and_later_ones_get_the_same_bytes() {
    let unhashed = |replicas| {
        web(&format!(
            "osImage: {{url: 'https://example.com/latest'}}\nspec: {{replicas: {replicas}}}"
        ))
    };
    let mut fleet = Fleet::of(&["a", "b"]);
    assert_eq!(fleet.declare(&unhashed(2)).plan().each(|one| one.spec.vm.is_some()), [true, false]);
    let first = fleet.settle().latest.clone();
    fleet.latest = Digest::new(Algorithm::Sha256, &[2; 32]);
    let digests =
        fleet.declare(&unhashed(3)).settle().each(|one| one.status.clone()?.image?.digest);
    assert_eq!((digests, fleet.incarnations()), (vec![Some(first); 3], vec![1; 3]));
}

#[test]
fn a_secret_that_changes_or_goes_stops_no_vm_unless_that_is_asked_for() {
    let secret = |value| {
        format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: s}}\nstringData: {{k: {value}}}")
    };
    let user = |on_change| {
        web(&format!(
            "envVars: [{{name: A, valueFrom: {{secretKeyRef: {{name: s, key: k}}}}}}]\nspec: {{update: {{onSecretChange: {on_change}}}}}"
        ))
    };
    let mut fleet = Fleet::of(&["a"]);
    fleet
        .declare(&secret("one"))
        .declare(&user("Ignore"))
        .settle()
        .declare(&secret("two"))
        .settle();
    assert!(fleet.conditions().holds(ConditionType::Stale) && fleet.incarnations() == [1]);
    assert_eq!(fleet.declare(&user("Replace")).settle().incarnations(), [2]);
    fleet.delete(Kind::Secret, "s").settle();
    assert_eq!(
        (fleet.reason(), fleet.each(|one| (one.spec.state, one.spec.incarnation))),
        (Reason::ReferenceMissing, vec![(State::Present, 2)])
    );
}

#[test]
fn only_an_explicit_delete_tells_a_host_to_destroy() {
    let states_after = |blow: fn(&mut Fleet)| {
        let mut fleet = Fleet::of(&["a"]);
        blow(fleet.declare(&web("")).settle());
        fleet.plan().each(|one| one.spec.state)
    };
    assert_eq!(states_after(|fleet| _ = fleet.delete(Kind::NodeConfig, "web")), [State::Absent]);
    assert_eq!(
        states_after(
            |fleet| _ = fleet.snapshot.objects.remove(Kind::NodeConfig, &Key::parse("web"))
        ),
        [State::Present]
    );
    assert_eq!(
        states_after(|fleet| fleet
            .delete(Kind::NodeConfig, "web")
            .snapshot
            .kubernetes
            .uninstalling = true),
        []
    );
}

#[test]
fn a_new_port_does_not_make_old_vms_free_to_take_down() {
    let mut fleet = running_three("");
    fleet.old_vms_are_deaf = true;
    assert_eq!(fleet.plan().act().plan().incarnations(), [1, 1, 2]);
}

#[test]
fn failed_instances_that_wait_for_a_pin_are_on_their_way() {
    let unhashed =
        |init| web(&format!("osImage: {{url: /a}}\ninitFile: echo {init}\nspec: {{replicas: 2}}"));
    let mut fleet = Fleet::of(&["a"]);
    fleet.broken = fleet
        .declare(&unhashed("one"))
        .plan()
        .each(|one| Some(one.spec.vm.clone()?.revision))
        .remove(0);
    assert!(!fleet.settle().conditions().holds(ConditionType::Progressing));
    assert!(fleet.declare(&unhashed("two")).plan().conditions().holds(ConditionType::Progressing));
}

#[test]
fn orphans_survive_their_namespace_and_are_not_doubled_while_their_host_is_silent() {
    let mut fleet = Fleet::of(&["a", "b"]);
    let kept =
        |selector| web(&format!("spec: {{deletionPolicy: Orphan, hostSelector: {selector}}}"));
    fleet.snapshot.objects.hosts.get_mut(&Key::global("b")).unwrap().metadata.labels =
        Some([("is".into(), "b".into())].into());
    fleet
        .declare(&kept("{matchLabels: {is: b}}"))
        .settle()
        .snapshot
        .kubernetes
        .terminating
        .insert("default".into());
    assert_eq!(fleet.delete(Kind::NodeInstance, "web-0").plan().each(|one| one.spec.state), []);
    fleet.delete(Kind::NodeConfig, "web").plan().snapshot.kubernetes.terminating.clear();
    assert_eq!(fleet.declare(&kept("{}")).plan().each(|one| one.spec.host.clone()), ["b"]);
    assert_eq!(fleet.snapshot.objects.hosts[&Key::global("b")].spec.left_behind, []);
}

#[test]
fn a_node_host_that_comes_back_at_once_loses_no_vm() {
    let mut fleet = Fleet::of(&["a"]);
    let host = fleet
        .declare(&web(""))
        .settle()
        .snapshot
        .objects
        .remove(Kind::NodeHost, &Key::global("a"))
        .unwrap();
    fleet.writes().into_iter().for_each(|write| fleet.write(write));
    fleet.snapshot.objects.insert(host);
    assert_eq!(
        fleet
            .plan()
            .each(|one| (one.is_leaving(), one.metadata.finalizers.iter().flatten().count())),
        [(false, 1)]
    );
}
