//! Backups with a real guest agent, from several hosts at once, and on disks that fill.

use std::thread;

use nodeboot_tests::{
    Cluster, Guest, Moment, S3Server, SHELL, Site, Tripwire, backup_secret, backup_to, eventually,
    operation, serving,
};
use serde_json::{Value, json};

fn manifest(site: &Site, name: &str, backup: Value, mut fields: Value) -> String {
    fields["spec"]["backup"] = backup;
    fields["spec"]["volumes"] = json!([{"name": "data", "size": "64Mi"}]);
    site.write(
        &format!("{name}.yaml"),
        format!("---\n{}\n---\n{}", backup_secret("sesame"), site.config(name, fields)),
    )
}

#[test]
fn a_guest_is_frozen_for_a_backup_and_thawed_whatever_is_killed() {
    /// Of libvirt's remote protocol.
    const BEGIN_BACKUP: u32 = 421;
    let site = Site::default();
    let host = site.host("a");
    let tripwire = Tripwire::new(&host);
    let start = || host.daemon(&format!("--connect {}", tripwire.uri));
    let mut daemon = Some(start());
    let init = "#!/bin/sh -e\nmkfs.ext4 -q /dev/vdc; mount /dev/vdc /mnt; systemctl start qemu-guest-agent";
    let fields = json!({"osImage": {"url": Guest::Debian.image(), "hash": null}, "initFile": init, "spec": {"memory": "512Mi", "services": []}});
    let repository = site.path("repository").display().to_string();
    host.up(&manifest(&site, "db", backup_to(&repository), fields)).ok();
    eventually("the agent", || host.nodeboot("exec db-0 -- touch /mnt/unsynced").succeeded());
    host.nodeboot("backup db-0").ok();
    host.nodeboot("backups db-0").says(&[" clean "]).ok();
    let dump = format!(
        "RESTIC_PASSWORD=sesame restic --no-cache -r {repository} dump latest /data.tar | tar -x"
    );
    site.sh(&format!("{dump}; e2fsck -fn data.raw; debugfs -R ls data.raw"))
        .says(&["unsynced"])
        .ok();

    let domain = host.domain("db-0");
    let state = || {
        host.sh(&format!(
            r#"virsh qemu-agent-command {domain} '{{"execute": "guest-fsfreeze-status"}}'"#
        ))
        .stdout
    };
    for kills_the_daemon in [false, true] {
        tripwire.arm(Moment::Before(BEGIN_BACKUP));
        let _command = host.spawn("backup", "nodeboot backup db-0");
        eventually("the call", || tripwire.has_tripped());
        assert!(state().contains("frozen"));
        let job = host.job_pid();
        daemon.take_if(|_| kills_the_daemon);
        host.sh(&format!("kill -KILL {job}")).ok();
        daemon.get_or_insert_with(start);
        eventually("the backup", || !host.nodeboot("get operations").ok().contains("Running"));
        assert!(state().contains("thawed"));
    }
    assert_eq!(host.nodeboot("backups db").ok().matches(" clean ").count(), 3);
    assert!(!host.files().concat().contains("scratch"));
}

#[test]
fn hosts_share_a_bucket_while_each_prunes_it() {
    let site = Site::default();
    let (s3, hosts) = (S3Server::start(&site), ["a", "b", "c"].map(|name| site.host(name)));
    let mut backup = backup_to(S3Server::REPOSITORY);
    backup["keep"] = 1.into();
    let manifests =
        hosts.each_ref().map(|host| manifest(&site, &host.name, backup.clone(), json!({})));
    thread::scope(|scope| {
        for (host, manifest) in hosts.iter().zip(&manifests) {
            scope.spawn(move || {
                host.up(manifest).ok();
                host.nodeboot(&format!("stop {}-0", host.name)).ok();
                for _ in 0..6 {
                    host.sh("dd if=/dev/urandom of=$(echo data/volumes/*.raw) bs=1M count=2 conv=notrunc").ok();
                    let said = host.nodeboot(&format!("backup {}-0", host.name)).ok();
                    assert!(!said.contains("could not"), "{said}");
                }
            });
        }
    });
    site.sh(&format!("{} check --read-data", S3Server::RESTIC)).says(&["3 / 3 snapshots"]).ok();
    for host in &hosts {
        let before = host.sh("cat data/volumes/*.raw | md5sum; rm data/volumes/*.raw").ok();
        host.nodeboot(&format!("restore {}-0 --yes", host.name)).ok();
        assert_eq!(host.sh("cat data/volumes/*.raw | md5sum").ok(), before);
    }
    drop(s3);
    hosts[0].nodeboot("backup a-0").fails(&["RepositoryUnavailable"]);
}

