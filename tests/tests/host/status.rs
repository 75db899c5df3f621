//! Status stays true after an instance has first been Ready.

use nodeboot_api::{Cause, ConditionType, NodeConfig, NodeInstance, Phase, Reason};
use nodeboot_tests::{DEFAULT_ROUTE, Host, Reply, Site, eventually, eventually_some, serving};
use serde_json::json;

#[track_caller]
fn wait_for_reason(host: &Host, kind: ConditionType, reason: Reason) -> Cause {
    eventually_some(&format!("{kind:?} to be {reason:?}"), || {
        let status = host.get::<NodeConfig>("nodeconfigs").remove(0).status?;
        status.conditions.cause(kind).filter(|cause| cause.reason == reason)
    })
}

/// An init whose /cgi-bin/run runs `script`.
fn with_cgi(script: &str) -> String {
    serving(&format!(
        "mkdir /srv/cgi-bin; cat >/srv/cgi-bin/run <<'END'\n#!/bin/sh\n{script}\nEND\nchmod +x /srv/cgi-bin/run"
    ))
}

#[test]
fn a_service_that_answers_and_then_fails_halts_the_roll_out() {
    let site = Site::default();
    let host = site.host("a");
    let web = |good_answers: u32| {
        let init = with_cgi(&format!(
            "echo >>/srv/probes; [ $(wc -l </srv/probes) -le {good_answers} ] && code=200 || code=500
printf 'Status: %s X\\r\\n\\r\\n' $code"
        ));
        let probe = json!({"path": "/cgi-bin/run", "every": "1s"});
        let service = json!({"name": "http", "port": 80, "probe": probe});
        let spec = json!({"replicas": 2, "update": {"minReady": "20s"}, "services": [service]});
        site.manifest("web", json!({"initFile": init, "spec": spec}))
    };
    host.up(&web(u32::MAX >> 1)).ok();

    host.replace_with(&web(6)).fails(&["ProbeFailed", "web-1", "GET /cgi-bin/run gives 500"]);
    let probes = format!("{}/probes", host.instance("web-1").status.unwrap().addresses[0]);
    eventually("minReady to pass", || host.sh(&format!("curl -fs {probes}")).stdout.len() > 25);
    let incarnations = host.get::<NodeInstance>("instances").into_iter();
    assert!(incarnations.map(|one| one.spec.incarnation).eq([1, 2]));
    // Only the old replica takes callers.
    assert!((0..4).all(|_| host.page("web", "cgi-bin/run").is_empty()));
}

#[test]
fn a_dead_service_and_a_changed_key_show_on_the_node_config() {
    let site = Site::default();
    let host = site.host("a");
    let web = |key: &str| {
        let spec = json!({"sshAuthorizedKeys": [format!("ssh-ed25519 {key}")]});
        site.manifest("web", json!({"initFile": with_cgi("killall httpd"), "spec": spec}))
    };
    host.up(&web("AAAA")).ok();
    wait_for_reason(&host, ConditionType::Serving, Reason::Ready);
    host.up(&web("BBBB")).says(&["unchanged (stale: sshAuthorizedKeys)"]).ok();
    wait_for_reason(&host, ConditionType::Stale, Reason::SettingsChanged);

    let address = host.instance("web-0").status.unwrap().addresses[0];
    host.sh(&format!("curl -s {address}/cgi-bin/run"));
    wait_for_reason(&host, ConditionType::Serving, Reason::ProbeFailed);
    assert_eq!(host.instance("web-0").phase(), Phase::Ready);
    host.nodeboot("get").says(&["SERVING", "port 80 has stopped answering"]).ok();
}

#[test]
fn an_instance_is_not_ready_until_its_guest_has_reported_on_this_boot() {
    let site = Site::default();
    let mut host = site.host("a");
    // Each later boot stops here, before the guest reports, until the origin has the file.
    let gate = format!(
        "hook=/var/lib/cloud/scripts/per-boot/a
echo '#!/bin/sh\n{DEFAULT_ROUTE}\nuntil wget -qO- {}; do sleep 1; done' >$hook
chmod +x $hook",
        site.origin.url("gate")
    );
    host.up(&site.manifest("web", json!({"initFile": serving(&gate)}))).ok();
    let boots_slowly = |host: &Host, before: usize| {
        eventually("the boot", || site.origin.requests("gate").len() > before);
        assert_eq!(host.instance("web-0").phase(), Phase::Starting);
        wait_for_reason(host, ConditionType::Ready, Reason::Starting);
        site.origin.publish("gate", "open");
        wait_for_reason(host, ConditionType::Ready, Reason::Ready);
        site.origin.handle("gate", |_| Reply::status(404));
    };

    host.cut_power();
    let _daemon = host.daemon("");
    boots_slowly(&host, 0);

    let before = site.origin.requests("gate").len();
    host.sh(&format!("virsh reset {}", host.domain("web-0"))).ok();
    boots_slowly(&host, before);
}

#[test]
fn what_is_said_of_ten_thousand_replicas_that_fit_nowhere_is_short() {
    let site = Site::default();
    let host = site.host("a");
    let spec = json!({"replicas": 10_000, "memory": "900Ti"});
    let manifest = site.manifest("web", json!({"spec": spec}));
    for command in ["check", "up"] {
        let ran = host.nodeboot(&format!("{command} -f {manifest}")).says(&["more: "]);
        let length = ran.stdout.len() + ran.stderr.len();
        assert!(length < 10_000, "{command} printed {length} bytes");
    }
}
