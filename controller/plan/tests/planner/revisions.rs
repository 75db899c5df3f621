//! A revision that differs replaces a VM, so these values must never change.

use crate::fleet::{Fleet, HASH, web};

fn revisions(fields: &str) -> Vec<String> {
    Fleet::of(&["a"])
        .declare(&web(fields))
        .settle()
        .each(|one| one.spec.vm.as_ref().unwrap().revision.clone())
}

#[test]
fn revisions_are_those_of_the_first_release() {
    let all = [
        "",
        "initFile: echo hi\nenvVars: [{name: A, value: b}, {name: C, valueFrom: {secretKeyRef: {name: s, key: k, optional: true}}}]",
        "osImage: {url: 'https://example.com/a', hash: 'https://example.com/SUMS'}\nexternalInitFile: {url: 'gs://b/i'}",
        "spec: {firmware: uefi, networks: [{bridge: br0, addresses: [10.0.0.2/24], macs: ['02:00:00:00:00:01'], gateway: 10.0.0.1, nameservers: [10.0.0.1], searchDomains: [lan], mtu: 9000}]}",
    ];
    assert_eq!(
        all.map(revisions).concat(),
        [
            "v1-0a0c63ab1f0da46dd765",
            "v1-5d41967897c47f1ebeff",
            "v1-3796791c12919b929036",
            "v1-eaca12261d08900d1cb5"
        ]
    );
}

#[test]
fn the_same_inputs_written_another_way_are_the_same_revision() {
    let plain = revisions("initFile: echo hi\nenvVars: [{name: A, value: a}, {name: B}]");
    let other = format!(
        "osImage: {{url: 'https://mirror.example/b', hash: ' {} '}}\ninitFile: ZWNobyBoaQ==\nenvVars: [{{name: B, value: ''}}, {{name: A, value: a}}]\n\
        spec: {{cpus: 2, firmware: bios, networks: [{{network: default}}], initTimeout: 1h}}",
        HASH[7..].to_uppercase()
    );
    assert_eq!(revisions(&other), plain);
}

#[test]
fn another_replicas_address_is_no_part_of_a_revision() {
    let with = |second| {
        revisions(&format!(
            "spec: {{replicas: 2, networks: [{{bridge: b, addresses: [10.0.0.2/24, {second}/24]}}]}}"
        ))
    };
    let (before, after) = (with("10.0.0.3"), with("10.0.0.4"));
    assert_eq!((before[0] == after[0], before[1] == after[1]), (true, false));
}
