//! Instances that etcd takes, and that the controller holds without their bulk.

use nodeboot_api::*;
use nodeboot_plan::{Write, elision, reconcile};
use serde_json::{Value, json};

use crate::fleet::{Fleet, HASH};

const KIB: usize = 1024;

/// As the API server would hand it over, without the checks that reading a manifest makes.
fn declare(fleet: &mut Fleet, mut fields: Value) {
    fields["metadata"] = json!({"name": "web", "namespace": "default"});
    fields["osImage"]["url"] = fields["osImage"].get("url").cloned().unwrap_or("/a".into());
    fields["osImage"]["hash"] = HASH.into();
    let mut config: NodeConfig = serde_json::from_value(fields).unwrap();
    match fleet.snapshot.objects.configs.get(&Key::parse("web")) {
        None => fleet.write(Write::Create(config.into())),
        Some(old) => {
            config.metadata = old.metadata.clone();
            fleet.write(Write::Update(config.into()));
        }
    }
}

fn cause_of(fields: Value) -> String {
    let mut fleet = Fleet::of(&["a"]);
    declare(&mut fleet, fields);
    fleet.settle().cause()
}

fn variables(sizes: &[usize]) -> Value {
    sizes
        .iter()
        .enumerate()
        .map(|(n, size)| json!({"name": format!("V{n}"), "value": "-".repeat(*size)}))
        .collect()
}

#[test]
fn the_documented_limits_are_the_real_ones() {
    let init = |size| "#".repeat(size);
    let key = |size| "k".repeat(size);
    let url = format!("/{}", "u".repeat(4095));
    let mounts = Vec::from_iter(
        (0..16).map(|n| json!({"name": "v", "mountPath": format!("/{n}{}", "p".repeat(1000))})),
    );
    let mounting = |count| {
        let containers = Vec::from_iter(
            (0..count)
                .map(|n| json!({"name": format!("c{n}"), "image": "a", "volumeMounts": mounts})),
        );
        json!({"spec": {"volumes": [{"name": "v", "size": "1Gi"}], "containers": containers}})
    };
    for (within, beyond, message) in [
        (json!({"initFile": init(256 * KIB)}), json!({"initFile": init(256 * KIB + 1)}), "256 KiB"),
        (
            json!({"envVars": variables(&[127 * KIB])}),
            json!({"envVars": variables(&[127 * KIB + 1])}),
            "127 KiB",
        ),
        (
            json!({"initFile": init(192 * KIB), "envVars": variables(&[127 * KIB, 127 * KIB, KIB])}),
            json!({"initFile": init(192 * KIB), "envVars": variables(&[127 * KIB, 127 * KIB, 2 * KIB])}),
            "take 513 KiB together, over the limit of 512 KiB",
        ),
        (
            json!({"spec": {"sshAuthorizedKeys": vec![key(KIB); 508]}}),
            json!({"spec": {"sshAuthorizedKeys": vec![key(KIB); 1024]}}),
            "and keys take 1028 KiB",
        ),
        (
            json!({"spec": {"sshAuthorizedKeys": [key(16 * KIB)]}}),
            json!({"spec": {"sshAuthorizedKeys": [key(1024 * KIB)]}}),
            "1048576 bytes are over the limit of 16384",
        ),
        (
            json!({"osImage": {"url": url}}),
            json!({"osImage": {"url": format!("{url}u")}}),
            "limit of 4096",
        ),
        (mounting(1), mounting(2), "over the limit of 32 KiB"),
    ] {
        assert!(!cause_of(within).starts_with("Invalid"), "{message}");
        let cause = cause_of(beyond);
        assert!(
            cause.starts_with("Invalid") && cause.contains(message) && cause.len() < KIB,
            "{cause}"
        );
    }
}

#[test]
fn a_roll_out_of_elided_instances_writes_what_one_of_whole_instances_does() {
    let fields = |init: &str, cpus: u32| {
        let signature = json!({"keys": "s".repeat(9 * KIB)});
        let spec =
            json!({"replicas": 2, "cpus": cpus, "sshAuthorizedKeys": vec!["k".repeat(KIB); 9]});
        json!({"osImage": {"signature": signature}, "initFile": init.repeat(9 * KIB), "spec": spec})
    };
    let mut fleet = Fleet::of(&["a"]);
    fleet.crypto.seal = |_, text| String::from_utf8(text.into()).unwrap();
    for (init, cpus) in [("#", 1), ("#", 2), ("-", 2)] {
        declare(&mut fleet, fields(init, cpus));
        for _ in 0..10 {
            let mut view = fleet.snapshot.clone();
            view.objects.instances.values_mut().for_each(elision::elide);
            assert!(
                view.objects
                    .instances
                    .values()
                    .all(|one| serde_json::to_vec(one).unwrap().len() < 4 * KIB)
            );
            let mut writes = reconcile(&view, fleet.now, &fleet.crypto).writes;
            for write in &mut writes {
                if let Write::Update(Object::NodeInstance(instance)) = write {
                    let stored = fleet.snapshot.objects.instances[&Key::of(&**instance)].clone();
                    elision::restore(instance, stored);
                }
            }
            assert!(writes == reconcile(&fleet.snapshot, fleet.now, &fleet.crypto).writes);
            writes.into_iter().for_each(|write| fleet.write(write));
            fleet.act();
        }
        assert_eq!(fleet.reason(), Reason::Ready);
    }
    assert_eq!(fleet.incarnations(), [2, 2]);
}
