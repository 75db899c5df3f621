//! The disks are read back by erofs-utils. The lab's guests read them with Linux.

use std::process::Command;

use nodeboot_api::{Cause, Size};
use proptest::{prelude::*, test_runner::RngSeed};
use tar::{Builder, EntryType, Header};

use super::{
    erofs::Writer,
    layer,
    reader::Reader,
    tree::{ROOT, Tree},
};
use crate::options::Limit;

/// Each line is a path, and then `/` for a folder, `-> TARGET`, `=> TARGET` for a hard link, or contents.
fn archive(lines: &str) -> Vec<u8> {
    let mut builder = Builder::new(Vec::new());
    for line in lines.lines() {
        let (path, rest) = line.split_once(' ').unwrap_or((line, ""));
        let (kind, target, contents) = match rest.split_once(' ') {
            Some(("->", target)) => (EntryType::Symlink, target, ""),
            Some(("=>", target)) => (EntryType::Link, target, ""),
            _ if rest == "/" => (EntryType::Directory, "", ""),
            _ => (EntryType::Regular, "", rest),
        };
        let mut header = Header::new_gnu();
        // The builder's own setters refuse what a hostile layer would hold.
        let fields = header.as_old_mut();
        fields.name[..path.len()].copy_from_slice(path.as_bytes());
        fields.linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(0o755);
        header.set_size(contents.len() as u64);
        header.set_cksum();
        builder.append(&header, contents.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

/// The files that the layers leave, one a line.
fn flatten(layers: &[Vec<u8>]) -> Result<String, Cause> {
    let folder = tempfile::tempdir().unwrap();
    let (mut tree, limit) = (Tree::default(), Limit(Size::mib(16), "--limit"));
    let mut disk = Writer::create(&folder.path().join("disk"), limit).unwrap();
    layers
        .iter()
        .try_for_each(|layer| layer::apply(&layer[..], Size::mib(8), &mut tree, &mut disk))?;
    disk.finish(&tree).unwrap();
    let list = "fsck.erofs --extract=out disk >&2 && cd out && \
    find . -type l -printf '%P -> %l\n' -o -type f -printf '%P ' -exec awk '{ print } END { if (!NR) print \"\" }' {} ';' | LC_ALL=C sort";
    let listed = Command::new("sh").args(["-c", list]).current_dir(&folder).output().unwrap();
    assert!(listed.status.success(), "{}", String::from_utf8_lossy(&listed.stderr));
    Ok(String::from_utf8(listed.stdout).unwrap().trim_end().to_owned())
}

fn result(layers: &[&str]) -> String {
    flatten(&layers.iter().map(|lines| archive(lines)).collect::<Vec<_>>())
        .unwrap_or_else(|cause| cause.message)
}

#[test]
fn whiteouts_hide_only_what_earlier_layers_had() {
    let lower = "a/gone 1\na/kept 2\nb/old 3\nb/deep/old 4\nc/old 5";
    assert_eq!(
        result(&[lower, "a/.wh.gone\nb/deep/new 6\nb/.wh..wh..opq\nb/new 7\n.wh.c\nd 8\n.wh.d"]),
        "a/kept 2\nb/deep/new 6\nb/new 7\nd 8"
    );
}

#[test]
fn a_later_layer_replaces_all_but_a_folder_and_a_hard_link_keeps_its_own_file() {
    let lower = "a/x 1\nb/x 2\nc -> a\nfile 3\nlink => file";
    assert_eq!(
        result(&[lower, "a /\nb 4\nc /\nc/y 5\nfile 6"]),
        "a/x 1\nb 4\nc/y 5\nfile 6\nlink 3"
    );
}

#[test]
fn no_path_or_link_leads_above_the_root() {
    let layer = "../../up 1\n/rooted 2\nout -> /../etc\nout/passwd 3\nback -> ../..\nback/x 4\ncopy => ../../up";
    assert_eq!(
        result(&[layer]),
        "back -> ../..\ncopy 1\netc/passwd 3\nout -> /../etc\nrooted 2\nup 1\nx 4"
    );
}

#[test]
fn what_no_file_system_could_hold_is_refused() {
    for (layer, why) in [
        ("a -> a\na/b 1", "too many links"),
        ("a 1\na/b/c 2", "under a file"),
        ("a /\nb => a", "no file"),
        ("b => /etc/shadow", "no file"),
        ("a/.. 1", "cannot be a file's name"),
    ] {
        assert!(result(&[layer]).contains(why), "{layer}");
    }
    for (kind, why) in
        [(EntryType::Regular, "raise --limit"), (EntryType::GNULongName, "headers are over")]
    {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_path("bomb").unwrap();
        header.set_size(1 << 32);
        header.set_cksum();
        let layer = [header.as_bytes(), &vec![0; 2 << 20][..]].concat();
        assert!(flatten(&[layer]).unwrap_err().message.contains(why));
    }
}

#[test]
fn links_that_take_no_room_on_the_disk_are_bounded_too() {
    let (mut tree, name) = (Tree::default(), [b'a'; 255]);
    assert!((0..1_000_000).any(|_| tree.link(ROOT, &name, ROOT).is_err()));
}

#[test]
fn a_folder_of_many_blocks_is_whole() {
    let lines: Vec<String> = (1000..1200)
        .map(|number| format!("{}{number} {number}", "-".repeat(number % 90)))
        .collect();
    let mut sorted = lines.clone();
    sorted.sort();
    assert_eq!(result(&[&lines.join("\n")]), sorted.join("\n"));
}

#[test]
fn a_file_is_read_back_through_links_and_large_folders() {
    let many: String = (1000..2000).map(|number| format!("usr/{number} {number}\n")).collect();
    let lines = format!("{many}etc -> /usr\nusr/group -> ../../etc/1500\nloop -> loop");
    let folder = tempfile::tempdir().unwrap();
    let (mut tree, path) = (Tree::default(), folder.path().join("disk"));
    let mut disk = Writer::create(&path, Limit(Size::mib(16), "--limit")).unwrap();
    layer::apply(&archive(&lines)[..], Size::mib(8), &mut tree, &mut disk).unwrap();
    disk.finish(&tree).unwrap();
    let disk = Reader::open(&path).unwrap();
    let read =
        |path: &str| disk.read(path, 4).unwrap().map(|bytes| String::from_utf8(bytes).unwrap());
    assert!((1000..2000).all(|number| read(&format!("usr/{number}")) == Some(number.to_string())));
    assert_eq!(read("etc/group").as_deref(), Some("1500"));
    assert_eq!(["loop", "usr", "usr/1", "usr/1000/x", "zzz"].map(read), [const { None }; 5]);
    assert_eq!(disk.read("usr/1000", 3).unwrap(), None);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

    #[test]
    fn any_layers_give_a_sound_disk_or_a_refusal(
        layers in prop::collection::vec(r"(((a|b|\.\.)/){0,2}(a|b|\.wh\.a|\.wh\.\.wh\.\.opq) (/|1|-> (/|\.\./)?[ab]|=> [ab])\n){1,5}", 1..4),
    ) {
        let refusal = flatten(&layers.iter().map(|lines| archive(lines)).collect::<Vec<_>>()).err();
        prop_assert!(refusal.is_none_or(|cause| cause.reason == nodeboot_api::Reason::ImageRefused));
    }
}
