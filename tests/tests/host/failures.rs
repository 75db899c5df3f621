//! Failures are plain.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use nodeboot_api::{Phase, Reason};
use nodeboot_tests::{Guest, Reply, Site, eventually, sha256};
use serde_json::json;

#[test]
fn what_cannot_be_right_defines_no_domain() {
    let site = Site::default();
    let host = site.host("a");
    let (wrong, right) = (sha256("other"), site.small_image()["hash"].as_str().unwrap().to_owned());
    let up = |fields| host.up(&site.manifest("web", fields));

    up(json!({"osImage": {"hash": wrong}})).fails(&["HashMismatch", &wrong, &right]);
    assert_eq!(host.sh("find data/cache -type f").ok(), "");
    assert_eq!(site.origin.requests("small.qcow2").len(), 1);
    let init = json!({"url": site.origin.publish("init", "echo hi"), "hash": wrong});
    up(json!({"initFile": null, "externalInitFile": init}))
        .fails(&["HashMismatch", &sha256("echo hi")]);
    up(json!({"osImage": {"url": site.origin.url("missing")}})).fails(&["FetchFailed", "404"]);
    up(json!({"spec": {"disk": "16Mi"}})).fails(&["DiskTooSmall", "16Mi", "57Mi"]);
    up(json!({"initFile": "#cloud-config\nruncmd: [a\n"}))
        .fails(&["InitInvalid", "not valid YAML"]);
    up(json!({"spec": {"networks": [{"network": "none"}]}})).fails(&["cannot use network none"]);
    up(json!({"spec": {"volumes": [{"name": "v", "size": "1Gi", "pool": "fast"}]}}))
        .fails(&["--pool fast=DIR"]);
    assert!(host.domains().is_empty());
    host.nodeboot("down web").ok();
    up(json!({"spec": {"memory": "900Ti"}})).fails(&["Unschedulable", "short of memory"]);
    host.nodeboot("down web").ok();
    host.assert_empty();
}

#[test]
fn nothing_changes_unless_all_files_are_valid() {
    let site = Site::default();
    let host = site.host("a");
    let _daemon = host.daemon("");
    let good = site.manifest("good", json!({}));
    let typo = site.write("typo.yaml", "apiVersion: bundleext.gke.io/v1alpha1\nkind: NodeConfig\nmetadata: {name: a}\nosImage: {url: a}\nspec:\n  memroy: 1Gi\n");
    host.up(&format!("{good} {typo}")).fails(&["typo.yaml:6", "memroy", "memory"]);
    let token =
        json!([{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "absent", "key": "k"}}}]);
    host.up(&format!("{good} {}", site.manifest("needy", json!({"envVars": token}))))
        .fails(&["ReferenceMissing", "absent"]);
    assert!(host.get::<serde_json::Value>("nodeconfigs").is_empty());
    assert_eq!(host.nodeboot("up").code, Some(2));
}

#[test]
fn a_failed_init_shows_its_last_lines_and_leaves_the_vm_up() {
    let site = Site::default();
    let host = site.host("a");
    let manifest =
        site.manifest("web", json!({"initFile": "seq 5000\necho 'no such thing' >&2\nexit 3"}));
    host.up(&manifest).fails(&[
        "InitFailed",
        "exit code 3",
        "  5000\n  no such thing",
        "nodeboot logs web-0",
    ]);
    let status = host.instance("web-0").status.unwrap();
    assert_eq!((status.phase, status.init.unwrap().exit_code), (Phase::Failed, Some(3)));
    assert_eq!(host.sh(&format!("virsh domstate {}", host.domain("web-0"))).ok(), "running");
    assert_eq!(host.nodeboot("logs web-0").ok().lines().count(), 5001);
    host.replace_with(&site.manifest("web", json!({}))).ok();
}

#[test]
fn a_guest_that_never_reports_times_out_with_its_console() {
    let site = Site::default();
    let host = site.host("a");
    // The small guest is as deaf to cloud-config as an image without cloud-init.
    let deaf = |timeout| {
        site.manifest(
            "web",
            json!({"initFile": "#cloud-config\n", "spec": {"initTimeout": timeout}}),
        )
    };
    host.up(&format!("{} --wait running", deaf("1h"))).ok();
    eventually("the boot", || {
        host.nodeboot("logs web-0 --console").ok().contains("small guest: up")
    });
    host.up(&format!("{} --timeout 3s", deaf("1h"))).fails(&[
        "still waiting",
        "small guest: up",
        "cloud-init",
    ]);
    host.up(&deaf("1s")).fails(&["InitTimeout", "small guest: up", "cloud-init"]);
}

#[test]
fn an_unreachable_origin_is_retried_and_holds_up_nothing_else() {
    let site = Site::default();
    let host = site.host("a");
    let (is_back, file) = (
        Arc::new(AtomicBool::new(false)),
        Reply::file(std::fs::read(Guest::Small.image()).unwrap()),
    );
    let seen = is_back.clone();
    let flaky = site.origin.handle("flaky", move |_| {
        if seen.load(Ordering::SeqCst) { file.clone() } else { Reply::status(503) }
    });
    let stuck = site.origin.handle("stuck", |_| Reply::file(vec![1; 4 << 20]).stalled(2 << 20));
    let both = [("flaky", flaky), ("stuck", stuck)]
        .map(|(name, url)| site.manifest(name, json!({"osImage": {"url": url, "hash": null}})));
    host.up(&format!("{} --timeout 1s --stall-timeout 1h", both.join(" ")))
        .fails(&["still waiting"]);
    let waiting = host.wait_until("flaky-0", |one| one.cause().reason == Reason::OriginUnreachable);
    assert!(waiting.phase() == Phase::Fetching && waiting.cause().message.contains("503"));
    eventually("a second try", || site.origin.requests("flaky").len() > 1);

    is_back.store(true, Ordering::SeqCst);
    let ready = host.wait_for_phase("flaky-0", Phase::Ready);
    assert!(!ready.status.unwrap().image.unwrap().verified);
    assert_eq!(host.instance("stuck-0").phase(), Phase::Fetching);
    host.nodeboot("down stuck").ok();
}

#[test]
fn a_domain_that_we_did_not_create_is_never_touched() {
    let site = Site::default();
    let host = site.host("a");
    let manifest = site.manifest("web", json!({}));
    host.up(&format!("{manifest} --wait running")).ok();
    let name = host.domain("web-0");
    host.nodeboot("down web").ok();

    let xml = format!(
        "<domain type='qemu'><name>{name}</name><memory>65536</memory><os><type>hvm</type></os></domain>"
    );
    host.sh(&format!("virsh define {}", site.write("theirs.xml", xml))).ok();
    let before = host.sh(&format!("virsh dumpxml {name}")).ok();
    host.up(&manifest).fails(&["NameTaken"]);
    host.nodeboot("down web").ok();
    assert_eq!(host.sh(&format!("virsh dumpxml {name}")).ok(), before);
}
