//! Reads objects from YAML and JSON files, as people write them and as `kubectl` prints them.

mod document;
mod explain;
mod fields;
mod files;
mod stream;

use std::{collections::BTreeMap, path::PathBuf};

pub(crate) use document::strict_selector;

use crate::{Object, abbreviate};

/// Whoever has mended this many errors is told of the rest. Notes have the same limit.
const MOST_LINES: usize = 50;

/// The objects of some files. Relative paths in them start at their file's folder.
#[derive(Debug, Default)]
pub struct Manifests {
    pub objects: Vec<Object>,
    /// What was skipped, for the user to know.
    pub notes: Vec<String>,
}

/// All that is wrong with the files, one line each, starting with `FILE:LINE`.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join("\n"))]
pub struct ManifestError(Vec<String>);

/// Reads files, folders, and `-` for standard input. Gives objects only if all are valid.
pub fn read(paths: &[PathBuf]) -> Result<Manifests, ManifestError> {
    read_all(paths).finish()
}

/// Gives the objects that are valid, and what is wrong with the rest.
pub fn read_what_is_valid(paths: &[PathBuf]) -> (Manifests, Vec<String>) {
    read_all(paths).into_parts()
}

fn read_all(paths: &[PathBuf]) -> Reader {
    let mut reader = Reader::default();
    for file in paths.iter().flat_map(|path| files::load(path)) {
        match file {
            Ok(file) => reader.add(&file),
            Err(error) => reader.errors.push(error),
        }
    }
    reader
}

/// Reads one file's text.
pub fn parse(name: &str, text: &str) -> Result<Manifests, ManifestError> {
    let mut reader = Reader::default();
    reader.add(&files::File { name: name.into(), folder: PathBuf::new(), text: text.into() });
    reader.finish()
}

#[derive(Default)]
struct Reader {
    manifests: Manifests,
    errors: Vec<String>,
    places: BTreeMap<(crate::Kind, crate::Key), String>,
}

impl Reader {
    fn add(&mut self, file: &files::File) {
        let entries = match stream::entries(&file.text) {
            Ok(entries) => entries,
            Err(fault) => return self.errors.push(format!("{}:{fault}", file.name)),
        };
        for (line, entry) in entries {
            let place = format!("{}:{line}", file.name);
            match entry {
                stream::Entry::Object(object) => self.admit(object, file, place),
                stream::Entry::Refused(why) => self.errors.push(format!("{place}: {why}")),
                stream::Entry::Skipped(what) => {
                    self.manifests.notes.push(format!("{place}: skipped {what}"));
                }
            }
        }
    }

    fn admit(&mut self, mut object: Object, file: &files::File, place: String) {
        let (kind, key) = (object.kind(), object.key());
        let problems = object.problems();
        let name = abbreviate(&key.to_string(), 320);
        for problem in &problems {
            self.errors.push(format!("{place}: {kind} {name}: {problem}"));
        }
        if let Some(first) = self.places.insert((kind, key.clone()), place.clone()) {
            self.errors.push(format!("{place}: {kind} {name} is already declared at {first}"));
        }
        let artifacts = match &mut object {
            Object::NodeConfig(config) => {
                vec![&mut config.spec.os_image, &mut config.spec.external_init_file]
            }
            Object::Application(application) => vec![&mut application.spec.os_image],
            _ => Vec::new(),
        };
        artifacts.into_iter().flatten().for_each(|artifact| files::anchor(artifact, &file.folder));
        self.manifests.objects.extend(problems.is_empty().then_some(object));
    }

    fn into_parts(self) -> (Manifests, Vec<String>) {
        let Manifests { objects, notes } = self.manifests;
        (Manifests { objects, notes: bounded(&notes) }, bounded(&self.errors))
    }

    fn finish(self) -> Result<Manifests, ManifestError> {
        let (manifests, errors) = self.into_parts();
        if errors.is_empty() { Ok(manifests) } else { Err(ManifestError(errors)) }
    }
}

fn bounded(lines: &[String]) -> Vec<String> {
    let more = (lines.len() > MOST_LINES).then(|| format!("and {} more", lines.len() - MOST_LINES));
    lines.iter().take(MOST_LINES).map(|line| explain::printable(line)).chain(more).collect()
}
