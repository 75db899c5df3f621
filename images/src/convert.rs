//! Converts a VMDK, VDI, VHD or VHDX, or a layer and its base, to one qcow2 file.

use std::{path::Path, process::Command};

use nodeboot_api::{Cause, Reason};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    cache::ensure_room,
    failure::{Explain, one_line, refused},
    options::Limit,
};

/// The driver and the backing file are named, so nothing is probed or followed.
pub(crate) fn layer(driver: &str, path: &Path, backing: Option<Value>) -> Value {
    json!({"driver": driver, "file": {"driver": "file", "filename": path.to_string_lossy()}, "backing": backing})
}

pub(crate) fn to_qcow2(driver: &str, from: &Path, to: &Path, limit: Limit) -> Result<(), Cause> {
    flatten(&layer(driver, from, None), from, to, limit)
}

/// `from` is the file of `top`.
pub(crate) fn flatten(top: &Value, from: &Path, to: &Path, limit: Limit) -> Result<(), Cause> {
    #[derive(Deserialize)]
    struct Measure {
        required: u64,
    }
    let source = format!("json:{top}");
    let measured = qemu_img(&["measure", "--output=json", "-O", "qcow2", &source], from)?;
    let Measure { required } = serde_json::from_slice(&measured).map_err(refused)?;
    limit.admit(required)?;
    ensure_room(to, required)?;
    qemu_img(&["convert", "-O", "qcow2", &source, &to.to_string_lossy()], from).map(drop)
}

fn qemu_img(arguments: &[&str], disk: &Path) -> Result<Vec<u8>, Cause> {
    let output = Command::new("qemu-img").args(arguments).env("LC_ALL", "C").output();
    let output = output.explain("cannot run qemu-img to convert it")?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let said = String::from_utf8_lossy(&output.stderr);
    if said.contains("truncated") {
        return Err(refused("the disk is cut short: its tables lead past its end"));
    }
    let said = said
        .rsplit("}': ")
        .next()
        .unwrap_or_default()
        .replace(&*disk.to_string_lossy(), "the disk");
    let reason =
        if said.contains("No space left") { Reason::DiskFull } else { Reason::ImageRefused };
    Err(Cause::new(reason, format!("it cannot be converted: {}", one_line(&said, 400))))
}