#[test]
fn a_full_repository_or_scratch_disk_harms_neither_the_vm_nor_earlier_backups() {
    let site = Site::default();
    let host = site.host("a");
    host.sh("mkdir data small; mount -t tmpfs -o size=600M,mode=755 data data; mount -t tmpfs -o size=5M small small").ok();
    let repository = host.data_dir().with_file_name("small/repository").display().to_string();
    host.up(&manifest(&site, "db", backup_to(&repository), json!({"initFile": serving(SHELL)})))
        .ok();
    let address = host.instance("db-0").status.unwrap().addresses[0].to_string();
    let write = |count| {
        host.in_guest(
            &address,
            &format!("dd if=/dev/urandom of=/dev/vdc bs=1M count={count} conv=fsync"),
        )
        .ok()
    };
    write(1);
    host.nodeboot("backup db-0").ok();
    let files = host.files();
    write(6);
    host.nodeboot("backup db-0").fails(&["RepositoryFull"]);
    host.sh("fallocate -l 400M data/ballast").ok();
    host.nodeboot("backup db-0").fails(&["DiskFull", "scratch"]);
    write(1);
    assert_eq!((host.nodeboot("backups db").ok().lines().count(), host.files()), (2, files));
    host.sh(&format!("RESTIC_PASSWORD=sesame restic --no-cache -r {repository} check --read-data"))
        .ok();
}

#[test]
fn a_schedule_backs_up_and_a_namespace_cannot_read_anothers_folder() {
    let site = Site::default();
    let (cluster, host) = (Cluster::new(&site), site.host("a"));
    let root = site.path("backups").display().to_string();
    site.sh("mkdir backups").ok();
    let _controller = cluster.controller_with("--metrics-address 127.0.0.1:9090");
    let _daemon = cluster.join(&host, &format!("--backup-root {root}"));
    let mut backup = backup_to("site");
    backup["every"] = "1m".into();
    cluster.kubectl(&format!("apply -f {}", manifest(&site, "db", backup, json!({})))).ok();
    cluster.wait_for("condition=BackedUp", "nodeconfig/db");
    let metrics = || site.curl("127.0.0.1:9090/metrics").stdout;
    eventually("the metric", || {
        metrics().contains("nodeboot_instance_last_backup_timestamp_seconds{")
    });

    cluster.kubectl("create namespace other").ok();
    let theirs = manifest(&site, "db", backup_to(&format!("{root}/default/site")), json!({}));
    cluster.kubectl(&format!("apply -n other -f {theirs}")).ok();
    cluster.wait_until_ready("-n other nodeconfig/db");
    let restore = site.write(
        "restore.json",
        operation("r", json!({"instance": "db-0", "restore": {}})).to_string(),
    );
    cluster.kubectl(&format!("create -n other -f {restore}")).ok();
    cluster.wait_to_see(
        "get nodeoperations -n other",
        &["Failed", &format!("is not in {root}/other")],
    );

    site.sh("mv backups away").ok();
    cluster.wait_to_see("get events", &["BackupFailed", "RepositoryUnavailable"]);
    eventually("the metric", || metrics().contains("reason=\"BackupFailed\""));
}
