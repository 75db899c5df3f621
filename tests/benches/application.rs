//! From cached images to a container that answers, beside a plain NodeConfig that is Ready.

use std::process::ExitCode;

use nodeboot_tests::{
    AS_DOCKER_HUB, BUSYBOX, Registry, Site, Target::AtMost, application, compare, side_by_side,
    verdict,
};
use serde_json::json;

const LARGE_MIB: u32 = 500;

fn main() -> ExitCode {
    let site = Site::default();
    let (registry, host) = (Registry::new(&site), site.host("a"));
    let layers = [BUSYBOX, &format!("head -c {LARGE_MIB}M /dev/urandom >ballast")]
        .map(|script| registry.layer(script));
    let [small, large] = [1, 2].map(|count| {
let config = json!({"Cmd": ["httpd", "-f", "-h", "/etc"]});
registry.push(&format!("library/web:{count}"), registry.index(config, &layers[..count]));
let endpoint = json!({"name": "http", "port": 80, "expose": {"port": 8080}});
let package = json!({"name": "web", "image": format!("web:{count}"), "endPoints": [endpoint]});
let manifest = site.write(&format!("{count}.json"), application(json!([{"name": "web", "codePackages": [package]}])).to_string());
format!("nodeboot up --wait running -f {manifest}; until curl -fs 127.0.0.1:8080/group; do sleep 0.05; done")
});
    let _daemon = host.daemon(&format!("{AS_DOCKER_HUB} {}", site.application_image()));
    let plain =
        format!("nodeboot up -f {}", site.manifest("shop", json!({"spec": {"services": []}})));
    let time = |script: &str| (host.time("", script), host.nodeboot("down shop").ok()).0;
    let [plain, small, large] =
        side_by_side(7, [&|| time(&plain), &|| time(&small), &|| time(&large)]);
    compare("seconds to an answer", small, ("a NodeConfig's Ready", plain), AtMost(1.3));
    compare(
        &format!("the same, {LARGE_MIB} MiB image"),
        large,
        ("a 2 MiB image", small),
        AtMost(1.1),
    );
    verdict()
}
