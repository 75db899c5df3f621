use nodeboot_api::*;

use crate::{
    fleet::{Fleet, web},
    quotas::orphan,
};

/// `a` has two GPUs and a network card, `b` one GPU, and `c` nothing.
fn with_devices() -> Fleet {
    let mut fleet = Fleet::cluster(&["a", "b", "c"]);
    for (host, names) in [("a", &["gpu", "gpu", "nic"][..]), ("b", &["gpu"]), ("c", &[])] {
        let status = fleet.status(host);
        status.features.extend([Feature::Hardware, Feature::Operations, Feature::Moves]);
        status.devices.extend(
            names.iter().map(|name| HostDevice { name: name.to_string(), ..<_>::default() }),
        );
    }
    fleet
}

fn with_gpus(replicas: u32, each: usize) -> String {
    web(&format!("spec: {{replicas: {replicas}, devices: [{}]}}", "{name: gpu},".repeat(each)))
}

#[test]
fn no_device_is_promised_twice_and_one_that_is_taken_or_faulty_is_not_promised() {
    let mut fleet = with_devices();
    assert_eq!(fleet.declare(&with_gpus(4, 1)).settle().hosts(), ["a", "b", "a", ""]);
    assert!(
        fleet.cause().ends_with("2 short of device gpu, 1 with no device gpu"),
        "{}",
        fleet.cause()
    );

    let mut fleet = with_devices();
    fleet.status("a").devices[0].taken = true;
    fleet.status("b").devices[0].fault = Some("no IOMMU".into());
    assert_eq!(fleet.declare(&with_gpus(2, 1)).settle().hosts(), ["a", ""]);
    assert!(fleet.cause().contains("1 with a fault"), "{}", fleet.cause());
}

#[test]
fn a_device_is_added_by_a_restart_and_only_where_one_is_free() {
    let mut fleet = with_devices();
    fleet.declare(&with_gpus(2, 1)).settle().declare(&with_gpus(2, 2)).settle();
    assert_eq!(fleet.each(|one| one.built().unwrap().shape.devices.len()), [2, 1]);
    assert_eq!(fleet.incarnations(), [1, 1]);
    assert!(
        fleet.cause().ends_with("cannot grow on b, a host short of device gpu"),
        "{}",
        fleet.cause()
    );
}

#[test]
fn a_quota_bounds_devices_by_name_and_together_and_counts_an_orphans() {
    let mut fleet = with_devices();
    fleet.status("c").orphans.push(orphan("old-0"));
    let (name, orphan) = ("gpu".into(), Some("old-0".into()));
    fleet.status("c").devices.push(HostDevice { name, taken: true, orphan, ..<_>::default() });
    fleet.limit(|quota| quota.devices_by_name = [("gpu".into(), 2), ("nic".into(), 0)].into());
    assert_eq!(fleet.declare(&with_gpus(3, 1)).settle().hosts(), ["a", "", ""]);
    assert!(fleet.cause().contains("1 more devices.gpu, and ResourceQuota team has 2 of 2"));
    fleet.limit(|quota| (quota.devices, quota.devices_by_name) = (Some(3), [].into()));
    assert_eq!(fleet.settle().hosts(), ["a", "b", ""]);
}

#[test]
fn a_vm_with_a_device_moves_only_cold_and_to_a_host_with_one_free() {
    let operation = |mode| {
        format!(
            "{{apiVersion: nodeboot.dev/v1alpha1, kind: NodeOperation, metadata: {{name: {}}}, spec: {{instance: web-0, move: {{mode: {mode}}}}}}}",
            str::to_lowercase(mode)
        )
    };
    let mut fleet = with_devices();
    fleet.declare(&with_gpus(1, 1)).settle().declare(&operation("Live")).settle();
    let status = fleet.snapshot.objects.operations[&Key::parse("live")].status.clone().unwrap();
    assert_eq!(status.phase, OperationPhase::Failed);
    assert!(status.message.contains("it has a PCI device"), "{}", status.message);

    fleet.declare(&operation("Auto")).plan().act().plan();
    let order = fleet.each(|one| one.spec.current_move.clone().unwrap()).remove(0);
    assert_eq!((order.mode, &*order.to.host), (MoveMode::Cold, "b"));
    assert!(order.why_cold.contains("PCI device"));
}

#[test]
fn secure_boot_and_a_tpm_need_a_host_that_has_them_and_a_new_vm() {
    let mut fleet = with_devices();
    fleet.status("a").features.clear();
    (fleet.room("b").uefi, fleet.room("c").uefi, fleet.room("c").secure_boot) = (true, true, true);
    fleet.declare(&web("spec: {firmware: uefi-secure, tpm: true}")).settle();
    let why = "1 with a daemon too old for Secure Boot, 1 with no TPM emulator (swtpm), 1 with no firmware for Secure Boot";
    assert!(fleet.cause().ends_with(why), "{}", fleet.cause());
    fleet.room("c").tpm = true;
    assert_eq!(fleet.settle().hosts(), ["c"]);
    assert_eq!(fleet.declare(&web("spec: {firmware: uefi-secure}")).settle().incarnations(), [2]);
}
