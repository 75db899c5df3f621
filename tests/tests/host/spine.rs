//! The main job, end to end.

use std::sync::{Arc, OnceLock};

use nodeboot_api::{NodeConfig, Phase};
use nodeboot_tests::{Reply, Site, eventually, serving, sha256};
use serde_json::json;

#[test]
fn up_get_logs_and_down() {
    let site = Site::default();
    let host = site.host("a");
    let web = |greeting| {
        let variables = json!([{"name": "GREETING", "value": greeting}]);
        site.manifest(
            "web",
            json!({"envVars": variables, "initFile": serving("echo said $GREETING")}),
        )
    };
    host.nodeboot(&format!("check -f {}", web("one"))).says(&["web-0: create"]).ok();
    assert!(!host.data_dir().exists(), "`check` touches nothing");

    let up = host.up(&web("one")).says(&["Started the daemon", "emulated", "web-0: ready"]).ok();
    let address = up.split_whitespace().last().unwrap();
    assert!(address.starts_with(&format!("http://{}:", host.address())), "{up}");
    assert_eq!(site.curl(address).ok(), "one");
    let status = host.instance("web-0").status.unwrap();
    let image = status.image.unwrap();
    assert_eq!((json!(image.digest), image.verified), (site.small_image()["hash"].clone(), true));
    assert_eq!(json!(status.init), json!({"exitCode": 0, "logTail": "said one\n"}));
    assert!(up.contains(&status.addresses[0].to_string()));
    assert_eq!(host.nodeboot("logs web-0").ok(), "said one");
    host.nodeboot("logs web --console").says(&["small guest: up"]).ok();
    host.nodeboot("get").says(&["NODECONFIG", "web-0", address]).ok();

    let (domain, printed) = (
        host.domain("web-0"),
        site.write("printed.yaml", host.nodeboot("get nodeconfigs -o yaml").ok()),
    );
    let pid = host.qemu_pid(&domain);
    for same in [web("one"), printed] {
        assert_eq!(host.up(&same).says(&["web-0: unchanged"]).ok(), up);
    }
    host.up(&web("two")).fails(&["web-0: replace (changed: variables)", "--replace"]);
    assert_eq!((host.qemu_pid(&domain), site.curl(address).ok()), (pid, "one".into()));

    host.replace_with(&web("two")).ok();
    assert_eq!((site.curl(address).ok(), host.page("web", "runs")), ("two".into(), "ran".into()));
    assert_eq!(host.nodeboot("logs web-0 --previous").ok(), "said one");
    assert_eq!(site.origin.requests("small.qcow2").len(), 1);

    host.nodeboot("down nothing web").fails(&["there is no NodeConfig nothing"]);
    host.nodeboot(&format!("down -f {}", web("two"))).says(&["NodeConfig web removed"]).ok();
    host.assert_empty();
    assert!(host.get::<NodeConfig>("nodeconfigs").is_empty());
    eventually("the port to close", || !site.curl(address).succeeded());
}

#[test]
fn replicas_get_addresses_of_their_own_and_share_a_tcp_service() {
    let site = Site::default();
    let host = site.host("a");
    let init = "#!/bin/sh\nnc -ll -p 7 -e echo \"$NODEBOOT_NAME $NODEBOOT_NAMESPACE $NODEBOOT_ORDINAL $NODEBOOT_HOST\" &\n";
    let services = json!([{"name": "who", "port": 7, "protocol": "tcp", "expose": {"port": 7007}}]);
    let pair = |replicas| {
        let spec = json!({"replicas": replicas, "services": services});
        site.manifest("pair", json!({"metadata": {"namespace": "lab"}, "initFile": null, "externalInitFile": site.artifact("init", init), "spec": spec}))
    };
    host.up(&pair(2)).says(&[&format!("tcp://{}:7007", host.address())]).ok();
    let mut answers = std::collections::BTreeSet::new();
    eventually("both replicas to answer", || {
        answers.insert(site.sh(&format!("cat </dev/tcp/{}/7007", host.address())).ok());
        answers.len() == 2
    });
    assert_eq!(Vec::from_iter(answers), ["pair-0 lab 0 a", "pair-1 lab 1 a"]);
    let addresses =
        ["lab/pair-0", "lab/pair-1"].map(|name| host.instance(name).status.unwrap().addresses);
    assert_ne!(addresses[0], addresses[1]);
    assert_eq!(site.origin.requests("small.qcow2").len(), 1);

    host.up(&pair(1)).says(&["lab/pair-1: delete"]).ok();
    assert_eq!(host.domains(), [host.domain("lab/pair-0")]);
}

#[test]
fn a_report_made_while_the_daemon_is_down_is_not_lost() {
    let site = Site::default();
    let host = site.host("a");
    let daemon = host.daemon("");
    let init = "#!/bin/sh\necho waiting\nnc -l -p 9 -e true\necho done\nexit 0\n";
    host.up(&format!("{} --wait running", site.manifest("web", json!({"initFile": init})))).ok();
    let running = host.wait_until("web-0", |one| one.cause().message == "running its init");
    drop(daemon);

    let address = running.status.unwrap().addresses[0];
    eventually("the init to be let go", || {
        host.sh(&format!(": </dev/tcp/{address}/9")).succeeded()
    });
    eventually("the report", || {
        host.sh("grep -q finished data/instances/*/vm/report.log").succeeded()
    });
    let _daemon = host.daemon("");
    let ready = host.wait_for_phase("web-0", Phase::Ready);
    assert_eq!(ready.status.unwrap().init.unwrap().log_tail, "waiting\ndone\n");
}

#[test]
fn on_a_terminal_up_shows_a_bar_and_a_new_revision_revalidates_a_url_with_no_hash() {
    let site = Site::default();
    let host = site.host("a");
    let (file, seen) = (Reply::file(vec![1; 8 << 20]), Arc::new(OnceLock::new()));
    let was_seen = seen.clone();
    let url = site
        .origin
        .handle("disk", move |request| file.answering(request).trickling(was_seen.clone()));
    let web = |value: &str| {
        let (image, spec) =
            (json!({"url": url, "hash": null}), json!({"services": [], "stopTimeout": "1s"}));
        site.manifest("web", json!({"osImage": image, "initFile": null, "envVars": [{"name": "A", "value": value}], "spec": spec}))
    };
    let digest = || json!(host.instance("web-0").status.unwrap().image.unwrap().digest);

    let _daemon = host.daemon("");
    let mut up = host.on_a_terminal("up", &format!("nodeboot up -f {}", web("one")));
    eventually("a bar", || {
        ["web-0", "█", "░", "of 8.00 MiB"].iter().all(|part| host.log("up").contains(part))
    });
    seen.set(()).unwrap();
    eventually("its end", || up.has_ended());
    assert!(host.log("up").contains("Ready") && !host.log("up").contains("web-0: ready"));

    host.replace_with(&web("two")).ok();
    assert!(site.origin.requests("disk")[1].header("if-none-match").is_some());
    assert_eq!(digest(), sha256(vec![1; 8 << 20]));
    site.origin.publish("disk", vec![2; 1 << 20]);
    host.nodeboot("replace web-0").ok();
    assert_eq!(
        (digest(), site.origin.requests("disk").len()),
        (sha256(vec![1; 8 << 20]).into(), 2)
    );
    host.replace_with(&web("three")).ok();
    assert_eq!(digest(), sha256(vec![2; 1 << 20]));
}
