//! Keeps glibc from holding on to what a burst of work has freed.
#![allow(unsafe_code)]

use std::time::Duration;

use nix::libc;
use tokio::sync::watch;

const SETTLING: Duration = Duration::from_secs(5);

/// Otherwise each worker's thread leaves an arena of its own behind, up to eight for each core.
pub fn use_one_arena() {
    // SAFETY: it takes no pointer, and the allocator's own lock guards the setting.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
}

pub async fn trim_after<T>(mut work: watch::Receiver<T>) {
    while work.changed().await.is_ok() {
        tokio::time::sleep(SETTLING).await;
        // SAFETY: it takes no pointer, and gives back only pages that hold no allocation.
        unsafe { libc::malloc_trim(0) };
    }
}
