//! Pre-warming, and images that pass between hosts.

use std::{
    sync::{Arc, OnceLock},
    time::Instant,
};

use nodeboot_api::{NodeConfig, Phase};
use nodeboot_tests::{Cluster, Guest, Reply, Site, eventually, sha256};
use serde_json::json;

use crate::{
    fleet::{join_all, three},
    spine::wait_for_cause,
};

#[test]
fn a_private_image_is_prewarmed_from_one_download_and_stays_with_its_namespace() {
    let site = Site::default();
    let (cluster, hosts) = (Cluster::new(&site), three(&site));
    let _controller = cluster.controller();
    let mut daemons =
        join_all(&cluster, &hosts, ["--label warm=yes", "--label warm=yes", ""]).map(Some);
    cluster.kubectl("create namespace owner").ok();
    cluster.kubectl("create secret generic login -n owner --from-literal token=sesame").ok();

    // It trickles until the test has seen its progress.
    let (file, seen) =
        (Reply::file(std::fs::read(Guest::Small.image()).unwrap()), Arc::new(OnceLock::new()));
    let (was_seen, length) = (seen.clone(), file.body.len());
    let url = site.origin.handle("private", move |request| match request.header("authorization") {
        Some("Bearer sesame") => file.clone().trickling(was_seen.clone()),
        _ => Reply::status(401),
    });
    let theirs = |spec| {
        let image = json!({"url": url, "hash": null, "secretRef": {"name": "login"}});
        site.config(
            "theirs",
            json!({"metadata": {"namespace": "owner"}, "osImage": image, "spec": spec}),
        )
    };
    cluster.apply(&theirs(json!({"replicas": 0, "prewarm": true, "hostSelector": {"matchLabels": {"warm": "yes"}}}))).ok();
    let status = || cluster.list::<NodeConfig>("nodeconfigs").pop()?.status?.prewarm;
    eventually("progress", || {
        status()
            .and_then(|now| now.progress)
            .is_some_and(|now| now.bytes > 0 && now.total == Some(length as u64))
    });
    seen.set(()).unwrap();
    eventually("both hosts", || json!(status()) == json!({"hosts": 2, "ready": 2}));
    let kept = hosts.each_ref().map(|host| {
        host.sh("nodeboot-images gc >&2; nodeboot-images list -o json | jq -c 'map(.public)'").ok()
    });
    assert_eq!(
        (kept, site.origin.requests("private").len()),
        (["[false]", "[false]", "[]"].map(String::from), 1)
    );

    let on_c = json!({"hostSelector": {"matchLabels": {"kubernetes.io/hostname": "c"}}});
    cluster.apply(&site.config("by-digest", json!({"osImage": {"url": url}, "spec": on_c}))).ok();
    wait_for_cause(&cluster, "by-digest", &["401"]);
    cluster.kubectl("delete nodeconfig by-digest").ok();
    assert_eq!(hosts[2].sh("nodeboot-images list -o json").ok(), "[]");

    // Of the two hosts that have it, one is down and the other's copy has rotted.
    daemons[0] = None;
    hosts[1]
        .sh("printf rot | dd of=$(echo data/cache/v1/images/*/disk) bs=1 seek=3000000 conv=notrunc")
        .ok();
    cluster.apply(&theirs(on_c)).ok();
    assert_eq!(cluster.wait_for_phases("theirs", &[Phase::Ready]), ["c"]);
    let log = hosts[2].log("daemon");
    assert!(
        log.contains("host a does not send") && log.contains("not used: HashMismatch"),
        "{log}"
    );
    let logins = site
        .origin
        .requests("private")
        .into_iter()
        .filter(|one| one.header("authorization").is_some());
    assert_eq!(logins.count(), 2);
}

#[test]
fn members_of_one_archive_are_prewarmed_apart_once_its_origin_has_been_waited_for() {
    let site = Site::default();
    let (cluster, hosts) = (Cluster::new(&site), three(&site));
    let _controller = cluster.controller();
    let _daemons = join_all(&cluster, &hosts, ["--label warm=yes", "--label warm=yes", ""]);
    site.write("a.img", vec![1; 1 << 20]);
    site.write("b.img", vec![2; 1 << 20]);
    site.sh("tar czf both.box a.img b.img").ok();
    let archive = std::fs::read(site.path("both.box")).unwrap();
    let (hash, file, refused) = (sha256(&archive), Reply::file(archive), Arc::new(OnceLock::new()));
    // Whoever comes back sooner than asked gets wrong bytes, which are not fetched again.
    let url = site.origin.handle("both.box", move |request| {
        match refused.get_or_init(Instant::now).elapsed().as_secs() {
            _ if request.earlier == 0 => Reply::status(429).with("retry-after", "4"),
            0..4 => Reply::plain("too soon"),
            _ => file.clone(),
        }
    });
    let spec =
        json!({"replicas": 0, "prewarm": true, "hostSelector": {"matchLabels": {"warm": "yes"}}});
    for name in ["a", "b"] {
        let image = json!({"url": url, "hash": hash, "member": format!("{name}.img")});
        cluster.apply(&site.config(name, json!({"osImage": image, "spec": spec}))).ok();
        eventually("both hosts", || {
            let mut configs = cluster.list::<NodeConfig>("nodeconfigs").into_iter();
            configs
                .all(|one| one.status.and_then(|now| now.prewarm).is_some_and(|now| now.ready == 2))
        });
    }
    for host in &hosts[..2] {
        let each =
            "nodeboot-images gc >&2; nodeboot-images list -o json | jq -r '.[] | .member, .path'";
        let listed = host.sh(each).ok();
        let lines: Vec<&str> = listed.lines().collect();
        assert_eq!(lines.len(), 4, "{listed}");
        for pair in lines.chunks(2) {
            host.sh(&format!("cmp {} {}", site.path(pair[0]).display(), pair[1])).ok();
        }
    }
    assert_eq!(site.origin.requests("both.box").len(), 2);
    assert!(hosts.iter().any(|host| host.log("daemon").contains("it asks to wait 4s")));
}
