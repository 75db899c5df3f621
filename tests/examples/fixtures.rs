//! Has the last release's programs store one of everything, and keeps that in tests/release/fixtures.

use nodeboot_tests::{
    AS_DOCKER_HUB, BUSYBOX, Cluster, Host, Registry, Site, application, last_release, repository,
    serving,
};
use serde_json::json;

/// Copies the host's state to the folder $to. Guests' disks are too large to keep, so VMs lose
/// theirs, and the cache its entries of them.
const KEEP_HOST: &str = r#"mkdir -p "$to"/{domains,networks}
for name in $(virsh list --all --name); do
    virsh dumpxml --inactive $name | sed "s|$PWD/data|/var/lib/nodeboot|g" >"$to/domains/$name.xml"
done
for name in $(virsh net-list --all --name | grep -vx default); do
    virsh net-dumpxml --inactive $name >"$to/networks/$name.xml"
done
mkdir "$to/data"
(cd data; find . -type f \( -name '*.json' -o -name report.log -o -path './cache/*' \) | cpio -pd --quiet "$to/data")
find "$to/data/cache" -size +64k -printf '%h\0' | xargs -0 rm -rf"#;

fn main() {
    let (site, release) = (Site::default(), last_release());
    let to = repository().join("tests/release/fixtures").join(release.file_name().unwrap());
    let (cluster, registry, host) = (Cluster::new(&site), Registry::new(&site), site.host("a"));
    let _controller = cluster.released_controller(&site.application_image());
    let _daemon =
        host.released_daemon(&format!("--kubeconfig {} {AS_DOCKER_HUB}", cluster.enroll("a")));
    let sh = |script: &str| {
        host.sh(&format!("PATH={}:$PATH to={}\n{script}", release.display(), to.display())).ok()
    };
    sh(r#"rm -rf "$to"; mkdir -p "$to""#);

    sh(&format!(r#"nodeboot up -f {0}; cp {0} "$to""#, standalone_manifest(&site)));
    declare_in_the_cluster(&site, &cluster, &registry);
    sh(&format!(
        r#"cp {} "$to"; nodeboot-images warm --pin -f "$to/cached.json" {AS_DOCKER_HUB}"#,
        small_files(&site, &registry, &host)
    ));
    sh(KEEP_HOST);
    let objects = "(kubectl get nodeboot -A -o json; kubectl get secret token -o json
        kubectl get secret -n nodeboot-system nodeboot-controller nodeboot-ca -o json)";
    site.sh(&format!("{objects} | jq -s '[.[] | .items[]? // .]' >{}/cluster.json", to.display()))
        .ok();
}

fn variables() -> serde_json::Value {
    let from_a_secret = json!({"secretKeyRef": {"name": "token", "key": "token"}});
    json!([{"name": "GREETING", "value": "hello"}, {"name": "TOKEN", "valueFrom": from_a_secret}])
}

fn standalone_manifest(site: &Site) -> String {
    let spec = json!({
        "volumes": [{"name": "data", "size": "8Mi"}],
        "networks": [{"network": "inside", "addressPrefix": "10.9.0.0/24"}],
        "sshAuthorizedKeys": ["ssh-ed25519 AAAA"],
    });
    let init = site.artifact("init", serving(""));
    let fields =
        json!({"initFile": null, "externalInitFile": init, "envVars": variables(), "spec": spec});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "token"}, "stringData": {"token": "sesame"}});
    site.write("standalone.yaml", format!("{:#}\n---\n{secret:#}\n", site.config("db", fields)))
}

fn declare_in_the_cluster(site: &Site, cluster: &Cluster, registry: &Registry) {
    cluster.kubectl("create secret generic token --from-literal token=sesame").ok();
    let spec = json!({
        "volumes": [{"name": "data", "size": "8Mi", "reclaim": "Delete"}],
        "services": [{"name": "http", "port": 80, "expose": {"tls": {"enabled": true}}}],
    });
    cluster.apply(&site.config("web", json!({"envVars": variables(), "spec": spec}))).ok();
    let image = registry.index(json!({"Cmd": ["httpd", "-f"]}), &[registry.layer(BUSYBOX)]);
    registry.push("library/app:latest", image);
    let package =
        json!({"name": "app", "image": "app", "endPoints": [{"name": "http", "port": 80}]});
    cluster.apply(&application(json!([{"name": "main", "codePackages": [package]}]))).ok();
    cluster.wait_until_ready("nodeconfig/web application/shop");
    cluster.wait_until_ready("exposures --all");
}

/// A manifest of a packed disk and a container image, which are small enough to keep whole.
fn small_files(site: &Site, registry: &Registry, host: &Host) -> String {
    host.sh("(printf '\\1\\2'; head -c 4094 /dev/zero) | gzip >disk.gz").ok();
    let disk = std::fs::read(host.data_dir().with_file_name("disk.gz")).unwrap();
    let image = registry.index(json!({"Cmd": ["/a"]}), &[registry.layer("echo a >a")]);
    let image = format!("small@{}", registry.push("library/small:latest", image));
    let spec = json!({"containers": [{"name": "a", "image": image}]});
    let fields = json!({"osImage": site.artifact("disk.gz", disk), "initFile": null, "spec": spec});
    site.write("cached.json", format!("{:#}\n", site.config("cached", fields)))
}
