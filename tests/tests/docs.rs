//! The manual and the generated files say what the code does.

use std::fs;

use nodeboot_api::{Object, manifest};
use nodeboot_tests::{Site, blocks_in, repository};
use serde_json::{Value, json};

fn read(path: &str) -> String {
    fs::read_to_string(repository().join(path)).unwrap()
}

/// All that is in `folder` with this ending, by path from the repository's root.
fn files(folder: &str, ending: &str) -> Vec<String> {
    let names =
        fs::read_dir(repository().join(folder)).unwrap().map(|entry| entry.unwrap().file_name());
    names
        .map(|name| format!("{folder}/{}", name.display()))
        .filter(|path| path.ends_with(ending))
        .collect()
}

fn pages() -> Vec<String> {
    [files("docs", ".md"), files(".", ".md")].concat()
}

#[test]
fn the_generated_files_are_those_of_the_code() {
    let site = Site::default();
    site.sh(&format!("{} new", repository().join("deploy/generate").display())).ok();
    for path in ["deploy/crds.yaml", "deploy/install.yaml", "docs/api.md"] {
        assert!(
            fs::read_to_string(site.path("new").join(path)).unwrap() == read(path),
            "{path} is out of date; run deploy/generate"
        );
    }
    assert!(
        read("deploy/chart/Chart.yaml")
            .contains(concat!("appVersion: ", env!("CARGO_PKG_VERSION")))
    );
}

#[test]
fn kcp_gets_each_kind_in_the_form_in_which_exposure_was_published() {
    let print = |flag| {
        format!(
            "nodeboot-controller crds {flag} | kubectl annotate --local -f - -o json unused- | jq -s"
        )
    };
    let [crds, schemas] = ["", "--kcp"].map(|flag| {
        serde_json::from_str::<Vec<Value>>(&Site::default().sh(&print(flag)).ok()).unwrap()
    });
    assert_eq!((crds.len(), schemas.len()), (8, 8));
    for (crd, schema) in crds.iter().zip(&schemas) {
        assert_eq!(
            [&schema["apiVersion"], &schema["kind"]],
            ["apis.kcp.io/v1alpha1", "APIResourceSchema"]
        );
        assert_eq!(
            schema["metadata"]["name"].as_str().unwrap().split_once('.').unwrap().1,
            crd["metadata"]["name"]
        );
        let (version, original) = (&schema["spec"]["versions"][0], &crd["spec"]["versions"][0]);
        assert_eq!(
            [&version["schema"], &version["subresources"]],
            [&original["schema"]["openAPIV3Schema"], &original["subresources"]]
        );
    }
}

#[test]
fn every_command_in_the_manual_is_one_that_the_programs_take() {
    let (site, mut count) = (Site::default(), 0);
    for page in pages() {
        let script = blocks_in(&page, "sh").concat().replace("\\\n", " ");
        let lines = script.split(['\n', '(', '|']);
        for command in lines.map(|line| line.trim().trim_start_matches("sudo ")) {
            if command.starts_with("nodeboot") || command.starts_with("kubectl nodeboot") {
                // With --help last, all before it is parsed and nothing is done.
                let words =
                    command.split(['#', '>', ')']).next().unwrap().split(" -- ").next().unwrap();
                let ran = site.sh(&format!("set +u; URL=a HASH=a.sum; {words} --help"));
                assert!(ran.succeeded(), "{page}: {command}\n{}", ran.stderr);
                count += 1;
            }
        }
    }
    assert!(count > 20);
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    for page in pages() {
        let (text, folder) = (read(&page), repository().join(&page).with_file_name(""));
        for link in text.split("](").skip(1).map(|rest| rest.split([')', '#']).next().unwrap()) {
            assert!(folder.join(link).exists(), "{page}: {link}");
        }
    }
}

#[test]
fn every_reason_is_in_the_manual() {
    let (source, manual) = (read("controller/api/src/condition.rs"), read("docs/operating.md"));
    let listed = source.split("pub enum Reason {").nth(1).unwrap().split("///").next().unwrap();
    let missing: Vec<_> = listed
        .split(',')
        .map(str::trim)
        .filter(|reason| !reason.is_empty() && !manual.contains(&format!("`{reason}`")))
        .collect();
    assert!(listed.contains("InitFailed") && missing.is_empty(), "{missing:?}");
}

