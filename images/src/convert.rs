//! Converts a VMDK, VDI, VHD or VHDX to qcow2.

use std::{path::Path, process::Command};

use nodeboot_api::{Cause, Reason};
use serde::Deserialize;

use crate::{
    cache::ensure_room,
    failure::{Explain, one_line, refused},
    options::Limit,
};

pub(crate) fn to_qcow2(driver: &str, from: &Path, to: &Path, limit: Limit) -> Result<(), Cause> {
    #[derive(Deserialize)]
    struct Measure {
        required: u64,
    }
    // The driver is named and the backing file is null, so nothing is probed or followed.
    let file = serde_json::json!({"driver": "file", "filename": from.to_string_lossy()});
    let source =
        format!("json:{}", serde_json::json!({"driver": driver, "file": file, "backing": null}));
    let measured = qemu_img(&["measure", "--output=json", "-O", "qcow2", &source], from)?;
    let Measure { required } = serde_json::from_slice(&measured).map_err(refused)?;
    limit.admit(required)?;
    ensure_room(from, required)?;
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
