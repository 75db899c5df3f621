//! The lab's packages and images, in place of those that Kubernetes publishes.

use nodeboot_tests::{BUSYBOX, Registry, Site};
use serde_json::{Value, json};

/// Has containerd pull every image from the lab's registry.
const MIRROR: &str = r#"sed -i 's|sandbox_image = .*|sandbox_image = "pause:1"|; s|config_path = ""|config_path = "/etc/containerd/certs.d"|' /etc/containerd/config.toml
mkdir -p /etc/containerd/certs.d/_default
echo '[host."http://10.77.0.1:5000"]' >/etc/containerd/certs.d/_default/hosts.toml
"#;

/// With `pause:1` and `busybox:1`.
pub fn registry(site: &Site) -> Registry<'_> {
    let registry = Registry::new(site);
    let layers = [registry.layer(BUSYBOX)];
    for name in ["library/pause:1", "library/busybox:1"] {
        registry.push(name, registry.image_for_pods(json!({"Cmd": ["sleep", "inf"]}), &layers));
    }
    registry
}

/// An example's NodeNetwork and NodeConfig.
pub fn example(site: &Site, path: &str) -> [Value; 2] {
    let [network, mut config] = site.example(path).try_into().unwrap();
    // Debian's own image has curl.
    let curl = "apt-get -qq update; apt-get -qq install --no-install-recommends curl >/dev/null; rm /etc/apt/sources.list";
    let ours =
        format!("{}\n{curl}\npackages={}", site.serve_packages(), site.origin.url("packages"));
    let script = config["spec"]["bake"]["script"].as_str().unwrap();
    let theirs = script.lines().find(|line| line.starts_with("packages=")).unwrap();
    config["spec"]["bake"]["script"] = (script.replace(theirs, &ours) + MIRROR).into();
    [network, config]
}
