//! The main job through Kubernetes, on an unmodified cloud-init.

use nodeboot_api::NodeInstance;
use nodeboot_tests::{Cluster, Guest, Site};
use serde_json::json;

use crate::spine::address;

#[test]
fn a_node_config_becomes_a_debian_vm_whose_service_answers() {
    let site = Site::default();
    let (cluster, host) = (Cluster::new(&site), site.host("a"));
    let _running = (cluster.controller_with_access(9443, ""), cluster.join(&host, ""));
    let init = "#!/bin/bash\necho \"$GREETING from $(id -un), $(stat -c %a /etc/nodeboot/env)\" | tee -a /srv/index.html\n\
        python3 -m http.server -d /srv 80 &\n";
    let key = site.sh("ssh-keygen -q -t ed25519 -N '' -f key; cat key.pub").ok();
    let config = site.config(
        "web",
        json!({
            "osImage": site.artifact("debian.qcow2", std::fs::read(Guest::Debian.image()).unwrap()),
            "initFile": null,
            "externalInitFile": site.artifact("init.sh", init),
            "envVars": [{"name": "GREETING", "value": "hello"}],
            "spec": {"memory": "512Mi", "sshAuthorizedKeys": [key]},
        }),
    );
    cluster.apply(&config).ok();
    cluster.wait_until_ready("nodeconfig/web");

    let init =
        cluster.list::<NodeInstance>("nodeinstances").remove(0).status.unwrap().init.unwrap();
    assert_eq!(init.exit_code, Some(0));
    assert!(init.log_tail.starts_with("hello from root, 600\n"), "{init:?}");
    let address = address(&cluster);
    assert!(address.starts_with(&format!("http://{}:", host.address())));
    assert_eq!(site.curl(&address).ok(), "hello from root, 600");
    cluster.kubectl("get nodeboot").says(&["web-0", "nodehost.nodeboot.dev/a", &address]).ok();

    let tenant = cluster.workstation("default", "nodeboot-tenant");
    let ran = tenant.nodeboot("exec web -- sh -c 'echo \"a & $0\"; echo oh >&2; exit 7' 'b=c'");
    assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (Some(7), "a & b=c\n", "oh\n"));
    let ssh =
        "ssh -i key -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null";
    assert_eq!(tenant.sh(&format!("{ssh} -o 'ProxyCommand kubectl nodeboot port-forward --stdio %h %p' root@web-0 hostname")).ok(), "web-0");

    cluster.kubectl("delete nodeconfig web").ok();
    host.assert_empty();
    assert_eq!(cluster.kubectl("get nodeinstances,exposures -o name").ok(), "");
}
