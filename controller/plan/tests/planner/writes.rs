//! Writes that are refused, or slow, hold up nobody else's.

use std::time::Duration;

use nodeboot_api::*;
use nodeboot_plan::{ClusterAction, Target, Write};

use crate::fleet::{Fleet, web};

fn config(namespace: &str, name: &str, spec: &str) -> String {
    web(&format!("spec: {{{spec}}}"))
        .replace("name: web", &format!("name: {name}, namespace: {namespace}"))
}

impl Fleet {
    /// Plans and writes as the controller does, a second at a time. Gives how many were refused.
    pub fn refusing(&mut self, seconds: u32, is_refused: impl Fn(&Write) -> bool) -> usize {
        let mut count = 0;
        for _ in 0..seconds {
            self.now += Duration::from_secs(1);
            self.snapshot.writes.expire(self.now);
            for write in self.writes() {
                let target = Target::of_write(&self.snapshot, &write);
                if is_refused(&write) {
                    count += 1;
                    let why = format!("\"{}\" exceeds the quota", write.object().key().name);
                    self.snapshot.writes.note_failure(&target, &why, self.now);
                } else {
                    self.snapshot.writes.note_success(&target);
                    self.write(write);
                }
            }
            self.act();
        }
        count
    }

    /// Leaves the next plan's writes to instances unanswered.
    fn hang(&mut self) -> Vec<Write> {
        let mut writes = self.writes();
        writes.retain(|write| write.object().kind() == Kind::NodeInstance);
        for write in &writes {
            self.snapshot.writes.begin(&Target::of_write(&self.snapshot, write), Some(write));
        }
        writes
    }
}

fn creates_an_instance(write: &Write) -> bool {
    matches!(write, Write::Create(Object::NodeInstance(_)))
}

#[test]
fn refused_writes_settle_below_one_a_second_and_end_when_the_cause_does() {
    let mut fleet = Fleet::of(&["a"]);
    (0..50).for_each(|n| _ = fleet.declare(&config("full", &format!("c{n}"), "replicas: 300")));
    fleet.refusing(1, |_| false);
    fleet.refusing(100, |_| true);
    assert!((1..400).contains(&fleet.refusing(400, |_| true)));
    fleet.refusing(230, |write| {
        creates_an_instance(write) && !write.object().key().name.starts_with("c7-")
    });
    assert_eq!(fleet.snapshot.objects.instances.len(), 300);
}

#[test]
fn a_refusal_shows_in_status_until_the_write_succeeds_or_is_no_longer_wanted() {
    let mut fleet = Fleet::of(&["a"]);
    fleet.declare(&web("spec: {replicas: 2}")).refusing(10, creates_an_instance);
    assert!(fleet.cause().starts_with("WriteRefused: cannot create NodeInstance web-"));
    assert!(
        fleet.cause().ends_with("exceeds the quota")
            && !fleet.conditions().holds(ConditionType::Progressing)
    );
    let is_the_status = |write: &Write| matches!(write, Write::Status(Object::NodeConfig(_)));
    assert!(
        fleet.refusing(600, |write| {
            assert!(!is_the_status(write), "each try rewrites the status");
            true
        }) < 10
    );
    fleet.refusing(240, |_| false);
    assert_eq!(
        (fleet.reason(), fleet.says(ConditionType::WriteFailure)),
        (Reason::Ready, String::new())
    );

    fleet.declare(&web("spec: {replicas: 3}")).refusing(10, creates_an_instance);
    fleet.declare(&web("spec: {replicas: 1}")).refusing(60, creates_an_instance);
    assert_eq!(
        (fleet.incarnations(), fleet.says(ConditionType::WriteFailure)),
        (vec![1], String::new())
    );
}

#[test]
fn one_object_that_is_always_refused_holds_its_siblings_up_for_seconds_only() {
    let mut fleet = Fleet::of(&["a"]);
    let is_the_first = |write: &Write| write.object().key().name == "web-0";
    fleet.declare(&web("")).refusing(100, is_the_first);
    fleet.declare(&web("spec: {replicas: 4}")).refusing(200, is_the_first);
    assert_eq!(fleet.each(|one| one.spec.ordinal), [1, 2, 3]);
    assert_eq!(fleet.reason(), Reason::WriteRefused);
}

#[test]
fn a_full_plan_still_has_room_for_other_namespaces_and_for_a_silent_host() {
    let mut fleet = Fleet::cluster(&["a", "b"]);
    fleet.declare(&web("")).settle().cut(&["a"]).listen(60);
    fleet.writes().into_iter().for_each(|write| fleet.write(write));
    (0..5).for_each(|n| _ = fleet.declare(&config("busy", &format!("c{n}"), "replicas: 300")));
    fleet.declare(&config("quiet", "one", ""));
    let mut finalizers = fleet.writes();
    finalizers.retain(|write| matches!(write, Write::Finalizers(_)));
    finalizers.into_iter().for_each(|write| fleet.write(write));
    for _ in 0..7 {
        fleet.now += Duration::from_millis(1);
        let written: Vec<_> =
            fleet.writes().iter().map(|write| write.object().key().to_string()).collect();
        assert!(
            written.len() < 300 && written[0] == "web-0" && written.contains(&"quiet/one-0".into())
        );
    }
}

#[test]
fn room_that_a_pending_write_may_take_is_not_given_again() {
    let mut fleet = Fleet::of(&["a"]);
    fleet.declare(&config("slow", "big", "memory: 6Gi")).refusing(1, |_| false);
    assert_eq!(fleet.hang().len(), 1);
    assert!(fleet.declare(&web("spec: {memory: 6Gi}")).plan().cause().contains("short of memory"));
}

#[test]
fn a_pending_replacement_counts_against_the_budget() {
    let mut fleet = Fleet::of(&["a"]);
    let two = |init| web(&format!("initFile: echo {init}\nspec: {{replicas: 2}}"));
    fleet.declare(&two("old")).settle().declare(&two("new")).plan();
    // The lower ordinal's files come first, so it is the one to go.
    let slower = fleet.act().snapshot.objects.instances.get_mut(&Key::parse("web-1")).unwrap();
    slower.status.as_mut().unwrap().next = None;
    assert_eq!(
        Vec::from_iter(fleet.hang().iter().map(|write| write.object().key().name)),
        ["web-0"]
    );
    assert_eq!(fleet.act().plan().incarnations(), [1, 1]);
}

#[test]
fn services_that_are_never_made_take_no_other_namespaces_turn() {
    let mut fleet = Fleet::cluster(&["a"]);
    let services = |count: u16| {
        let each = (1..=count).map(|port| format!("{{name: s{port}, port: {port}}}"));
        format!("services: [{}]", each.collect::<Vec<_>>().join(", "))
    };
    (0..5).for_each(|n| _ = fleet.declare(&config("busy", &format!("c{n}"), &services(64))));
    fleet
        .declare(&config("quiet", "one", &services(1)))
        .settle()
        .snapshot
        .kubernetes
        .endpoints
        .clear();
    let is_the_quiet_ones = |action: &ClusterAction| matches!(action, ClusterAction::Publish { key, .. } if key.namespace == "quiet");
    assert!(fleet.next_plan().chores.iter().any(is_the_quiet_ones));
}
