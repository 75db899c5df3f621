//! Unpacking and disk formats. Every file is named so that it lies.

use std::{fs, os::unix::fs::MetadataExt};

use nodeboot_tests::{Guest, Site, sha256};

use crate::{assert_is_the_disk, assert_nothing_cached, disk, pull, pull_anew, site};

fn pull_made_by(site: &Site, recipe: &str, flags: &str) -> nodeboot_tests::Ran {
    site.sh(&format!("({recipe}) >image.qcow2.gz")).ok();
    pull_anew(site, &format!("image.qcow2.gz {flags}"))
}

#[test]
fn every_packing_gives_the_same_sparse_disk() {
    let site = site();
    site.sh("split -n 3 disk.raw part.; echo notes >a.ovf; mkdir disk; cp disk.raw disk/downloaded; gzip -k disk.raw").ok();
    let whole = [
        "cat",
        "gzip -1 -c",
        "pigz -1 -c",
        "xz -0 -c",
        "xz -0 -T2 --block-size 1MiB -c",
        "zstd -c",
        "pzstd -q -c",
        "lbzip2 -1 -c",
    ];
    let in_streams = ["gzip -1", "xz -0", "zstd", "bzip2 -1"]
        .map(|packer| format!("for part in part.*; do {packer} -c $part; done"));
    let others = [
        "for part in part.*; do xz -0 -c $part; head -c 8 /dev/zero; done",
        "gzip -1 -c disk.raw; head -c 999 /dev/zero",
        "tar c a.ovf disk.raw",
        "cp --sparse=always disk.raw holes.raw; tar cSz --format=oldgnu holes.raw",
        "tar cSz --format=posix holes.raw",
        "gzip -1 -c disk.raw; echo '# signature'",
        "tar c --zstd disk",
        "tar cz disk.raw.gz a.ovf",
    ];
    for recipe in whole
        .map(|packer| format!("{packer} disk.raw"))
        .into_iter()
        .chain(in_streams)
        .chain(others.map(Into::into))
    {
        let pulled = pull_made_by(&site, &recipe, "");
        assert!(
            fs::metadata(pulled.stdout.trim()).is_ok_and(|file| file.blocks() * 512 < 5 << 20),
            "{recipe}: {pulled:?}"
        );
        assert_is_the_disk(pulled);
    }
}

#[test]
fn other_hypervisors_disks_are_converted_and_qcow2_is_kept() {
    let site = site();
    for format in [
        "vmdk",
        "vmdk -o subformat=streamOptimized",
        "vdi",
        "vhdx",
        "vpc -o force_size",
        "vpc -o force_size,subformat=fixed",
    ] {
        let path = pull_made_by(&site, &format!("rm -f out; qemu-img convert -O {format} disk.raw out; tar c --xform s/out/a.vmdk/ out"), "").ok();
        site.sh(&format!(
            "qemu-img compare -f raw -F qcow2 disk.raw {path}; nodeboot-images verify"
        ))
        .ok();
    }
    let small = Guest::Small.image();
    let path = pull(&site, &small.display().to_string()).ok();
    assert!(fs::read(path).unwrap() == fs::read(small).unwrap());
}

