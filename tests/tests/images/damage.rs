//! Downloads with no hash that are half a disk, or no disk at all.

use std::fs;

use nodeboot_tests::{Reply, Site, sha256};
use serde_json::json;

use crate::{assert_is_the_disk, assert_nothing_cached, disk, pull, pull_anew, site};

/// With no length, so that the end of the connection is the end of the file.
fn serve(site: &Site, bytes: &[u8]) -> String {
    let reply = Reply::plain(bytes).with("content-length", "");
    site.origin.handle("image", move |_| reply.clone())
}

#[test]
fn a_disk_of_any_format_is_refused_wherever_it_is_cut() {
    let site = site();
    // Some of it compresses, and it ends within a cluster.
    site.sh("(head -c 1M disk.raw; seq 200000) >source.raw; truncate -s 2300K source.raw").ok();
    for format in [
        "qcow2",
        "qcow2 -c",
        "qcow2 -o compat=0.10,cluster_size=512",
        "qcow2 -o extended_l2=on",
        "qcow2 -o preallocation=metadata",
        "vmdk",
        "vmdk -o subformat=streamOptimized",
        "vdi",
        "vdi -o static=on",
        "vhdx -o block_size=1M",
        "vpc",
    ] {
        site.sh(&format!(
            "rm -f whole empty; qemu-img convert -O {format} source.raw whole; truncate -s 1M zeros; qemu-img convert -O {format} zeros empty"
        ))
        .ok();
        pull(&site, "empty").ok();
        let whole = fs::read(site.path("whole")).unwrap();
        pull(&site, &serve(&site, &whole)).ok();
        site.sh("nodeboot-images verify; rm -r data").ok();
        let last = whole.iter().rposition(|byte| *byte != 0).unwrap();
        for length in [2000, whole.len() / 3, whole.len() / 2, last - 1500] {
            let pulled = pull(&site, &serve(&site, &whole[..length]));
            assert!(pulled.stderr.contains("cut short"), "{format} at {length}: {pulled:?}");
            pulled.fails(&["ImageRefused"]);
        }
        assert_nothing_cached(&site);
    }
    site.sh("qemu-img convert -O qcow2 disk.raw whole; head -c 2M whole >half; gzip -1k half").ok();
    let hash = sha256(fs::read(site.path("half")).unwrap());
    pull(&site, &format!("half --hash {hash}")).fails(&["cut short"]);
    pull(&site, "half.gz").fails(&["cut short"]);
}

#[test]
fn a_raw_disk_is_refused_if_it_ends_before_its_own_description_does() {
    let site = site();
    let with = |fields: &[(usize, &[u8])]| {
        let mut bytes = vec![0; 2 << 20];
        fields.iter().for_each(|(at, field)| bytes[*at..][..field.len()].copy_from_slice(field));
        bytes
    };
    site.sh("truncate -s 4M ext4; mkfs.ext4 -q ext4").ok();
    let mbr = with(&[(450, &[0x83]), (454, &[0, 8]), (458, &[0, 8]), (510, &[0x55, 0xaa])]);
    let gpt = with(&[(512, b"EFI PART"), (544, &[0xff, 0x0f])]);
    let iso = with(&[(0x8000, b"\x01CD001"), (0x8050, &[0, 4]), (0x8080, &[0, 8])]);
    for whole in [mbr, gpt, iso, fs::read(site.path("ext4")).unwrap()] {
        pull_anew(&site, &serve(&site, &whole)).ok();
        let short = &whole[..whole.len() - 512];
        let url = serve(&site, short);
        pull(&site, &url).fails(&["ImageRefused", "cut short", "give its hash"]);
        pull(&site, &format!("{url} --hash {}", sha256(short))).ok();
        pull(&site, &url).fails(&["cut short"]);
        site.sh(&format!("curl -s {url} | gzip -1 >short.gz; nodeboot-images pull short.gz")).ok();
    }
}

#[test]
fn an_error_served_with_200_is_no_disk_and_no_init_file() {
    let site = site();
    let utf16 = "\u{feff}Access denied\r\n".repeat(99);
    let pages: [Vec<u8>; 6] = [
        "Not Found".into(),
        "Zugriff verweigert – bitte später wiederkommen.\n".repeat(3000).into(),
        format!("[\n  {{ \"error\": \"{}\" }}\n]", "quota ".repeat(200)).into(),
        format!("<Error><Code>NoSuchKey</Code>{}</Error>", " ".repeat(999)).into(),
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        vec![0, 1, 2],
    ];
    for page in pages {
        let url = serve(&site, &page);
        pull(&site, &url).fails(&["ImageRefused", "not a disk"]);
        site.sh(&format!("curl -s {url} | gzip >page.gz")).ok();
        pull(&site, "page.gz").fails(&["not a disk"]);
        assert_nothing_cached(&site);
    }
    let init = json!({"url": serve(&site, b"<!DOCTYPE html>\n<title>Sign in</title>")});
    let image = site.artifact("disk", disk());
    let fields = json!({"osImage": image, "initFile": null, "externalInitFile": init});
    let manifest = site.write("node.json", site.config("a", fields).to_string());
    site.sh(&format!("nodeboot-images warm -f {manifest}")).fails(&["a web page", "1 of 2"]);
}

#[test]
fn what_an_earlier_release_cached_wrongly_is_not_used() {
    let site = site();
    site.sh("qemu-img convert -O qcow2 disk.raw whole; head -c 2M whole >half; printf 'Not Found' >page").ok();
    for wrong in ["half", "page"] {
        // An entry and its URL's note as 0.1.0 wrote them, which the origin's tag still confirms.
        let bytes = fs::read(site.path(wrong)).unwrap();
        let serve = |body: Vec<u8>| {
            let file = Reply::plain(body).with("etag", "\"same\"");
            site.origin.handle("image", move |request| file.answering(request))
        };
        let url = serve(vec![1; bytes.len().max(512)]);
        let path = pull_anew(&site, &url).ok();
        let (old, new) = (sha256(fs::read(&path).unwrap()), sha256(&bytes));
        let (old, new, length) = (&old[7..], &new[7..], bytes.len());
        site.sh(&format!(
            "cat {wrong} >{path}; cd data/cache/v1; sed -i s/{old}/{new}/ urls/*; mv images/sha256-{{{old},{new}}}
            sed -i -E 's/(\"length\": )[0-9]+/\\1{length}/' images/*/entry.json"
        ))
        .ok();
        serve(disk());
        assert_is_the_disk(pull(&site, &url).says(&["fetched"]));
        let why = if wrong == "half" { "cut short" } else { "not a disk" };
        site.sh("nodeboot-images verify").fails(&["1 of 2 entries", why]);
    }
}
