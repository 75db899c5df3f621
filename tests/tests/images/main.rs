//! `nodeboot-images`, against real compressors, qemu-img, GnuPG, nginx and a registry.

mod archives;
mod cache;
mod damage;
mod formats;
mod layers;
mod rate_limits;
mod sources;
mod transfers;
mod trust;

use std::fs;

use nodeboot_tests::{Ran, Site};

/// 6 MiB that barely compress, with a hole in the middle.
fn disk() -> Vec<u8> {
    let mut state = 1_u32;
    let mut noise = || {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 24) as u8
    };
    (0..6 << 20)
        .map(|index| if (2 << 20..4 << 20).contains(&index) { 0 } else { noise() })
        .collect()
}

/// A site with that disk in the file `disk.raw`.
fn site() -> Site {
    let site = Site::default();
    site.write("disk.raw", disk());
    site
}

fn pull(site: &Site, arguments: &str) -> Ran {
    site.sh(&format!("nodeboot-images pull {arguments}"))
}

/// Pulls into an empty cache.
fn pull_anew(site: &Site, arguments: &str) -> Ran {
    site.sh("rm -rf data").ok();
    pull(site, arguments)
}

#[track_caller]
fn assert_is_the_disk(pulled: Ran) {
    assert!(fs::read(pulled.ok()).unwrap() == disk(), "the bytes differ");
}

#[track_caller]
fn assert_nothing_cached(site: &Site) {
    assert_eq!(site.sh("mkdir -p data; find data -type f").ok(), "");
}
