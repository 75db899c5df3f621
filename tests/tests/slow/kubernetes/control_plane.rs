//! Control planes that `kubeadm init` makes on standalone hosts, by the commands of docs/kubernetes.md.

use nodeboot_tests::{
    BUSYBOX, Host, Ran, Registry, Site, commands_in, documents, eventually, eventually_some,
    guest_packages,
};
use serde_json::{Value, json};

use super::examples::{example, registry};

/// Debian's etcd has the probes that kubeadm wants, and takes two of its flags by older names.
const ETCD: &str = r#"dpkg-deb --fsys-tarfile "$packages"/etcd-server_*.deb | tar -x ./usr/bin/etcd
install -D /dev/stdin usr/local/bin/etcd <<'END'
#!/bin/sh
exec /usr/bin/etcd $(printf '%s\n' "$@" | sed '/^--feature-gates/d; s/^--watch-progress/--experimental-watch-progress/')
END"#;

/// kubeadm and the API server have fixed time-outs, some of two seconds, which an emulated guest misses.
/// A kernel that is told that its TSC runs at 12 GHz has a clock several times slower.
const SLOW_CLOCK: &str = "mount /dev/vda1 /mnt
sed -i 's/^append .*/& tsc_early_khz=12000000/' /mnt/syslinux.cfg
umount /mnt
";

fn control_plane(site: &Site, path: &str) -> [Value; 2] {
    let [network, mut config] = example(site, path);
    let script = &mut config["spec"]["bake"]["script"];
    *script = (script.as_str().unwrap().to_owned() + SLOW_CLOCK).into();
    [network, config]
}

/// Each has the lab's program of its name. No pod of the others starts, so they are only BusyBox.
fn push_kubeadms_images(site: &Site, registry: &Registry) {
    let libc = "for file in $(ldd /bin/true | grep -o '/[^ ]*'); do install -D $file .$file; done";
    let base = registry.layer(&format!("{BUSYBOX}\n{libc}"));
    let list = "kubeadm config images list --kubernetes-version $(kubeadm version -o short)";
    for path in site.sh(list).ok().lines().map(|image| image.split_once('/').unwrap().1) {
        let script = match path.split(':').next().unwrap() {
            "etcd" => Some(format!("packages={}\n{ETCD}", guest_packages().display())),
            name @ ("kube-apiserver" | "kube-controller-manager" | "kube-scheduler") => {
                Some(format!("install -Dt usr/local/bin $(command -v {name})"))
            }
            _ => None,
        };
        let own = script.map(|script| registry.layer(&script));
        let layers = Vec::from_iter([base.clone()].into_iter().chain(own));
        registry.push(path, registry.image_for_pods(json!({}), &layers));
    }
}

/// Writes it where the manual has it, with a key that the host's `ssh` uses.
fn put_example(site: &Site, host: &Host, path: &str, [network, mut config]: [Value; 2]) {
    let key = site.sh("[ -e key ] || ssh-keygen -q -t ed25519 -N '' -f key; cat key.pub").ok();
    let spec = &mut config["spec"];
    (spec["sshAuthorizedKeys"], spec["memory"]) = (json!([key]), "3Gi".into());
    (spec["initTimeout"], spec["stopTimeout"]) = ("30m".into(), "30s".into());
    let file = site.write("example.yaml", documents(&[network, config]));
    host.sh(&format!("install -D {file} deploy/examples/{path}")).ok();
}

fn run(site: &Site, host: &Host, commands: &str) -> Ran {
    let options = "-o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null";
    host.sh(&format!(
        "ssh() {{ command ssh -i {} {options} \"$@\"; }}\n{commands}",
        site.path("key").display()
    ))
}

/// An emulated API server may be slow to answer, or be starting again.
fn kubectl(host: &Host, arguments: &str) -> String {
    eventually_some(arguments, || {
        let ran = host.sh(&format!("kubectl --request-timeout 30s {arguments}"));
        ran.succeeded().then_some(ran.stdout)
    })
}

#[test]
fn one_control_plane_takes_the_chart_and_keeps_its_cluster_when_its_vm_is_replaced() {
    let (site, commands) = (Site::default(), commands_in("kubernetes.md"));
    let (host, registry) = (site.host("a"), registry(&site));
    host.bridge_the_uplink();
    push_kubeadms_images(&site, &registry);
    put_example(&site, &host, "control-plane.yaml", control_plane(&site, "control-plane.yaml"));
    run(&site, &host, &commands[0]).says(&["control-plane-0"]).ok();
    let chart = nodeboot_tests::repository().join("deploy/chart");
    host.sh(&format!(
        "ln -s {} deploy; REGISTRY=lab API=10.77.0.20\n{}",
        chart.display(),
        commands[3]
    ))
    .ok();

    host.nodeboot("replace control-plane-0").ok();
    let pods = "get pods -n nodeboot-system -o jsonpath={..nodeSelector}";
    eventually("the controller's pods", || kubectl(&host, pods).contains("control-plane"));
}

#[test]
fn a_second_control_plane_joins_the_first_through_their_floating_address() {
    let (site, commands, path) =
        (Site::default(), commands_in("kubernetes.md"), "control-plane-ha.yaml");
    let ([a, b], registry) = (["a", "b"].map(|name| site.host(name)), registry(&site));
    [&a, &b].iter().for_each(|host| host.bridge_the_uplink());
    push_kubeadms_images(&site, &registry);
    let [mut network, mut config] = control_plane(&site, path);
    put_example(&site, &a, path, [network.clone(), config.clone()]);
    a.up(&format!("deploy/examples/{path} --timeout 30m")).ok();
    let first = a.instance("control-plane-a-0").status.unwrap().addresses[0];
    let kubeconfig = "mkdir .kube; ssh root@$FIRST cat /etc/kubernetes/admin.conf >.kube/config";
    run(&site, &b, &format!("FIRST={first}; {kubeconfig}\n{}", commands[1])).ok();
    assert!(kubectl(&b, "cluster-info").contains("10.77.0.200:6443"));

    // Carried over, as a second bake would take minutes more.
    let disk = site.path("baked.qcow2");
    let hash = a.nodeboot(&format!("bake -f deploy/examples/{path} -o {}", disk.display())).ok();
    config["osImage"] = json!({"url": disk, "hash": hash[..64]});
    config["spec"].as_object_mut().unwrap().remove("bake");
    (network["spec"]["range"], config["metadata"]["name"]) =
        ("10.77.0.22-10.77.0.23".into(), "control-plane-b".into());
    put_example(&site, &b, path, [network, config]);
    // The first has fallen behind, and would find the second's certificates not yet valid.
    run(&site, &b, &format!("ssh root@{first} date -s @$EPOCHSECONDS\n{}", commands[2])).ok();
    let nodes = "get nodes -l node-role.kubernetes.io/control-plane -o name";
    assert_eq!(kubectl(&b, nodes), "node/control-plane-a-0\nnode/control-plane-b-0\n");
}
