//! The manual's story of a database: drained off its host, backed up, and brought back after a loss.

use nodeboot_tests::{Cluster, Database, S3Server, Site, backup_secret, backup_to};
use serde_json::json;

use crate::{
    fleet::{IMPATIENT, join_all, three},
    hosts::set,
    spine::wait_for_cause,
};

#[test]
fn a_database_is_drained_with_its_connection_open_and_comes_back_from_a_backup() {
    let site = Site::default();
    let (cluster, mut hosts, _s3) = (Cluster::new(&site), three(&site), S3Server::start(&site));
    let _controller = cluster.controller_with(IMPATIENT);
    let _daemons = join_all(&cluster, &hosts, ["", "", "--label writer=yes"]);
    set(&cluster, "b", "Cordoned");
    cluster.apply(&backup_secret("sesame")).ok();
    let backup = backup_to(S3Server::REPOSITORY);
    let db = Database::start(&site, &cluster, json!({"backup": backup}));
    db.assert_takes_writes(&hosts);
    let boot = db.run(&hosts, "db", "cat /proc/sys/kernel/random/boot_id").ok();

    set(&cluster, "a", "Drained");
    cluster.wait_to_see("get events", &["db-0 cannot leave a: no host fits"]);
    set(&cluster, "b", "Active");
    cluster.wait_for("condition=SafeToReboot", "nodehost/a");
    assert_eq!(db.wait_for_one_copy(&hosts), 1);
    hosts[0].assert_empty();
    let written = db.assert_takes_writes(&hosts);
    assert_eq!(db.run(&hosts, "writer", "cat /run/connections").ok(), "connected");
    assert_eq!(db.run(&hosts, "db", "cat /proc/sys/kernel/random/boot_id").ok(), boot);
    let facts = hosts[1]
        .sh("du -m data/volumes/*.raw | cut -f 1; stat -c %h data/instances/*/vm/base.*")
        .ok();
    let [mebibytes, links] =
        [0, 1].map(|line| facts.lines().nth(line).unwrap().parse::<u32>().unwrap());
    assert!(
        mebibytes < 16 && links == 2,
        "holes stay holes, and the image is the cache's: {facts}"
    );

    db.ask("backup", "backup", json!({}));
    let (has_succeeded, message) = db.outcome("backup");
    assert!(has_succeeded, "{message}");
    cluster.wait_for("condition=BackedUp", "nodeconfig/db");
    site.sh(&format!("{} check --read-data", S3Server::RESTIC)).ok();

    hosts[1].power_off();
    cluster.kubectl("delete nodehost b").ok();
    wait_for_cause(&cluster, "db", &["VolumeLost", "restore: latest"]);
    let volumes = json!([{"name": "data", "size": "256Mi", "restore": "latest"}]);
    cluster
        .apply(&Database::config(
            &site,
            json!({"backup": backup, "volumes": volumes, "hostSelector": null}),
        ))
        .ok();
    cluster.kubectl("delete nodevolume db-0.data").ok();
    cluster.wait_until_ready("nodeconfig/db");
    assert_eq!(db.host(), "c");
    db.assert_has(&hosts, written);
}
