//! From a cached image to a running VM: `nodeboot up`, and a bare `virsh start`.

use std::process::ExitCode;

use nodeboot_tests::{
    Guest, Site, Target::AtMost, compare, node_network, on_network, side_by_side, verdict,
};
use serde_json::{Value, json};

fn main() -> ExitCode {
    let site = Site::default();
    let host = site.host("a");
    let image = Guest::Debian.image();
    let artifact = site.artifact("debian.qcow2", std::fs::read(&image).unwrap());
    let up = |name: &str, networks: Value| {
        let fields = json!({"osImage": artifact, "spec": {"memory": "1Gi", "networks": networks}});
        format!("nodeboot up --wait running -f {}", site.manifest(name, fields))
    };
    let plain = up("web", Value::Null);
    let _daemon = host.daemon("");
    host.sh(&format!(
        "{plain}
        virsh dumpxml --inactive $(virsh list --name) >same.xml; cp -a data/instances/*/vm copy; nodeboot down web
        sed -i -E \"s|$PWD/data/instances/[^/]*/vm|$PWD/copy|; /<uuid>/d; /<nodeboot:/d; s|<name>.*</name>|<name>same</name>|\" same.xml
        virsh define same.xml"
    ))
    .ok();
    // A stopped VM keeps the overlay on the host, as `default` is kept for the others.
    let first = site.manifest("first", on_network("default", "inside", 1));
    let network =
        site.write("network.yaml", node_network("default", "inside", json!({})).to_string());
    host.sh(&format!("nodeboot up --wait running -f {network} {first}; nodeboot stop first-0"))
        .ok();
    let on_an_overlay = up("inside", json!([{"nodeNetwork": "inside"}]));

    let time = |script: &str, afterwards: &str| (host.time("", script), host.sh(afterwards).ok()).0;
    let [ours, overlay, virsh] = side_by_side(
        21,
        [
            &|| time(&plain, "nodeboot down web"),
            &|| time(&on_an_overlay, "nodeboot down inside"),
            &|| time("virsh start same", "virsh destroy same"),
        ],
    );
    compare("seconds to a running VM", ours, ("virsh start", virsh), AtMost(1.15));
    compare("the same on an overlay", overlay, ("virsh start", virsh), AtMost(1.15));
    verdict()
}
