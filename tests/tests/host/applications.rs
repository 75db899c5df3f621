//! Applications on a host with no cluster.

use nodeboot_api::{Application, Artifact, Object, Size, manifest};
use nodeboot_tests::{
    AS_DOCKER_HUB, BUSYBOX, Guest, Host, Registry, Site, application, eventually, repository,
};
use serde_json::json;

use crate::inits::AWKWARD;

pub fn example() -> Application {
    let path = repository().join("deploy/examples/application.yaml");
    let Object::Application(mut example) = manifest::read(&[path]).unwrap().objects.remove(0)
    else {
        panic!()
    };
    example.spec.services.iter_mut().for_each(|service| service.memory = Some(Size::mib(128)));
    *example
}

#[track_caller]
pub fn wait_for_page(host: &Host, expected: &str) {
    eventually(expected, || host.page("shop-front", "") == expected);
}

#[test]
fn the_example_finds_its_back_end_as_replicas_come_and_go_and_after_a_power_cut() {
    let site = Site::default();
    let (registry, mut host) = (Registry::new(&site), site.host("a"));
    registry.push_those_of_the_example();
    let write = |shop: &Application| site.write("shop.json", json!(shop).to_string());
    let (mut shop, flags) = (example(), format!("{AS_DOCKER_HUB} {}", site.application_image()));
    let daemon = host.daemon("");
    host.up(&write(&shop)).fails(&["shop-front: cannot be run", "--application-image"]);
    host.nodeboot("get applications").says(&["0/2", "ReferenceMissing"]).ok();
    drop(daemon);
    host.sh(&format!(
        "nodeboot-images warm {AS_DOCKER_HUB} -f {}; nodeboot-images list",
        write(&shop)
    ))
    .says(&["container", "nginx:1.27"])
    .ok();

    let _daemon = host.daemon(&flags);
    host.up(&write(&shop)).says(&["shop-front/http", "http://10.77.0.10:"]).ok();
    wait_for_page(&host, "shop-front-0 asked, and shop-back-0 answered");
    eventually("nginx's log", || {
        host.nodeboot("logs shop-front").ok().contains("[proxy] 192.168.122.1 - - ")
    });
    let front = || host.qemu_pid(&host.domain("shop-front-0"));
    let before = front();

    shop.spec.services[1].replica_count.0 = 0;
    host.up(&write(&shop)).says(&["shop-back-0: delete", "shop-front-0: unchanged"]).ok();
    wait_for_page(&host, "shop-front-0 asked, and  answered");
    shop.spec.services[1].replica_count.0 = 2;
    host.up(&write(&shop)).ok();
    host.nodeboot("stop shop-back-0").ok();
    wait_for_page(&host, "shop-front-0 asked, and shop-back-1 answered");
    assert_eq!(front(), before);
    shop.spec.services[1].code_packages[0].command.push("more".into());
    host.up(&write(&shop)).fails(&[
        "shop-back-1: replace (changed: containers)",
        "shop-front-0: unchanged",
        "--replace",
    ]);

    drop(registry);
    host.cut_power();
    let _daemon = host.daemon(&flags);
    wait_for_page(&host, "shop-front-0 asked, and shop-back-1 answered");
    host.nodeboot("down shop-back").fails(&["is a service of an Application"]);
    host.nodeboot("down shop").says(&["Application shop removed"]).ok();
    host.assert_empty();
}

