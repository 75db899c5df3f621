//! Restarts, by the command and by a manifest.

use nodeboot_api::Phase;
use nodeboot_tests::{Site, operation};
use serde_json::json;

#[test]
fn a_restart_boots_the_same_vm_once_more() {
    let site = Site::default();
    let host = site.host("a");
    let daemon = host.daemon("");
    host.up(&site.manifest("web", json!({}))).ok();
    let domain = host.domain("web-0");
    let first = host.qemu_pid(&domain);
    let up = |spec| host.up(&site.write("operation.yaml", operation("again", spec).to_string()));

    assert_eq!(host.nodeboot("restart web-0").ok(), "web-0 restarted");
    let second = host.qemu_pid(&domain);
    host.wait_for_phase("web-0", Phase::Ready);
    up(json!({"instance": "web-0"})).fails(&["operation.yaml:1", "one of restart"]);
    up(json!({"instance": "web-0", "restart": {"force": true}})).fails(&["force"]);
    up(json!({"instance": "web-0", "restart": {}})).says(&["again succeeded"]).ok();
    let third = host.qemu_pid(&domain);
    assert!(first != second && second != third);

    drop(daemon);
    up(json!({"instance": "web-0", "restart": {}})).ok();
    up(json!({"instance": "web-0", "stop": {}})).fails(&["cannot be changed"]);
    host.nodeboot("get operations").says(&["again", "Succeeded", "100%"]).ok();
    assert_eq!((host.page("web", "runs"), host.qemu_pid(&domain)), ("ran".into(), third));
}
