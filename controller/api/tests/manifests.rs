//! Manifests as people write them.

use std::fs;

use nodeboot_api::{NodeConfig, Object, manifest};

const HEAD: &str = "apiVersion: bundleext.gke.io/v1alpha1\nkind: NodeConfig\nmetadata: {name: web}\nosImage: {url: https://example.com/a.img}\n";

fn objects(text: &str) -> Vec<Object> {
    manifest::parse("node.yaml", text).unwrap().objects
}

fn config(objects: Vec<Object>) -> NodeConfig {
    match objects.as_slice() {
        [Object::NodeConfig(config)] => (**config).clone(),
        other => panic!("{other:?}"),
    }
}

fn error(rest: &str) -> String {
    manifest::parse("node.yaml", &format!("{HEAD}{rest}")).unwrap_err().to_string()
}

#[test]
fn a_file_as_people_save_it_gives_the_clean_files_result() {
    let clean = format!("{HEAD}initFile: |\n  #!/bin/sh\n  echo é\n");
    let crlf = clean.replace('\n', "\r\n");
    let utf16 = format!("\u{feff}{crlf}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let json = serde_json::to_string_pretty(&objects(&clean)[0]).unwrap();
    let saved: [Vec<u8>; 7] = [
        crlf.clone().into(),
        format!("\u{feff}{clean}").into(),
        utf16,
        format!("# a comment\n---\n---\n# nothing\n---\n{clean}...\n---\n").into(),
        json.clone().into(),
        json.replace("  ", "\t").into(),
        format!(r#"{{"apiVersion": "v1", "items": [{json}], "kind": "List"}}"#).into(),
    ];
    let folder = tempfile::tempdir().unwrap();
    for bytes in saved {
        fs::write(folder.path().join("node.yaml"), &bytes).unwrap();
        let read = manifest::read(&[folder.path().into()]).unwrap();
        assert_eq!(read.objects, objects(&clean), "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn the_output_of_kubectl_get_is_accepted() {
    let printed = "apiVersion: v1
items:
- apiVersion: bundleext.gke.io/v1alpha1
  kind: NodeConfig
  metadata:
    creationTimestamp: \"2026-01-01T00:00:00Z\"
    finalizers: [nodeboot.dev/cleanup]
    generation: 3
    name: web
    namespace: default
    resourceVersion: \"7\"
    uid: 6f0e
  osImage:
    url: https://example.com/a.img
  spec:
    replicas: 1
  status:
    replicas: 1
kind: List
metadata:
  resourceVersion: \"\"
";
    assert_eq!(objects(printed), objects(HEAD));
}

#[test]
fn other_kinds_are_skipped_with_a_note() {
    let text = format!("apiVersion: apps/v1\nkind: Deployment\nspec: {{a: [1]}}\n---\n{HEAD}");
    let read = manifest::parse("all.yaml", &text).unwrap();
    assert_eq!(read.objects, objects(HEAD));
    assert_eq!(read.notes, ["all.yaml:1: skipped Deployment (apps/v1)"]);
}

#[test]
fn a_mistyped_kind_is_not_skipped() {
    for (right, wrong) in
        [("NodeConfig", "Nodeconfig"), ("v1alpha1", "v1"), ("bundleext", "bundlext")]
    {
        let error = manifest::parse("a", &HEAD.replace(right, wrong)).unwrap_err().to_string();
        assert_eq!(
            error,
            "a:1: write `apiVersion: bundleext.gke.io/v1alpha1` and `kind: NodeConfig`"
        );
    }
}

#[test]
fn unquoted_values_are_taken_as_typed() {
    for typed in [
        "8080",
        "true",
        "0755",
        "1.10",
        "1e3",
        "no",
        "0x1F",
        "2026-01-01",
        "1_000",
        ".inf",
        "1e999",
    ] {
        let config = config(objects(&format!("{HEAD}envVars:\n- name: A\n  value: {typed}\n")));
        assert_eq!(config.spec.env_vars[0].value.as_deref(), Some(typed));
    }
}

#[test]
fn an_unknown_field_gives_file_line_and_the_nearest_name() {
    let unknown = |line, field, known| {
        format!("node.yaml:{line}: unknown field `{field}`; the nearest known one is `{known}`")
    };
    assert_eq!(error("envvars: []\n"), unknown(5, "envvars", "envVars"));
    assert_eq!(error("spec:\n  cpus: 2\n  memroy: 1Gi\n"), unknown(7, "memroy", "memory"));
    assert_eq!(
        error("spec:\n  hostSelector:\n    matchLabel: {}\n"),
        unknown(7, "matchLabel", "matchLabels")
    );
}

#[test]
fn a_wrong_value_is_named_with_its_cause() {
    let cases = [
        ("envVars: [{name: A}, {name: A}]", "envVars: `A` is given twice"),
        ("envVars: [{name: A-B}]", "`A-B` is not a variable name"),
        ("envVars: [{name: NODEBOOT_NAME}]", "`NODEBOOT_NAME` cannot be set"),
        ("envVars: [{name: A, value: \"\\0\"}]", "the value of `A` holds a NUL byte"),
        ("initFile: a\nexternalInitFile: {url: b}", "not both"),
        ("spec: {memory: 1024}", "a number with no unit counts bytes"),
        ("spec: {memory: 1GB}", "`1GB` is not a size"),
        (
            "spec: {replicas: 2, networks: [{bridge: b, addresses: [10.0.0.2/24]}]}",
            "1 entries for 2",
        ),
        ("spec: {services: [{name: a, port: 1, expose: {serviceRef: x/y/z}}]}", "serviceRef"),
        (
            "spec: {services: [{name: a, port: 1, expose: {tls: {certRef: x/y}}}]}",
            "another namespace",
        ),
        (&format!("---\n{HEAD}"), "node.yaml:6: NodeConfig web is already declared at node.yaml:1"),
    ];
    for (rest, cause) in cases {
        assert!(error(rest).contains(cause), "{rest}: {}", error(rest));
    }
}

#[test]
fn relative_paths_start_at_the_manifests_folder() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path().canonicalize().unwrap();
    let text = HEAD.replace("https://example.com/a.img", "./a.img, hash: SHA256SUMS");
    fs::write(folder.join("node.yaml"), text).unwrap();
    let read = manifest::read(&[folder.join("node.yaml")]).unwrap();
    let image = config(read.objects).spec.os_image.unwrap();
    assert_eq!(image.url, folder.join("a.img").to_str().unwrap());
    assert_eq!(image.hash.as_deref(), folder.join("SHA256SUMS").to_str());
}

#[test]
fn a_file_past_the_limit_is_refused_before_it_is_parsed() {
    let error = manifest::read(&["/dev/zero".into()]).unwrap_err();
    assert_eq!(error.to_string(), "/dev/zero: the file is over the limit of 32 MiB");
}
