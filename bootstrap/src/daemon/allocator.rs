//! Keeps glibc from holding on to a download's buffers for as long as the daemon lives.
#![allow(unsafe_code)]

#[cfg(target_env = "gnu")]
pub fn give_memory_back_promptly() {
    use std::ffi::c_int;
    unsafe extern "C" {
        safe fn mallopt(parameter: c_int, value: c_int) -> c_int;
    }
    const TRIM_THRESHOLD: c_int = -1;
    const MMAP_THRESHOLD: c_int = -3;
    const ARENA_MAX: c_int = -8;
    // By default both thresholds rise to fit the largest buffer yet freed, in each thread's arena.
    mallopt(TRIM_THRESHOLD, 1 << 20);
    mallopt(MMAP_THRESHOLD, 1 << 20);
    mallopt(ARENA_MAX, 2);
}

#[cfg(not(target_env = "gnu"))]
pub fn give_memory_back_promptly() {}
