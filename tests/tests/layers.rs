//! The modules of the planner, the worker and the daemon each depend one way.

use std::{fs, path::Path};

use nodeboot_tests::repository;

fn source_of(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source_of(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path.with_extension("rs")).unwrap(),
    }
}

/// The first segment of each path that starts with `crate::`.
fn modules_used(source: &str) -> Vec<String> {
    let first_word = |path: &str| {
        path.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect()
    };
    let mut used = Vec::new();
    for path in source.split("crate::").skip(1) {
        used.push(first_word(path));
        let mut depth = 0;
        for (at, character) in path.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (0, _) => break,
                (1, '{' | ',') => used.push(first_word(&path[at + 1..])),
                _ => {}
            }
        }
    }
    used
}

fn assert_layered(root_file: &str) {
    let path = repository().join(root_file);
    let root = fs::read_to_string(&path).unwrap();
    let declared = root.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';'));
    let modules: Vec<_> = declared.collect();
    let mut edges = 0;
    for (index, module) in modules.iter().enumerate() {
        for used in modules_used(&source_of(&path.with_file_name(module))) {
            assert!(!modules[index + 1..].contains(&used.as_str()), "{module} uses {used}");
            edges += usize::from(modules.contains(&used.as_str()));
        }
    }
    assert!(edges > modules.len());
}

#[test]
fn no_module_of_the_planner_uses_a_later_one() {
    assert_layered("controller/plan/src/lib.rs");
}

#[test]
fn no_module_of_the_worker_uses_a_later_one() {
    assert_layered("bootstrap/worker/src/lib.rs");
}

#[test]
fn no_module_of_the_daemon_uses_a_later_one() {
    assert_layered("bootstrap/src/main.rs");
}
