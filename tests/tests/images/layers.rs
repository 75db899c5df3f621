//! containerDisks of several layers.

use std::fs;

use nodeboot_api::digest_of;
use nodeboot_tests::{Registry, Site, sha256};
use serde_json::{Value, json};

use crate::{assert_is_the_disk, assert_nothing_cached, disk, pull, pull_anew, site};

const IMAGE: &str = "oci://localhost:5000/os:1";
/// Larger than the disk that is wanted.
const OLD: &str = "mkdir disk; cat ../disk.raw ../disk.raw >disk/os.img";
const NEW: &str = "mkdir disk; cp ../disk.raw disk/os.img";
const RENAMED: &str = "mkdir disk; cp ../disk.raw disk/new.img";
/// A root file system, with files that look like disks.
const BASE: &str = "mkdir boot; touch boot/{1..200}; cat ../disk.raw ../disk.raw >boot/initrd.img";

/// Gives the image's digest and its layers.
fn push(registry: &Registry, scripts: &[&str]) -> (String, Vec<Value>) {
    let layers: Vec<_> = scripts.iter().map(|script| registry.layer(script)).collect();
    (registry.push("os:1", registry.index(json!({}), &layers)), layers)
}

fn cached(site: &Site) -> String {
    site.sh("ls data/cache/v1/partial; nodeboot-images list -o json | jq -r '.[].digest'").ok()
}

#[test]
fn layers_apply_in_order_with_their_whiteouts() {
    let site = site();
    let registry = Registry::new(&site);
    for (scripts, holder) in [
        (&[OLD, NEW][..], 1),
        (&[OLD, &format!("{RENAMED}; touch disk/.wh.os.img")], 1),
        (&[OLD, &format!("{RENAMED}; touch disk/.wh..wh..opq")], 1),
        (&[OLD, "touch .wh.disk", RENAMED], 2),
        (&[OLD, "mkdir disk; ln -s new.img disk/os.img; cp ../disk.raw disk/new.img"], 1),
        (
            &[BASE, NEW, "mkdir disk; echo a >disk/README; head -c 64K ../disk.raw >disk/seed.iso"],
            1,
        ),
        (&[BASE, "cp ../disk.raw os.img", "true"], 1),
    ] {
        let (_, layers) = push(&registry, scripts);
        assert_is_the_disk(pull_anew(&site, IMAGE));
        assert_eq!(cached(&site), layers[holder]["digest"], "{scripts:?}");
    }
    for (scripts, why) in [
        ([BASE, NEW, "mkdir disk; touch disk/.wh.os.img"], "it holds no disk"),
        (["true", OLD, RENAMED], "two disks: `disk/os.img`, `disk/new.img`"),
    ] {
        push(&registry, &scripts);
        pull_anew(&site, IMAGE).fails(&["ImageRefused", "with its layers applied", why]);
        assert_nothing_cached(&site);
    }
    assert_is_the_disk(pull(&site, &format!("{IMAGE} --member /disk/new.img")));
}

#[test]
fn a_layer_is_downloaded_once_and_a_hash_selects_one() {
    let site = site();
    let registry = Registry::new(&site);
    let (digest, layers) = push(&registry, &[OLD, NEW]);
    let [old, new] = [0, 1].map(|index| layers[index]["digest"].as_str().unwrap());
    assert_is_the_disk(pull(&site, IMAGE).says(&["fetched"]));
    assert_is_the_disk(pull(&site, IMAGE).says(&["cached"]));
    let whole_downloads = |layer: &str| {
        let request = format!("\"GET /v2/os/blobs/{layer} HTTP/1.1\" 200");
        site.log("registry").matches(&request).count()
    };
    assert_eq!([old, new].map(whole_downloads), [1, 1]);

    // A revision that 0.1.0 pinned to the largest layer keeps its disk.
    let pinned = pull_anew(&site, &format!("{IMAGE} --hash {old}")).ok();
    assert_eq!(fs::metadata(&pinned).unwrap().len(), 2 * disk().len() as u64);

    // Its note of where a reference led is corrected when the registry can be asked.
    let reference = format!("oci://localhost:5000/os@{digest}");
    let note = json!({"digest": old, "validator": null, "at": "2026-01-01T00:00:00Z"});
    site.write(&format!("data/cache/v1/urls/{}", digest_of([&reference])), note.to_string());
    drop(registry);
    assert_eq!(pull(&site, &reference).ok(), pinned);
    let registry = Registry::new(&site);
    assert_is_the_disk(pull(&site, &reference));
    drop(registry);
    assert_is_the_disk(pull(&site, &reference));
}

#[test]
fn a_disk_that_its_layer_alone_would_not_give_goes_by_the_manifests_digest() {
    let site = site();
    let registry = Registry::new(&site);
    let both = format!("{RENAMED}; for i in 1 2 3 4 5; do cat ../disk.raw; done >disk/os.img");
    let (digest, layers) = push(&registry, &[&both, "mkdir disk; touch disk/.wh.os.img"]);
    assert_is_the_disk(pull(&site, IMAGE));
    assert_eq!(cached(&site), digest);
    assert_is_the_disk(pull(&site, IMAGE).says(&["cached"]));
    site.sh("nodeboot-images verify").ok();
    assert_is_the_disk(pull_anew(&site, &format!("{IMAGE} --hash {digest}")));
    pull(&site, &format!("{IMAGE} --hash {}", sha256("another"))).fails(&["HashMismatch"]);

    registry.push("os:lower", registry.index(json!({}), &layers[..1]));
    let lower = pull(&site, "oci://localhost:5000/os:lower").ok();
    assert_eq!(fs::metadata(lower).unwrap().len(), 5 * disk().len() as u64);
}

#[test]
fn an_artifact_of_several_files_gives_the_largest() {
    let site = site();
    let registry = Registry::new(&site);
    let kind = "application/vnd.oci.image.layer.v1.tar";
    let files = [registry.blob(kind, disk()), registry.blob(kind, "notes")];
    for config in ["application/vnd.example+json", "application/vnd.oci.image.config.v1+json"] {
        registry.push("os:1", registry.manifest(registry.blob(config, "{}"), &files));
        assert_is_the_disk(pull_anew(&site, IMAGE));
    }
}
