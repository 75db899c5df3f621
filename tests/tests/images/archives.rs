//! Zips, and archives with several disks.

use std::fs;

use nodeboot_tests::{Ran, Site, sha256};
use serde_json::json;

use crate::{assert_is_the_disk, assert_nothing_cached, disk, pull, pull_anew};

/// A site that also has a config drive, and a data disk that is larger than the one to boot.
fn site() -> Site {
    let site = crate::site();
    site.write("config.img", vec![1; 64 << 10]);
    site.write("data.img", vec![2; 8 << 20]);
    site.write("notes.txt", "notes");
    site
}

fn pull_made_by(site: &Site, recipe: &str, flags: &str) -> Ran {
    site.sh(&format!("rm -f out.zip; ({recipe}) >archive")).ok();
    pull_anew(site, &format!("archive {flags}"))
}

#[track_caller]
fn assert_is(site: &Site, pulled: Ran, name: &str) {
    assert!(fs::read(pulled.ok()).unwrap() == fs::read(site.path(name)).unwrap(), "not {name}");
}

#[test]
fn a_zip_is_unpacked_however_it_was_written() {
    let site = site();
    site.sh("mkdir -p os __MACOSX; cp disk.raw os/nameless.img; cp config.img __MACOSX/._a.img; xz -0k disk.raw").ok();
    for recipe in [
        "zip -q1 out.zip notes.txt disk.raw; cat out.zip",
        "zip -q0 out.zip disk.raw; cat out.zip",
        "zip -q1 -fz out.zip disk.raw; cat out.zip",
        "zip -q1 -Z bzip2 out.zip disk.raw; cat out.zip",
        "zip -q1 - disk.raw | cat",
        "zip -qr1 - __MACOSX os | cat",
        "zip -q0 - config.img disk.raw.xz",
    ] {
        assert_is_the_disk(pull_made_by(&site, recipe, ""));
        site.sh("nodeboot-images verify").ok();
    }
    // A stream with no long match is Deflate64 as it stands, so only its label is changed.
    site.sh(
        "seq 20000 | tr '0-9\\n' '\\0-\\10\\16\\17' >counting.img; zip -q wide.zip counting.img",
    )
    .ok();
    let mut zip = fs::read(site.path("wide.zip")).unwrap();
    let directory = zip.windows(4).rposition(|bytes| bytes == b"PK\x01\x02").unwrap();
    assert_eq!([zip[8], zip[directory + 10]], [8; 2]);
    (zip[8], zip[directory + 10]) = (9, 9);
    assert_is(&site, pull(&site, &site.write("wide.zip", zip)), "counting.img");

    for (recipe, flags, why) in [
        ("zip -q1 out.zip disk.raw; head -c 3M out.zip", "", "cut short"),
        (
            "zip -q0 out.zip disk.raw; printf x | dd of=out.zip bs=1 seek=9999 conv=notrunc; cat out.zip",
            "",
            "checksum",
        ),
        ("zip -q1 -P secret - disk.raw", "", "encrypted"),
        ("zip -q - notes.txt", "", "no disk, only: `notes.txt`"),
        ("zip -q1 - disk.raw data.img", "", "two disks: `data.img`, `disk.raw`"),
        ("zip -q1 - data.img", "--max-unpacked-size 1Mi", "--max-unpacked-size"),
        ("zip -q - config.img | gzip", "", "a zip inside"),
    ] {
        pull_made_by(&site, recipe, flags).fails(&["ImageRefused", why]);
        assert_nothing_cached(&site);
    }
}

/// As VirtualBox writes one. The disk on the first port is listed last everywhere.
const OVF: &str = r#"<?xml version="1.0"?>
<Envelope ovf:version="1.0" xmlns="urn:ovf" xmlns:ovf="urn:ovf" xmlns:rasd="urn:rasd" xmlns:vbox="urn:vbox">
  <References><File ovf:id="f1" ovf:href="data.img"/><File ovf:id="f2" ovf:href="disk.raw"/></References>
  <DiskSection>
    <Info>Disks</Info>
    <Disk ovf:capacity="1" ovf:diskId="d1" ovf:fileRef="f1"/><Disk ovf:diskId="d2" ovf:fileRef="f2" vbox:uuid="1"/>
  </DiskSection>
  <NetworkSection><Info>Networks</Info></NetworkSection>
  <VirtualSystem ovf:id="a">
    <Info>A machine</Info>
    <VirtualHardwareSection>
      <Info>Hardware</Info><System><Name>a</Name></System>
      <Item><rasd:Caption>SATA</rasd:Caption><rasd:InstanceID>5</rasd:InstanceID></Item>
      <Item><rasd:AddressOnParent>1</rasd:AddressOnParent><rasd:HostResource>/disk/d1</rasd:HostResource><rasd:Parent>5</rasd:Parent></Item>
      <Config ovf:key="a"/>
      <Item><rasd:AddressOnParent>0</rasd:AddressOnParent><rasd:HostResource>ovf:/disk/d2</rasd:HostResource><rasd:Parent>5</rasd:Parent></Item>
    </VirtualHardwareSection>
  </VirtualSystem>
