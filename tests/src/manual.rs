//! The manual's commands and the examples, with the lab's addresses and packages in place of the Internet's.

use std::fs;

use nodeboot_api::manifest;
use serde_json::{Value, json};

use crate::{Guest, Site, programs::guest_packages, repository};

fn read(path: &str) -> String {
    fs::read_to_string(repository().join(path)).unwrap().replace("192.0.2.", "10.77.0.")
}

/// The code blocks of one language in a Markdown file of the repository.
pub fn blocks_in(path: &str, language: &str) -> Vec<String> {
    let (text, opening) = (read(path), format!("```{language}\n"));
    text.split(&opening).skip(1).map(|rest| rest.split("```").next().unwrap().into()).collect()
}

/// The `sh` blocks of a page in `docs`.
pub fn commands_in(page: &str) -> Vec<String> {
    blocks_in(&format!("docs/{page}"), "sh")
}

impl Site {
    /// The README's NodeConfig, with the lab's Debian 13 in place of Debian's own.
    pub fn readme_manifest(&self) -> String {
        let image = self.debian_13_image();
        let with_our_image = |line: &str| match line.split_once(':') {
            Some((key @ ("  url" | "  hash"), _)) => format!("{key}: {}\n", image[key.trim()]),
            _ => format!("{line}\n"),
        };
        blocks_in("README.md", "yaml")[0].lines().map(with_our_image).collect()
    }

    fn debian_13_image(&self) -> Value {
        self.artifact("debian-13.qcow2", fs::read(Guest::Debian13.image()).unwrap())
    }

    /// Gives a command that makes them a Debian 13 guest's only source.
    pub fn serve_packages(&self) -> String {
        for file in fs::read_dir(guest_packages()).unwrap().map(Result::unwrap) {
            let name = file.file_name().into_string().unwrap();
            self.origin.publish(&format!("packages/{name}"), fs::read(file.path()).unwrap());
        }
        format!(
            "echo 'deb [trusted=yes] {}/ /' >/etc/apt/sources.list",
            self.origin.url("packages")
        )
    }

    /// The objects of a file in `deploy/examples`, on the lab's Debian 13.
    pub fn example(&self, path: &str) -> Vec<Value> {
        let image = self.debian_13_image();
        let objects =
            manifest::parse(path, &read(&format!("deploy/examples/{path}"))).unwrap().objects;
        let mut objects = Vec::from_iter(objects.iter().map(|object| json!(object)));
        objects
            .iter_mut()
            .filter_map(|one| one.get_mut("osImage"))
            .for_each(|own| *own = image.clone());
        objects
    }
}

/// As YAML. kubectl and kubeadm take a file that starts with a brace for JSON.
pub fn documents(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{object}\n")).collect()
}
