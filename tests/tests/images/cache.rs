//! `warm`, `list`, `verify` and `gc`.

use std::sync::{Arc, OnceLock};

use nodeboot_tests::{Reply, Site, eventually, sha256};
use serde_json::{Value, json};

use crate::{assert_is_the_disk, disk, pull, site};

fn sources(site: &Site) -> String {
    site.sh("nodeboot-images list -o json | jq -r '.[].source' | xargs -rn1 basename | xargs").ok()
}

#[test]
fn warm_fetches_each_file_once_and_one_failure_stops_no_other() {
    let site = site();
    let (image, init) = (site.artifact("disk", disk()), site.artifact("init", "#!/bin/sh"));
    let write = |name: &str, fields| {
        site.write(&format!("nodes/{name}.json"), site.config(name, fields).to_string())
    };
    write("a", json!({"osImage": {"url": site.origin.url("absent")}}));
    write("b", json!({"osImage": image}));
    write("c", json!({"osImage": image, "initFile": null, "externalInitFile": init}));
    write("d", json!({"osImage": {"hash": "md5:abcd"}}));
    site.sh("nodeboot-images warm -f nodes").fails(&["MD5 is too weak", "2 of 4 failed"]);
    site.sh("rm nodes/d.json").ok();
    let warmed = site.sh("nodeboot-images warm -f nodes -o json").fails(&["404", "1 of 3 failed"]);
    let results: Value = serde_json::from_str(&warmed.stdout).unwrap();
    assert_eq!(
        [&results[0]["error"]["reason"], &results[1]["digest"], &results[2]["digest"]],
        [&json!("FetchFailed"), &image["hash"], &init["hash"]]
    );

    assert_eq!(site.sh("rm nodes/a.json; nodeboot-images warm -f nodes").ok().lines().count(), 2);
    assert_eq!(site.origin.requests("disk").len(), 1);
    site.sh("nodeboot-images list").says(&["DIGEST", "raw", "file", &site.origin.url("init")]).ok();
}

#[test]
fn verify_sets_a_damaged_entry_aside() {
    let site = site();
    site.sh("gzip -1 -k disk.raw").ok();
    let flip = "printf x | dd bs=1 seek=3000000 conv=notrunc of";
    for (source, damage) in [
        ("disk.raw", format!("{flip}=disk")),
        ("disk.raw.gz", format!("{flip}=disk")),
        ("disk.raw.gz", format!("{flip}=download")),
        ("disk.raw", "truncate -s 1M disk".into()),
        ("disk.raw", "echo >entry.json".into()),
    ] {
        let path = pull(&site, source).ok();
        site.sh("nodeboot-images verify").says(&[": ok"]).ok();
        site.sh(&format!("cd $(dirname {path}); {damage}")).ok();
        site.sh("nodeboot-images verify").fails(&["damaged", "moved to"]);
        assert_is_the_disk(pull(&site, source).says(&["fetched"]));
        site.sh("nodeboot-images gc").says(&["set aside"]).ok();
    }
}

#[test]
fn gc_takes_packed_copies_first_and_then_the_least_recently_used() {
    let site = site();
    site.sh(
        "for name in pinned old new linked; do (echo $name; cat disk.raw) | gzip -1 >$name; done",
    )
    .ok();
    let pinned = sha256(std::fs::read(site.path("pinned")).unwrap());
    pull(&site, "pinned --pin").ok();
    site.sh(&format!("ln {} vm-base", pull(&site, "linked").ok())).ok();
    for name in ["new", "old", "new"] {
        pull(&site, name).ok();
    }
    let gc = |limit: &str| {
        site.sh(&format!("nodeboot-images gc {limit} -o json | jq -r '.[].what' | xargs")).ok()
    };
    assert_eq!(gc("--max-age 1h"), "");
    assert_eq!(gc("--max-size 30Mi"), "packed copy");
    assert_eq!(gc("--max-size 18Mi --dry-run"), "packed copy packed copy entry");
    assert_eq!(sources(&site), "pinned linked old new");
    assert_eq!(gc("--max-size 18Mi"), "packed copy packed copy entry");
    assert_eq!(sources(&site), "pinned linked new");
    site.sh("touch -d yesterday data/cache/v1/images/*").ok();
    assert_eq!(gc("--max-age 1h"), "entry");
    site.sh(&format!("nodeboot-images unpin {}; nodeboot-images gc", &pinned[..19])).ok();
    assert_eq!(sources(&site), "linked");
}

#[test]
fn what_needed_a_login_is_private_until_it_is_seeded() {
    let site = site();
    let (url, hash) = (site.origin.publish("disk", disk()), sha256(disk()));
    let is_public = || site.sh("nodeboot-images list -o json | jq '.[0].public'").ok();
    for private in [
        url.replace("//", "//:key@"),
        format!("{url}?key=1"),
        format!("{url} --credential token=key"),
    ] {
        crate::pull_anew(&site, &private).ok();
        assert_eq!(is_public(), "false");
    }
    pull(&site, &format!("disk.raw --hash {hash}")).ok();
    assert_eq!(is_public(), "true");
}

#[test]
fn warm_fetches_several_at_once_with_bars_on_a_terminal_and_lines_elsewhere() {
    let (site, seen) = (Site::default(), Arc::new(OnceLock::new()));
    for (name, byte) in [("one", 1), ("two", 2)] {
        let (file, seen) = (Reply::file(vec![byte; 8 << 20]), seen.clone());
        let url = site.origin.handle(name, move |_| file.clone().trickling(seen.clone()));
        site.write(
            &format!("nodes/{name}.json"),
            site.config(name, json!({"osImage": {"url": url, "hash": null}})).to_string(),
        );
    }
    let mut warming = [
        site.on_a_terminal("bars", "nodeboot-images warm -f nodes --data-dir other"),
        site.spawn("lines", "nodeboot-images warm -f nodes"),
    ];
    // Neither download can end before both have been seen under way.
    let shows = |log, start: &str, end: &str| {
        site.log(log).split(['\r', '\n']).any(|line| line.contains(start) && line.contains(end))
    };
    eventually("both, each way", || {
        ["one", "two"].iter().all(|name| {
            shows("bars", name, "█░") && shows("lines", &format!("{name}: "), " of 8.0 MiB")
        })
    });
    seen.set(()).unwrap();
    eventually("their end", || warming.iter_mut().all(|one| one.has_ended()));
    assert!(shows("bars", "one: ", "fetched") && shows("lines", "two: ", "fetched"));
    assert!(!site.log("lines").contains(['\x1b', '\r']));
}

#[test]
fn a_pin_outlasts_the_damage_of_its_entry() {
    let site = site();
    let damage = || site.sh(&format!("truncate -s 1M {}", pull(&site, "disk.raw").ok())).ok();
    let survives = || {
        assert_is_the_disk(pull(&site, "disk.raw").says(&["fetched"]));
        site.sh("nodeboot-images gc").ok();
        sources(&site) == "disk.raw"
    };
    pull(&site, "disk.raw --pin").ok();
    damage();
    site.sh("nodeboot-images verify").fails(&["moved to"]);
    site.sh("nodeboot-images gc; nodeboot-images verify").ok();
    assert!(survives(), "set aside by verify");
    damage();
    assert!(survives(), "set aside by pull");
    damage();
    site.sh("nodeboot-images verify").fails(&["moved to"]);
    site.sh(&format!("nodeboot-images unpin {}", sha256(disk()))).ok();
    assert!(!survives(), "unpinned while it was away");
}