#[test]
fn the_examples_are_valid_and_their_scripts_pass_shellcheck() {
    let examples = [files("deploy/examples", ".yaml"), files("deploy/examples/cluster", ".yaml")];
    let objects = |path: String| manifest::read(&[repository().join(path)]).unwrap().objects;
    let scripts = examples.concat().into_iter().flat_map(objects).flat_map(|object| match object {
        Object::NodeConfig(config) => {
            [config.spec.init_file, config.spec.settings.bake.map(|bake| bake.script)]
        }
        _ => [None, None],
    });
    let scripts = scripts.flatten().filter(|script| script.starts_with("#!"));
    let site = Site::default();
    let paths: Vec<_> = scripts
        .enumerate()
        .map(|(number, script)| site.write(&number.to_string(), script))
        .collect();
    site.sh(&format!("shellcheck {}", paths.join(" "))).ok();
}

#[test]
fn argo_cd_is_told_the_health_that_the_conditions_give() {
    let site = Site::default();
    let patch = repository().join("deploy/argocd-health.yaml");
    let patched = "kubectl create configmap c --dry-run=client -o json | kubectl patch --local -f - -o json --patch-file";
    let scripts: Vec<String> = serde_json::from_str(
        &site.sh(&format!("{patched} {} | jq '[.data[]]'", patch.display())).ok(),
    )
    .unwrap();
    assert!(scripts.len() == 3 && scripts.iter().all(|script| *script == scripts[0]));
    site.sh(&format!("luacheck --globals obj -- {}", site.write("health.lua", &scripts[0]))).ok();
    let condition = |kind, status, reason, generation| {
        format!(
            "{{type = {}, status = {}, reason = {}, message = '', observedGeneration = {generation}}}",
            json!(kind),
            json!(status),
            json!(reason)
        )
    };
    let not_ready = condition("Ready", "False", "Any", 2);
    for (status, health) in [
        (String::new(), "Progressing"),
        (format!("conditions = {{{}}}", condition("Ready", "True", "Ready", 1)), "Progressing"),
        (
            format!(
                "conditions = {{{}, {}}}",
                condition("Ready", "True", "Ready", 2),
                condition("Progressing", "False", "Complete", 2)
            ),
            "Healthy",
        ),
        (
            format!("conditions = {{{not_ready}, {}}}", condition("Progressing", "True", "Any", 2)),
            "Progressing",
        ),
        (
            format!(
                "conditions = {{{not_ready}, {}}}",
                condition("Progressing", "False", "Any", 2)
            ),
            "Degraded",
        ),
        (format!("phase = 'Failed', conditions = {{{not_ready}}}"), "Degraded"),
        (format!("conditions = {{{}}}", condition("Ready", "False", "Suspended", 2)), "Suspended"),
    ] {
        let program = format!(
            "obj = {{metadata = {{generation = 2}}, status = {{{status}}}}}\nprint(dofile('health.lua').status)"
        );
        assert_eq!(
            site.sh(&format!("lua5.1 {}", site.write("case.lua", program))).ok(),
            health,
            "{status}"
        );
    }
}

#[test]
fn every_file_in_the_traced_apply_exists() {
    let page = read("docs/architecture.md");
    let steps = page.lines().filter(|line| {
        line.split_once(". ")
            .is_some_and(|(start, _)| start.trim_start_matches("| ").parse::<u8>().is_ok())
    });
    let mut count = 0;
    for step in steps {
        let mut last = repository().to_owned();
        for name in step.rsplit('|').nth(1).unwrap().split('`').skip(1).step_by(2) {
            // A short name is beside the one before it, or beside one of its folders.
            let found = last.ancestors().map(|folder| folder.join(name)).find(|path| path.exists());
            last = found.unwrap_or_else(|| panic!("there is no {name}"));
            count += 1;
        }
    }
    assert!(count > 20);
}