#[test]
fn the_example_runs_on_debian_and_each_container_stops_by_its_own_signal() {
    let site = Site::default();
    let (registry, host) = (Registry::new(&site), site.host("a"));
    registry.push_those_of_the_example();
    let mut shop = example();
    let mut back = shop.spec.services.remove(1);
    back.code_packages[0].end_points.clear();
    let front = &mut shop.spec.services[0];
    // One boot is enough: the back end joins the front end's VM, under that one's name.
    front.code_packages.extend(back.code_packages);
    front.volumes = back.volumes;
    let page = &mut front.code_packages[1].command[2];
    *page = page.replace("//back", "//front");
    let nginx = &mut front.code_packages[0].command[2];
    *nginx += " -g 'error_log stderr notice;'";
    front.memory = Some(Size::mib(512));
    shop.spec.os_image =
        Some(Artifact { url: Guest::Debian.image().display().to_string(), ..<_>::default() });
    host.up(&format!("{} {AS_DOCKER_HUB}", site.write("shop.json", json!(shop).to_string()))).ok();
    wait_for_page(&host, "shop-front-0 asked, and shop-front-0 answered");
    host.nodeboot("stop shop-front").ok();
    assert_eq!(
        host.sh("virsh domstate --reason $(virsh list --all --name)").ok(),
        "shut off (shutdown)"
    );
    let stopped = ["1#1: signal 3 (SIGQUIT)", "[proxy] stopped with code 0", "[api] stopped"];
    let log = host.nodeboot("logs shop-front").says(&stopped).ok();
    assert!(!log.contains("SIGTERM") && !log.contains("code 137"), "{log}");
}

