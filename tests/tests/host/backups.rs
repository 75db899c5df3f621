//! A running VM's volume, to a folder and back.

use nodeboot_tests::{Host, SHELL, Site, backup_secret, backup_to, serving};
use serde_json::{Value, json};

fn in_db(host: &Host, script: &str) -> String {
    host.page("db", "");
    host.in_guest(&host.instance("db-0").status.unwrap().addresses[0].to_string(), script).ok()
}

#[test]
fn a_backup_is_restics_restores_anywhere_and_fails_without_harm() {
    let site = Site::default();
    let (host, other) = (site.host("a"), site.host("b"));
    let repository = site.path("repository").display().to_string();
    let manifest = |password: &str, volume: Value| {
        let mut backup = backup_to(&repository);
        backup["keep"] = 2.into();
        let config = site.config(
            "db",
            json!({"initFile": serving(SHELL), "spec": {"volumes": [volume], "backup": backup}}),
        );
        site.write("db.yaml", format!("{}\n---\n{config}", backup_secret(password)))
    };
    let plain = || json!({"name": "data", "size": "16Gi"});
    let restoring = |size| json!({"name": "data", "size": size, "restore": "latest"});
    let write =
        || in_db(&host, "dd if=/dev/urandom of=/dev/vdc bs=1M seek=9000 count=2 conv=fsync");
    let digest = |host| {
        in_db(host, "dd if=/dev/vdc iflag=direct bs=1M skip=9000 count=2 2>/dev/null | md5sum")
    };
    let back_up =
        || host.nodeboot("backup db-0").ok().split("made backup ").nth(1).unwrap()[..8].to_owned();
    let restic = format!("RESTIC_PASSWORD=sesame restic --no-cache -r {repository}");

    other.up(&manifest("sesame", restoring("16Gi"))).fails(&["BackupMissing"]);
    assert_eq!(other.sh("ls data/volumes").ok(), "");
    other.nodeboot("down db").ok();

    host.up(&manifest("sesame", plain())).ok();
    let [(oldest, _), (first, at_first), (_, at_last)] = [(); 3].map(|()| {
        write();
        (back_up(), digest(&host))
    });
    let listed = host.nodeboot("backups db").ok();
    assert!(listed.lines().count() == 3 && !listed.contains(&oldest), "{listed}");
    site.sh(&format!(
        "{restic} check --read-data; {restic} dump --host db-0.default latest /data.tar | tar -x"
    ))
    .ok();
    assert_eq!(
        site.sh("dd if=data.raw bs=1M skip=9000 count=2 status=none | md5sum").ok(),
        at_last
    );

    host.nodeboot("restore db-0").fails(&["overwrites", "--yes"]);
    host.nodeboot(&format!("restore db-0 --yes --backup {oldest}")).fails(&["BackupMissing"]);
    host.nodeboot(&format!("restore db-0 --yes --backup {first}")).ok();
    assert_eq!(digest(&host), at_first);
    assert_eq!(host.sh("du -m data/volumes/*.raw | awk '{ print $1 < 4 }'").ok(), "1");

    other.up(&manifest("sesame", restoring("1Gi"))).fails(&["VolumeTooSmall", "16Gi"]);
    other.up(&manifest("sesame", restoring("17Gi"))).ok();
    assert_eq!(digest(&other), at_last);

    let (domain, files) = (host.domain("db-0"), host.files());
    let pid = host.qemu_pid(&domain);
    host.up(&manifest("wrong", plain())).ok();
    host.nodeboot("backup db-0").fails(&["WrongPassword"]);
    host.nodeboot("get").says(&["BackupFailed"]).ok();
    host.up(&manifest("sesame", plain())).ok();
    // Every chunk, as pruning mixes those of both backups in a pack.
    site.sh("for pack in $(find repository/data -type f); do
        for at in $(seq 9999 200000 $(($(stat -c %s $pack) - 9999))); do printf damage | dd of=$pack bs=1 seek=$at conv=notrunc; done
    done").ok();
    host.nodeboot("restore db-0 --yes").fails(&["BackupDamaged"]);
    assert_eq!((digest(&host), host.qemu_pid(&domain), host.files()), (at_first, pid, files));
}
