use nodeboot_api::*;
use nodeboot_plan::Write;

use crate::fleet::{Fleet, web};

#[test]
fn a_backup_is_made_once_when_due_and_is_overdue_after_two_periods() {
    let mut fleet = Fleet::of(&["a"]);
    for host in fleet.snapshot.objects.hosts.values_mut() {
        host.status.get_or_insert_default().features = vec![Feature::Operations, Feature::Backups];
    }
    let spec = "spec: {volumes: [{name: data, size: 1Gi}], backup: {repository: r, secretRef: {name: s}, every: 1h}}";
    let secret =
        "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {password: hunter2}}";
    fleet.declare(secret).declare(&web(spec)).plan().act().plan();
    let mut after = |minutes: i64| {
        fleet.now += jiff::SignedDuration::from_mins(minutes);
        let objects = &fleet.plan().snapshot.objects;
        let conditions = &objects.configs[&Key::parse("web")].status.as_ref().unwrap().conditions;
        (
            objects.operations.len(),
            conditions.cause(ConditionType::BackedUp).map(|cause| cause.reason),
        )
    };
    assert_eq!(
        [59, 2, 30, 30].map(&mut after),
        [(0, None), (1, None), (1, None), (1, Some(Reason::BackupOverdue))]
    );

    assert_eq!(fleet.reason(), Reason::Ready, "its host has yet to answer");

    let mut instance = fleet.snapshot.objects.instances[&Key::parse("web-0")].clone();
    assert!(!serde_json::to_string(&instance).unwrap().contains("hunter2"));
    let (uid, cause) = (instance.spec.operation.clone().unwrap().uid, Reason::WrongPassword.into());
    let report = OperationReport {
        uid,
        phase: OperationPhase::Failed,
        progress: 0,
        cause,
        backup: String::new(),
    };
    instance.status.get_or_insert_default().operation = Some(report.into());
    fleet.write(Write::Status(instance.into()));
    for (minutes, operations) in [(0, 1), (9, 1), (2, 2)] {
        fleet.now += jiff::SignedDuration::from_mins(minutes);
        let objects = &fleet.plan().snapshot.objects;
        let conditions = &objects.configs[&Key::parse("web")].status.as_ref().unwrap().conditions;
        assert_eq!(conditions.cause(ConditionType::BackedUp).unwrap().reason, Reason::BackupFailed);
        assert_eq!(objects.operations.len(), operations);
    }
}
