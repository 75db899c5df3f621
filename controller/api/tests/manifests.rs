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
        ("envVars: [{name: A-B}]", "`A-B` cannot be set: it is not a variable name"),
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

#[test]
fn our_kinds_under_another_group_are_errors_and_other_projects_namesakes_are_not() {
    let read = |version: &str, rest: &str| {
        manifest::parse("a", &format!("apiVersion: {version}\nmetadata: {{name: a}}\n{rest}"))
    };
    for (rest, right) in [
        ("kind: NodeConfig", "bundleext.gke.io/v1alpha1"),
        ("kind: NodeConfigs\nosImage: {url: a}", "bundleext.gke.io/v1alpha1"),
        ("kind: Exposure", "exposure.socialweb.computer/v1alpha1"),
        ("kind: Application\nspec: {services: []}", "sfmesh.k8s.io/v1alpha1"),
        ("kind: Secret\nstringData: {a: b}", "v1"),
        ("kind: ConfigMap\ndata: {a: b}", "v1"),
    ] {
        for wrong in ["bundle.gke.io/v1alpha1", "nodeboot.dev/v1alpha1", "apps/v1"] {
            let error = read(wrong, rest).unwrap_err().to_string();
            assert!(error.starts_with(&format!("a:1: write `apiVersion: {right}`")), "{error}");
        }
    }
    let argo = read("argoproj.io/v1alpha1", "kind: Application\nspec: {project: a}").unwrap();
    assert_eq!(argo.notes, ["a:1: skipped Application (argoproj.io/v1alpha1)"]);
}

#[test]
fn a_list_or_a_group_of_fields_with_no_value_is_empty() {
    let with = |rest: &str| objects(&format!("{HEAD}{rest}"));
    for empty in [
        "envVars:",
        "spec:",
        "spec:\n  volumes:\n  # - name: data\n  services: ~\n  sshAuthorizedKeys: null",
        "spec:\n  update:\n  containers: []\n  peers:",
    ] {
        assert_eq!(with(empty), with(""), "{empty}");
    }
    for (empty, absent) in [
        ("networks: [{bridge: a, macs: , nameservers: }]", "networks: [{bridge: a}]"),
        (
            "services: [{name: a, port: 1, expose: {tls: {hostnames: }}}]",
            "services: [{name: a, port: 1}]",
        ),
    ] {
        assert_eq!(with(&format!("spec: {{{empty}}}")), with(&format!("spec: {{{absent}}}")));
    }
    let application = "apiVersion: sfmesh.k8s.io/v1alpha1\nkind: Application\nmetadata: {name: a}
spec:\n  services:\n  - name: a\n    codePackages:\n    - name: a\n      image: a\n";
    let empty = format!("{application}      env:\n      endPoints:\n    networks:\n");
    assert_eq!(objects(&empty), objects(application));
}

#[test]
fn an_error_names_its_line_its_field_and_its_cause() {
    let head = |from, to| manifest::parse("node.yaml", &HEAD.replace(from, to)).unwrap_err();
    let in_the_head = [
        (head("{name: web}", "\n  name:"), "4: metadata.name: it is empty"),
        (head("{name: web}", ""), "3: metadata: it needs the field `name`"),
        (head("{name: web}", "web"), "3: metadata: it takes fields"),
        (head("NodeConfig", "ＮｏｄｅConfig"), "1: kind: it takes only ASCII, and has U+FF2E"),
        (head("apiVersion", "```yaml\napiVersion"), "1: remove the Markdown fence"),
        (head("NodeConfig", "[a]"), "2: kind: it takes one value"),
        (
            head("{name: web}", "\n\u{a0}\u{a0}name: web"),
            "line 4 has a non-breaking space (U+00A0) beside `name`",
        ),
        (
            head("{name: web}", "\n  name:\u{a0}web"),
            "line 4 has a non-breaking space (U+00A0) beside `name`",
        ),
        (head("kind: ", "kind:\u{a0}"), "line 2 has a non-breaking space (U+00A0) beside `kind`"),
        (head("name: web", "name: web\u{a0}"), "metadata.name: `web<U+00A0>` is not a name"),
    ];
    let below = [
        ("spec:\n  volumes:\n  - name:\n    size: 1Gi", "7: spec.volumes[0].name: it is empty"),
        ("envVars:\n- name: A\n-\n", "envVars[1]: it is empty"),
        ("envVars:\n- value: a", "6: envVars[0]: it needs the field `name`"),
        ("envVars:\n  A: b", "6: envVars: it takes a list"),
        ("envVars:\n- name: A\n  value: {a: b}", "7: envVars[0].value: it takes one value"),
        ("spec:\n  cpus: two", "6: spec.cpus: it takes a whole number"),
        ("spec:\n  cpus:", "6: spec.cpus: it takes a whole number"),
        ("spec:\n  prewarm: 2", "6: spec.prewarm: it takes true or false"),
        ("spec:\n  firmware: efi", "6: spec.firmware: `efi` is not one of bios, uefi"),
        ("spec:\n  memory: 1GB", "6: spec.memory: `1GB` is not a size"),
        ("spec:\n  envVars: []", "6: `envVars` does not go under `spec`; it goes at the top level"),
        ("spec:\n  osImage: {}", "6: `osImage` does not go under `spec`; it goes at the top level"),
        ("memory: 1Gi", "5: `memory` does not go at the top level; it goes under `spec`"),
        ("hash: a", "it goes under `externalInitFile`, or under `osImage`"),
        ("namespace: a", "it goes under `metadata`"),
        ("spec:\n  gateway: a", "it goes under `spec.networks[]`"),
        (
            "spec:\n  colour: red",
            "unknown field `colour` under `spec`; the known ones are replicas,",
        ),
        ("spec:\n\u{2003}cpus: 2", "line 6 has a special space (U+2003) beside `cpus`"),
    ];
    let errors = in_the_head.map(|(error, expected)| (error.to_string(), expected));
    let errors = errors.into_iter().chain(below.map(|(rest, expected)| (error(rest), expected)));
    let wrong: Vec<_> = errors.filter(|(error, expected)| !error.contains(expected)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");

    let script = config(objects(&format!("{HEAD}initFile: |\n  \u{a0}echo:\u{a0}\n")));
    assert_eq!(script.spec.init_file.as_deref(), Some("\u{a0}echo:\u{a0}\n"));
}

#[test]
fn messages_are_bounded_however_large_the_input() {
    let (huge, long) = ("x".repeat(8 << 20), "x".repeat(1 << 20));
    for text in [
        HEAD.replace("NodeConfig", &huge),
        HEAD.replace("v1alpha1", &long),
        HEAD.replace("web", &long),
        HEAD.replace("https", &long),
        format!("{HEAD}? {long}\n: 1"),
        format!("{HEAD}spec: {{memory: {long}}}"),
        format!("{HEAD}spec: {{firmware: {long}}}"),
        format!("{HEAD}spec:\n  hostSelector:\n    matchLabels:\n      ? {long}\n      : []"),
        format!("{HEAD}spec: *{long}"),
        format!("{HEAD}---\n").repeat(2000),
        "apiVersion: a/v1\nkind: \"\\e[2J\"\n---\n".repeat(2000),
    ] {
        let said = match manifest::parse("node.yaml", &text) {
            Ok(read) => read.notes.join("\n"),
            Err(error) => error.to_string(),
        };
        assert!((1..5000).contains(&said.len()), "{} bytes: {said:.300}", said.len());
        assert!(!said.contains('\x1b'));
    }
}
