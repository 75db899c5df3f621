//! Pass-through of emulated network cards, behind an emulated IOMMU.

use nodeboot_tests::{Site, eventually};
use serde_json::json;

#[test]
fn a_guest_gets_a_whole_named_iommu_group_that_nobody_else_has() {
    let site = Site::default();
    let host = site.emulated_host_with_pci_devices("a");
    host.install_packages();
    let name_devices = |devices: &str| {
        host.sh(&format!(
            "echo NODEBOOT_DEVICE={devices} >/etc/default/nodeboot; systemctl restart nodeboot"
        ))
        .ok()
    };
    let config = |name, device: &str| {
        let init = "echo cards: $(grep -l 0x10d3 /sys/bus/pci/devices/*/device | wc -l)";
        let spec = json!({"devices": [{"name": device}], "services": [], "networks": []});
        [site.config(name, json!({"initFile": init, "spec": spec}))]
    };
    let driver = |address| {
        host.sh(&format!("readlink /sys/bus/pci/devices/0000:{address}/driver || true")).ok()
    };

    name_devices("one=01:00.0,pair=02:00.0");
    host.nodeboot("doctor --device one=01:00.0,pair=02:00.0,none=77:00.0").says(&[
        "one (0000:01:00.0) is free",
        "0000:02:00.1 needs the name pair",
        "0000:77:00.0 is not in this host",
    ]);
    host.up(&config("first", "pair"), "").fails(&["Unschedulable", "a fault", "pair"]);

    name_devices("one=01:00.0,pair=02:00.0,pair=02:00.1");
    host.up(&config("first", "pair"), "").ok();
    host.nodeboot("logs first").says(&["cards: 2"]).ok();
    assert!(driver("02:00.1").ends_with("vfio-pci") && driver("01:00.0").is_empty());
    host.up(&config("second", "pair"), "").fails(&["short of device pair"]);
    host.nodeboot("down second").ok();

    let theirs = "<domain type='kvm'><name>theirs</name><memory>65536</memory><os><type>hvm</type></os><devices>
<hostdev type='pci' mode='subsystem'><source><address bus='1' slot='0' function='0'/></source></hostdev></devices></domain>";
    host.write("/tmp/theirs.xml", theirs);
    host.sh("virsh define /tmp/theirs.xml").ok();
    eventually("the device to be seen as taken", || {
        host.nodeboot("get hosts -o yaml").ok().contains("taken: true")
    });
    host.up(&config("first", "one"), "").fails(&["short of device one"]);
    assert!(driver("02:00.0").ends_with("vfio-pci"), "it runs on as it was");

    host.sh("virsh undefine theirs").ok();
    eventually("the restart with the other device", || driver("01:00.0").ends_with("vfio-pci"));
    assert_eq!((driver("02:00.0"), host.instance("first-0").spec.incarnation), (String::new(), 1));
    host.nodeboot("stop first-0").ok();
    name_devices("pair=02:00.0,pair=02:00.1");
    host.nodeboot("start first-0").fails(&["DeviceUnavailable", "this host has none"]);
    host.nodeboot("down first").ok();
    assert_eq!(driver("01:00.0"), "");
}
