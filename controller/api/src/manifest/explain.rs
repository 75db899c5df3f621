//! Words a parser's error as the field and the cause.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    JSONSchemaProps, JSONSchemaPropsOrArray,
};
use serde_saphyr::{Error, MessageFormatter, UserMessageFormatter};

use super::fields::FieldPath;
use crate::{Kind, abbreviate, crds};

pub const EMPTY: &str = "it is empty; give a value, or remove it";
/// No field or kind comes near this, and comparing takes time for each letter.
const LONGEST_NAME: usize = 64;
/// How far from an error the space that causes it may be, in lines.
const NEARBY: u64 = 3;

/// `kind` is that of the document, once it is known.
pub fn explain(error: &Error, kind: Option<Kind>, path: &FieldPath) -> String {
    let place = abbreviate(&path.to_string(), 200);
    let cause = match error {
        Error::AliasError { error, .. } => return explain(error, kind, path),
        Error::SerdeUnknownField { field, expected, .. } => {
            return unknown_field(&abbreviate(field, 100), expected, kind, &place);
        }
        Error::SerdeMissingField { field, .. } => format!("it needs the field `{field}`"),
        Error::NullIntoString { .. } => EMPTY.into(),
        Error::Unexpected { expected: "mapping start", .. } if place.is_empty() => {
            "a document is made of fields, such as `apiVersion: ...` and `kind: ...`".into()
        }
        Error::Unexpected { expected: "mapping start", .. } => {
            "it takes fields, each as `name: value`".into()
        }
        Error::Unexpected { expected: "sequence start", .. } => {
            "it takes a list; start each item with `- `".into()
        }
        Error::Unexpected { expected, .. } if expected.contains("scalar") => {
            "it takes one value, not a list or fields; put text that has `: `, [ or { in quotes"
                .into()
        }
        Error::InvalidScalar { ty: "boolean" | "bool", .. } => "it takes true or false".into(),
        Error::InvalidScalar { ty: "u16", .. } => "it takes a whole number up to 65535".into(),
        Error::InvalidScalar { ty: "u32", .. } => {
            "it takes a whole number, from 0 to 4294967295".into()
        }
        Error::SerdeUnknownVariant { variant, expected, .. } => match variant.as_str() {
            "" | "~" | "null" => format!("it is empty; give one of {}", expected.join(", ")),
            _ => format!("`{}` is not one of {}", abbreviate(variant, 100), expected.join(", ")),
        },
        other => abbreviate(&UserMessageFormatter.format_message(other), 400),
    };
    if place.is_empty() { cause } else { format!("{place}: {cause}") }
}

fn unknown_field(field: &str, known: &[&str], kind: Option<Kind>, place: &str) -> String {
    let (here, near) = (under(place), nearest(field, known));
    let mut homes = kind.map(|kind| homes_of(field, kind)).unwrap_or_default();
    homes.truncate(3);
    let slips = if homes.is_empty() { 2.max(field.len() / 3) } else { 1 };
    match near.filter(|(edits, _)| *edits <= slips) {
        Some((_, known)) => format!("unknown field `{field}`; the nearest known one is `{known}`"),
        None if homes.is_empty() => {
            format!("unknown field `{field}` {here}; the known ones are {}", known.join(", "))
        }
        None => {
            let homes: Vec<_> = homes.iter().map(|home| under(home)).collect();
            format!("`{field}` does not go {here}; it goes {}", homes.join(", or "))
        }
    }
}

fn under(place: &str) -> String {
    if place.is_empty() { "at the top level".into() } else { format!("under `{place}`") }
}

/// The closest of `known`, and how many edits away it is.
pub fn nearest<'a>(word: &str, known: &[&'a str]) -> Option<(usize, &'a str)> {
    let word = (word.len() <= LONGEST_NAME).then(|| word.to_lowercase())?;
    known.iter().map(|name| (strsim::osa_distance(&word, &name.to_lowercase()), *name)).min()
}

