//! From a cached image to a running VM: `nodeboot up`, `virt-install`, and a bare `virsh start`.

use nodeboot_tests::{Guest, Site, Target::AtMost, compare, side_by_side};
use serde_json::json;

fn main() {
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
        "{up}; cp {} base.qcow2; echo '#!/bin/sh' >user-data
        virsh dumpxml --inactive $(virsh list --name) >same.xml; cp -a data/instances/*/vm copy; nodeboot down web
        sed -i -E \"s|$PWD/data/instances/[^/]*/vm|$PWD/copy|; /<uuid>/d; /<nodeboot:/d; s|<name>.*</name>|<name>same</name>|\" same.xml
        virsh define same.xml",
        image.display()
    ))
    .ok();
    let install = "virt-install --name peer --virt-type qemu --memory 1024 --import --osinfo debian11 \
        --disk path=$PWD/peer.qcow2,size=10,backing_store=$PWD/base.qcow2,backing_format=qcow2 \
        --cloud-init user-data=user-data --network network=default --graphics none --noautoconsole";
    let time = |script: &str, afterwards: &str| (host.time("", script), host.sh(afterwards).ok()).0;
    let [ours, virt_install, virsh] = side_by_side(
        21,
        [
            &|| time(&up, "nodeboot down web"),
            &|| time(install, "virsh destroy peer; virsh undefine peer --remove-all-storage"),
            &|| time("virsh start same", "virsh destroy same"),
        ],
    );
    compare("seconds to a running VM", ours, ("virt-install", virt_install), AtMost(0.4));
    compare("seconds to a running VM", ours, ("virsh start", virsh), AtMost(1.15));
}
