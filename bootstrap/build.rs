//! Puts the functions that a daemon runs next to each other. Linux maps the 64 KiB around each page
//! that is touched, so when they are scattered, most of the program becomes resident.

use std::{env, fs, io, process::Command};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=layout.ld");
    if variable("PROFILE") == "release" && links_with_lld()? {
        println!("cargo::rustc-link-arg-bins=-T{}/layout.ld", variable("CARGO_MANIFEST_DIR"));
    }
    Ok(())
}

/// Only lld is given the script: GNU ld does not get through it in a quarter of an hour.
fn links_with_lld() -> io::Result<bool> {
    let (folder, flags) = (variable("OUT_DIR"), variable("CARGO_ENCODED_RUSTFLAGS"));
    if flags.contains("link") || !variable("RUSTC_LINKER").is_empty() {
        return Ok(false);
    }
    let source = format!("{folder}/empty.rs");
    fs::write(&source, "fn main() {}")?;
    let asked = Command::new(variable("RUSTC"))
        .args([&source, "--print=link-args", "--target", &variable("TARGET"), "--out-dir", &folder])
        .output()?;
    Ok(String::from_utf8_lossy(&asked.stdout).contains("-fuse-ld=lld"))
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}
