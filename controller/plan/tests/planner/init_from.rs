use nodeboot_api::*;

use crate::fleet::{Fleet, web};

fn base(text: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: base}}, data: {{user-data: '{text}'}}}}"
    )
}

fn from_base(more: &str) -> String {
    web(&format!("spec: {{initFrom: {{configMapKeyRef: {{name: base, key: user-data}}}}, {more}}}"))
}

#[test]
fn a_changed_init_makes_vms_stale_or_replaces_them() {
    let mut fleet = Fleet::of(&["a"]);
    let says = fleet.declare(&from_base("")).settle().says(ConditionType::Ready);
    assert_eq!(says, "ReferenceMissing: initFrom needs ConfigMap base, which does not exist");
    assert_eq!(fleet.declare(&base("echo one")).settle().reason(), Reason::Ready);
    fleet.declare(&base("echo two")).settle();
    assert!(fleet.incarnations() == [1] && fleet.conditions().holds(ConditionType::Stale));
    fleet.declare(&from_base("update: {onSecretChange: Replace}")).settle();
    assert!(fleet.incarnations() == [2] && !fleet.conditions().holds(ConditionType::Stale));

    fleet.declare(&base(&"#".repeat((256 << 10) + 1))).settle();
    assert!(fleet.incarnations() == [2] && fleet.says(ConditionType::Ready).contains("256 KiB"));
}

#[test]
fn it_stands_alone() {
    let error = manifest::parse("test", &(from_base("") + "initFile: echo")).err().unwrap();
    assert!(error.to_string().contains("in place of initFile"), "{error}");
}

#[test]
fn a_secret_that_could_not_be_masked_is_refused() {
    let gzipped =
        "{apiVersion: v1, kind: Secret, metadata: {name: base}, data: {user-data: H4sIAA==}}";
    let mut fleet = Fleet::of(&["a"]);
    fleet
        .declare(gzipped)
        .declare(&from_base("").replace("configMapKeyRef", "secretKeyRef"))
        .settle();
    assert!(
        fleet.says(ConditionType::Ready).contains("not UTF-8") && fleet.incarnations().is_empty()
    );
}
