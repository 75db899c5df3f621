//! Backups and restores of a volume, beside restic's of the same bytes.

use std::process::ExitCode;

use nodeboot_tests::{
    Site, Target::AtMost, backup_secret, backup_to, compare, report, side_by_side, verdict,
};
use serde_json::json;

const RESTIC: &str = "RESTIC_PASSWORD=sesame restic -q --no-cache -r restic";

fn main() -> ExitCode {
    let site = Site::default();
    let host = site.host("a");
    let _daemon = host.daemon("");
    host.sh("openssl rand -out data.bin $((1 << 30))").ok();
    let volume = |name: &str| format!("$(echo data/volumes/*-{name}-0-*.raw)");
    for (name, size) in [("small", "2Gi"), ("thin", "1Ti")] {
        let backup = backup_to(&host.data_dir().with_file_name(name).display().to_string());
        let config = site.config(
            name,
            json!({"spec": {"volumes": [{"name": "data", "size": size}], "backup": backup}}),
        );
        host.up(&site.write("db.yaml", format!("{}\n---\n{config}", backup_secret("sesame")))).ok();
        host.sh(&format!("dd if=data.bin of={} bs=1M conv=notrunc", volume(name))).ok();
    }
    let first =
        |name: &str| host.time(&format!("rm -rf {name}"), &format!("nodeboot backup {name}-0"));
    let restics =
        || host.time("rm -rf restic", &format!("{RESTIC} init; {RESTIC} backup data.bin"));
    let [small, thin, restic] = side_by_side(3, [&|| first("small"), &|| first("thin"), &restics]);
    compare("seconds for a first backup", small, ("restic", restic), AtMost(1.0));
    compare("the same of 1 TiB with the same data", thin, ("of 2 GiB", small), AtMost(1.2));

    host.sh("nodeboot stop small-0; nodeboot stop thin-0").ok();
    let restore = |name: &str| {
        host.time(&format!("rm {}", volume(name)), &format!("nodeboot restore {name}-0 --yes"))
    };
    let restics = || {
        host.time("rm -rf out", &format!("{RESTIC} restore latest --target out; sync out/data.bin"))
    };
    let [small, thin, restic] =
        side_by_side(3, [&|| restore("small"), &|| restore("thin"), &restics]);
    compare("seconds for a restore", small, ("restic", restic), AtMost(1.0));
    compare("the same of 1 TiB", thin, ("of 2 GiB", small), AtMost(1.2));

    let stored = || host.sh("du -sb small | cut -f 1").ok().parse::<f64>().unwrap();
    let before = stored();
    // In ten places, none of them on a chunk's edge.
    let rewrite = format!(
        "dd if=/dev/urandom of={} bs=4K count=263 seek=$((place * 25001)) conv=notrunc",
        volume("small")
    );
    host.sh(&format!("for place in {{1..10}}; do {rewrite}; done; nodeboot backup small-0")).ok();
    report("percent uploaded after 1% is rewritten", 100.0 * (stored() - before) / before, 3.0);

    let peak = |command: &str| {
        let look = "awk '/^VmHWM/ { print $2 / 1024 }' /proc/$(pgrep -fx 'nodeboot job')/status 2>/dev/null || true";
        let script = format!(
            "nodeboot {command} >&2 & while kill -0 $! 2>/dev/null; do {look}; sleep 0.1; done; wait $!"
        );
        host.sh(&script).ok().lines().map(|line| line.parse().unwrap()).reduce(f64::max).unwrap()
    };
    let peak_of_both = || {
        host.sh("rm -r thin").ok();
        peak("backup thin-0").max(peak("restore thin-0 --yes"))
    };
    report("peak MiB", peak_of_both(), 256.0);
    let more = format!(
        "openssl rand $((1 << 30)) | dd of={} bs=1M seek=$((part << 10)) conv=notrunc",
        volume("thin")
    );
    host.sh(&format!("rm -r out restic small; for part in {{1..9}}; do {more}; done")).ok();
    report("peak MiB at ten times the data", peak_of_both(), 256.0);
    verdict()
}
