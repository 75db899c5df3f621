//! Baking on one host.

use nodeboot_api::{ConditionType, NodeConfig, NodeInstance, Reason};
use nodeboot_tests::{DEFAULT_ROUTE, Host, Site, eventually, eventually_some, serving, sha256};
use serde_json::{Value, json};

/// Each run fetches `package` from the origin, and leaves another image.
fn script(site: &Site) -> String {
    let url = site.origin.publish("package", "installed");
    format!("wget -qO /srv/package {url}; head -c 16 /dev/urandom | md5sum >/srv/batch\n")
}

fn baking(site: &Site, host: &Host, script: &str, spec: Value) -> String {
    let mut fields = json!({"spec": spec, "envVars": [{"name": "GREETING", "value": "secret"}]});
    fields["spec"]["bake"]["script"] = format!("{DEFAULT_ROUTE}\r\n{script}").into();
    fields["initFile"] = serving("ls /etc/ssh /var/lib/dhcp >/srv/left 2>&1 || true").into();
    site.write(&format!("{}.yaml", host.name), site.config("web", fields).to_string())
}

fn images(host: &Host) -> Vec<String> {
    host.sh("nodeboot-images list -o json | jq -r '.. | objects | select(.source == \"baked\") | .digest'").ok().lines().map(Into::into).collect()
}

#[test]
fn replicas_boot_one_clean_image_which_outlasts_collection_and_can_be_written_out() {
    let site = Site::default();
    let host = site.host("a");
    let daemon = host.daemon("");
    let identity =
        "mkdir -p /etc/ssh /var/lib/dhcp; touch /etc/ssh/ssh_host_key /var/lib/dhcp/dhclient.leases
echo one >/etc/machine-id; env >/srv/env; cat /etc/nodeboot/env >>/srv/env";
    let script = script(&site) + identity;
    let manifest = baking(&site, &host, &script, json!({"replicas": 2}));
    host.up(&manifest).says(&["web-bake-"]).ok();
    assert_eq!(
        (host.page("web", "package"), host.page("web", "runs")),
        ("installed".into(), "ran".into())
    );
    let (env, left) = (host.page("web", "env"), host.page("web", "left"));
    assert!(
        !env.contains("secret")
            && !env.contains("NODEBOOT")
            && !left.contains("key")
            && !left.contains("lease"),
        "{env}\n{left}"
    );
    let image = images(&host).remove(0);
    for name in ["web-0", "web-1"] {
        let status = host.instance(name).status.unwrap().image.unwrap();
        assert_eq!((status.digest.unwrap().to_string(), status.verified), (image.clone(), true));
    }
    assert_eq!(host.domains().len(), 2);

    let printed = host.nodeboot(&format!("bake -f {manifest} -o disk.qcow2")).ok();
    assert_eq!(printed, format!("{}  disk.qcow2", &image[7..]));
    assert_eq!(sha256(std::fs::read(host.data_dir().with_file_name("disk.qcow2")).unwrap()), image);

    host.up(&baking(&site, &host, &script, json!({"replicas": 0}))).ok();
    eventually("the VMs to go", || host.files().is_empty());
    drop(daemon);
    host.sh("nodeboot-images gc").ok();
    let _daemon = host.daemon("");
    host.up(&baking(&site, &host, &script, json!({"replicas": 1}))).ok();
    assert_eq!((images(&host), site.origin.requests("package").len()), (vec![image.clone()], 1));

    let batch = host.page("web", "batch");
    host.sh(&format!("rm -r data/cache/v1/images/{}", image.replace(':', "-"))).ok();
    let cause = eventually_some("another bake", || {
        let status = host.get::<NodeConfig>("nodeconfigs web").remove(0).status?;
        status
            .conditions
            .cause(ConditionType::Baked)
            .filter(|cause| cause.reason == Reason::BakedAgain)
    });
    assert!(cause.message.contains(&image), "{cause}");
    assert_eq!(host.page("web", "batch"), batch, "the replica runs on");
    host.nodeboot("down web").ok();
    host.assert_empty();
}

#[test]
fn a_bake_that_fails_or_takes_too_long_says_so_caches_nothing_and_stops_no_vm() {
    let site = Site::default();
    let host = site.host("a");
    let _daemon = host.daemon("");
    host.up(&site.manifest("web", json!({}))).ok();
    let (domain, url) = (host.domain("web-0"), site.origin.url("package"));
    let pid = host.qemu_pid(&domain);

    let slow = baking(&site, &host, "sleep 1000", json!({"bake": {"timeout": "1s"}}));
    host.replace_with(&slow).fails(&["BakeFailed", "within 1s"]);
    let failing = baking(&site, &host, &format!("wget -q {url} || exit 3"), json!({}));
    host.replace_with(&failing).fails(&["BakeFailed", "exit code 3", "404 Lab", "hint:"]);
    eventually("the bake VM to be off", || host.running_domains() == [&*domain]);
    assert_eq!((images(&host), host.qemu_pid(&domain)), (vec![], pid));

    site.origin.publish("package", "mended");
    host.replace_with(&failing).ok();
    assert_eq!((images(&host).len(), host.domains()), (1, vec![domain]));
}

#[test]
fn a_bake_to_a_file_outlasts_a_power_cut_and_leaves_nothing_behind() {
    let site = Site::default();
    let mut host = site.host("a");
    let go = site.origin.url("go");
    let script = script(&site)
        + &format!("echo baked >>/srv/bakes; sync; until wget -q {go}; do sleep 0.2; done");
    let (manifest, disk) = (baking(&site, &host, &script, json!({})), site.path("disk.qcow2"));
    let bake = format!("bake -f {manifest} -o {}", disk.display());
    host.nodeboot(&format!("bake -f {manifest} -o absent/disk"))
        .fails(&["cannot write absent/disk"]);
    host.nodeboot(&format!("bake -f {} -o disk", site.manifest("plain", json!({}))))
        .fails(&["no NodeConfig with spec.bake"]);

    let cut_short = host.spawn("bake", &format!("nodeboot {bake}"));
    eventually("the script to run", || !site.origin.requests("go").is_empty());
    drop(cut_short);
    host.cut_power();
    site.origin.publish("go", "");
    let hash = host.nodeboot(&bake).ok();
    assert_eq!(host.get::<NodeInstance>("instances"), []);
    host.assert_empty();

    let image = json!({"url": disk, "hash": hash[..64]});
    host.up(&site.manifest("web", json!({"osImage": image}))).ok();
    assert_eq!(host.page("web", "bakes"), "baked");
}
