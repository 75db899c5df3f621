//! The Debian packages. A plain lab host has no systemd, so the test confines the daemon as the unit says to.

use nodeboot_tests::{Site, eventually, program, repository};
use serde_json::json;

#[test]
fn the_packages_run_the_main_job_and_an_upgrade_or_a_purge_leaves_the_vm_running() {
    let site = Site::default();
    let host = site.host("a");
    let (build, programs) =
        (repository().join("deploy/package/build"), program("nodeboot").with_file_name(""));
    host.sh(&format!(
        "DPKG_DEB_COMPRESSOR_TYPE=none {} {} debs",
        build.display(),
        programs.display()
    ))
    .ok();
    for name in ["nodeboot-images", "nodeboot-controller", "kubectl-nodeboot"] {
        let depends = host.sh(&format!("dpkg-deb -f debs/{name}_* Depends")).says(&["libc6"]).ok();
        assert!(!depends.contains("virt"), "{depends}");
    }
    host.sh("dpkg-deb -f debs/nodeboot_* Depends").says(&["crun", "qemu-system-x86"]).ok();
    let dpkg = |what: &str| {
        let options = "--root $PWD/root --log /dev/null --force-depends --force-script-chrootless";
        host.sh(&format!("mkdir -p root/var/lib/dpkg; dpkg {options} {what}")).ok()
    };
    dpkg("-i debs/*");
    host.sh("test -L root/etc/systemd/system/multi-user.target.wants/nodeboot.service").ok();
    host.sh("zcat root/usr/share/man/man1/nodeboot{-up,-images-pull,-controller-relay}.1.gz")
        .says(&["NODEBOOT_REPLACE", "keyring", "domain"])
        .ok();
    let complete = "set +u; . root/usr/share/bash-completion/completions/nodeboot; COMP_WORDS=(nodeboot doc) COMP_CWORD=1; _nodeboot nodeboot doc nodeboot; echo $COMPREPLY";
    assert_eq!(host.sh(complete).ok(), "doctor");
    let unit = "root/lib/systemd/system/nodeboot.service";
    assert_eq!(host.sh(&format!("systemd-analyze verify --root $PWD/root --man=no --recursive-errors=no $PWD/{unit} 2>&1")).ok(), "");
    host.sh(&format!("systemd-analyze security --offline=yes --threshold=30 {unit}")).ok();

    let confine = site.write(
        "confine",
        format!(
            r#"mkdir -p data; mount --bind data data; mount -o remount,bind,ro /
kept=$(sed -n 's/^CapabilityBoundingSet=//p' {unit} | sed 's/ *CAP_/,+/g' | tr A-Z a-z | tr -d '\n')
exec setpriv --no-new-privs --bounding-set=-all$kept root$(sed -n 's/^ExecStart=//p' {unit})"#
        ),
    );
    let start = || {
        let daemon = host.spawn("daemon", &format!("unshare --mount bash -e {confine}"));
        eventually("the daemon", || host.nodeboot("get").succeeded());
        daemon
    };
    let daemon = start();
    let spec = json!({"volumes": [{"name": "data", "size": "8Mi"}], "services": [{"name": "http", "port": 80, "expose": {"port": 80}}]});
    let manifest = site.manifest("web", json!({"spec": spec}));
    host.sh(&format!("root/usr/bin/nodeboot up -f {manifest}"))
        .says(&["http://10.77.0.10:80"])
        .ok();
    let domain = host.domain("web-0");
    let before = (host.qemu_pid(&domain), host.files());

    host.sh("echo '# mine' >>root/etc/default/nodeboot").ok();
    dpkg("-i debs/nodeboot_*");
    drop(daemon);
    let daemon = start();
    assert_eq!(host.page("web", "runs"), "ran");
    host.sh("grep mine root/etc/default/nodeboot").ok();
    drop(daemon);
    dpkg("--purge nodeboot");
    assert_eq!((host.qemu_pid(&domain), host.files()), before);

    dpkg("-i debs/nodeboot_*");
    let _daemon = start();
    host.nodeboot("down web").ok();
    host.nodeboot("purge web-0.data").ok();
    host.assert_empty();
}

#[test]
fn the_krew_manifest_names_an_archive_with_the_plug_in() {
    let (site, krew) =
        (Site::default(), repository().join("deploy/package/krew").display().to_string());
    let plug_in = program("kubectl-nodeboot").display().to_string();
    site.sh(&format!("{krew} https://files.test/ out linux/amd64={plug_in}")).ok();
    let unpack = r#"cd out; field() { jq -r ".spec.platforms[0].$1" nodeboot.yaml; }
archive=$(field uri); archive=${archive#https://files.test/}
echo "$(field sha256)  $archive" | sha256sum --check --quiet; tar -xf "$archive"
"./$(field bin)" --version; jq -r .spec.version nodeboot.yaml"#;
    assert_eq!(
        site.sh(unpack).ok(),
        format!("kubectl-nodeboot {0}\nv{0}", env!("CARGO_PKG_VERSION"))
    );
}
