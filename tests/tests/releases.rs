//! What each release stored opens whole, and restarts no VM.

#![expect(deprecated, reason = "it also calls the planner as code written for a release does")]

use std::{fs, path::PathBuf, time::Duration};

use nodeboot_api::{Exposure, Key, Kind, NodeHost, NodeInstance, Object, Phase};
use nodeboot_plan::{Cluster, Stamp, World, Write, plan};
use nodeboot_tests::{Host, Site, eventually, repository};
use serde_json::{Value, json};

/// Puts the state in $from on the host, gives its VMs blank disks, and starts them.
const RESTORE_HOST: &str = r#"cp -r "$from/data" data
for network in "$from"/networks/*; do virsh net-define "$network"; done
for name in $(virsh net-list --inactive --name); do virsh net-start $name; done
for domain in "$from"/domains/*; do
    sed "s|/var/lib/nodeboot|$PWD/data|g" "$domain" >domain.xml
    for disk in $(grep -oP "<source file='\K[^']*" domain.xml); do
        if [[ $disk == *.qcow2 ]]; then qemu-img create -f qcow2 $disk 8M; else truncate -s 8M $disk; fi
    done
    virsh define domain.xml; virsh start $(basename "$domain" .xml)
done"#;

fn releases() -> Vec<PathBuf> {
    let folders = fs::read_dir(repository().join("tests/release/fixtures")).unwrap();
    let all: Vec<_> = folders.map(|entry| entry.unwrap().path()).collect();
    assert!(!all.is_empty());
    all
}

fn read(path: PathBuf) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Fields may have been added.
#[track_caller]
fn assert_keeps(now: &Value, stored: &Value, path: &str) {
    match stored {
        Value::Object(fields) => fields
            .iter()
            .for_each(|(name, value)| assert_keeps(&now[name], value, &format!("{path}.{name}"))),
        Value::Array(items) if !items.is_empty() => items
            .iter()
            .enumerate()
            .for_each(|(at, item)| assert_keeps(&now[at], item, &format!("{path}[{at}]"))),
        _ => assert_eq!(now, stored, "{path}"),
    }
}

fn processes(host: &Host) -> Vec<String> {
    host.domains().iter().map(|domain| host.qemu_pid(domain)).collect()
}

#[test]
fn a_hosts_vms_volumes_and_networks_are_taken_up_as_they_run() {
    for release in releases() {
        let site = Site::default();
        let host = site.host("a");
        host.sh(&format!("from={}\n{RESTORE_HOST}", release.display())).ok();
        let before = processes(&host);

        let _daemon = host.daemon("");
        eventually("all to be Ready", || {
            host.get::<NodeInstance>("instances")
                .iter()
                .map(NodeInstance::phase)
                .eq([Phase::Ready; 3])
        });
        let manifest = release.join("standalone.yaml");
        assert_eq!(
            host.nodeboot(&format!("check -f {}", manifest.display())).ok(),
            "db-0: unchanged"
        );
        let status = host.get::<NodeHost>("hosts").remove(0).status.unwrap();
        assert_eq!((status.volumes.len(), status.orphans, processes(&host)), (2, vec![], before));

        let files = host.sh(&format!("cd {}/data; find . -name '*.json'", release.display())).ok();
        for file in files.lines() {
            let now = read(host.data_dir().join(file));
            assert_keeps(&now, &read(release.join("data").join(file)), file);
        }
        assert!(host.get::<Exposure>("exposures")[0].status.as_ref().unwrap().port.is_some());

        // Only its metadata says that the network is ours to remove.
        host.sh("virsh destroy $(virsh list --name | grep db-0)").ok();
        host.nodeboot("down db").ok();
        assert_eq!(host.sh("virsh net-list --all --name").ok(), "default");
    }
}

#[test]
fn a_cache_gives_its_entries_with_no_origin() {
    for release in releases() {
        let site = Site::default();
        let from = release.display();
        site.sh(&format!("mkdir data; cp -r {from}/data/cache data")).ok();
        site.sh("nodeboot-images verify; nodeboot-images gc").ok();
        assert_eq!(site.sh("nodeboot-images list -o json | jq length").ok(), "3");
        let warmed = site.sh(&format!("nodeboot-images warm -f {from}/cached.json"));
        assert_eq!(warmed.stderr.matches(": cached").count(), 2, "{warmed:?}");
        warmed.ok();
    }
}

#[test]
fn a_clusters_objects_are_read_whole_and_no_spec_of_theirs_is_changed() {
    for release in releases() {
        let mut world = World::default();
        for stored in read(release.join("cluster.json")).as_array().unwrap() {
            let kind: Kind = serde_json::from_value(stored["kind"].clone()).unwrap();
            let object = Object::from_json(kind, stored.clone()).unwrap();
            assert_keeps(&json!(object)["status"], &stored["status"], &format!("{kind}.status"));
            world.insert(object);
        }
        let instance = &world.instances[&Key::parse("web-0")];
        let now =
            instance.metadata.creation_timestamp.clone().unwrap().0 + Duration::from_secs(600);
        let key = &world.secrets[&Key::parse("nodeboot-system/nodeboot-controller")];
        let key = str::from_utf8(&key.data.as_ref().unwrap()["key"].0).unwrap().parse().unwrap();
        (world.site, world.privileged) = (instance.spec.site.clone(), Some([].into()));
        world.cluster = Some(Cluster {
            namespace: Cluster::DEFAULT_NAMESPACE.into(),
            key,
            silence: Duration::from_secs(40),
            loss: Duration::from_secs(300),
            join: None,
        });

        for _ in 0..5 {
            for write in
                plan(&world, now, &|_, _| Err("nothing is to be sealed anew".into())).writes
            {
                assert!(matches!(write, Write::Status(_)), "{write:?}");
                world.apply(write, &mut Stamp { now, new_uid: &mut String::new });
            }
        }
        let application = world.applications.values().map(|one| json!(one.status));
        for status in world.configs.values().map(|one| json!(one.status)).chain(application) {
            let mut conditions = status["conditions"].as_array().unwrap().iter();
            assert!(
                conditions.any(|one| one["type"] == "Ready" && one["status"] == "True"),
                "{status}"
            );
        }
    }
}