/// Where a kind has a field of this name, the shallowest first.
fn homes_of(field: &str, kind: Kind) -> Vec<String> {
    fn search(schema: &JSONSchemaProps, place: &str, field: &str, homes: &mut Vec<String>) {
        if let Some(JSONSchemaPropsOrArray::Schema(item)) = &schema.items {
            search(item, &format!("{place}[]"), field, homes);
        }
        for (name, inner) in
            schema.properties.iter().flatten().filter(|(name, _)| *name != "status")
        {
            homes.extend((name == field).then(|| place.to_owned()));
            search(inner, format!("{place}.{name}").trim_start_matches('.'), field, homes);
        }
    }
    let mut homes = match field {
        "name" | "namespace" | "labels" | "annotations" => vec!["metadata".to_owned()],
        "apiVersion" | "kind" | "metadata" => vec![String::new()],
        "data" if matches!(kind, Kind::Secret | Kind::ConfigMap) => vec![String::new()],
        "stringData" if kind == Kind::Secret => vec![String::new()],
        _ => Vec::new(),
    };
    let definition = crds().into_iter().find(|crd| crd.spec.names.kind == kind.to_string());
    for version in definition.into_iter().flat_map(|crd| crd.spec.versions) {
        let schema = version.schema.and_then(|schema| schema.open_api_v3_schema);
        schema.iter().for_each(|schema| search(schema, "", field, &mut homes));
    }
    homes.sort_by_key(|home| home.split_terminator('.').count());
    homes.dedup();
    homes
}

/// Looks like a space or like nothing, and is a letter to YAML. Web pages and chat programs put them in.
fn is_odd_space(c: char) -> bool {
    !c.is_ascii() && c.is_whitespace() || matches!(c, '\u{200b}' | '\u{2060}' | '\u{feff}')
}

/// What came along with text that was copied from elsewhere, if that explains an error at `line`.
pub fn pasted_text_near(text: &str, line: u64) -> Option<String> {
    let start = text.lines().nth(line.saturating_sub(1) as usize).unwrap_or_default().trim_start();
    match start {
        _ if start.starts_with("```") => Some("remove the Markdown fence, ```".into()),
        _ if start.starts_with("//") => Some("a comment starts with #, not //".into()),
        _ => odd_space_near(text, line),
    }
}

/// Names an odd space near `line`, if it stands where a space is part of the syntax.
fn odd_space_near(text: &str, line: u64) -> Option<String> {
    let nearby = (1..).zip(text.lines()).skip(line.saturating_sub(NEARBY + 1) as usize);
    let found = nearby.take(2 * NEARBY as usize + 1).filter_map(|(number, text): (u64, _)| {
        let (at, space) = text.char_indices().find(|(_, c)| is_odd_space(*c))?;
        let (before, after) = (text[..at].trim(), text[at..].trim_start_matches(is_odd_space));
        let is_syntax = before.is_empty()
            || before.ends_with([':', '-', ',', '{', '['])
            || after.trim().is_empty()
            || after.starts_with([':', '#']);
        is_syntax.then_some((number, space, text))
    });
    let (number, space, text) = found.min_by_key(|(number, ..)| number.abs_diff(line))?;
    let name = match space {
        '\u{a0}' | '\u{202f}' | '\u{2007}' => "a non-breaking space",
        _ => "a special space",
    };
    // The value is left out, as it may be a secret.
    let key = text.split_once(':').map(|(key, _)| {
        let key = key.trim_matches(|c: char| c.is_whitespace() || c == '-' || is_odd_space(c));
        format!(" beside `{}`", abbreviate(key, LONGEST_NAME))
    });
    Some(format!(
        "line {number} has {name} (U+{:04X}){}; YAML takes only a plain space there",
        u32::from(space),
        key.unwrap_or_default()
    ))
}

/// One line of bounded length, in which every character shows.
pub fn printable(message: &str) -> String {
    let show = |c: char| match c.is_control() || is_odd_space(c) {
        true => format!("<U+{:04X}>", u32::from(c)),
        false => c.to_string(),
    };
    abbreviate(&abbreviate(message, 1200).chars().map(show).collect::<String>(), 1200)
}
