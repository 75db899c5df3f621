//! A power cut that loses the page cache. A boot is dear, so one cut finds many operations under
//! way, each held at a different point.

use std::{
    fs,
    sync::{Arc, OnceLock},
};

use nodeboot_api::{NodeInstance, Phase, Reason};
use nodeboot_tests::{
    COUNT_ON_VOLUME, DEFAULT_ROUTE, EmulatedHost, Guest, Reply, Site, eventually, serving, sha256,
};
use serde_json::{Value, json};

/// More than a download writes back at once, so that part of it is on disk and part is not.
const DOWNLOADED: usize = 9 << 20;

/// Stands in for `qemu-img` and is libvirt's hook. It blocks for good if its arguments contain the
/// name of a file in /run/hold, which is gone after a boot.
const HOLD: &str = r#"#!/bin/sh
case $0 in *qemu-img) /usr/bin/qemu-img "$@" || exit ;; *) [ "$2" = prepare ] || exit 0 ;; esac
for hold in /run/hold/"${0##*/}".*; do
    case "$*" in *"${hold##*.}"*) exec tail -f "$hold" ;; esac
done
"#;

/// The points, by the program that is held and a word in its arguments.
const HOLDS: [&str; 5] = [
    // Converted, and neither synced nor in the cache.
    "qemu-img.convert",
    // The root disk is made, and neither synced nor on record.
    "qemu-img.new-disk",
    "qemu-img.next-disk",
    // The VM is on record, and has never run.
    "qemu.new-start",
    "qemu.next-start",
];

/// VMs that are replaced, named for where the cut finds them.
const REPLACED: [&str; 4] = ["next-image", "old-stopping", "next-disk", "next-start"];