</Envelope>"#;

#[test]
fn of_several_disks_the_one_that_boots_is_taken() {
    let site = site();
    site.write("box.ovf", OVF);
    site.write(
        "metadata.json",
        json!({"disks": [{"path": "disk.raw"}, {"path": "data.img"}]}).to_string(),
    );
    for recipe in [
        "tar c notes.txt disk.raw config.img",
        "tar c ./config.img ./disk.raw | gzip -1",
        "tar c box.ovf data.img disk.raw",
        "tar c --xform s,^,vm/, data.img disk.raw box.ovf",
        "tar c data.img disk.raw metadata.json",
        "zip -q1 - data.img disk.raw box.ovf",
        "tar c --xform s/data.img/disk.raw/ data.img disk.raw",
    ] {
        assert_is_the_disk(pull_made_by(&site, recipe, ""));
        site.sh("nodeboot-images verify").ok();
    }
    let nested = "tar cf vm.ova config.img disk.raw; zip -q1 - vm.ova";
    assert_is_the_disk(pull_made_by(&site, nested, "--member vm.ova"));
    for (recipe, flags, why) in [
        (
            "tar c disk.raw data.img",
            "",
            "`data.img`, `disk.raw`\nhint: name the disk with osImage.member",
        ),
        (
            "tar c disk.raw data.img",
            "--member os.img",
            "no file `os.img`, but: `disk.raw`, `data.img`",
        ),
        ("tar c disk.raw notes.txt", "--member notes.txt", "5 bytes of text"),
        ("cat disk.raw", "--member disk.raw", "no tar or zip"),
        ("gzip -1 <disk.raw", "--member disk.raw", "no tar or zip"),
    ] {
        pull_made_by(&site, recipe, flags).fails(&["ImageRefused", why]);
        assert_nothing_cached(&site);
    }
}

#[test]
fn members_of_one_archive_never_stand_in_for_each_other() {
    let site = site();
    site.sh("cp config.img other.img; echo >>other.img; tar c config.img disk.raw other.img | gzip -1 >box").ok();
    let bytes = fs::read(site.path("box")).unwrap();
    let (hash, url) = (sha256(&bytes), site.origin.publish("box", bytes));
    let members = [
        ("--member ./config.img", "config.img"),
        ("", "disk.raw"),
        ("--member other.img", "other.img"),
    ];
    for source in [format!("{url} --hash {hash}"), url.clone()] {
        site.sh("rm -rf data").ok();
        for (flag, name) in members.iter().chain(&members) {
            assert_is(&site, pull(&site, &format!("{source} {flag}")), name);
        }
        let requests = site.origin.requests("box").len();
        assert!(requests == 1 || source == url, "a known digest is downloaded once");
    }
    site.sh("nodeboot-images list; nodeboot-images verify").says(&["box (config.img)"]).ok();

    site.sh("rm -r data").ok();
    for (name, member) in [("a", "other.img"), ("b", "disk.raw")] {
        let image = json!({"url": url, "hash": hash, "member": member});
        site.write(
            &format!("nodes/{name}.json"),
            site.config(name, json!({"osImage": image})).to_string(),
        );
    }
    let warmed = site.sh("nodeboot-images warm -f nodes --pin").ok();
    let disks: Vec<_> = warmed.lines().map(|path| fs::read(path).unwrap()).collect();
    assert!(disks == [fs::read(site.path("other.img")).unwrap(), disk()]);
    assert_eq!(site.sh("nodeboot-images gc").ok(), "");
    site.sh(&format!("nodeboot-images unpin {hash}; nodeboot-images gc")).ok();
    assert_nothing_cached(&site);
}
