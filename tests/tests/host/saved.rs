//! A VM that libvirt has suspended to disk has not shut down.

use nodeboot_tests::{Site, serving};
use serde_json::json;

#[test]
fn a_saved_vm_is_resumed_and_is_shut_down_before_its_shape_changes() {
    let site = Site::default();
    let host = site.host("a");
    let init = serving(
        "hook=/var/lib/cloud/scripts/per-boot/count
echo '#!/bin/sh\necho $(nproc) >>/srv/boots' >$hook; chmod +x $hook; $hook",
    );
    let web = |cpus: u32| site.manifest("web", json!({"initFile": init, "spec": {"cpus": cpus}}));
    let daemon = host.daemon("");
    host.up(&web(1)).ok();
    let domain = host.domain("web-0");

    // As libvirt-guests does, when it is set to suspend.
    drop(daemon);
    host.sh(&format!("virsh managedsave {domain}")).ok();
    let daemon = host.daemon("");
    host.up(&web(1)).ok();
    assert_eq!(host.page("web", "boots"), "1");
    assert_eq!(host.instance("web-0").status.unwrap().restart_count, 0);

    // The daemon is told of the new shape while it cannot resume the VM.
    drop(daemon);
    host.sh(&format!("virsh managedsave {domain}; mv data/instances/{domain}/vm/seed.img .")).ok();
    let _daemon = host.daemon("");
    host.up(&web(2)).fails(&["seed.img"]);
    host.sh(&format!("mv seed.img data/instances/{domain}/vm")).ok();
    host.wait_until("web-0", |one| {
        one.phase() == nodeboot_api::Phase::Ready
            && one.built().is_some_and(|vm| vm.shape.cpus == 2)
    });
    assert_eq!(host.page("web", "boots"), "1\n2");
}
