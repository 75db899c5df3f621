//! Pre-warming, and images that pass between hosts.

use std::sync::{Arc, OnceLock};

use nodeboot_api::{NodeConfig, Phase};
use nodeboot_tests::{Cluster, Guest, Reply, Site, eventually};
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
