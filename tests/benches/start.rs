//! From a cached image to a running VM: `nodeboot up`, and a bare `virsh start`.

use std::process::ExitCode;

use nodeboot_tests::{Guest, Site, Target::AtMost, compare, side_by_side, verdict};
use serde_json::json;

fn main() -> ExitCode {
    let site = Site::default();
    let host = site.host("a");
    let image = Guest::Debian.image();
    let artifact = site.artifact("debian.qcow2", std::fs::read(&image).unwrap());
    let up = format!(
        "nodeboot up --wait running -f {}",
        site.manifest("web", json!({"osImage": artifact, "spec": {"memory": "1Gi"}}))
    );
    let _daemon = host.daemon("");
    host.sh(&format!(
        "{up}
        virsh dumpxml --inactive $(virsh list --name) >same.xml; cp -a data/instances/*/vm copy; nodeboot down web
        sed -i -E \"s|$PWD/data/instances/[^/]*/vm|$PWD/copy|; /<uuid>/d; /<nodeboot:/d; s|<name>.*</name>|<name>same</name>|\" same.xml
        virsh define same.xml"
    ))
    .ok();
    let time = |script: &str, afterwards: &str| (host.time("", script), host.sh(afterwards).ok()).0;
    let [ours, virsh] = side_by_side(
        21,
        [&|| time(&up, "nodeboot down web"), &|| time("virsh start same", "virsh destroy same")],
    );
    compare("seconds to a running VM", ours, ("virsh start", virsh), AtMost(1.15));
    verdict()
}