#[test]
fn what_is_no_safe_disk_is_refused_and_called_what_it_is() {
    let site = site();
    let made = |arguments: &str| format!("rm -f out*; qemu-img create -q {arguments}; cat out");
    site.sh("qemu-img convert -O vmdk disk.raw parent.vmdk; mkdir tree; touch tree/{1..200}").ok();
    for (recipe, why) in [
        (made("-f qcow2 -u -F raw -b /etc/passwd out 1M"), "names a backing file"),
        (made("-f qcow2 -u -F raw -b /etc/passwd out 1M") + " | gzip", "names a backing file"),
        (made("-f qcow2 -o data_file=out.data out 1M"), "names a data file"),
        (made("-f vmdk -o subformat=monolithicFlat out 1M"), "names extents"),
        (made("-f vmdk -F vmdk -b parent.vmdk out"), "names a parent"),
        (
            "head -c 12 parent.vmdk; head -c 8 /dev/zero; tail -c +21 parent.vmdk".into(),
            "names extents",
        ),
        (made("-f qcow2 out 1M") + " >/dev/null; head -c 999 out", "cut short"),
        (made("-f qed out 1M"), "QED"),
        ("echo ' <!DOCTYPE html><title>Sign in</title>'".into(), "HTML"),
        ("true".into(), "empty"),
        ("xz -0 -k disk.raw; head -c 99999 disk.raw.xz".into(), "cannot be unpacked"),
        ("zstd -qk disk.raw; head -c 99999 disk.raw.zst".into(), "cannot be unpacked"),
        ("gzip -1 -k disk.raw; head -c -1 disk.raw.gz".into(), "cannot be unpacked"),
        ("tar cf whole.tar disk.raw; head -c 3000000 whole.tar".into(), "cannot be unpacked"),
        ("tar c disk.raw parent.vmdk".into(), "two disks"),
        (
            "truncate -s 1M holes.raw; tar cS --format=posix --sparse-version=0.1 holes.raw".into(),
            "not of format 1.0",
        ),
        ("tar c tree".into(), "tree of files"),
    ] {
        pull_made_by(&site, &recipe, "").fails(&["ImageRefused", why]);
        assert_nothing_cached(&site);
    }
}

#[test]
fn a_tar_header_cannot_fill_memory() {
    let site = site();
    let mut header = [0_u8; 512];
    (header[0], header[156]) = (b'a', b'x');
    header[124..135].copy_from_slice(format!("{:011o}", 1 << 30).as_bytes());
    header[257..265].copy_from_slice(b"ustar\x0000");
    let sum = header.iter().map(|byte| u32::from(*byte)).sum::<u32>() + 8 * u32::from(b' ');
    header[148..155].copy_from_slice(format!("{sum:07o}").as_bytes());
    site.write("header", header);
    pull_made_by(&site, "(cat header; head -c 32M /dev/zero) | zstd", "")
        .fails(&["header in the tar is too long"]);
}

#[test]
fn a_mismatch_shows_both_digests_and_what_may_be_behind_it() {
    let site = site();
    let unpacked = sha256(disk());
    let refused = pull_made_by(&site, "gzip -1 -c disk.raw", &format!("--hash {unpacked}"));
    refused.fails(&[
        "HashMismatch",
        &unpacked,
        &sha256(fs::read(site.path("image.qcow2.gz")).unwrap()),
        "that of the unpacked image",
    ]);
    pull_made_by(&site, "echo '<html>'", &format!("--hash {unpacked}"))
        .fails(&["HashMismatch", "HTML"]);
    pull_made_by(&site, "gzip -1 -c disk.raw | tr a b", &format!("--hash {unpacked}"))
        .fails(&["HashMismatch"]);
    assert_nothing_cached(&site);
}

#[test]
fn each_limit_refuses_and_names_its_flag() {
    let site = site();
    let bomb = "head -c 64M /dev/zero | zstd --long=27 -c";
    pull_made_by(&site, bomb, "--max-unpacked-size 1Mi").fails(&["1Mi", "--max-unpacked-size"]);
    pull_made_by(&site, bomb, "--max-unpack-memory 16Mi").fails(&["--max-unpack-memory"]);
    pull_made_by(&site, "echo a | xz -9", "--max-unpack-memory 16Mi")
        .fails(&["--max-unpack-memory"]);
    pull(&site, "disk.raw --max-download-size 1Mi").fails(&["--max-download-size"]);
    pull(&site, "disk.raw --hash ./disk.raw --max-checksum-file-size 1Mi")
        .fails(&["--max-checksum-file-size"]);
    assert_nothing_cached(&site);
}