fn install_holds(host: &EmulatedHost) {
    host.write("/usr/local/bin/qemu-img", HOLD);
    host.sh("chmod +x /usr/local/bin/qemu-img; mkdir -p /run/hold /etc/libvirt/hooks
cp /usr/local/bin/qemu-img /etc/libvirt/hooks/qemu; systemctl reload libvirtd; sync")
        .ok();
}

/// Pauses all VMs but one NodeConfig's. Many that boot at once on one emulated CPU hardly get on.
fn run_only(host: &EmulatedHost, config: &str) {
    // One that is just being started or removed refuses.
    host.sh(&format!(
        "for domain in $(virsh list --name --state-running); do
    [[ $domain == nodeboot-{config}-0-* ]] || virsh suspend $domain || true
done
virsh list --name --state-paused | {{ grep nodeboot-{config}-0- || true; }} | xargs -r virsh resume"
    ))
    .ok();
}

/// Serves the file slowly, and never its end, until `released` is set.
fn trickling(site: &Site, name: &str, bytes: Vec<u8>, released: &Arc<OnceLock<()>>) -> Value {
    let (hash, file, released) = (sha256(&bytes), Reply::file(bytes), released.clone());
    let url = site
        .origin
        .handle(name, move |request| file.answering(request).trickling(released.clone()));
    json!({"url": url, "hash": hash})
}

#[test]
fn a_power_cut_at_any_point_loses_no_data_and_the_work_goes_on_afterwards() {
    let site = Site::default();
    let mut host = site.emulated_host("a");
    host.install_packages();
    install_holds(&host);
    let config = |name: &str, greeting: &str, script: &str| {
        let fields = json!({
            "initFile": serving(&format!("{COUNT_ON_VOLUME}\n{script}")),
            "envVars": [{"name": "GREETING", "value": greeting}],
            "spec": {"volumes": [{"name": "data", "size": "8Mi"}], "stopTimeout": "1h", "initTimeout": "1h"},
        });
        site.config(name, fields)
    };
    // Until its next boot, its power button only notes the press.
    let stuck = format!(
        "echo '#!/bin/sh\n[ -e /run/first ] || poweroff; wget -qO- {}' >/etc/acpi/PWRF/00000080
touch /run/first; {DEFAULT_ROUTE}",
        site.origin.url("pressed")
    );
    let old =
        REPLACED.map(|name| config(name, "old", if name == "old-stopping" { &stuck } else { "" }));

    let unfinished = json!({"initFile": "#!/bin/sh\nsleep 9999", "spec": {"stopTimeout": "1s", "initTimeout": "1h"}});
    let brief = ["new-init", "removed"].map(|name| site.config(name, unfinished.clone()));
    host.up(&brief, "--wait running").ok();
    run_only(&host, "new-init");
    eventually("an init to begin", || {
        host.instance("new-init-0").cause().message == "running its init"
    });

    run_only(&host, "none");
    host.up(&old, "").ok();

    let released = Arc::default();
    let small = fs::read(Guest::Small.image()).unwrap();
    let variant = |tail: u8| [small.as_slice(), &[tail; 512]].concat();
    let unhashed = trickling(&site, "unhashed.qcow2", variant(1), &released);
    site.sh(&format!("qemu-img convert -O vmdk {} small.vmdk", Guest::Small.image().display()))
        .ok();
    let vmdk = site.origin.publish("small.vmdk", fs::read(site.path("small.vmdk")).unwrap());
    let pulls =
        [unhashed["url"].as_str().unwrap(), &vmdk].map(|url| format!("nodeboot-images pull {url}"));
    let mut next: Vec<_> = REPLACED
        .iter()
        .chain(&["new-disk", "new-start"])
        .map(|name| config(name, "new", ""))
        .collect();
    next[0]["osImage"] = trickling(&site, "next.qcow2", variant(2), &released);

    host.sh(&format!("cd /run/hold; touch {}", HOLDS.join(" "))).ok();
    for pull in &pulls {
        host.sh(&format!("setsid -f {pull} </dev/null &>/dev/null")).ok();
    }
    host.up(&next, "--replace --timeout 1s").fails(&["still waiting"]);
    eventually("every operation to reach its point", || {
        let held = host.sh("busybox ps -o args").ok();
        let partial = format!(
            "find /var/lib/nodeboot/cache -path '*/partial/*/download' -size +{DOWNLOADED}c"
        );
        HOLDS.iter().all(|hold| held.contains(&format!("tail -f /run/hold/{hold}")))
            && !site.origin.requests("pressed").is_empty()
            // The third is the one that is being converted.
            && host.sh(&partial).ok().lines().count() == 3
    });
    // Last, so that no other write of libvirt's takes this one to the disk.
    host.nodeboot("down removed").ok();

    host.cut_power();
    released.set(()).unwrap();
    host.boot();

    let is_made =
        |one: &NodeInstance| one.built().is_some_and(|vm| vm.incarnation == one.spec.incarnation);
    eventually("every VM to be made", || {
        run_only(&host, "none");
        let all: Vec<NodeInstance> = host.get("instances");
        all.iter().all(|one| {
            is_made(one) && one.spec.next.is_none() && one.cause().reason == Reason::Paused
        })
    });
    for name in REPLACED.iter().chain(&["new-disk", "new-start"]) {
        run_only(&host, name);
        eventually(name, || {
            let instance = host.instance(&format!("{name}-0"));
            assert_ne!(instance.phase(), Phase::Failed, "{instance:?}");
            instance.phase() == Phase::Ready
        });
        let url = host.url(name);
        let page = |path| site.curl(&format!("{url}/{path}")).ok();
        let vms_seen = if REPLACED.contains(name) { "xx 16384" } else { "x 16384" };
        assert_eq!(["", "runs", "seen"].map(page), ["new", "ran", vms_seen], "{name}");
    }
    // An init is not run twice, and the status says why this one never finished.
    run_only(&host, "new-init");
    eventually("the interrupted init", || host.instance("new-init-0").phase() == Phase::Failed);
    assert_eq!(host.instance("new-init-0").cause().reason, Reason::InitInterrupted);

    let instances: Vec<NodeInstance> = host.get("instances");
    let domains: Vec<_> = instances.iter().map(|one| one.built().unwrap().domain.clone()).collect();
    assert_eq!(domains.len(), 7);
    for list in ["virsh list --all --name | grep . | sort", "ls /var/lib/nodeboot/instances"] {
        assert_eq!(host.sh(list).ok(), domains.join("\n"));
    }

    // With no hash to vouch for them, bytes from before the cut are not trusted.
    for pull in &pulls {
        host.sh(pull).ok();
    }
    let range = |name| site.origin.requests(name).last().unwrap().header("range").is_some();
    assert!(!range("unhashed.qcow2"));
    host.sh("nodeboot-images verify; nodeboot-images list -o json")
        .says(&[unhashed["hash"].as_str().unwrap()])
        .ok();
}