#[test]
fn a_published_manifest_runs_its_image_as_docker_would_on_a_network_of_its_own() {
    let site = Site::default();
    let (registry, host) = (Registry::new(&site), site.host("a"));
    let lower = "mkdir -p srv/app/{gone,opaque} etc; ln -s /srv/app work; cd srv/app; touch gone/x opaque/old
echo shared >one; ln one two; chown 7:8 one; chmod 4710 one; ln -s one link; mkfifo pipe
cp /bin/busybox grep; setcap cap_net_raw+ep grep";
    let upper = r#"mkdir -p srv/app/opaque usr/local/bin; touch srv/app/{.wh.gone,opaque/.wh..wh..opq,opaque/new}
cat >usr/local/bin/begin <<'END'
#!/bin/sh
[ -e /tmp/tried ] || { touch /tmp/tried; echo "token $TOKEN" >/dev/stderr; exit 9; }
{ id -u; id -g; pwd; echo "$HOME $KEPT $OVERRIDDEN $1"; ls -A . opaque; stat -c '%n %a %u:%g %h %F' one link pipe; ./grep CapEff /proc/self/status; } | xargs >/tmp/facts
printf %s "$AWKWARD" >/tmp/awkward
echo "process $$" >/proc/1/fd/1
touch /dev/shm/x
{
id -G; hostname; cat /etc/hostname; echo "$HOSTNAME"; hostname -i; ulimit -n; ulimit -u; umask
tr '\0' '\n' </proc/1/environ | grep '^[a-z]*[.]name='
sed -n '/^Sig\(Blk\|Ign\)/p; /^Cap\(Eff\|Bnd\)/p' /proc/self/status; ls /dev /dev/shm
} | xargs >/tmp/runtime
{ stat -c '%a %u:%g' /data; ls -A /data; touch /data/mark /view/no; ls /view; } 2>&1 | xargs >/tmp/volume
sync
exec httpd -f -p 80 -h /tmp
END
chmod +x usr/local/bin/begin"#;
    let layers = [BUSYBOX, lower, upper].map(|script| registry.layer(script));
    let push = |word: &str| {
        let env = ["KEPT=kept", "OVERRIDDEN=no", "odd.name=x", "UID=1"];
        let config = json!({"Entrypoint": ["begin"], "Cmd": [word], "Env": env, "WorkingDir": "/work", "User": "app"});
        registry.push("a/b:latest", registry.index(config, &layers))
    };
    let digest = push("first");
    let token = json!({"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}});
    let package = json!({
        "name": "helloWorldCode", "image": "10.77.0.1:5000/a/b", "endpoints": [{"name": "helloWorldListener", "port": 80}],
        "env": [{"name": "OVERRIDDEN", "value": "yes"}, {"name": "AWKWARD", "value": AWKWARD}, {"name": "cluster.name", "value": "c"}, token],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}, {"name": "data", "mountPath": "/view", "readOnly": true}],
    });
    let network = json!({"metadata": {"name": "helloWorldNetwork"}, "spec": {"networkAddressPrefix": "10.9.0.4/22"}});
    let volume = json!({"name": "data", "size": "16Mi", "reclaim": "Delete"});
    let mut shop = application(json!([
        {"name": "my--service", "osType": "LINUX", "codePackages": [package], "networks": [network], "volumes": [volume]},
        {"name": "legacy", "osType": "Windows", "networks": ["helloWorldNetwork"]},
    ]));
    (shop["spec"]["resourceGroup"], shop["spec"]["osImage"]) = ("group".into(), site.small_image());
    let secret = site.write(
        "secret.yaml",
        "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {k: hunter2}",
    );
    let manifest = site.write("shop.json", shop.to_string());
    let _daemon = host.daemon("--insecure-registry 10.77.0.1:5000");
    let up = || host.up(&format!("{manifest} {secret}"));
    let crun = host.sh("crun=$(command -v crun); mount --bind /dev/null $crun; echo $crun").ok();
    up().fails(&["containers need crun", "install the package crun"]);
    host.sh(&format!("umount {crun}")).ok();
    up().fails(&["shop-legacy: cannot be run", "only Linux", "tcp://"]);

    let page = |path: &str| {
        let address = host.get::<Application>("applications").remove(0).status.unwrap().services[0]
            .addresses
            .concat();
        site.curl(&format!("{}/{path}", address.replace("tcp", "http"))).stdout
    };
    let facts = "70 80 /srv/app /home/app kept yes first .: grep link one opaque pipe two opaque: new \
    one 4710 7:8 2 regular file link 777 0:0 1 symbolic link pipe 644 0:0 1 fifo CapEff: 0000000000002000\n";
    assert_eq!([page("facts"), page("awkward")], [facts, AWKWARD]);
    host.nodeboot("logs shop-my--service")
        .says(&["[helloWorldCode] token ***", "exited with code 9; it starts again in 1 s"])
        .says(&["[helloWorldCode] process 1\n"])
        .ok();
    let status = host.instance("shop-my--service-0").status.unwrap();
    assert!(status.addresses[0].to_string().starts_with("10.9."), "{status:?}");
    assert_eq!(status.containers[0].digest.as_ref().unwrap().to_string(), digest);
    let (name, address) = ("shop-my--service-0", status.addresses[0]);
    let runtime = format!(
        "80 50 {name} {name} {name} {address} 1048576 unlimited 0022 cluster.name=c odd.name=x \
        SigBlk: 0000000000000000 SigIgn: 0000000000000000 \
        CapEff: 0000000000000000 CapBnd: 00000000a80425fb \
        /dev: core fd full mqueue null ptmx pts random shm stderr stdin stdout tty urandom zero \
        /dev/shm: x\n"
    );
    assert_eq!(page("runtime"), runtime);
    let read_only = "touch: /view/no: Read-only file system";
    assert_eq!(page("volume"), format!("777 70:80 {read_only} mark\n"));

    let stranger = json!({"metadata": {"namespace": "other"}, "spec": {"networks": [{"network": "helloWorldNetwork"}], "services": []}});
    host.up(&site.manifest("stranger", stranger)).fails(&["created for another namespace"]);
    host.nodeboot("down other/stranger").ok();

    push("second");
    host.nodeboot("replace shop-my--service --wait running").ok();
    eventually("the same bytes", || page("facts") == facts);
    assert_eq!(page("volume"), format!("777 70:80 mark {read_only} mark\n"));
    assert_eq!(host.sh("nodeboot-images gc >&2; nodeboot-images verify | grep -c ok").ok(), "2");

    shop["spec"]["services"] = json!([]);
    host.up(&site.write("shop.json", shop.to_string())).says(&["shop-my--service-0: delete"]).ok();
    eventually("the service to go", || host.get::<Object>("nodeconfigs").is_empty());
    host.assert_empty();
    assert_eq!(host.sh("virsh net-list --all --name").ok(), "default");
}
